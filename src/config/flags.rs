//! The flags and their variables. None has a default here, since that would hide the file's value.

use std::path::PathBuf;

use super::values::{Address, Count, Interval, LogLevel, Size, Switch, Time, Timeout};
use crate::telemetry::LogFormat;

#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
pub(crate) struct StoreFlags {
    /// A YAML file of settings
    #[arg(long, value_name = "FILE", env = "TALOS_IMAGE_CACHE_CONFIG")]
    pub(crate) config: Option<PathBuf>,

    #[arg(long, value_name = "DIR", env = "TALOS_IMAGE_CACHE_DATA_DIR")]
    #[arg(help = "Where the store is [default: $XDG_DATA_HOME/talos-image-cache]")]
    pub(super) data_dir: Option<PathBuf>,

    /// The quota, which covers pinned, staged and derived bytes [default: half the volume, at most 50GiB]
    #[arg(long, value_name = "SIZE", env = "TALOS_IMAGE_CACHE_MAX_SIZE")]
    pub(super) max_size: Option<Size>,

    /// The largest object that is served [default: 16GiB]
    #[arg(long, value_name = "SIZE", env = "TALOS_IMAGE_CACHE_MAX_OBJECT_SIZE")]
    pub(super) max_object_size: Option<Size>,

    /// The largest disk that is decoded [default: 64GiB]
    #[arg(long, value_name = "SIZE", env = "TALOS_IMAGE_CACHE_MAX_DISK_SIZE")]
    pub(super) max_disk_size: Option<Size>,

    /// The least severe messages on stderr: error, warn, info or debug [default: info]
    #[arg(long, value_name = "LEVEL", env = "TALOS_IMAGE_CACHE_LOG_LEVEL")]
    pub(super) log_level: Option<LogLevel>,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Fetching")]
pub(crate) struct FetchFlags {
    #[arg(long, value_name = "URL", env = "TALOS_IMAGE_CACHE_UPSTREAM", value_delimiter = ',')]
    #[arg(help = "A factory or another cache; repeat it for fallbacks [default: https://factory.talos.dev]")]
    pub(super) upstream: Vec<String>,

    /// Holds user:password or a bearer token, for the first upstream
    #[arg(long, value_name = "FILE", env = "TALOS_IMAGE_CACHE_UPSTREAM_AUTH_FILE")]
    pub(super) upstream_auth_file: Option<PathBuf>,

    /// PEM certificates to trust beside the system's
    #[arg(long, value_name = "FILE", env = "TALOS_IMAGE_CACHE_UPSTREAM_CA_FILE")]
    pub(super) upstream_ca_file: Option<PathBuf>,

    /// Another registry to mirror, such as ghcr.io or ghcr.io/siderolabs; repeatable
    #[arg(long, value_name = "NAME[/PREFIX][=URL]", env = "TALOS_IMAGE_CACHE_REGISTRY", value_delimiter = ',')]
    pub(super) registry: Vec<String>,

    /// A Docker config.json. Every client can pull what it unlocks
    #[arg(long, value_name = "FILE", env = "TALOS_IMAGE_CACHE_REGISTRY_AUTH_FILE")]
    pub(super) registry_auth_file: Option<PathBuf>,

    /// Open no outbound connection, except to --shared-store
    #[arg(long, env = "TALOS_IMAGE_CACHE_OFFLINE", value_name = "BOOL")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(super) offline: Option<Switch>,

    #[arg(long, value_name = "URL", env = "TALOS_IMAGE_CACHE_SHARED_STORE")]
    #[arg(help = "s3://BUCKET/PREFIX, where replicas share finished objects; takes the AWS_* variables")]
    pub(super) shared_store: Option<String>,

    /// Refuse every schematic but this; repeatable [default: allow all]
    #[arg(long, value_name = "ID", env = "TALOS_IMAGE_CACHE_ALLOW_SCHEMATIC", value_delimiter = ',')]
    pub(super) allow_schematic: Vec<String>,

