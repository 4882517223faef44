//! `add` and `import`: bytes that come by hand.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Arc;

use bytesize::ByteSize;

use super::bundle_selection::{BundleSelection, KnownIds};
use super::input::Input;
use super::running::Running;
use super::selection::Selection;
use crate::bundle::{self, Chooser, ImportOptions, Imported, Replacement, Thing};
use crate::cache::ingest::{Committed, Conflict, Incomplete};
use crate::cache::{Caller, Overrides};
use crate::command::{CommandError, Context, Reporter, refuse};
use crate::model::{Digest, Key, Kind, Reference};

pub(crate) const NOTHING_IMPORTED: &str = "cannot import the bundle, and nothing was changed";

pub(super) async fn add(
    running: &Arc<Running>,
    file: File,
    reference: Reference,
    options: ImportOptions,
) -> Result<(), CommandError> {
    let Running { cache, reporter, .. } = &**running;
    let name = reference.root().clone();
    let before = cache.store().get(&name).map(|entry| entry.digest);
    let added = running.on_own_thread(move |running| {
        let (digest, committed) = match reference.key.kind() {
            Kind::Tag | Kind::Manifest => add_image(running, file, &reference, &options)?,
            _ => add_file(running, file, &reference, &options)?,
        };
        running.hold.add(reference.root());
        warn_of_incomplete(&committed.incomplete, &running.reporter);
        Ok((digest, running.cache.store().survey(reference.root()).total_size()))
    });
    let (digest, size) = added.await.context(format_args!("cannot add {name}"))?;
    reporter.result(format_args!("added {name} ({}, {digest})", ByteSize(size)));
    if let Some(before) = before.filter(|before| *before != digest) {
        reporter.moved(&name, before, digest);
    }
    derive_views(running, &[name]).await;
    Ok(())
}

fn add_image(
    Running { cache, reporter, .. }: &Running,
    file: File,
    image: &Reference,
    options: &ImportOptions,
) -> Result<(Digest, Committed), CommandError> {
    let mut ingest = cache.begin_ingest(reporter.route());
    let input = reporter.meter("reading", options.size).wrap(Input { file, reporter });
    let digest = bundle::add_image(&mut ingest, input, image, &options.trust)?;
    Ok((digest, ingest.commit(Conflict::Refuse { except: Kind::is_changeable })?))
}

fn add_file(
    Running { cache, reporter, .. }: &Running,
    file: File,
    Reference { key: name, lock, .. }: &Reference,
    options: &ImportOptions,
) -> Result<(Digest, Committed), CommandError> {
    if name.kind().is_registry() && name.kind() != Kind::Blob {
        return refuse("a registry's lists cannot be added; give --as an image's name");
    }
    if name.disk_source().is_some_and(|source| cache.store().get(&source).is_some()) {
        return refuse("that name is a view of the stored .raw.xz; remove that first");
    }
    let size = Some(file.metadata()?).filter(std::fs::Metadata::is_file).map(|metadata| metadata.len());
    let mut ingest = cache.begin_ingest(reporter.route());
    let digest = ingest.read(reporter.meter("reading", options.size).wrap(Input { file, reporter }), size)?;
    let expectations = [options.trust.sha256, name.digest(), *lock];
    if let Some(expected) = expectations.into_iter().flatten().find(|expected| *expected != digest) {
        return refuse(format_args!("its SHA-256 is {}, not {}; download it again", digest.hex(), expected.hex()));
    }
    let digest = ingest.name(name, digest, None)?.digest;
    let conflict = if options.replace { Conflict::Replace } else { Conflict::Refuse { except: Kind::is_changeable } };
    Ok((digest, ingest.commit(conflict)?))
}

