//! What the bytes of a manifest or a configuration say about platforms, kept so that judging an image reads no file.

use serde::{Deserialize, Serialize};

use super::{Digest, Platform};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Outline {
    /// For an image's configuration, the platform that it states.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) platform: Option<Platform>,
    /// For an index, each manifest that it gives a platform, in its own order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) manifests: Vec<(Digest, Platform)>,
    /// The layers that a registry need not hold.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) foreign: Vec<Digest>,
    /// Why not all of its parts can be known or stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) fault: Option<Box<str>>,
}

/// How an index and a configuration both spell a platform.
#[derive(Debug, Deserialize)]
pub(super) struct StatedPlatform {
    os: Option<String>,
    architecture: Option<String>,
    variant: Option<String>,
}

impl StatedPlatform {
    pub(super) fn parse(&self) -> Option<Platform> {
        let mut words = vec![self.os.as_deref()?, self.architecture.as_deref()?];
        words.extend(self.variant.as_deref().filter(|variant| !variant.is_empty()));
        words.join("/").parse().ok()
    }
}

impl Outline {
    /// `None` unless `blob` is the configuration of an image for a platform. It reads no further than it must.
    pub(crate) fn of_configuration(blob: impl std::io::Read) -> Option<Self> {
        let stated: StatedPlatform = serde_json::from_reader(blob).ok()?;
        let platform = stated.parse().filter(Platform::is_real)?;
        Some(Self { platform: Some(platform), ..Self::default() })
    }

    pub(crate) fn of_unreadable_manifest(cause: &impl ToString) -> Self {
        Self { fault: Some(super::text::one_line(&cause.to_string(), 200).into()), ..Self::default() }
    }
}
