//! `add`, `import` and `export`: bytes that come or go by hand.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use bytesize::ByteSize;

use super::{Output, off_thread, require_stored};
use crate::bundle::{self, ImportOptions};
use crate::cache::{Cache, CacheError, Caller, LARGEST_DOCUMENT, describe};
use crate::events::Reporter;
use crate::model::{Digest, Hasher, Key, Kind, links};
use crate::seed::{companions, missing_parts};
use crate::store::{Eviction, Record, Sealed};

pub(super) async fn add(
    cache: Arc<Cache>,
    file: File,
    name: Key,
    options: ImportOptions,
    reporter: Reporter,
) -> Result<Output, String> {
    let (adding, key, command) = (Arc::clone(&cache), name.clone(), reporter.clone());
    let added = off_thread(move || {
        add_file(&adding, file, &key, options, &command).map_err(|cause| format!("cannot add {key}: {cause}"))
    });
    let record = added.await?;
    reporter.result(format_args!("added {name} ({}, {})", ByteSize(record.size), record.digest));
    settle(&cache, &[name], &reporter).await;
    Ok(Output::Nothing)
}

fn add_file(
    cache: &Cache,
    file: File,
    name: &Key,
    options: ImportOptions,
    reporter: &Reporter,
) -> Result<Record, String> {
    if name.kind().is_registry() && name.kind() != Kind::Blob {
        return Err("an image is more than one file; bring it with `seed` or `import`".to_owned());
    }
    if name.disk_source().is_some_and(|source| cache.store().get(&source).is_some()) {
        return Err("that name is a view of the stored .raw.xz; remove that first".to_owned());
    }
    let (mut sealed, digest) = stage_file(cache, file).map_err(|error| error.to_string())?;
    if let Some(expected) = options.sha256.into_iter().chain(name.digest()).find(|expected| *expected != digest) {
        return Err(format!("its SHA-256 is {}, not {}; download it again", digest.hex(), expected.hex()));
    }
    let blob = sealed.open().map_err(|error| error.to_string())?;
    let mut record = if name.kind().is_document() {
        let size = usize::try_from(sealed.size()).ok().filter(|_| sealed.size() <= LARGEST_DOCUMENT);
        let body =
            blob.read(0, size.ok_or("it is larger than the limit of 4 MiB")?).map_err(|error| error.to_string())?;
        let body = links::without_credentials(name.kind(), &body);
        sealed = cache.store().stage_bytes(&body, Eviction::Deferred).map_err(|error| error.to_string())?;
        describe(name, &body, None)?
    } else {
        cache.check_provided(name, &blob, sealed.size()).map_err(|error| error.to_string())?;
        Record::provided(name.clone(), digest, sealed.size())
    };
    record.pinned = true;
    reporter.confirm_end_of_input()?;

    let mut edit = cache.store().edit();
    if !options.replace
        && !name.kind().is_changeable()
        && edit.get(name).is_some_and(|stored| stored.digest != record.digest)
    {
        return Err("other bytes are stored under that name; give --replace to change them".to_owned());
    }
    edit.supply(sealed);
    edit.provide(record.clone());
    edit.commit().map_err(|error| error.to_string())?;
    Ok(record)
}

fn stage_file(cache: &Cache, mut file: File) -> Result<(Sealed, Digest), CacheError> {
    let unreadable = |error| CacheError::Internal(format!("cannot read the file: {error}"));
    let (size, limit) = (file.metadata().map_err(unreadable)?.len(), cache.settings().max_object_size);
    if size > limit {
        return Err(CacheError::over_object_limit(limit));
    }
    let mut staged = cache.store().stage(size, limit, Eviction::Deferred)?;
    let (mut hasher, mut buffer) = (Hasher::default(), vec![0; 256 << 10]);
    loop {
        match file.read(&mut buffer).map_err(unreadable)? {
            0 => return Ok((staged.seal(hasher.digest())?, hasher.digest())),
            count if staged.written() + count as u64 > limit => return Err(CacheError::over_object_limit(limit)),
            count => {
                hasher.update(&buffer[..count]);
                staged.append(&buffer[..count])?;
            }
        }
    }
}

pub(super) async fn import(
    cache: Arc<Cache>,
    file: File,
    options: ImportOptions,
    reporter: Reporter,
) -> Result<Output, String> {
    let (importing, watching) = (Arc::clone(&cache), reporter.clone());
    let imported = off_thread(move || bundle::import(&importing, file, options, &watching)).await;
    let names = imported.map_err(|cause| format!("cannot import the bundle, and nothing was changed: {cause}"))?;
    for name in &names {
        reporter.result(format_args!("imported {name}"));
    }
    settle(&cache, &names, &reporter).await;
    let registries: BTreeSet<String> = names.iter().filter_map(|name| name.repository()?.registry).collect();
    if !registries.is_empty() {
        let flags: Vec<String> = registries.iter().map(|registry| format!("--registry {registry}")).collect();
        reporter.note(format_args!("to serve its images, the cache needs: {}", flags.join(" ")));
    }
    Ok(Output::Nothing)
}

/// What follows a commit. The objects are in whatever happens here.
async fn settle(cache: &Arc<Cache>, names: &[Key], reporter: &Reporter) {
    let store = Arc::clone(cache.store());
    if let Err(cause) = off_thread(move || store.trim().map_err(|error| error.to_string())).await {
        reporter.warn(format_args!("cannot evict down to the quota: {cause}"));
    }
    cache.announce();
    for entry in names.iter().filter(|name| name.is_disk()).filter_map(|name| cache.store().get(name)) {
        if let Err(cause) = cache.derived(&entry, &Caller::command(None)).await {
            reporter.warn(format_args!("the views of {} are not ready: {cause}", entry.name));
        }
    }
    warn_of_gaps(cache, names, reporter).await;
}

async fn warn_of_gaps(cache: &Cache, names: &[Key], reporter: &Reporter) {
    for name in names.iter().filter(|name| name.kind().is_document()) {
        let missing = missing_parts(cache, name).await;
        if let Some(first) = missing.first() {
            reporter.warn(format_args!(
                "{name} lacks {} of its parts, such as {first}; `seed` fetches them",
                missing.len()
            ));
        }
    }
}

pub(super) async fn export(
    cache: Arc<Cache>,
    file: File,
    mut names: Vec<Key>,
    known: BTreeSet<Digest>,
    reporter: Reporter,
) -> Result<Output, String> {
    require_stored(&cache, &names)?;
    if names.is_empty() {
        let store = Arc::clone(cache.store());
        names = off_thread(move || Ok(store.roots().iter().map(|root| root.entry.name.clone()).collect())).await?;
    }
    if names.is_empty() {
        return Err("the store is empty; check --data-dir, or `seed` it first".to_owned());
    }
    warn_of_gaps(&cache, &names, &reporter).await;
    let companions: BTreeSet<Key> = names.iter().flat_map(companions).collect();
    names.extend(companions);
    let (digest, size) = off_thread(move || bundle::export(&cache, &names, &known, file, &reporter)).await?;
    Ok(Output::Exported { digest, size })
}
