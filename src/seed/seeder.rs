//! What the steps of a seed share.

use std::sync::Arc;

use super::progress::SeedProgress;
use crate::cache::{Cache, Caller};
use crate::command::Reporter;
use crate::model::Platforms;
use crate::store::PinOwner;

pub(crate) struct Seeder {
    pub(super) cache: Arc<Cache>,
    pub(super) caller: Caller,
    pub(super) reporter: Reporter,
    pub(super) platforms: Platforms,
    pub(super) owner: PinOwner,
    pub(super) progress: SeedProgress,
}

impl Seeder {
    pub(crate) fn new(cache: Arc<Cache>, caller: Caller, reporter: Reporter, platforms: Platforms) -> Self {
        Self { cache, caller, reporter, platforms, owner: PinOwner::Operator, progress: SeedProgress::default() }
    }
}
