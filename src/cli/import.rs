//! `import`.

use std::path::PathBuf;

use super::{Failure, store};
use crate::admin::Command;
use crate::bundle::ImportOptions;
use crate::config::StoreFlags;
use crate::model::Digest;

pub(super) const EXAMPLES: &str = "\
Examples:
  talos-image-cache import site.tar --sha256 HEX
  cat site.tar.part-* | talos-image-cache import -";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The bundle; - is stdin
    file: PathBuf,

    /// Refuse the bundle unless it has this SHA-256, which export printed
    #[arg(long, value_name = "HEX", value_parser = store::sha256)]
    sha256: Option<Digest>,

    /// Allow it to change the bytes of assets that are already stored
    #[arg(long)]
    replace: bool,

    #[command(flatten)]
    store: StoreFlags,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let file = store::open_input(&args.file)?;
    store::refuse_terminal(&file)?;
    store::run(args.store, Command::Import(ImportOptions { sha256: args.sha256, replace: args.replace }), Some(file))
        .map(drop)
}
