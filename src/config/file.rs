//! The YAML file of `--config`.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::values::{Address, Count, Format, Interval, LogLevel, SchematicId, Size, Switch, Time, Timeout};
use crate::model::{text, yaml};
use crate::seed::{SeedEntry, SeedSpec, one_or_many};
use crate::upstream::{BaseUrl, RegistrySpec, SharedStoreUrl};

/// Each key is a flag's name.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[expect(clippy::struct_field_names, reason = "the names are the public keys")]
pub(crate) struct File {
    /// The directory that the file's relative paths start from.
    #[serde(skip)]
    directory: PathBuf,
    pub(super) listen: Option<Address>,
    pub(super) data_dir: Option<PathBuf>,
    #[serde(deserialize_with = "one_or_many")]
    pub(super) upstream: Vec<BaseUrl>,
    pub(super) upstream_auth_file: Option<PathBuf>,
    pub(super) upstream_ca_file: Option<PathBuf>,
    #[serde(deserialize_with = "one_or_many")]
    pub(super) registry: Vec<RegistrySpec>,
    pub(super) registry_auth_file: Option<PathBuf>,
    pub(super) offline: Option<Switch>,
    #[serde(deserialize_with = "one_or_many")]
    seed: Vec<SeedEntry>,
    pub(super) max_size: Option<Size>,
    pub(super) max_object_size: Option<Size>,
    pub(super) max_disk_size: Option<Size>,
    pub(super) max_fills: Option<Count>,
    pub(super) max_connections: Option<Count>,
    pub(super) stall_timeout: Option<Timeout>,
    pub(super) build_timeout: Option<Timeout>,
    pub(crate) give_up_after: Option<Time>,
    pub(crate) tag_ttl: Option<Time>,
    pub(super) scrub_interval: Option<Interval>,
    pub(super) log_format: Option<Format>,
    pub(super) log_level: Option<LogLevel>,
    pub(super) pace_ranges: Option<Switch>,
    pub(super) public_url: Option<BaseUrl>,
    #[serde(deserialize_with = "one_or_many")]
    pub(super) allow_schematic: Vec<SchematicId>,
    pub(super) ops_listen: Option<Address>,
    pub(super) auth_file: Option<PathBuf>,
    pub(super) tls_listen: Option<Address>,
    pub(super) tls_cert: Option<PathBuf>,
    pub(super) tls_key: Option<PathBuf>,
    pub(super) shared_store: Option<SharedStoreUrl>,
}

impl File {
    pub(crate) fn load(path: Option<&Path>) -> Result<Self, String> {
        let Some(path) = path else { return Ok(Self::default()) };
        let bytes = std::fs::read(path).map_err(|error| error.to_string());
        let parsed = bytes.and_then(|bytes| yaml::parse_loosely::<Option<Self>>(&text::decode(&bytes)?));
        let file = parsed.map_err(|cause| format!("cannot use the configuration file {}: {cause}", path.display()))?;
        let directory = super::absolute(path.to_owned()).parent().map(Path::to_owned).unwrap_or_default();
        Ok(Self { directory, ..file.unwrap_or_default() })
    }

    pub(super) fn locate(&self, path: &Path) -> PathBuf {
        match path.strip_prefix("~").ok().zip(std::env::home_dir()) {
            Some((rest, home)) => home.join(rest),
            None => self.directory.join(path),
        }
    }

    pub(crate) fn take_seeds(&mut self) -> Result<Vec<SeedSpec>, String> {
        SeedEntry::into_specs(std::mem::take(&mut self.seed), &self.directory)
    }
}
