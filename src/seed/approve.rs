//! `--verify-images` during a seed.

use std::sync::Arc;

use super::seeder::Seeder;
use crate::approval::{Rejection, Verdict};
use crate::cache::{CacheError, blocking};
use crate::command::CommandError;
use crate::model::{Key, Kind};

impl Seeder {
    /// So that nothing of a denied image is fetched.
    pub(super) fn check_not_denied(&self, name: &Key) -> Result<(), CommandError> {
        match self.policy.as_ref().zip(name.repository()) {
            Some((policy, repository)) => {
                Ok(policy.check_not_denied(repository).map_err(|denial| self.reject(name, denial))?)
            }
            None => Ok(()),
        }
    }

    /// Goes by the store alone. `None` if there are no rules, or `name` is no stored image.
    pub(super) async fn judge(&self, name: &Key) -> Result<Option<Verdict>, CacheError> {
        let Some(policy) = self.policy.clone().filter(|_| matches!(name.kind(), Kind::Tag | Kind::Manifest)) else {
            return Ok(None);
        };
        let store = Arc::clone(self.cache.store());
        let name = name.clone();
        blocking(move || Some(policy.judge(name.repository()?, store.get(&name)?.digest, &*store))).await
    }

    /// Tells the verdict on the image `name`, or fails with it.
    pub(super) fn accept(&self, name: &Key, verdict: Option<Verdict>) -> Result<(), CommandError> {
        match verdict {
            None => {}
            Some(Verdict::Rejected(rejection)) => return Err(self.reject(name, rejection)),
            Some(Verdict::NoRule) => self.reporter.warn(format_args!("no rule matches {name}, so it is not verified")),
            Some(verdict @ Verdict::Skipped { .. }) => {
                self.reporter.note(format_args!("not verified {name}: {verdict}"));
            }
            Some(verdict @ Verdict::Verified { .. }) => self.reporter.note(format_args!("verified {name}: {verdict}")),
        }
        Ok(())
    }

    /// An earlier pin stays, since machines may be running that image and the signature may only be out of reach.
    fn reject(&self, name: &Key, rejection: Rejection) -> CommandError {
        if self.cache.store().get(name).is_some_and(|entry| entry.pinned) {
            self.reporter.warn(format_args!("{name} keeps the pin that it had; `remove` it if it must not be served"));
        }
        rejection.into()
    }
}
