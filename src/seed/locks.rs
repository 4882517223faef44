//! The digests that a list gives its files. They hold however a file is reached: by name, or through a PXE script.

use std::collections::HashMap;

use super::spec::SeedSpec;
use crate::cache::Cache;
use crate::command::{CommandError, refuse};
use crate::model::{Digest, Key};

#[derive(Default)]
pub(super) struct Locks(HashMap<Key, Digest>);

impl Locks {
    pub(super) fn of(cache: &Cache, specs: &[SeedSpec]) -> Self {
        let locked = specs.iter().filter_map(|spec| match spec {
            SeedSpec::Name(reference) => {
                reference.lock.map(|digest| (cache.stored_form(reference.clone()).key, digest))
            }
            SeedSpec::Matrix { .. } => None,
        });
        Self(locked.collect())
    }

    pub(super) fn has(&self, name: &Key) -> bool {
        self.0.contains_key(name)
    }

    /// Fails if `name` is locked to other bytes than those that were `found`.
    pub(super) fn check(&self, name: &Key, found: Digest, next_step: &str) -> Result<(), CommandError> {
        match self.0.get(name) {
            Some(locked) if *locked != found => {
                refuse(format_args!("its digest is {found}, and the list gives {locked}; {next_step}"))
            }
            _ => Ok(()),
        }
    }
}
