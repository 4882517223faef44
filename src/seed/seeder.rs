//! What the steps of a seed share.

use std::sync::Arc;

use super::locks::Locks;
use super::progress::SeedProgress;
use super::spec::SeedSpec;
use crate::approval::Policy;
use crate::cache::{Cache, Caller};
use crate::command::Reporter;
use crate::model::Platforms;
use crate::store::PinOwner;

pub(crate) struct Seeder {
    pub(super) cache: Arc<Cache>,
    pub(super) caller: Caller,
    pub(super) reporter: Reporter,
    pub(super) platforms: Platforms,
    pub(super) locks: Locks,
    pub(super) policy: Option<Arc<Policy>>,
    pub(super) owner: PinOwner,
    pub(super) progress: SeedProgress,
    /// The bytes of every running `Claim`.
    pub(super) claimed: tokio::sync::watch::Sender<u64>,
    pub(super) claiming: tokio::sync::Mutex<()>,
}

impl Seeder {
    /// `specs` are all that it will be asked to seed.
    pub(crate) fn new(
        cache: Arc<Cache>,
        caller: Caller,
        reporter: Reporter,
        specs: &[SeedSpec],
        platforms: Platforms,
        policy: Option<Policy>,
    ) -> Self {
        for warning in policy.iter().flat_map(Policy::warnings) {
            reporter.warn(warning);
        }
        Self {
            locks: Locks::of(&cache, specs),
            cache,
            caller,
            reporter,
            platforms,
            policy: policy.map(Arc::new),
            owner: PinOwner::Operator,
            progress: SeedProgress::default(),
            claimed: tokio::sync::watch::Sender::new(0),
            claiming: tokio::sync::Mutex::default(),
        }
    }
}
