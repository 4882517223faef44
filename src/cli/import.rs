//! `import` and `add`.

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

pub(super) const ADD_EXAMPLES: &str = "\
Examples:
  talos-image-cache add metal-amd64.iso --as SCHEMATIC/v1.13.6/metal-amd64.iso
  talos-image-cache add disk.raw.xz --as \"$URL\" --sha256 HEX --replace";

#[derive(clap::Args)]
#[command(mut_arg("file", |file| file.help("The file; - is stdin")))]
#[command(mut_arg("sha256", |flag| flag.help("Refuse the file unless it has this SHA-256")))]
#[command(mut_arg("replace", |flag| flag.help("Allow it to take the place of other bytes stored under that name")))]
pub(super) struct AddArgs {
    /// The name to serve it under
    #[arg(long = "as", value_name = "REF")]
    name: String,

    #[command(flatten)]
    input: Args,
}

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

pub(super) fn add(args: AddArgs) -> Result<(), Failure> {
    let name = store::reference(&args.name)?.key;
    run(args.input, |options| Command::Add { name, options })
}

pub(super) fn run(args: Args, command: impl FnOnce(ImportOptions) -> Command) -> Result<(), Failure> {
    let file = store::open_input(&args.file)?;
    store::refuse_terminal(&file)?;
    store::run(args.store, command(ImportOptions { sha256: args.sha256, replace: args.replace }), Some(file)).map(drop)
}
