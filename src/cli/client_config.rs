//! `client-config`: the settings that make the cache a client's one source.

mod containerd;
mod cozystack;
mod injection;
mod mirrors;
mod talos;

use std::io::{self, Write};
use std::path::PathBuf;

use super::selection::read_lists;
use crate::failure::Failure;
use cozystack::{Values, View};
use injection::ApiVersion;
use mirrors::{CacheUrl, MirrorConfig};

pub(super) const EXAMPLES: &str = "\
Examples:
  talos-image-cache client-config talos --url http://cache.lan --registry ghcr.io > mirrors.yaml
  talos-image-cache client-config talos --url http://cache.lan -f site.yaml > mirrors.yaml
  talos-image-cache client-config cozystack --url http://talos-image-cache.kube-system.svc
  talos-image-cache client-config cozystack --url http://cache.lan --registry ghcr.io/siderolabs --inject > inject.yaml
  talos-image-cache client-config containerd --url http://cache.lan > hosts.toml";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Client {
    /// A machine configuration patch
    Talos,
    /// The values of a cluster or worker pool
    Cozystack,
    /// A hosts.toml
    Containerd,
}

#[derive(clap::Args)]
pub(super) struct Args {
    /// The client to configure
    #[arg(value_enum, ignore_case = true)]
    client: Client,

    /// The cache's address as that client reaches it
    // Checked in `run`, because clap would repeat a refused value, password and all.
    #[arg(long)]
    url: String,

    /// Another registry that the cache mirrors, as given to `serve` (repeatable)
    #[arg(
        long,
        value_name = "NAME[/PREFIX][=URL]",
        env = "TALOS_IMAGE_CACHE_REGISTRY",
        hide_env_values = true,
        value_delimiter = ','
    )]
    registry: Vec<String>,

    /// Mirror the registries and factory names of this site file too; - is stdin; repeatable
    #[arg(short, long, value_name = "SITE")]
    file: Vec<PathBuf>,

    /// Let nodes go to the registry itself when the cache cannot serve a pull
    #[arg(long)]
    fallback: bool,

    /// talos: print `machine.registries.mirrors`, for Talos 1.9 to 1.11
    #[arg(long)]
    legacy: bool,

    #[command(flatten)]
    cozystack: CozystackArgs,
}

#[derive(clap::Args)]
struct CozystackArgs {
    /// cozystack: print the admission policy that refuses tenants any other source
    #[arg(long)]
    policy: bool,

    /// cozystack: print the admission policy that sets the values for every tenant; it replaces existing workers
    #[arg(long, conflicts_with = "policy")]
    inject: bool,

    /// With --inject: the management cluster's version, which chooses the API version [default: 1.36 or later]
    #[arg(long, value_name = "VERSION")]
    kubernetes: Option<String>,

    /// cozystack: the form in which CDI gets the disk; changing it replaces workers [default: zstd]
    #[arg(long, value_enum, ignore_case = true)]
    view: Option<View>,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let Args { client, url, mut registry, file, fallback, legacy, cozystack } = args;
    let CozystackArgs { policy, inject, kubernetes, view } = cozystack;
    if legacy && client != Client::Talos {
        return Err(Failure::usage("--legacy is for `client-config talos`; leave it out"));
    }
    let for_cozystack = [
        ("--policy", policy),
        ("--inject", inject),
        ("--kubernetes", kubernetes.is_some()),
        ("--view", view.is_some()),
    ];
    if let Some((flag, _)) = for_cozystack.into_iter().find(|&(_, given)| given && client != Client::Cozystack) {
        return Err(Failure::usage(format!("{flag} is for `client-config cozystack`; leave it out")));
    }
    if kubernetes.is_some() && !inject {
        return Err(Failure::usage("--kubernetes chooses the API version for --inject; add that, or leave it out"));
    }
    let api = kubernetes.as_deref().map(ApiVersion::of_kubernetes).transpose().map_err(Failure::usage)?;
    let url = CacheUrl::parse(&url).map_err(Failure::usage)?;
    let site = read_lists(&file)?;
    registry.extend(
        site.registries
            .iter()
            .map(|spec| [spec.name.as_str(), &spec.prefix].join("/").trim_end_matches('/').to_owned()),
    );
    registry.extend(site.factory_names.into_iter().map(|name| name.0));
    let config = MirrorConfig::new(url, &registry, fallback).map_err(Failure::usage)?;
    let values = || Values::of(&config, view.unwrap_or_default());
    let out = &mut io::stdout().lock();
    match client {
        Client::Talos if legacy => talos::write_legacy_patch(out, &config),
        Client::Talos => talos::write_patch(out, &config),
        Client::Cozystack if inject => injection::write_policy(out, &values(), api.unwrap_or_default()),
        Client::Cozystack if policy => cozystack::write_policy(out, &values()),
        Client::Cozystack => cozystack::write_values(out, &values()),
        Client::Containerd => containerd::write_hosts(out, &config),
    }?;
    Ok(out.flush()?)
}
