//! Opening a bundle, whole or in parts, with what it must be checked against.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use super::diagnostics::say;
use super::part_diagnosis::PartDiagnosis;
use super::{Failure, store};
use crate::bundle::Trust;
use crate::bundle::parts::{Parts, suffixed};
use crate::config::{KeyFlags, Settings};
use crate::model::Digest;

#[derive(clap::Args)]
pub(super) struct BundleFlags {
    /// The bundle, or its first part; - is stdin
    #[arg(id = "bundle", value_name = "FILE")]
    file: PathBuf,

    /// Refuse the bundle unless it has this SHA-256, which export printed
    #[arg(long, value_name = "HEX", value_parser = store::sha256)]
    sha256: Option<Digest>,

    /// The signature that --bundle-key checks [default: BUNDLE.sig]
    #[arg(long, value_name = "FILE")]
    signature: Option<PathBuf>,

    #[command(flatten)]
    keys: KeyFlags,
}

pub(super) struct Input {
    pub(super) file: File,
    /// Zero if it is not known.
    pub(super) size: u64,
    pub(super) diagnosis: PartDiagnosis,
}

impl BundleFlags {
    pub(super) fn is_stdin(&self) -> bool {
        store::is_standard_stream(&self.file)
    }

    pub(super) fn open(self, settings: &mut Settings) -> Result<(Input, Trust), Failure> {
        let is_stdin = self.is_stdin();
        self.keys.apply(settings).map_err(Failure::usage)?;
        let (input, whole) = Input::open(&self.file)?;
        let beside = [&whole, &self.file].map(|path| suffixed(path, ".sig"));
        let beside = beside.iter().find(|path| path.exists()).unwrap_or(&beside[0]);
        let signature = self.signature.as_ref().or(Some(beside).filter(|_| !is_stdin));
        let mut trust = Trust::new(self.sha256, signature.map(PathBuf::as_path));
        trust.must_be_signed = self.signature.is_some();
        trust
            .require(&settings.bundle_key)
            .map_err(|cause| Failure::failed(format_args!("cannot check the bundle: {cause}")))?;
        Ok((input, trust))
    }
}

impl Input {
    /// Also returns the name of the whole. Parts come through a pipe, so that a server can read them as one file.
    pub(super) fn open(path: &Path) -> Result<(Self, PathBuf), Failure> {
        let unreadable = |cause: io::Error| {
            Failure::failed(format_args!("cannot read {}: {cause}; copy all of one bundle's parts", path.display()))
        };
        let Some(parts) = Parts::find(path).map_err(unreadable)? else {
            let file = store::open_input(path)?;
            store::refuse_terminal(&file)?;
            let size = file.metadata().map_or(0, |found| found.len());
            return Ok((Self { file, size, diagnosis: PartDiagnosis::Whole }, path.to_owned()));
        };
        let (reader, mut writer) = io::pipe().map_err(unreadable)?;
        let size = parts.sizes.iter().sum();
        let input = Self { file: OwnedFd::from(reader).into(), size, diagnosis: PartDiagnosis::of(parts.clone()) };
        let whole = parts.whole.clone();
        let join = move || match parts.join(&mut writer) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                say(format_args!("error: cannot read a part: {error}"));
            }
            _ => {}
        };
        std::thread::Builder::new().spawn(join).map_err(unreadable)?;
        Ok((input, whole))
    }
}
