//! Settings: a flag beats its variable, which beats the file, which beats the default.

mod error;
mod merge;
mod settings;
mod values;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use error::ConfigError;
pub(crate) use settings::{FetchFlags, KeyFlags, PlatformFlags, ServeFlags, Settings, VerifyFlags};

use crate::approval::{Policy, PolicyFiles};
use crate::model::yaml::{self, YamlError};
use crate::model::{BaseUrl, Platform};
use crate::seed::{SeedEntry, SeedSpec};
use crate::telemetry::LogFormat;
use crate::{cache, input, server, upstream};

/// Read when no other file is named, so that a machine's commands and its server agree.
const MACHINE_FILE: &str = "/etc/talos-image-cache.yaml";
const LARGEST_FILE: u64 = 16 * input::MIB;
const GIB: u64 = 1 << 30;
/// Kubernetes gives a pod 30 s to stop, by default.
const DEFAULT_DRAIN: Duration = Duration::from_secs(25);
const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

/// What every command that opens the store needs.
pub(crate) struct Core {
    pub(crate) data_dir: PathBuf,
    pub(crate) max_size: Option<u64>,
    pub(crate) max_memory: Option<u64>,
    pub(crate) log_level: tracing::Level,
    pub(crate) cache: cache::CacheSettings,
    pub(crate) upstream: upstream::UpstreamSettings,
}

pub(crate) struct Serve {
    pub(crate) core: Core,
    pub(crate) server: server::ServerSettings,
    pub(crate) log_format: LogFormat,
    pub(crate) scrub_interval: Option<Duration>,
    pub(crate) wait_for_lock: Duration,
    pub(crate) seeds: Vec<SeedSpec>,
    pub(crate) platforms: Vec<Platform>,
    pub(crate) policy: Option<Policy>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
pub(crate) struct StoreFlags {
    /// A YAML file of settings [default: /etc/talos-image-cache.yaml, if it exists]
    #[arg(long, value_name = "FILE", env = "TALOS_IMAGE_CACHE_CONFIG")]
    config: Option<PathBuf>,
    #[command(flatten)]
    settings: settings::StoreSettingFlags,
}

impl StoreFlags {
    /// Reads the file, if there is one, and applies these flags.
    pub(crate) fn load(self) -> Result<Settings, ConfigError> {
        // A link that leads nowhere counts, since the defaults would drop the keys that it was meant to give.
        let machine_file = || Some(PathBuf::from(MACHINE_FILE)).filter(|path| path.symlink_metadata().is_ok());
        let mut settings = match self.config.or_else(machine_file) {
            Some(path) => Settings::load(&path)?,
            None => Settings::default(),
        };
        self.settings.apply(&mut settings)?;
        Ok(settings)
    }
}

impl VerifyFlags {
    /// A root in a file of settings may wait there for rules that only some commands are given.
    pub(crate) fn apply_and_check(self, settings: &mut Settings) -> Result<(), ConfigError> {
        let root_in_file = settings.trusted_root.clone();
        self.apply(settings)?;
        if settings.verify_images.is_none() && settings.trusted_root != root_in_file {
            return Err(ConfigError::RootWithoutRules);
        }
        Ok(())
    }
}

impl Settings {
    fn load(path: &Path) -> Result<Self, ConfigError> {
        let text = input::read_text(path, LARGEST_FILE)
            .map_err(|cause| ConfigError::Unreadable { path: path.into(), cause })?;
        Self::parse(&text, path).map_err(|cause| ConfigError::Malformed { path: path.into(), cause })
    }

    /// `text` is that of the file at `path`, from whose directory its relative paths start.
    pub(crate) fn parse(text: &str, path: &Path) -> Result<Self, YamlError> {
        let mut settings = yaml::parse::<Option<Self>>(text)?.unwrap_or_default();
        let path = std::path::absolute(path).unwrap_or_default();
        let directory = path.parent().unwrap_or(Path::new(""));
        settings.locate_paths(directory);
        directory.clone_into(&mut settings.directory);
        Ok(settings)
    }

    pub(crate) fn take_seeds(&mut self) -> Result<Vec<SeedSpec>, ConfigError> {
        Ok(SeedEntry::into_specs(std::mem::take(&mut self.seed), &self.directory)?)
    }

    /// Reads the files of `--verify-images` and `--trusted-root`.
    pub(crate) fn policy_files(&self) -> Result<Option<PolicyFiles>, ConfigError> {
        let Some(rules) = &self.verify_images else { return Ok(None) };
        Ok(Some(PolicyFiles::read(rules, self.trusted_root.as_deref())?))
    }

    pub(crate) fn policy(&self) -> Result<Option<Policy>, ConfigError> {
        Ok(self.policy_files()?.map(|files| files.parse(self.factory_names())).transpose()?)
    }

