//! The table of settings. A row `max_size: Option<Size> = "SIZE"` is the flag `--max-size SIZE`, the variable
//! `TALOS_IMAGE_CACHE_MAX_SIZE` and the file's key `max_size`. No row has a default, which would hide the file's value.

use std::path::{Path, PathBuf};

use super::error::ConfigError;
use super::merge::{Setting, Value};
use super::values::{Address, Count, Format, Interval, LogLevel, Rate, SchematicId, Size, Switch, Time, Timeout};
use crate::model::{BaseUrl, HostName, Platform, RegistrySpec};
use crate::seed::SeedEntry;
use crate::upstream::SharedStoreUrl;

// One flat struct for the file, because `#[serde(flatten)]` would lose the line numbers and accept unknown keys.
macro_rules! settings {
    ($($group:ident $heading:literal { $($(#[$meta:meta])* $name:ident: $many:ident<$value:ty> = $shown:literal,)* })*) => {
        /// What the file says, and then what the flags say on top of it.
        #[derive(Default, serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub(crate) struct Settings {
            /// The directory that the file's relative paths start from.
            #[serde(skip)]
            pub(super) directory: PathBuf,
            $($(#[serde(deserialize_with = "Setting::read")] pub(crate) $name: $many<$value>,)*)*
        }

        impl Settings {
            /// The keys that the file may have.
            pub(crate) const KEYS: &[&str] = &[$($(stringify!($name),)*)*];

            pub(super) fn locate_paths(&mut self, directory: &Path) {
                $($(for value in self.$name.iter_mut() {
                    value.locate(directory);
                })*)*
            }
        }

        $(#[derive(clap::Args)]
        #[command(next_help_heading = $heading)]
        pub(crate) struct $group {
            $($(#[$meta])*
            #[arg(long, value_name = $shown, env = variable(stringify!($name)))]
            $name: $many<<$value as Value>::Flag>,)*
        }

        impl $group {
            pub(crate) fn apply(self, settings: &mut Settings) -> Result<(), ConfigError> {
                $(settings.$name.set(&format!("--{}", stringify!($name).replace('_', "-")), self.$name)?;)*
                Ok(())
            }
        })*
    };
}

/// clap takes only static names.
fn variable(setting: &str) -> &'static str {
    format!("TALOS_IMAGE_CACHE_{}", setting.to_uppercase()).leak()
}

settings! {
    StoreSettingFlags "Store" {
        #[arg(help = "Where the store is [default: $XDG_DATA_HOME/talos-image-cache]")]
        data_dir: Option<PathBuf> = "DIR",
        /// The quota, which covers pinned, staged and derived bytes [default: half the volume, at most 50GiB]
        max_size: Option<Size> = "SIZE",
        /// The memory to stay within [default: the container's limit, or else 128MiB for a server]
        max_memory: Option<Size> = "SIZE",
        /// A self-hosted factory's host, as in its installers' names; repeatable [default: each --upstream's]
        #[arg(value_delimiter = ',')]
        factory_name: Vec<HostName> = "HOST",
        /// The largest object that is served [default: 16GiB]
        max_object_size: Option<Size> = "SIZE",
        /// The largest disk that is decoded [default: 64GiB]
        max_disk_size: Option<Size> = "SIZE",
        /// The least severe messages on stderr: error, warn, info or debug [default: info]
        log_level: Option<LogLevel> = "LEVEL",
    }

    KeyFlags "Bundles" {
        /// Refuse a bundle unless this public key signed it; repeatable
        bundle_key: Vec<PathBuf> = "FILE",
    }

    VerifyFlags "Signatures of images" {
        #[arg(help = "Take only images that pass this ImageVerificationConfig, alone or in a machine configuration")]
        verify_images: Option<PathBuf> = "FILE",
        #[arg(help = "Sigstore's trusted_root.json, which keyless rules need")]
        trusted_root: Option<PathBuf> = "FILE",
    }

    FetchFlags "Fetching" {
        #[arg(help = "A factory or another cache; repeat it for fallbacks [default: https://factory.talos.dev]")]
        #[arg(value_delimiter = ',')]
        upstream: Vec<BaseUrl> = "URL",
        /// A cache to take the factory's paths from, and each --registry that has no URL; --upstream is then a fallback
        parent: Option<BaseUrl> = "URL",
        /// Holds user:password or a bearer token, for the parent or else the first upstream
        upstream_auth_file: Option<PathBuf> = "FILE",
        /// PEM certificates to trust beside the system's
        upstream_ca_file: Option<PathBuf> = "FILE",
        /// Another registry to mirror, such as ghcr.io or ghcr.io/siderolabs; repeatable
        #[arg(value_delimiter = ',')]
        registry: Vec<RegistrySpec> = "NAME[/PREFIX][=URL]",
        /// A Docker config.json. Every client can pull what it unlocks
        registry_auth_file: Option<PathBuf> = "FILE",
        /// Open no outbound connection, except to --peers and --shared-store
        #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        offline: Option<Switch> = "BOOL",
        #[arg(help = "s3://BUCKET/PREFIX, where replicas share finished objects; takes the AWS_* variables")]
        shared_store: Option<SharedStoreUrl> = "URL",
        /// Caches that act as one with this one; a name stands for all its addresses; repeatable
        #[arg(value_delimiter = ',')]
        peers: Vec<BaseUrl> = "URL",
        /// Holds user:password, for peers that have --auth-file
        peer_auth_file: Option<PathBuf> = "FILE",
        /// Refuse every schematic but this; repeatable [default: allow all]
        #[arg(value_delimiter = ',')]
        allow_schematic: Vec<SchematicId> = "ID",
        /// Retry an upstream body that is silent this long [default: 30s]
        stall_timeout: Option<Timeout> = "TIME",
        /// The wait for upstream's headers while the factory builds [default: 25m]
        build_timeout: Option<Timeout> = "TIME",
        /// End a fill when attempts have failed this long with no new byte [default: 5m]
        give_up_after: Option<Time> = "TIME",
        /// How long tags, referrers, PXE scripts and lists stay fresh [default: 5m]
        tag_ttl: Option<Time> = "TIME",
        /// Fills that run at once from one source; 1,024 more may queue [default: 32]
        max_fills: Option<Count> = "N",
        /// The most connections for one fill, from a source that can send ranges [default: 4]
        fill_connections: Option<Count> = "N",
        /// Bytes a second for all fills together, such as 1MiB [default: no limit]
        max_upstream_rate: Option<Rate> = "SIZE",
    }

    PlatformFlags "Images" {
        /// Bring images only for this platform, such as linux/amd64; repeatable [default: all]
        #[arg(value_delimiter = ',')]
        platform: Vec<Platform> = "OS/ARCH",
    }
    ServeFlags "Serving" {
        /// The address for HTTP [default: 127.0.0.1:8080]
        listen: Option<Address> = "ADDRESS",
        /// Fetch and pin this in the background; /readyz waits for it; repeatable
        #[arg(value_delimiter = ',')]
        seed: Vec<SeedEntry> = "REF",
        /// The form of the access log on stdout [default: text]
        #[arg(value_enum, ignore_case = true)]
        log_format: Option<Format> = "FORMAT",
        /// The base of URLs in PXE scripts and lists [default: the request's Host]
        public_url: Option<BaseUrl> = "URL",
        /// The base of the URLs that the status page shows [default: --public-url, or else the request's host]
        status_base_url: Option<BaseUrl> = "URL",
        /// Move /metrics and the status page to this address
        ops_listen: Option<Address> = "ADDRESS",
        /// An htpasswd file (bcrypt) of those who may use the cache
        auth_file: Option<PathBuf> = "FILE",
        /// An address for HTTPS, beside plain HTTP
        tls_listen: Option<Address> = "ADDRESS",
        /// The certificate chain, in PEM; a changed file is picked up
        tls_cert: Option<PathBuf> = "FILE",
        /// The certificate's private key, in PEM
        tls_key: Option<PathBuf> = "FILE",
        /// Client connections at once [default: 4096]
        max_connections: Option<Count> = "N",
        /// Slow the end of parallel ranges of a .raw, so that qemu-img cannot hang [default: true]
        #[arg(num_args = 0..=1, default_missing_value = "true")]
        pace_ranges: Option<Switch> = "BOOL",
        /// The pause between slow re-hashes of the whole store, or off [default: 7d]
        scrub_interval: Option<Interval> = "TIME",
        /// How long requests may go on after SIGTERM [default: 25s]
        drain_timeout: Option<Time> = "TIME",
        /// How long to wait for another server to release the data directory [default: 0s]
        wait_for_lock: Option<Time> = "TIME",
    }
}

impl PlatformFlags {
    pub(crate) fn is_given(&self) -> bool {
        !self.platform.is_empty()
    }
}
