//! `seed --dry-run`: what a seed would fetch, going by the store alone.

use std::collections::{BTreeSet, HashMap};

use bytesize::ByteSize;

use super::check::Judged;
use super::command::summary;
use super::resolve::{Newest, from_store, from_stored_list};
use super::seeder::Seeder;
use super::spec::{SeedSpec, companions};
use crate::command::{CommandError, Context};
use crate::model::Reference;

impl Seeder {
    /// Fetches and changes nothing. With `must_be_complete`, anything missing is a failure.
    pub(crate) async fn dry_run(&self, specs: &[SeedSpec], must_be_complete: bool) -> Result<(), CommandError> {
        let mut failures = Vec::new();
        let mut rejections = Vec::new();
        let mut absent_companions = BTreeSet::new();
        let mut sizes = HashMap::new();
        let judged = if must_be_complete { Judged::AsBrought } else { Judged::ForAll };
        let lacks = if must_be_complete { "missing" } else { "would fetch" };
        for spec in specs {
            let known = if must_be_complete {
                from_store(&self.cache, spec, Newest::Whole).await
            } else {
                from_stored_list(&self.cache, spec).await
            };
            let Some(references) = known.context(spec)? else {
                self.reporter.result(format_args!("{lacks} all for the schematic in {spec}"));
                failures.extend(must_be_complete.then(|| spec.to_string()));
                continue;
            };
            for name in references {
                let missing = self.lacks(&name, judged).await?;
                if let Err(cause) = self.approve_as_stored(&name, missing.is_empty()).await {
                    rejections.push(format!("{}: {cause}", name.root()));
                    continue;
                }
                if missing.is_empty() {
                    self.reporter.result(format_args!("present {name}"));
                    absent_companions.extend(
                        companions(name.root()).into_iter().filter(|other| self.cache.store().get(other).is_none()),
                    );
                } else if !must_be_complete && let Err(cause) = self.cache.admit(&name.key, &self.caller) {
                    failures.push(format!("{name}: {cause}"));
                    continue;
                } else if must_be_complete {
                    failures.push(self.describe_lack(&name));
                }
                for part in missing {
                    let of = if part.name == name.key { String::new() } else { format!(", part of {name}") };
                    let size = part.size.map(|size| format!(" ({})", ByteSize(size))).unwrap_or_default();
                    self.reporter.result(format_args!("{lacks} {}{of}{size}", part.name));
                    // The size of a missing manifest says nothing of its layers.
                    let whole_size = part.size.filter(|_| !part.name.kind().is_document());
                    sizes.insert(part.name, whole_size);
                }
            }
        }
        for key in absent_companions {
            self.reporter
                .warn(format_args!("{key} is not stored; tools may ask for it, but no machine needs it to boot"));
        }
        if !sizes.is_empty() {
            let known = ByteSize(sizes.values().flatten().copied().fold(0, u64::saturating_add));
            let unknown = sizes.values().filter(|size| size.is_none()).count();
            self.reporter.note(format_args!(
                "{lacks}: {known} of known size, and {unknown} objects whose size only upstream knows"
            ));
        }
        let what = match (failures.is_empty(), must_be_complete) {
            (true, _) => "not approved",
            (false, true) => "missing or incomplete; seed them where there is a network",
            (false, false) => "cannot be seeded",
        };
        failures.extend(rejections);
        summary(what, &failures)
    }

    /// An image that is not all there may yet bring its signature.
    async fn approve_as_stored(&self, name: &Reference, is_whole: bool) -> Result<(), CommandError> {
        self.check_not_denied(&name.key)?;
        if is_whole { self.accept(name.root(), self.judge(&name.key).await?) } else { Ok(()) }
    }

    fn describe_lack(&self, name: &Reference) -> String {
        let stored = self.cache.store().get(name.root()).map(|entry| entry.digest);
        match stored.zip(name.locked_digest()) {
            Some((stored, locked)) if stored != locked => {
                format!("{}: the store has {stored}, and the list gives {locked}", name.root())
            }
            _ => name.to_string(),
        }
    }
}
