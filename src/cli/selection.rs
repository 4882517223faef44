//! The flags that choose stored things, and the lists that `-f` names.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::{Failure, say, store};
use crate::admin::Selection;
use crate::config::Settings;
use crate::model::VersionRange;
use crate::seed::{SeedList, SeedSpec, parse_list};

const LARGEST_LIST: u64 = 8 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Choosing")]
pub(super) struct SelectionFlags {
    /// What belongs to this Talos release or minor version; repeatable
    #[arg(long, value_name = "VERSION", value_delimiter = ',', value_parser = release_or_minor)]
    talos: Vec<VersionRange>,
    /// What is built from the schematic with this ID, or start of an ID; repeatable
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = id_prefix)]
    schematic: Vec<String>,
    /// What this list names; - is stdin; repeatable
    #[arg(short, long, value_name = "LIST")]
    file: Vec<PathBuf>,
}

impl SelectionFlags {
    /// Also returns what else the lists say.
    pub(super) fn with(self, references: &[String]) -> Result<(Selection, SeedList), Failure> {
        let mut list = read_nonempty_lists(&self.file)?;
        let listed = (!self.file.is_empty()).then(|| std::mem::take(&mut list.specs));
        Ok((
            Selection {
                references: store::references(references)?,
                versions: self.talos,
                schematics: self.schematic,
                listed,
            },
            list,
        ))
    }
}

fn release_or_minor(given: &str) -> Result<VersionRange, &'static str> {
    given
        .trim()
        .parse()
        .ok()
        .filter(|range| *range != VersionRange::Latest)
        .ok_or("expected a version such as v1.13.6 or v1.13")
}

fn id_prefix(given: &str) -> Result<String, &'static str> {
    let is_hex = (1..=64).contains(&given.len()) && given.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hex.then(|| given.to_ascii_lowercase()).ok_or("expected a schematic ID, or its first hex digits")
}

pub(super) fn read_lists(paths: &[PathBuf]) -> Result<SeedList, Failure> {
    join(paths, |_| Ok(()))
}

/// An empty list is most likely the output of a command that failed.
pub(super) fn read_nonempty_lists(paths: &[PathBuf]) -> Result<SeedList, Failure> {
    join(paths, |specs| if specs.is_empty() { Err("it names nothing".to_owned()) } else { Ok(()) })
}

fn join(paths: &[PathBuf], check: impl Fn(&[SeedSpec]) -> Result<(), String>) -> Result<SeedList, Failure> {
    let mut all = SeedList::default();
    for path in paths {
        let list = read_list(path).and_then(|list| check(&list.specs).map(|()| list));
        let list =
            list.map_err(|cause| Failure::usage(format_args!("cannot use the list {}:\n  {cause}", path.display())))?;
        all.join(list);
    }
    Ok(all)
}

fn read_list(path: &Path) -> Result<SeedList, String> {
    let mut bytes = Vec::new();
    let input: Box<dyn Read> = if store::is_standard_stream(path) {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path).map_err(|error| format!("{error}; check the path"))?)
    };
    if input.take(LARGEST_LIST + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())? as u64 > LARGEST_LIST {
        return Err("it is larger than the limit of 8 MiB".to_owned());
    }
    parse_list(&bytes, path.parent().unwrap_or(Path::new(""))).or_else(|cause| {
        // A configuration file is a list too.
        let settings = path.is_file().then(|| Settings::load(path).ok()).flatten();
        let mut settings = settings.filter(|settings| !settings.seed.is_empty()).ok_or(cause)?;
        say("note: -f takes only the seeds, registries and platforms of a configuration file; --config takes the rest");
        Ok(SeedList {
            specs: settings.take_seeds()?,
            registries: settings.registry,
            platforms: Some(settings.platform),
        })
    })
}