pub(super) async fn import(
    running: &Arc<Running>,
    file: File,
    mut options: ImportOptions,
    selection: Selection,
    advice: Option<String>,
) -> Result<(), CommandError> {
    let ImportOptions { dry_run, replace, .. } = options;
    let known_ids = KnownIds::of(&running.cache, &selection).await?;
    let imported = running.on_own_thread(move |Running { cache, reporter, hold, .. }| {
        // A server's keys hold for a command that names none.
        if !options.trust.has_keys() {
            options.trust.require(&cache.settings().bundle_keys)?;
        }
        let input = Input { file, reporter };
        let chosen = BundleSelection { selection: &selection, known_ids: &known_ids, cache, reporter };
        let chooser = (!selection.is_empty()).then_some::<&dyn Chooser>(&chosen);
        bundle::import(cache, input, &options, chooser, hold, reporter)
            .map_err(|error| error.advising(advice.as_deref()))
    });
    let imported = imported.await.context(NOTHING_IMPORTED)?;
    let reporter = &running.reporter;
    if dry_run {
        report_dry_run(&imported, replace, reporter);
        return imported.refusal.map_or(Ok(()), Err).context("the import would be refused");
    }
    report(&imported, reporter);
    let names: Vec<Key> = imported.things.into_iter().map(|thing| thing.name).collect();
    derive_views(running, &names).await;
    note_unmirrored_registries(running, &names);
    Ok(())
}

/// A running server that is online, or that was given registries, serves no others.
fn note_unmirrored_registries(Running { cache, reporter, .. }: &Running, names: &[Key]) {
    let upstreams = cache.upstreams();
    let unserved = names.iter().filter(|name| !upstreams.serves_only_pins() && !upstreams.covers(name));
    let registries: BTreeSet<&str> = unserved.filter_map(|name| name.repository()?.registry.as_deref()).collect();
    if !registries.is_empty() {
        let flags: Vec<String> = registries.iter().map(|registry| format!("--registry {registry}")).collect();
        reporter.note(format_args!("the running server serves some of these images only with: {}", flags.join(" ")));
    }
}

/// The names that get other bytes and are not things of their own, such as a script's kernel.
fn replaced_parts(imported: &Imported) -> BTreeSet<&Key> {
    let mut parts: BTreeSet<&Key> = imported.replacements.keys().collect();
    for thing in &imported.things {
        parts.remove(&thing.name);
    }
    parts
}

fn report(imported: &Imported, reporter: &Reporter) {
    let say_if_replaced = |name: &Key| {
        if let Some(Replacement { from, to }) = imported.replacements.get(name) {
            reporter.moved(name, *from, *to);
        }
    };
    for Thing { name, was_present } in &imported.things {
        reporter.result(format_args!("{} {name}", if *was_present { "present" } else { "imported" }));
        say_if_replaced(name);
    }
    for part in replaced_parts(imported) {
        say_if_replaced(part);
    }
    for name in &imported.lacking {
        reporter.warn(format_args!(
            "left out {name}: this store lacks some of it; send `list --inventory` for the next export"
        ));
    }
    for name in &imported.kept_back {
        reporter.warn(format_args!("left out {name}: it is whole here, and not in the bundle; seed it again"));
    }
    warn_of_incomplete(&imported.incomplete, reporter);
}

fn report_dry_run(imported: &Imported, replace: bool, reporter: &Reporter) {
    let things = imported.things.iter().map(|thing| (&thing.name, thing.was_present));
    for (name, was_present) in things.chain(replaced_parts(imported).into_iter().map(|part| (part, false))) {
        reporter.result(match imported.replacements.get(name) {
            None if was_present => format!("present {name}"),
            None => format!("would add {name}"),
            Some(Replacement { from, to }) if name.kind() == Kind::Tag => {
                format!("would move {name} from {from} to {to}")
            }
            Some(Replacement { from, to }) => {
                let condition = if replace || name.kind().is_document() { "" } else { ", given --replace" };
                format!("would replace {name} from {from} to {to}{condition}")
            }
        });
    }
    for name in imported.lacking.iter().chain(&imported.kept_back) {
        reporter.result(format_args!("lacking {name}"));
    }
    warn_of_incomplete(&imported.incomplete, reporter);
}

fn warn_of_incomplete(incomplete: &[Incomplete], reporter: &Reporter) {
    for Incomplete { name, shortfall, is_pinned } in incomplete {
        let unpinned = if *is_pinned { "" } else { ", so it gets no pin" };
        reporter.warn(format_args!("{name} {shortfall}{unpinned}; `seed` fetches them"));
    }
}

/// Follows a commit, so its failures are only warnings.
async fn derive_views(Running { cache, reporter, .. }: &Running, names: &[Key]) {
    for entry in names.iter().filter(|name| name.is_disk()).filter_map(|name| cache.store().get(name)) {
        if let Err(cause) = cache.derive_views(&entry, &Caller::operator(Overrides::default())).await {
            reporter.warn(format_args!("the views of {} are not ready: {cause}", entry.name));
        }
    }
}
