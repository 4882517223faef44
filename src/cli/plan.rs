//! `plan`.

use std::io::{self, Write};
use std::path::PathBuf;

use super::diagnostics;
use crate::config::{FetchFlags, PlatformFlags, StoreFlags};
use crate::failure::Failure;
use crate::model::{NameError, asset, installer};
use crate::plan::{self, Factory, Request};

pub(super) const EXAMPLES: &str = "\
Examples:
  talos-image-cache plan --talos v1.13.6 --asset metal-amd64.iso --fetch-talosctl > site.yaml
  talos-image-cache plan --machine-config controlplane.yaml --machine-config worker.yaml > site.yaml
  talos-image-cache plan --talconfig talconfig.yaml --pxe metal-amd64 --platform linux/amd64 > site.yaml
  helm template cilium cilium/cilium | talos-image-cache plan --machine-config controlplane.yaml --manifests - > site.yaml
  sops -d controlplane.sops.yaml | talos-image-cache plan --machine-config - > site.yaml";

/// The shared flags that mean nothing here. They are accepted, so that one set of flags can serve every command.
const UNUSED: [&str; 11] = [
    "data_dir",
    "max_size",
    "max_disk_size",
    "registry",
    "registry_auth_file",
    "shared_store",
    "peers",
    "peer_auth_file",
    "allow_schematic",
    "tag_ttl",
    "max_fills",
];

#[derive(clap::Args)]
#[command(mut_args = |flag: clap::Arg| if UNUSED.contains(&flag.get_id().as_str()) { flag.hide(true) } else { flag })]
pub(super) struct Args {
    /// The exact version of Talos, whatever the files say [default: theirs, or without files that of talosctl]
    #[arg(long, value_name = "VERSION", value_parser = version)]
    talos: Option<String>,

    /// The exact version of Kubernetes, whatever the files say [default: theirs, or that Talos's own]
    #[arg(long, value_name = "VERSION", value_parser = version)]
    kubernetes: Option<String>,

    /// A schematic's ID, or a file to post to --upstream; repeatable [default: no extensions]
    #[arg(long, value_name = "ID|FILE")]
    schematic: Vec<String>,

    /// A file to boot from, such as metal-amd64.iso; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = file_name)]
    asset: Vec<String>,

    /// A PXE script with its kernel and initramfs, such as metal-amd64; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = file_name)]
    pxe: Vec<String>,

    /// An installer; repeatable [default: those of the files, or of the boot files' platforms, or metal-installer]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = installer::parse_name)]
    installer: Vec<String>,

    /// A machine configuration, or a patch to those before it; - is stdin; repeatable
    #[arg(long, value_name = "FILE")]
    machine_config: Vec<PathBuf>,

    /// talhelper's talconfig.yaml, for its versions and schematics; - is stdin
    #[arg(long, value_name = "FILE")]
    talconfig: Option<PathBuf>,

    /// Rendered Kubernetes manifests, as from `helm template`, for their images; - is stdin; repeatable
    #[arg(long, value_name = "FILE")]
    manifests: Vec<PathBuf>,

    /// Add that version's talosctl for a system such as linux-amd64 to the seeds; repeatable
    #[arg(long, value_name = "OS-ARCH", value_delimiter = ',', value_parser = system)]
    with_talosctl: Vec<String>,

    /// A talosctl of exactly that version of Talos [default: the one on PATH]
    #[arg(long, value_name = "FILE")]
    talosctl: Option<PathBuf>,

    /// Download the right talosctl from --upstream, and run it
    #[arg(long, conflicts_with = "talosctl")]
    fetch_talosctl: bool,

    #[command(flatten)]
    images: PlatformFlags,
    #[command(flatten)]
    store: StoreFlags,
    #[command(flatten)]
    fetch: FetchFlags,
}

#[derive(Debug, thiserror::Error)]
#[error("expected an exact version, with three numbers as in v1.13.6")]
struct InexactVersion;

fn version(given: &str) -> Result<String, InexactVersion> {
    asset::version(given.trim()).map(Into::into).map_err(|_| InexactVersion)
}

/// The systems for which Sidero builds talosctl.
const SYSTEMS: [&str; 10] = [
    "linux-amd64",
    "linux-arm64",
    "linux-armv7",
    "linux-riscv64",
    "darwin-amd64",
    "darwin-arm64",
    "freebsd-amd64",
    "freebsd-arm64",
    "windows-amd64",
    "windows-arm64",
];

#[derive(Debug, thiserror::Error)]
#[error("expected one of {}", SYSTEMS.join(", "))]
struct UnknownSystem;

/// Takes `linux/amd64` too, as `--platform` spells it.
fn system(given: &str) -> Result<String, UnknownSystem> {
    let system = given.trim().to_ascii_lowercase().replace('/', "-");
    if SYSTEMS.contains(&system.as_str()) { Ok(system) } else { Err(UnknownSystem) }
}

fn file_name(given: &str) -> Result<String, NameError> {
    asset::file_name(given.trim()).map(Into::into)
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let mut settings = args.store.load().map_err(Failure::usage)?;
    args.fetch.apply(&mut settings).map_err(Failure::usage)?;
    args.images.apply(&mut settings).map_err(Failure::usage)?;
    let platforms = std::mem::take(&mut settings.platform);
    let core = settings.into_core().map_err(Failure::usage)?;
    diagnostics::init(core.log_level, io::stderr);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime
        .map_err(|error| Failure::failed(format_args!("cannot start: {error}; check the limit on open files")))?;
    let factory = Factory::new(runtime, core.upstream, &core.cache).map_err(Failure::usage)?;
    let request = Request {
        talos: args.talos,
        kubernetes: args.kubernetes,
        schematics: args.schematic,
        assets: args.asset,
        pxe: args.pxe,
        installers: args.installer,
        platforms,
        machine_configs: args.machine_config,
        talconfig: args.talconfig,
        manifests: args.manifests,
        with_talosctl: args.with_talosctl,
        talosctl: args.talosctl,
        fetch_talosctl: args.fetch_talosctl,
    };
    let site = plan::plan(&request, &factory)
        .map_err(|error| if error.is_usage() { Failure::usage(error) } else { Failure::failed(error) })?;
    Ok(write!(io::stdout(), "{site}")?)
}
