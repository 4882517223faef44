//! A bundle's contents as text. A name has only characters that are safe to print, or the bundle would have been refused.

use std::io::{self, Write};

use bytesize::ByteSize;

use crate::approval::Verdict;
use crate::bundle::{Inspection, Place, Summary};
use crate::model::{Key, Kind, Platform, text};

const WIDEST: usize = 100;
/// However narrow the terminal, a name gets this much.
const NARROWEST_NAME: usize = 24;

fn spelled(name: &Key) -> String {
    name.image_reference().unwrap_or_else(|| name.to_string())
}

/// A row for each name but the layers, with its digest.
pub(super) fn write_names(out: &mut impl Write, inspection: &Inspection) -> io::Result<()> {
    let Inspection { objects, omitted, .. } = inspection;
    writeln!(out, "{:>10}  {:7}  {:71}  NAME", "SIZE", "WHERE", "DIGEST")?;
    for object in objects.iter().filter(|object| object.name.kind() != Kind::Blob) {
        let size = ByteSize(object.size).to_string();
        let place = if omitted.contains(&object.digest) { Place::Site } else { Place::Bundle }.to_string();
        writeln!(out, "{size:>10}  {place:7}  {}  {}", object.digest, spelled(&object.name))?;
    }
    let layers = objects.iter().filter(|object| object.name.kind() == Kind::Blob).count();
    writeln!(out, "\nEvery digest matches. Layers and configurations, which --json lists: {layers}.")?;
    for thing in &inspection.summary {
        if let Some(verdict) = &thing.signature {
            writeln!(out, "Image signature, {}: {}: {verdict}.", verdict.word(), spelled(&thing.name))?;
        }
    }
    remarks(inspection).iter().try_for_each(|remark| writeln!(out, "{remark}"))
}

/// A row for each thing. Nothing is cut off: what does not fit goes on below.
pub(super) fn write_things(out: &mut impl Write, inspection: &Inspection, width: usize) -> io::Result<()> {
    let width = width.min(WIDEST);
    let things = &inspection.summary;
    let verdict_width = things.iter().filter_map(|thing| thing.signature.as_ref()).map(|own| own.word().len()).max();
    let columns = |size: &str, place: &str, verdict: &str| match verdict_width {
        Some(longest) => format!("{size:>10}  {place:6}  {verdict:0$}  ", longest.max("SIGNATURE".len())),
        None => format!("{size:>10}  {place:6}  "),
    };
    write_wrapped(out, &columns("SIZE", "WHERE", "SIGNATURE"), "NAME", width)?;
    let mut new_first: Vec<&Summary> = things.iter().collect();
    new_first.sort_by_key(|thing| thing.place == Place::Site);
    for thing in new_first {
        let size = thing.total_size.map_or_else(|| "?".to_owned(), |size| ByteSize(size).to_string());
        let verdict = thing.signature.as_ref().map_or("", Verdict::word);
        write_wrapped(out, &columns(&size, &thing.place.to_string(), verdict), &describe(thing), width)?;
    }
    let total = ByteSize(things.iter().filter_map(|thing| thing.total_size).fold(0, u64::saturating_add));
    let brought = things.iter().filter(|thing| thing.place == Place::Bundle).count();
    let carried = ByteSize(inspection.carried_size);
    let counts = format!("total of {}; the bundle brings {brought} of them, in {carried}", things.len());
    write_wrapped(out, &columns(&total.to_string(), "", ""), &counts, width)?;

    writeln!(out, "\nEvery digest matches. --all shows them.")?;
    if verdict_width.is_none() && things.iter().any(|thing| thing.image.is_some()) {
        write_wrapped(out, "", "No image's own signature was checked: give --verify-images.", width)?;
    }
    remarks(inspection).iter().try_for_each(|remark| write_wrapped(out, "", &text::short_hex(remark), width))
}

fn describe(thing: &Summary) -> String {
    let name = thing.image.as_deref().map_or_else(|| thing.name.label(), text::short_hex);
    let mut details = Vec::new();
    if !thing.complete {
        details.push("incomplete".to_owned());
    }
    if !thing.platforms.is_empty() {
        details.push(Platform::join(&thing.platforms));
    }
    if let Some(extensions) = thing.extensions.as_ref().filter(|extensions| !extensions.is_empty()) {
        let short = |name: &String| text::one_line(name.strip_prefix("siderolabs/").unwrap_or(name), 100);
        details.push(extensions.iter().map(short).collect::<Vec<_>>().join(", "));
    }
    if details.is_empty() { name } else { format!("{name} ({})", details.join("; ")) }
}

/// Writes `text` after `columns`, in lines of at most `width` that all start where the first does.
fn write_wrapped(out: &mut impl Write, columns: &str, text: &str, width: usize) -> io::Result<()> {
    let indent = " ".repeat(columns.len());
    let options = textwrap::Options::new(width.max(columns.len() + NARROWEST_NAME))
        .initial_indent(columns)
        .subsequent_indent(&indent)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    writeln!(out, "{}", textwrap::fill(text, options))
}

fn remarks(Inspection { omitted, signature_verified, incomplete, unnamed, summary, .. }: &Inspection) -> Vec<String> {
    let mut remarks = Vec::new();
    for name in incomplete {
        remarks.push(format!("Incomplete: {} lists parts that the bundle does not name.", spelled(name)));
    }
    for (digest, size) in unnamed {
        let size = ByteSize(*size);
        remarks.push(format!("Unnamed: {digest} ({size}) belongs to nothing above, so `export` did not write it."));
    }
    if !omitted.is_empty() {
        remarks.push(format!("It is a delta. Blobs that it expects the site to have: {}.", omitted.len()));
    }
    let signature = if *signature_verified {
        "Its signature matches."
    } else if summary.iter().any(|thing| thing.signature.is_some()) {
        "The bundle's own signature was not checked: give --bundle-key."
    } else {
        "No signature was checked: give --bundle-key."
    };
    remarks.push(signature.to_owned());
    remarks
}
