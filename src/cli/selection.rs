//! The flags that choose stored things, and the lists that `-f` names.

use std::path::{Path, PathBuf};

use super::diagnostics::say;
use super::store;
use crate::admin::Selection;
use crate::config::{ConfigError, Settings};
use crate::failure::Failure;
use crate::input::{self, InputError};
use crate::model::VersionRange;
use crate::model::text::{self, NotText};
use crate::seed::{ListError, ListFile, SeedList, SeedSpec, parse_list};
use crate::upstream::UpstreamSettings;

const LARGEST_LIST: u64 = 8 * input::MIB;

#[derive(Debug, thiserror::Error)]
enum FlagError {
    #[error("expected a version such as v1.13.6 or v1.13")]
    Version,
    #[error("expected a schematic ID, or its first hex digits")]
    Schematic,
}

#[derive(Debug, thiserror::Error)]
enum UnusableList {
    #[error("{0}; check the path")]
    Unreadable(#[from] InputError),
    #[error(transparent)]
    NotText(#[from] NotText),
    #[error(transparent)]
    List(#[from] ListError),
    #[error(transparent)]
    Configuration(#[from] ConfigError),
    #[error("it is a configuration file with no seeds; give it with --config, or add a seed key")]
    NoSeeds,
    #[error("it names nothing")]
    Empty,
}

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
    pub(super) fn reads_stdin(&self) -> bool {
        self.file.iter().any(|path| input::is_standard_stream(path))
    }

    /// Also returns what else the lists say.
    pub(super) fn with(self, references: &[String]) -> Result<(Selection, SeedList), Failure> {
        let mut list = read_nonempty_lists(&self.file)?;
        let listed = (!self.file.is_empty()).then(|| std::mem::take(&mut list.specs));
        let references = store::references(references)?;
        Ok((Selection { references, versions: self.talos, schematics: self.schematic, listed }, list))
    }
}

fn release_or_minor(given: &str) -> Result<VersionRange, FlagError> {
    match given.trim().parse() {
        Ok(VersionRange::Latest) | Err(_) => Err(FlagError::Version),
        Ok(range) => Ok(range),
    }
}

fn id_prefix(given: &str) -> Result<String, FlagError> {
    let is_hex = (1..=64).contains(&given.len()) && given.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_hex { Ok(given.to_ascii_lowercase()) } else { Err(FlagError::Schematic) }
}

pub(super) fn read_lists(paths: &[PathBuf]) -> Result<SeedList, Failure> {
    join(paths, read_list)
}

/// An empty list is most likely the output of a command that failed.
pub(super) fn read_nonempty_lists(paths: &[PathBuf]) -> Result<SeedList, Failure> {
    join(paths, |path| {
        let list = read_list(path)?;
        if list.specs.is_empty() { Err(UnusableList::Empty) } else { Ok(list) }
    })
}

fn join(paths: &[PathBuf], read: fn(&Path) -> Result<SeedList, UnusableList>) -> Result<SeedList, Failure> {
    let mut all = SeedList::default();
    for path in paths {
        let unusable = |cause| Failure::usage(format_args!("cannot use the list {}:\n  {cause}", path.display()));
        all.join(read(path).map_err(unusable)?);
    }
    // The store may not know these names, and a running server keeps its own settings.
    let factory_names = all.factory_names.iter().map(|name| name.0.clone()).collect();
    let listed = UpstreamSettings { factory_names, registries: all.registries.clone(), ..UpstreamSettings::default() };
    for spec in &mut all.specs {
        if let SeedSpec::Name(reference) = spec {
            *reference = listed.canonical_reference(reference.clone());
        }
    }
    Ok(all)
}

fn read_list(path: &Path) -> Result<SeedList, UnusableList> {
    let text = text::decode(&input::read_or_stdin(path, LARGEST_LIST)?)?;
    let directory = path.parent().unwrap_or(Path::new(""));
    match parse_list(&text, directory, Settings::KEYS)? {
        ListFile::List(list) => Ok(list),
        ListFile::Configuration => list_in_configuration(&text, path),
    }
}

fn list_in_configuration(text: &str, path: &Path) -> Result<SeedList, UnusableList> {
    let mut settings = Settings::parse(text, path).map_err(ListError::Content)?;
    if settings.seed.is_empty() {
        return Err(UnusableList::NoSeeds);
    }
    say("note: -f takes only the seeds, registries and platforms of a configuration file; --config takes the rest");
    Ok(SeedList {
        specs: settings.take_seeds()?,
        registries: settings.registry,
        factory_names: settings.factory_name,
        platforms: Some(settings.platform.into_iter().collect()),
    })
}
