//! Why there is no plan.

use crate::fetch::FetchError;
use crate::model::NameError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum PlanError {
    #[error("cannot use {file}: {cause}")]
    Input { file: String, cause: String },
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("the {product} versions contradict each other: {first}, but {second}; make them agree, or plan each alone")]
    Contradiction { product: &'static str, first: String, second: String },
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
    NoTalosctl { program: String, cause: String, wanted: String, remedy: &'static str },
    #[error("{0} needs --upstream, but --offline is set; {1}")]
    Offline(String, &'static str),
    #[error("cannot download {name}: {cause}; check the version and --upstream, or name a talosctl with --talosctl")]
    Download { name: String, cause: FetchError },
    #[error(
        "cannot use the downloaded talosctl: {0}; check --upstream, and that TMPDIR has room and may hold programs"
    )]
    Downloaded(String),
    #[error("talosctl did not list its images: {0}; check that `talosctl image default` works")]
    NoImages(String),
    #[error("cannot get the ID of the schematic in {place}: {cause}")]
    Post { place: String, cause: String },
}

impl PlanError {
    /// Whether the command or its files are wrong, so that trying again cannot help.
    pub(crate) fn is_usage(&self) -> bool {
        !matches!(self, Self::Download { .. } | Self::Downloaded(_) | Self::NoImages(_) | Self::Post { .. })
    }
}
