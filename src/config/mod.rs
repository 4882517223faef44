//! Settings: a flag beats its variable, which beats the file, which beats the default.

mod file;
mod flags;
mod values;

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

pub(crate) use file::File;
pub(crate) use flags::{FetchFlags, ServeFlags, StoreFlags};

use crate::model::parse_reference;
use crate::seed::SeedSpec;
use crate::telemetry::LogFormat;
use crate::{cache, server, upstream};

const GIB: u64 = 1 << 30;
const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

/// What every command that opens the store needs.
pub(crate) struct Core {
    pub(crate) data_dir: PathBuf,
    pub(crate) max_size: Option<u64>,
    pub(crate) log_level: tracing::Level,
    pub(crate) cache: cache::Settings,
    pub(crate) upstream: upstream::Settings,
}

pub(crate) struct Serve {
    pub(crate) core: Core,
    pub(crate) server: server::Settings,
    pub(crate) log_format: LogFormat,
    pub(crate) scrub_interval: Option<Duration>,
    pub(crate) seeds: Vec<SeedSpec>,
}

impl Core {
    pub(crate) fn resolve(store: StoreFlags, fetch: FetchFlags, file: &File) -> Result<Self, String> {
        let seconds = Duration::from_secs;
        let path = |flag: Option<PathBuf>, key: Option<&PathBuf>| {
            flag.map(absolute).or_else(|| key.map(|path| file.locate(path)))
        };
        let data_dir = path(store.data_dir, file.data_dir.as_ref()).map_or_else(default_data_dir, Ok)?;
        let allowed = list("--allow-schematic", &fetch.allow_schematic, &file.allow_schematic)?;
        let cache = cache::Settings {
            stall_timeout: fetch.stall_timeout.or(file.stall_timeout).map_or(seconds(30), |time| time.0),
            build_timeout: fetch.build_timeout.or(file.build_timeout).map_or(seconds(25 * 60), |time| time.0),
            give_up_after: fetch.give_up_after.or(file.give_up_after).map_or(seconds(5 * 60), |time| time.0),
            tag_ttl: fetch.tag_ttl.or(file.tag_ttl).map_or(seconds(5 * 60), |time| time.0),
            max_object_size: store.max_object_size.or(file.max_object_size).map_or(16 * GIB, |size| size.0),
            max_disk_size: store.max_disk_size.or(file.max_disk_size).map_or(64 * GIB, |size| size.0),
            max_fills: fetch.max_fills.or(file.max_fills).map_or(32, |count| count.0),
            allowed_schematics: allowed.iter().map(|id| id.0.hex()).collect(),
        };
        let upstream = upstream::Settings {
            factories: list("--upstream", &fetch.upstream, &file.upstream)?,
            auth_file: path(fetch.upstream_auth_file, file.upstream_auth_file.as_ref()),
            ca_file: path(fetch.upstream_ca_file, file.upstream_ca_file.as_ref()),
            registries: list("--registry", &fetch.registry, &file.registry)?,
            registry_auth_file: path(fetch.registry_auth_file, file.registry_auth_file.as_ref()),
            offline: fetch.offline.or(file.offline).is_some_and(|switch| switch.0),
            shared_store: one("--shared-store", fetch.shared_store.as_deref(), file.shared_store.as_ref())?,
        };
        let log_level = store.log_level.or(file.log_level).map_or(tracing::Level::INFO, |level| level.0);
        Ok(Self { data_dir, max_size: store.max_size.or(file.max_size).map(|size| size.0), log_level, cache, upstream })
    }
}

impl Serve {
    pub(crate) fn resolve(store: StoreFlags, fetch: FetchFlags, flags: ServeFlags) -> Result<Self, String> {
        let mut file = File::load(store.config.as_deref())?;
        let path = |flag: Option<PathBuf>, key: Option<&PathBuf>| flag.or_else(|| key.map(|path| file.locate(path)));
        let (certificate, key) =
            (path(flags.tls_cert, file.tls_cert.as_ref()), path(flags.tls_key, file.tls_key.as_ref()));
        let tls = match (flags.tls_listen.or(file.tls_listen).map(|address| address.0), certificate, key) {
            (None, None, None) => None,
            (Some(listen), Some(certificate), Some(key)) => Some(server::TlsSettings { listen, certificate, key }),
            _ => return Err("HTTPS needs all of --tls-listen, --tls-cert and --tls-key".to_owned()),
        };
        let server = server::Settings {
            listen: flags.listen.or(file.listen).map_or(([127, 0, 0, 1], 8080).into(), |address| address.0),
            ops_listen: flags.ops_listen.or(file.ops_listen).map(|address| address.0),
            tls,
            auth_file: path(flags.auth_file, file.auth_file.as_ref()),
            public_url: one("--public-url", flags.public_url.as_deref(), file.public_url.as_ref())?
                .map(|url| url.public()),
            max_connections: flags.max_connections.or(file.max_connections).map_or(4096, |count| count.0),
            pace_ranges: flags.pace_ranges.or(file.pace_ranges).is_none_or(|switch| switch.0),
        };
        let given = non_empty(&flags.seed)
            .map(|name| parse_reference(name).map(SeedSpec::of).map_err(|error| format!("--seed: {error}")));
        let seeds: Vec<SeedSpec> = given.collect::<Result<_, _>>()?;
        Ok(Self {
            core: Core::resolve(store, fetch, &file)?,
            server,
            log_format: flags.log_format.or(file.log_format.map(|format| format.0)).unwrap_or(LogFormat::Text),
            scrub_interval: flags.scrub_interval.or(file.scrub_interval).map_or(Some(WEEK), |interval| interval.0),
            seeds: if seeds.is_empty() { file.take_seeds()? } else { seeds },
        })
    }
}

fn non_empty(values: &[String]) -> impl Iterator<Item = &str> {
    values.iter().map(|value| value.trim()).filter(|value| !value.is_empty())
}

/// Parses a repeatable flag, or takes the file's list. This is not left to clap,
/// which would repeat a refused value with any password in it.
fn list<T: Clone + FromStr<Err = String>>(flag: &str, values: &[String], from_file: &[T]) -> Result<Vec<T>, String> {
    let parsed: Vec<T> =
        non_empty(values).map(str::parse).collect::<Result<_, _>>().map_err(|cause| format!("{flag}: {cause}"))?;
    if parsed.is_empty() && !values.is_empty() {
        // Most likely an unset shell variable, and the default would open what was meant to be closed.
        return Err(format!("{flag} is empty; give it a value, or leave it out"));
    }
    Ok(if parsed.is_empty() { from_file.to_vec() } else { parsed })
}

fn one<T: Clone + FromStr<Err = String>>(
    flag: &str,
    value: Option<&str>,
    from_file: Option<&T>,
) -> Result<Option<T>, String> {
    Ok(value.map(str::parse).transpose().map_err(|cause| format!("{flag}: {cause}"))?.or_else(|| from_file.cloned()))
}

/// Paths are made absolute because a command may be run by a server, which has another working directory.
fn absolute(path: PathBuf) -> PathBuf {
    std::path::absolute(&path).unwrap_or(path)
}

fn default_data_dir() -> Result<PathBuf, String> {
    let from = |variable| std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = from("XDG_DATA_HOME").or_else(|| Some(from("HOME")?.join(".local/share")));
    Ok(base.ok_or("there is no home directory to keep the store in; give --data-dir")?.join("talos-image-cache"))
}
