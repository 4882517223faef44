//! Bringing in one name with everything under it, and pinning it only when it is whole.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt, TryStreamExt};

use super::check::stated_sizes;
use super::room::Claim;
use super::seeder::Seeder;
use crate::approval::{LARGEST_EVIDENCE, Verdict};
use crate::cache::{CacheError, Caller, Need, blocking};
use crate::command::{CommandError, Context, refuse};
use crate::fetch::{FetchError, Retries};
use crate::model::survey::{Part, Role};
use crate::model::{Key, Kind, Platform, Platforms, Reference, Survey};
use crate::store::{Entry, Hold, Reclaimable, Store};

const PARTS_AT_ONCE: usize = 4;
/// A registry that fails only on signatures is reported after this, not after `--give-up-after`.
const SIGNATURE_PATIENCE: Duration = Duration::from_secs(5);
/// Time for a silent upstream to be passed over, and for a peer to answer.
const AT_PEER_PATIENCE: Duration = Duration::from_secs(3);

/// What is looked for beside a manifest.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Signatures {
    /// Not being able to look is a failure.
    Required,
    Wanted,
    /// A peer's seed has looked for them, so an upstream that fails or is silent is not waited for.
    AtPeer,
    /// They were looked for a moment ago.
    Known,
}

impl Signatures {
    /// Behind a silent upstream, each lookup that the peer cannot answer takes all of its patience.
    fn lookups_at_once(self) -> usize {
        if self == Self::AtPeer { 8 } else { 1 }
    }
}

/// One name on its way in.
struct Pull<'a> {
    seeder: &'a Seeder,
    caller: Caller,
    /// The name that gets the pin.
    root: &'a Key,
    hold: Arc<Hold>,
    /// The documents that have been asked for.
    asked: HashSet<Key>,
    /// The sizes that those documents state for their parts.
    sizes: HashMap<Key, u64>,
}

impl Seeder {
    /// Returns the size of it all, which `hold` then keeps. After a failure, what it fetched is held no longer.
    pub(super) async fn pull_and_pin(
        &self,
        reference: &Reference,
        caller: &Caller,
        hold: &Hold,
    ) -> Result<u64, CommandError> {
        let mut pull = Pull {
            seeder: self,
            caller: caller.clone(),
            root: reference.root(),
            hold: Arc::new(self.cache.store().hold()),
            asked: HashSet::new(),
            sizes: HashMap::new(),
        };
        self.check_not_denied(&reference.key)?;
        self.cache.admit(&reference.key, caller)?;
        let (target, signatures) = pull.find_target(&reference.key).await?;
        let mut survey = pull.fetch_documents(&target, signatures).await?;
        if self.policy.is_some() {
            survey = pull.approve(&target, survey).await?;
        }
        pull.note_intent(&survey).await?;
        let _claim = pull.fetch_files(&survey).await?;
        let size = pull.pin(target).await?;
        hold.take_over(&pull.hold);
        Ok(size)
    }
}

impl Drop for Pull<'_> {
    fn drop(&mut self) {
        self.seeder.progress.end(self.root, &self.seeder.cache);
    }
}

