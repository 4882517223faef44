//! Which seeds wait for the same thing, and so take turns with each other and with no others.

use super::spec::SeedSpec;
use crate::model::Key;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SeedSource {
    /// What the factory builds on request, which may take it minutes.
    Builds,
    Factory,
    Registry(String),
}

impl SeedSource {
    pub(super) fn of(key: &Key) -> Self {
        match key.repository().and_then(|repository| repository.registry.as_deref()) {
            Some(registry) => Self::Registry(registry.to_owned()),
            None if key.is_built_on_request() => Self::Builds,
            None => Self::Factory,
        }
    }

    pub(super) fn of_spec(spec: &SeedSpec) -> Self {
        match spec {
            SeedSpec::Name(reference) => Self::of(&reference.key),
            SeedSpec::Matrix { .. } => Self::Builds,
        }
    }
}
