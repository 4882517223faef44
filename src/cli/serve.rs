//! `serve`.

use std::io;

use super::diagnostics;
use crate::app;
use crate::config::{ConfigError, FetchFlags, KeyFlags, PlatformFlags, Serve, ServeFlags, StoreFlags, VerifyFlags};
use crate::failure::Failure;
use crate::telemetry::Sink;

pub(super) const EXAMPLES: &str = "\
Examples:
  talos-image-cache serve --listen 0.0.0.0:8080 --data-dir /var/lib/talos-image-cache --registry ghcr.io
  talos-image-cache serve --seed SCHEMATIC/v1.13.6/openstack-amd64.raw.xz
  talos-image-cache serve --offline --config site-cache.yaml

The access log goes to stdout. The status page is at /.";

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    serve: ServeFlags,
    #[command(flatten)]
    store: StoreFlags,
    #[command(flatten)]
    fetch: FetchFlags,
    #[command(flatten)]
    images: PlatformFlags,
    #[command(flatten)]
    keys: KeyFlags,
    #[command(flatten)]
    verify: VerifyFlags,
}

impl Args {
    fn resolve(self) -> Result<Serve, ConfigError> {
        let mut settings = self.store.load()?;
        self.fetch.apply(&mut settings)?;
        self.images.apply(&mut settings)?;
        self.keys.apply(&mut settings)?;
        self.verify.apply_and_check(&mut settings)?;
        self.serve.apply(&mut settings)?;
        Serve::resolve(settings)
    }
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let settings = args.resolve().map_err(Failure::usage)?;
    // Neither pipe may stall a transfer.
    let access_log = Sink::spawn(io::stdout())?;
    let warnings = Sink::spawn(io::stderr())?;
    let writer = warnings.clone();
    diagnostics::init(settings.core.log_level, move || writer.clone());
    let outcome = app::serve(settings, access_log.clone());
    access_log.finish();
    warnings.finish();
    outcome
}
