//! Why there is no plan.

use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use http::StatusCode;

use crate::fetch::{DownloadError, FetchError};
use crate::input::InputError;
use crate::model::text::{self, NotText};
use crate::model::yaml::FieldError;
use crate::model::{FileKind, NameError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum PlanError {
    #[error("cannot use {file}: {cause}")]
    Input { file: String, cause: FileError },
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(
        "the {product} versions contradict each other: {first}, but {second}; \
         choose one with --{}, or plan each alone",
        product.to_lowercase()
    )]
    Contradiction { product: &'static str, first: String, second: String },
    #[error("- is given more than once, but stdin can be read only once; save the others as files")]
    StdinTwice,
    #[error("the factory has talosctl only from Talos v1.11, and this is {0}; leave --with-talosctl out")]
    TalosctlNotOffered(String),
    #[error("{place} is {platform}, which --platform leaves out; add --platform {platform}")]
    PlatformLeftOut { place: String, platform: String },
    #[error("nothing says which Talos to plan for; give --talos, such as --talos v1.13.6")]
    NoVersion,
    #[error(
        "the images of Talos {wanted} are known only to talosctl {wanted}, and {program} is {found}; \
         add --fetch-talosctl to download the right one, or name it with --talosctl"
    )]
    OtherTalosctl { program: String, found: String, wanted: String },
    #[error("plan needs {wanted}, and cannot use {program}: {cause}; {remedy}, or name one with --talosctl")]
    NoTalosctl { program: String, cause: TalosctlError, wanted: String, remedy: &'static str },
    #[error("{what} needs --upstream, but --offline is set; {remedy}")]
    Offline { what: String, remedy: &'static str },
    #[error("cannot download {name}: {cause}; check the version and --upstream, or name a talosctl with --talosctl")]
    Download { name: String, cause: DownloadError },
    #[error(
        "cannot use the downloaded talosctl: {0}; check --upstream, and that TMPDIR has room and may hold programs"
    )]
    Downloaded(TalosctlError),
    #[error("talosctl did not list its images: {0}; check that `talosctl image default` works")]
    NoImages(TalosctlError),
    #[error("cannot get the ID of the schematic in {place}: {cause}")]
    Post { place: String, cause: FetchError },
    /// The factory's explanation is left out, since it quotes the schematic.
    #[error("cannot get the ID of the schematic in {place}: upstream answered {status}; check {}", suspect(*status))]
    PostRefused { place: String, status: StatusCode },
}

impl From<FieldError> for PlanError {
    fn from(error: FieldError) -> Self {
        Self::Input { file: error.file.clone(), cause: error.into() }
    }
}

impl PlanError {
    /// Whether the command or its files are wrong, so that trying again cannot help.
    pub(crate) fn is_usage(&self) -> bool {
        !matches!(
            self,
            Self::Download { .. }
                | Self::Downloaded(_)
                | Self::NoImages(_)
                | Self::Post { .. }
                | Self::PostRefused { .. }
        )
    }
}

fn suspect(status: StatusCode) -> &'static str {
    if status == StatusCode::BAD_REQUEST { "its fields" } else { "--upstream and --upstream-auth-file" }
}

/// What is wrong with one of the user's files. No message quotes a value.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FileError {
    #[error("{0}; check the path")]
    Unreadable(#[from] InputError),
    #[error(transparent)]
    NotText(#[from] NotText),
    #[error(transparent)]
    Field(#[from] FieldError),
    #[error("line 1: it is encrypted; decrypt it into a pipe, and give - as the file")]
    Encrypted,
    #[error("{place}: it is encrypted with sops; pipe `sops -d FILE` in, and give - as the file")]
    Sops { place: String },
    #[error("it is {}; {}", .0, .0.advice())]
    OtherKind(FileKind),
    #[error("it is not {}; {}", .0, where_to_get(*.0))]
    UnknownKind(FileKind),
    #[error("it is empty, and so not {0}; check the command that wrote it")]
    Empty(FileKind),
    #[error("it has no nodes, so it is not a talconfig.yaml; {}", where_to_get(FileKind::Talconfig))]
    NoNodes,
    #[error("more than one document has nodes; plan each cluster alone")]
    SeveralClusters,
    #[error("a schematic is one YAML document, such as \"customization: {{}}\"")]
    NotOneSchematic,
    #[error("expected text, or @ and a file's path")]
    NotTextOrPath,
    #[error("expected a line such as talosVersion: v1.13.6 for each variable")]
    NotVariables,
}

fn where_to_get(wanted: FileKind) -> &'static str {
    match wanted {
        FileKind::Manifests => "for a chart and its values, give what `helm template` prints",
        FileKind::Talconfig => "give the file that `talhelper genconfig` reads",
        _ => "give a file such as the controlplane.yaml that `talosctl gen config` writes",
    }
}

/// Why a talosctl gave no usable answer.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TalosctlError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it did not finish within {}s", .0.as_secs())]
    TimedOut(Duration),
    #[error("it ended with {status}, saying {}", text::quoted(stderr.trim()))]
    Failed { status: ExitStatus, stderr: String },
    #[error("it does not tell its version")]
    NoVersion,
    #[error("it is {found}, not {wanted}")]
    OtherVersion { found: String, wanted: String },
    #[error("{} is not an image", text::quoted(line))]
    NotAnImage { line: String },
    #[error("it names no kubelet")]
    NoKubelet,
}