    fn factory_names(&self) -> Vec<String> {
        let hosts = self.parent.iter().chain(&self.upstream).map(|url| url.host().to_owned());
        self.factory_name.iter().map(|name| name.0.clone()).chain(hosts).collect()
    }

    pub(crate) fn into_core(self) -> Result<Core, ConfigError> {
        let seconds = Duration::from_secs;
        let factory_names = self.factory_names();
        Ok(Core {
            data_dir: self.data_dir.map_or_else(default_data_dir, Ok)?,
            max_size: self.max_size.map(|size| size.0),
            max_memory: self.max_memory.map(|size| size.0),
            log_level: self.log_level.map_or(tracing::Level::INFO, |level| level.0),
            cache: cache::CacheSettings {
                bundle_keys: self.bundle_key,
                stall_timeout: self.stall_timeout.map_or(seconds(30), |time| time.0),
                build_timeout: self.build_timeout.map_or(seconds(25 * 60), |time| time.0),
                give_up_after: self.give_up_after.map_or(seconds(5 * 60), |time| time.0),
                tag_ttl: self.tag_ttl.map_or(seconds(5 * 60), |time| time.0),
                max_object_size: self.max_object_size.map_or(16 * GIB, |size| size.0),
                max_disk_size: self.max_disk_size.map_or(64 * GIB, |size| size.0),
                max_fills: self.max_fills.map_or(32, |count| count.0),
                fill_connections: self.fill_connections.map_or(4, |count| count.0),
                max_upstream_rate: self.max_upstream_rate.map(|rate| rate.0),
                allowed_schematics: self.allow_schematic.iter().map(|id| id.0.hex()).collect(),
            },
            upstream: upstream::UpstreamSettings {
                factory_names,
                factories: self.upstream,
                auth_file: self.upstream_auth_file,
                ca_file: self.upstream_ca_file,
                registries: self.registry,
                registry_auth_file: self.registry_auth_file,
                offline: self.offline.is_some_and(|switch| switch.0),
                shared_store: self.shared_store,
                parent: self.parent,
                peers: self.peers,
                peer_auth_file: self.peer_auth_file,
            },
        })
    }
}

impl Serve {
    pub(crate) fn resolve(mut settings: Settings) -> Result<Self, ConfigError> {
        let tls = match (settings.tls_listen.map(|at| at.0), settings.tls_cert.take(), settings.tls_key.take()) {
            (None, None, None) => None,
            (Some(listen), Some(certificate), Some(key)) => Some(server::TlsSettings { listen, certificate, key }),
            _ => return Err(ConfigError::PartialTls),
        };
        Ok(Self {
            server: server::ServerSettings {
                listen: settings.listen.map_or(([127, 0, 0, 1], 8080).into(), |address| address.0),
                ops_listen: settings.ops_listen.map(|address| address.0),
                tls,
                auth_file: settings.auth_file.take(),
                public_url: settings.public_url.as_ref().map(BaseUrl::public),
                status_base_url: settings.status_base_url.as_ref().map(BaseUrl::public),
                drain_timeout: settings.drain_timeout.map_or(DEFAULT_DRAIN, |time| time.0),
                max_connections: settings.max_connections.map_or(crate::server::DEFAULT_CONNECTIONS, |count| count.0),
                pace_ranges: settings.pace_ranges.is_none_or(|switch| switch.0),
            },
            log_format: settings.log_format.map_or(LogFormat::Text, |format| format.0),
            scrub_interval: settings.scrub_interval.map_or(Some(WEEK), |interval| interval.0),
            wait_for_lock: settings.wait_for_lock.map_or(Duration::ZERO, |time| time.0),
            seeds: settings.take_seeds()?,
            platforms: std::mem::take(&mut settings.platform),
            policy: settings.policy()?,
            core: settings.into_core()?,
        })
    }
}

fn default_data_dir() -> Result<PathBuf, ConfigError> {
    let from = |variable| std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = from("XDG_DATA_HOME").or_else(|| Some(from("HOME")?.join(".local/share")));
    Ok(base.ok_or(ConfigError::NoHome)?.join("talos-image-cache"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_takes_every_spelling_of_a_scalar() {
        let file = "max_fills: 3\nmax_size: \"1\\x4biB\"\noffline: yes\npublic_url: >-\n  http://cache.lan\n";
        let settings: Settings = yaml::parse(file).expect("settings");
        assert_eq!(settings.max_fills.map(|count| count.0), Some(3));
        assert_eq!(settings.max_size.map(|size| size.0), Some(1024));
        assert!(settings.offline.is_some_and(|switch| switch.0) && settings.public_url.is_some());
    }
}
