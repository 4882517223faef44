//! Which Talos and which Kubernetes to plan for.

use std::collections::BTreeMap;

use super::error::PlanError;
use super::image::Image;

/// Each version that the files state, and where first.
#[derive(Default)]
pub(super) struct Claims(BTreeMap<String, String>);

pub(super) struct Version {
    /// Such as `v1.13.6`.
    pub(super) name: String,
    pub(super) is_from_flag: bool,
}

impl Claims {
    pub(super) fn add(&mut self, version: Option<String>, place: &str) {
        if let Some(version) = version {
            self.0.entry(version).or_insert_with(|| place.to_owned());
        }
    }

    /// The flag wins, so that next month can be planned from this month's files. Without it, the files must agree.
    pub(super) fn settle(&self, product: &'static str, flag: Option<&str>) -> Result<Option<Version>, PlanError> {
        if let Some(given) = flag {
            for (version, place) in self.0.iter().filter(|(version, _)| *version != given) {
                tracing::info!(
                    "planning for {product} {given}, as --{} says; {place} has {version}",
                    product.to_lowercase()
                );
            }
            return Ok(Some(Version { name: given.to_owned(), is_from_flag: true }));
        }
        let mut claims = self.0.iter().map(|(version, place)| format!("{place} says {version}"));
        match (claims.next(), claims.next()) {
            (Some(first), Some(second)) => Err(PlanError::Contradiction { product, first, second }),
            _ => Ok(self.0.keys().next().cloned().map(Version::found)),
        }
    }
}

impl Version {
    pub(super) fn found(name: String) -> Self {
        Self { name, is_from_flag: false }
    }

    /// Whether a flag asks for another release than the one in this image's tag.
    pub(super) fn overrides(&self, image: &Image) -> bool {
        self.is_from_flag && image.version().is_some_and(|own| own != self.name)
    }

    /// The 13 of `v1.13.6`.
    pub(super) fn minor(&self) -> Option<u32> {
        self.name.strip_prefix("v1.")?.split('.').next()?.parse().ok()
    }
}