    /// Retry an upstream body that is silent this long [default: 30s]
    #[arg(long, value_name = "TIME", env = "TALOS_IMAGE_CACHE_STALL_TIMEOUT")]
    pub(super) stall_timeout: Option<Timeout>,

    /// The wait for upstream's headers while the factory builds [default: 25m]
    #[arg(long, value_name = "TIME", env = "TALOS_IMAGE_CACHE_BUILD_TIMEOUT")]
    pub(super) build_timeout: Option<Timeout>,

    /// End a fill when attempts have failed this long with no new byte [default: 5m]
    #[arg(long, value_name = "TIME", env = "TALOS_IMAGE_CACHE_GIVE_UP_AFTER")]
    pub(crate) give_up_after: Option<Time>,

    /// How long tags, referrers, PXE scripts and lists stay fresh [default: 5m]
    #[arg(long, value_name = "TIME", env = "TALOS_IMAGE_CACHE_TAG_TTL")]
    pub(crate) tag_ttl: Option<Time>,

    /// Fills that run at once; 1,024 more may queue [default: 32]
    #[arg(long, value_name = "N", env = "TALOS_IMAGE_CACHE_MAX_FILLS")]
    pub(super) max_fills: Option<Count>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Serving")]
pub(crate) struct ServeFlags {
    /// The address for HTTP [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDRESS", env = "TALOS_IMAGE_CACHE_LISTEN")]
    pub(super) listen: Option<Address>,

    /// Fetch and pin this in the background; /readyz waits for it; repeatable
    #[arg(long, value_name = "REF", env = "TALOS_IMAGE_CACHE_SEED", value_delimiter = ',')]
    pub(super) seed: Vec<String>,

    /// The form of the access log on stdout [default: text]
    #[arg(long, value_name = "FORMAT", env = "TALOS_IMAGE_CACHE_LOG_FORMAT", value_enum, ignore_case = true)]
    pub(super) log_format: Option<LogFormat>,

    /// The base of URLs in PXE scripts and lists [default: the request's Host]
    #[arg(long, value_name = "URL", env = "TALOS_IMAGE_CACHE_PUBLIC_URL")]
    pub(super) public_url: Option<String>,

    /// Move /metrics and the status page to this address
    #[arg(long, value_name = "ADDRESS", env = "TALOS_IMAGE_CACHE_OPS_LISTEN")]
    pub(super) ops_listen: Option<Address>,

    /// An htpasswd file (bcrypt) of those who may use the cache
    #[arg(long, value_name = "FILE", env = "TALOS_IMAGE_CACHE_AUTH_FILE")]
    pub(super) auth_file: Option<PathBuf>,

    /// An address for HTTPS, beside plain HTTP
    #[arg(long, value_name = "ADDRESS", env = "TALOS_IMAGE_CACHE_TLS_LISTEN")]
    pub(super) tls_listen: Option<Address>,

    /// The certificate chain, in PEM; a changed file is picked up
    #[arg(long, value_name = "FILE", env = "TALOS_IMAGE_CACHE_TLS_CERT")]
    pub(super) tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", env = "TALOS_IMAGE_CACHE_TLS_KEY")]
    pub(super) tls_key: Option<PathBuf>,

    /// Client connections at once [default: 4096]
    #[arg(long, value_name = "N", env = "TALOS_IMAGE_CACHE_MAX_CONNECTIONS")]
    pub(super) max_connections: Option<Count>,

    /// Slow the end of parallel ranges of a .raw, so that qemu-img cannot hang [default: true]
    #[arg(long, env = "TALOS_IMAGE_CACHE_PACE_RANGES", value_name = "BOOL")]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    pub(super) pace_ranges: Option<Switch>,

    /// The pause between slow re-hashes of the whole store, or off [default: 7d]
    #[arg(long, value_name = "TIME", env = "TALOS_IMAGE_CACHE_SCRUB_INTERVAL")]
    pub(super) scrub_interval: Option<Interval>,
}
