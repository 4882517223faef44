//! `client-config`: the settings that make the cache a client's one source.

mod containerd;
mod cozystack;
mod mirrors;
mod talos;

use std::io::{self, Write};

use super::failure::Failure;
use mirrors::{CacheUrl, MirrorConfig};

pub(super) const EXAMPLES: &str = "\
Examples:
  talos-image-cache client-config talos --url http://cache.lan --registry ghcr.io > mirrors.yaml
  talos-image-cache client-config cozystack --url http://talos-image-cache.kube-system.svc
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

    /// Let nodes go to the registry itself when the cache cannot serve a pull
    #[arg(long)]
    fallback: bool,

    /// talos: print `machine.registries.mirrors`, for Talos 1.9 to 1.11
    #[arg(long)]
    legacy: bool,

    /// cozystack: print the admission policy that refuses tenants any other source
    #[arg(long)]
    policy: bool,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let Args { client, url, registry, fallback, legacy, policy } = args;
    if legacy && client != Client::Talos {
        return Err(Failure::usage("--legacy is for `client-config talos`; leave it out"));
    }
    if policy && client != Client::Cozystack {
        return Err(Failure::usage("--policy is for `client-config cozystack`; leave it out"));
    }
    let url = CacheUrl::parse(&url).map_err(Failure::usage)?;
    let config = MirrorConfig::new(url, &registry, fallback).map_err(Failure::usage)?;
    let out = &mut io::stdout().lock();
    match client {
        Client::Talos if legacy => talos::write_legacy_patch(out, &config),
        Client::Talos => talos::write_patch(out, &config),
        Client::Cozystack if policy => cozystack::write_policy(out, &config),
        Client::Cozystack => cozystack::write_values(out, &config),
        Client::Containerd => containerd::write_hosts(out, &config),
    }?;
    Ok(out.flush()?)
}
