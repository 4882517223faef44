//! `add`.

use std::path::PathBuf;

use super::{Failure, store};
use crate::admin::Command;
use crate::bundle::ImportOptions;
use crate::config::StoreFlags;
use crate::model::Digest;

pub(super) const EXAMPLES: &str = "\
Examples:
  talos-image-cache add metal-amd64.iso --as SCHEMATIC/v1.13.6/metal-amd64.iso
  talos-image-cache add disk.raw.xz --as \"$URL\" --sha256 HEX --replace";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The file; - is stdin
    file: PathBuf,

    /// The name to serve it under
    #[arg(long = "as", value_name = "REF")]
    name: String,

    /// Refuse the file unless it has this SHA-256
    #[arg(long, value_name = "HEX", value_parser = store::sha256)]
    sha256: Option<Digest>,

    /// Allow it to take the place of other bytes stored under that name
    #[arg(long)]
    replace: bool,

    #[command(flatten)]
    store: StoreFlags,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let name = store::reference(&args.name)?.key;
    let file = store::open_input(&args.file)?;
    store::refuse_terminal(&file)?;
    let options = ImportOptions { sha256: args.sha256, replace: args.replace };
    store::run(args.store, Command::Add { name, options }, Some(file)).map(drop)
}
