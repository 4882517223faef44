//! The end of an ingest: all of its names are given in one change, and what a person brought is pinned if it is whole.

use std::sync::Arc;

use super::staging::Ingest;
use super::terms::{Breakage, Conflict, Route};
use crate::cache::error::CacheError;
use crate::model::{Key, Kind, Platform, Storage};
use crate::store::{Edit, PinOwner, Record, StoreError};

/// How many objects of a capped kind are kept. Each costs memory, but next to no quota.
const MOST_CAPPED: usize = 5_000;

/// What a commit did not do, though it succeeded.
#[derive(Default)]
pub(crate) struct Committed {
    /// The names that stay where they were, by [`Breakage::KeepBack`].
    pub(crate) kept_back: Vec<Key>,
    /// The things that are stored but not complete, each with what it lacks. Only the usable ones are pinned.
    pub(crate) incomplete: Vec<Incomplete>,
}

pub(crate) struct Incomplete {
    pub(crate) name: Key,
    pub(crate) shortfall: String,
    pub(crate) is_pinned: bool,
}

impl Ingest {
    pub(crate) fn commit(self, conflict: Conflict) -> Result<Committed, CacheError> {
        self.commit_with(conflict, Breakage::Refuse)
    }

    pub(crate) fn commit_with(mut self, conflict: Conflict, breakage: Breakage) -> Result<Committed, CacheError> {
        if self.route.sender().is_some_and(|sender| !sender.confirms_end()) {
            return Err(CacheError::Interrupted);
        }
        let has_disk = self.records.iter().any(|record| record.name.is_disk());
        let mut kinds = self.records.iter().map(|record| record.name.kind());
        let capped = kinds.find(|kind| kind.policy().storage == Storage::Capped);
        drop(kinds);

        let store = Arc::clone(&self.shared.store);
        let mut edit = store.edit();
        let committed = self.apply(&mut edit, conflict, breakage)?;
        if edit.is_empty() || matches!(self.route, Route::DryRun(_)) {
            return Ok(committed);
        }
        if matches!(self.route, Route::Adopted) {
            edit.skip_links();
        }
        edit.supply(std::mem::take(&mut self.blobs).into_values());
        edit.commit()?;

        self.shared.news.send_replace(());
        if has_disk {
            self.shared.new_disks.notify_one();
        }
        let trimmed = match (&self.route, capped) {
            (Route::Command(_), _) => store.trim(),
            (Route::Fetched, Some(kind)) => store.trim_kind(kind, MOST_CAPPED),
            _ => Ok(()),
        };
        if let Err(error) = trimmed {
            tracing::warn!("cannot evict down to the quota: {error}");
        }
        Ok(committed)
    }

    fn apply(&mut self, edit: &mut Edit<'_>, conflict: Conflict, breakage: Breakage) -> Result<Committed, CacheError> {
        conflict.refuse(self.records.iter().map(|record| (&record.name, record.digest)), |key| edit.get(key))?;
        let has_bytes = |record: &Record| self.has(record.digest) || edit.blob_size(record.digest).is_some();
        if !matches!(self.route, Route::DryRun(_))
            && let Some(gone) = self.records.iter().find(|record| !has_bytes(record))
        {
            return Err(CacheError::Vanished(gone.name.clone()));
        }
        let records = std::mem::take(&mut self.records);
        if self.route.is_fetched() {
            for record in records.into_storing_order() {
                self.put(edit, record, conflict);
            }
            return Ok(Committed::default());
        }

        let pinned_before = edit.pinned_bytes();
        let mut roots = records.roots();
        let moves = |record: &&Record| {
            !record.name.is_signature() && edit.get(&record.name).is_some_and(|stored| stored.digest != record.digest)
        };
        let surveys = records.iter().filter(moves).map(|record| (record.name.clone(), edit.survey(&record.name)));
        let were_whole: Vec<_> = surveys
            .filter(|(_, survey)| survey.is_usable())
            .map(|(name, survey)| (name, survey.whole_platforms()))
            .collect();
        for record in records.into_storing_order() {
            self.put(edit, record, conflict);
        }
        let mut kept_back = Vec::new();
        let mut narrowed = Vec::new();
        for (name, before) in were_whole {
            let survey = edit.survey(&name);
            let after = survey.whole_platforms();
            let lost: Vec<&Platform> = before.difference(&after).filter(|_| !after.is_empty()).collect();
            if !survey.is_complete() || (!lost.is_empty() && lost.len() == before.len()) {
                kept_back.push(name);
            } else if !lost.is_empty() {
                let shortfall = format!("no longer has the layers of {}", Platform::join(lost));
                narrowed.push(Incomplete { name, shortfall, is_pinned: true });
            }
        }
        if breakage == Breakage::Refuse && !kept_back.is_empty() {
            return Err(CacheError::WouldBreak(kept_back));
        }
        for name in &kept_back {
            edit.take_back(name);
        }
        roots.retain(|name| !kept_back.contains(name));
        let mut incomplete = pin_usable(edit, roots);
        incomplete.extend(narrowed);

        let limit = self.shared.store.limit();
        if self.route.sender().is_some() && edit.pinned_bytes() > limit.max(pinned_before) {
            let needed = edit.pinned_bytes() - pinned_before;
            return Err(StoreError::OverQuota { needed, kept: pinned_before, limit }.into());
        }
        Ok(Committed { kept_back, incomplete })
    }

    fn put(&self, edit: &mut Edit<'_>, mut record: Record, conflict: Conflict) {
        match edit.get(&record.name) {
            Some(stored) if stored.digest == record.digest => {
                if self.route.is_fetched() {
                    stored.confirm();
                    self.shared.store.touch(&stored);
                }
                edit.update(&stored.name, |kept| {
                    kept.provided |= record.provided;
                    kept.decoded |= record.decoded;
                    kept.outline = record.outline.or(kept.outline.take());
                    if self.route.sender().is_some() {
                        kept.server = record.server.or(kept.server.take());
                        // Without a pin, its platforms are only what a seed that failed had meant to bring.
                        if !stored.is_covered_by_pin() {
                            kept.platforms.clear();
                        }
                        kept.platforms.extend(record.platforms);
                    }
                });
            }
            Some(stored) if conflict.replaces(&stored) => {
                // A command's own pin follows, if the new thing is whole.
                if self.route.is_fetched() || record.name.kind() != Kind::Tag || record.name.is_signature() {
                    record.pinned = stored.pinned;
                    record.pin_owner = stored.pin_owner;
                }
                edit.put(record);
            }
            None if !matches!(conflict, Conflict::Swap(_)) => edit.put(record),
            _ => {}
        }
    }
}

fn pin_usable(edit: &mut Edit<'_>, roots: Vec<Key>) -> Vec<Incomplete> {
    let mut incomplete = Vec::new();
    for name in roots {
        let survey = edit.survey(&name);
        let platforms = survey.as_brought();
        if survey.is_usable() {
            edit.pin(&name, &survey, &platforms, PinOwner::Operator);
        }
        if !survey.is_complete() {
            incomplete.push(Incomplete {
                name,
                shortfall: survey.shortfall(&platforms),
                is_pinned: survey.is_usable(),
            });
        }
    }
    incomplete
}