impl Pull<'_> {
    async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store, &Hold) -> T + Send + 'static,
    ) -> Result<T, CacheError> {
        let store = Arc::clone(self.seeder.cache.store());
        let hold = Arc::clone(&self.hold);
        blocking(move || work(&store, &hold)).await
    }

    /// Returns the name that stands for the bytes to pin, and holds it. For a tag, that is its manifest as of now.
    async fn find_target(&mut self, key: &Key) -> Result<(Key, Signatures), CommandError> {
        let cache = &self.seeder.cache;
        let pinned = cache.store().get(self.root).filter(|entry| entry.pinned);
        // Signatures were looked for when it was pinned. Past the TTL, more may have come.
        let was_just_seeded = pinned.as_ref().is_some_and(|entry| !cache.is_past_ttl(entry, &self.caller));
        let mut target = key.clone();
        if let (Kind::Tag, Some(repository)) = (key.kind(), key.repository()) {
            self.seeder.progress.expect(self.root, [(key.clone(), 0)]);
            target = Key::manifest(repository, self.fetch(key, &self.caller).await?.digest);
        }
        let held = target.clone();
        self.with_store(move |_, hold| hold.add(&held)).await?;
        let signatures = match pinned.filter(|pinned| Some(pinned.digest) == target.digest()) {
            None if target.kind() == Kind::Manifest && cache.is_pinned_by_peer(&target).await => Signatures::AtPeer,
            None => Signatures::Required,
            Some(_) if was_just_seeded => Signatures::Known,
            Some(_) => Signatures::Wanted,
        };
        Ok((target, signatures))
    }

    /// Reads every manifest before any layer is fetched, so that an image that will not do fails early.
    async fn fetch_documents(&mut self, target: &Key, signatures: Signatures) -> Result<Survey, CommandError> {
        let platforms = &self.seeder.platforms;
        loop {
            let name = target.clone();
            let survey = self.with_store(move |store, _| store.survey(&name)).await?;
            check_platforms(&survey, platforms)?;
            let tells_platform =
                |part: &Part| *platforms != Platforms::All && survey.unread_configurations().contains(&part.name);
            // A signature's place is asked for with its manifest, and may well be empty.
            let is_due = |part: &Part| {
                part.name.kind().is_document() && (part.role != Role::Attached || !part.name.is_signature())
            };
            let due = survey.parts_for(platforms).filter(|part| is_due(part) || tells_platform(part));
            let due: Vec<Part> = due.filter(|part| self.asked.insert(part.name.clone())).cloned().collect();
            if due.is_empty() {
                return Ok(survey);
            }
            self.expect(&due);
            let this = &*self;
            let fetches = stream::iter(due.clone()).map(|part| async move { this.fetch_part(&part).await });
            fetches.buffered(PARTS_AT_ONCE).try_collect::<()>().await?;

            let mut signed = Vec::new();
            for part in due.into_iter().filter(|part| part.name.kind() == Kind::Manifest) {
                let manifest = part.name.clone();
                let stated = self.with_store(move |store, _| stated_sizes(store, &manifest)).await?;
                self.sizes.extend(stated);
                if part.role != Role::Attached && signatures != Signatures::Known {
                    signed.push(part.name);
                }
            }
            let this = &*self;
            let looks = stream::iter(signed).map(|name| async move { this.fetch_attachments(&name, signatures).await });
            looks.buffered(signatures.lookups_at_once()).try_collect::<()>().await?;
        }
    }

    /// Verifies the image before any of its layers is fetched. Returns its survey, which may have more signatures now.
    async fn approve(&mut self, target: &Key, mut survey: Survey) -> Result<Survey, CommandError> {
        let mut verdict = self.judge(target, &survey).await?;
        let can_ask = !self.seeder.cache.upstreams_for(&self.caller).is_offline();
        if can_ask && verdict.as_ref().is_some_and(Verdict::is_rejected) {
            // It may have been signed since the stored answers came.
            self.caller = self.caller.with_tag_ttl(Duration::ZERO);
            self.fetch_attachments(target, Signatures::Required).await?;
            survey = self.fetch_documents(target, Signatures::Known).await?;
            verdict = self.judge(target, &survey).await?;
        }
        self.seeder.accept(self.root, verdict)?;
        Ok(survey)
    }

    async fn judge(&self, target: &Key, survey: &Survey) -> Result<Option<Verdict>, CommandError> {
        let may_be_signature = |part: &&Part| {
            part.role == Role::Attached && !part.name.kind().is_document() && self.stated_size(part) <= LARGEST_EVIDENCE
        };
        for part in survey.parts_for(&self.seeder.platforms).filter(may_be_signature) {
            within(part, self.fetch(&part.name, &self.caller).await.map(drop))?;
        }
        Ok(self.seeder.judge(target).await?)
    }

    fn expect(&self, parts: &[Part]) {
        let sized = parts.iter().map(|part| (part.name.clone(), self.stated_size(part)));
        self.seeder.progress.expect(self.root, sized);
    }

    fn stated_size(&self, part: &Part) -> u64 {
        self.sizes.get(&part.name).copied().unwrap_or(0)
    }

    async fn fetch(&self, key: &Key, caller: &Caller) -> Result<Arc<Entry>, CacheError> {
        let seeder = self.seeder;
        let fetch = || async {
            let served = seeder.cache.get(key, caller, Need::Stored).await?;
            seeder.reporter.warn_if_stale(key, &served);
            let object = served.as_complete()?;
            if object.entry.is_none() {
                seeder.check_room(object.size).await?;
            }
            object.stored_entry().cloned()
        };
        seeder.making_room(Reclaimable::RetiredAndDerived, fetch).await
    }

    /// Fetches a part, unless the list locks it to the bytes that are stored. Other bytes than the lock's do not stay.
    async fn fetch_part(&self, part: &Part) -> Result<(), CommandError> {
        let Seeder { cache, locks, .. } = self.seeder;
        let name = &part.name;
        let stored = cache.store().get(name).filter(|_| locks.has(name));
        if let Some(stored) = &stored {
            let verdict = locks.check(name, stored.digest, "`remove` it, and seed again");
            match (verdict, name.kind().is_changeable()) {
                // Asking again could only replace the approved bytes.
                (Ok(()), true) => return Ok(()),
                (Err(mismatch), false) => return Err(mismatch).context(format_args!("the store has another {name}")),
                _ => {}
            }
        }
        let fetched = match self.fetch(name, &self.caller).await {
            Err(cause) if part.role == Role::Foreign && cause.is_not_found() => return Ok(()),
            fetched => within(part, fetched)?,
        };
        if let Err(mismatch) = locks.check(name, fetched.digest, "find out why, and approve it anew") {
            if stored.is_none_or(|earlier| earlier.digest != fetched.digest) {
                let name = name.clone();
                self.with_store(move |store, _| store.remove(&[name], false)).await??;
            }
            return Err(mismatch).context(format_args!("upstream has another {name}"));
        }
        if name.is_disk() { within(part, self.decode_disk(name, fetched).await) } else { Ok(()) }
    }

    async fn fetch_attachments(&self, manifest: &Key, signatures: Signatures) -> Result<(), CommandError> {
        let Some((repository, digest)) = manifest.repository().zip(manifest.digest()) else { return Ok(()) };
        let look = |key: Key| async move {
            Ok::<_, CommandError>(self.fetch_signature(&key, signatures).await?.then_some(key))
        };
        let mut places =
            stream::iter(Key::attachments(repository, digest)).map(look).buffered(signatures.lookups_at_once()).boxed();
        while let Some(found) = places.try_next().await? {
            let Some(key) = found else { continue };
            // The first release listed no attestation or SBOM under a manifest, so its pin would not cover them.
            if let Some(entry) = self.seeder.cache.store().get(manifest).filter(|entry| !entry.children.contains(&key))
            {
                self.with_store(move |store, _| store.update(&entry, |record| record.children.push(key))).await??;
            }
        }
        Ok(())
    }

    /// Returns whether there is one at `key`.
    async fn fetch_signature(&self, key: &Key, signatures: Signatures) -> Result<bool, CommandError> {
        let most = if signatures == Signatures::Required { Retries::For(SIGNATURE_PATIENCE) } else { Retries::None };
        let retries = self.seeder.cache.retries_for(&self.caller).min(most);
        let caller = self.caller.with_retries(retries);
        let fetched = tokio::select! {
            fetched = self.fetch(key, &caller) => fetched,
            () = tokio::time::sleep(AT_PEER_PATIENCE), if signatures == Signatures::AtPeer => {
                Err(FetchError::Unavailable(format!("no answer within {}s", AT_PEER_PATIENCE.as_secs())).into())
            }
        };
        match fetched {
            Ok(_) => Ok(true),
            Err(cause) if cause.is_not_found() => Ok(false),
            // A registry without referrers may answer them with any kind of refusal, but an outage could hide one.
            Err(
                cause @ (CacheError::Fetch(FetchError::Unavailable(_))
                | CacheError::NoRoom(_)
                | CacheError::Shortage(_)),
            ) if signatures == Signatures::Required => Err(cause).context(key),
            Err(cause) => {
                self.seeder.reporter.warn(format_args!("cannot look for a signature at {key}: {cause}"));
                Ok(false)
            }
        }
    }

    /// Records what the image is being brought for, so that a seed that fails halfway leaves it incomplete.
    async fn note_intent(&self, survey: &Survey) -> Result<(), CommandError> {
        let platforms = &self.seeder.platforms;
        let index = survey.index().and_then(|index| self.seeder.cache.store().get(index));
        let Some(index) = index.filter(|index| !index.is_covered_by_pin()) else { return Ok(()) };
        let meant = survey.offered().iter().filter(|offered| platforms.includes(offered)).cloned().collect();
        Ok(self.with_store(move |store, _| store.update(&index, |record| record.platforms = meant)).await??)
    }

    /// The claim is to be kept until the pin takes its place.
    async fn fetch_files(&self, survey: &Survey) -> Result<Claim<'_>, CommandError> {
        let files = survey.parts_for(&self.seeder.platforms).filter(|part| !part.name.kind().is_document());
        let files: Vec<Part> = files.cloned().collect();
        self.expect(&files);
        self.seeder.progress.expect_no_more(self.root);
        let missing = files.iter().filter(|part| part.is_missing());
        let layers = missing.filter_map(|part| Some((part.name.digest()?, self.stated_size(part)))).collect();
        let claim = self.seeder.claim_room(layers).await?;
        let fetches = stream::iter(files).map(|part| async move { self.fetch_part(&part).await });
        fetches.buffer_unordered(PARTS_AT_ONCE).try_collect::<()>().await?;
        Ok(claim)
    }

    async fn decode_disk(&self, key: &Key, fetched: Arc<Entry>) -> Result<(), CacheError> {
        let cache = &self.seeder.cache;
        let entry = || cache.store().get(key).unwrap_or_else(|| Arc::clone(&fetched));
        // Deriving decodes all of it, which is the full check too.
        let derive = || async { cache.derive_views(&entry(), &self.caller).await };
        match self.seeder.making_room(Reclaimable::Retired, derive).await {
            // The seed ends with one warning for all such disks.
            Err(CacheError::NoRoom(_)) => cache.verify_disk(entry()).await,
            derived => derived,
        }
    }

    /// Returns the size of all that the pin covers.
    async fn pin(&self, target: Key) -> Result<u64, CommandError> {
        let Seeder { platforms, owner, reporter, .. } = self.seeder;
        let root = self.root.clone();
        let wanted = platforms.clone();
        let owner = *owner;
        let pin = move |store: &Store, hold: &Hold| {
            hold.add(&root);
            store.pin_if_whole(&root, &target, &wanted, owner)
        };
        let survey = self.with_store(pin).await??;
        check_platforms(&survey, platforms)?;
        if let Some(gone) = survey.missing_for(platforms).find(|part| part.role == Role::Needed) {
            return Err(CacheError::Vanished(gone.name.clone()).into());
        }
        let absent = survey.not_offered(platforms);
        if !absent.is_empty() {
            reporter.warn(format_args!("{} has no {}", self.root, Platform::join(absent)));
        }
        Ok(survey.total_size())
    }
}

fn check_platforms(survey: &Survey, platforms: &Platforms) -> Result<(), CommandError> {
    if !survey.offers(platforms) {
        return refuse(format_args!("the image {}; check --platform", survey.shortfall(platforms)));
    }
    survey.fault(platforms).map_or(Ok(()), refuse)
}

/// Names the part that failed, unless the error already does or it is the seed itself.
fn within<T>(part: &Part, result: Result<T, CacheError>) -> Result<T, CommandError> {
    match result {
        Err(CacheError::Offline(_)) => Ok(result?),
        _ if part.listed_by.is_none() => Ok(result?),
        _ => result.context(&part.name),
    }
}
