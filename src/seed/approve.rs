//! `--verify-images` during a seed.

use std::sync::Arc;

use super::seeder::Seeder;
use crate::approval::Verdict;
use crate::cache::{CacheError, blocking};
use crate::command::CommandError;
use crate::model::{Key, Kind};

impl Seeder {
    /// So that nothing of a denied image is fetched.
    pub(super) fn check_not_denied(&self, name: &Key) -> Result<(), CommandError> {
        match self.policy.as_ref().zip(name.repository()) {
            Some((policy, repository)) => Ok(policy.check_not_denied(repository)?),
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
            Some(Verdict::Rejected(rejection)) => return Err(rejection.into()),
            Some(Verdict::NoRule) => self.reporter.warn(format_args!("no rule matches {name}, so it is not verified")),
            Some(verdict @ Verdict::Skipped { .. }) => {
                self.reporter.note(format_args!("not verified {name}: {verdict}"));
            }
            Some(verdict @ Verdict::Verified { .. }) => self.reporter.note(format_args!("verified {name}: {verdict}")),
        }
        Ok(())
    }
}
