//! `add`, `import` and `export`: bytes that come or go by hand.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Arc;

use bytesize::ByteSize;

use super::{Output, require_stored};
use crate::bundle::{self, ImportOptions};
use crate::cache::ingest::Conflict;
use crate::cache::{Cache, Caller, Overrides, blocking};
use crate::command::{CommandError, Context, Reporter, refuse};
use crate::model::{Digest, Key, Kind, Platform};
use crate::seed::{companions, survey};

pub(super) async fn add(
    cache: Arc<Cache>,
    file: File,
    name: Key,
    options: ImportOptions,
    reporter: Reporter,
) -> Result<Output, CommandError> {
    let (adding, key, command) = (Arc::clone(&cache), name.clone(), reporter.clone());
    let added = blocking(move || add_file(&adding, file, &key, options, &command)).await?;
    let (size, digest) = added.context(format_args!("cannot add {name}"))?;
    reporter.result(format_args!("added {name} ({}, {digest})", ByteSize(size)));
    derive_and_check(&cache, &[name], &reporter).await;
    Ok(Output::Nothing)
}

fn add_file(
    cache: &Cache,
    file: File,
    name: &Key,
    options: ImportOptions,
    reporter: &Reporter,
) -> Result<(u64, Digest), CommandError> {
    if name.kind().is_registry() && name.kind() != Kind::Blob {
        return refuse("an image is more than one file; bring it with `seed` or `import`");
    }
    if name.disk_source().is_some_and(|source| cache.store.get(&source).is_some()) {
        return refuse("that name is a view of the stored .raw.xz; remove that first");
    }
    let size = Some(file.metadata()?).filter(std::fs::Metadata::is_file).map(|metadata| metadata.len());
    let mut ingest = cache.ingester.begin(reporter.route());
    let digest = ingest.read(file, size)?;
    if let Some(expected) = options.sha256.into_iter().chain(name.digest()).find(|expected| *expected != digest) {
        return refuse(format_args!("its SHA-256 is {}, not {}; download it again", digest.hex(), expected.hex()));
    }
    let added = ingest.name(name, digest, None).map(|record| (record.size, record.digest))?;
    let conflict = if options.replace { Conflict::Replace } else { Conflict::Refuse { except: Kind::is_changeable } };
    ingest.commit(conflict)?;
    Ok(added)
}

pub(super) async fn import(
    cache: Arc<Cache>,
    file: File,
    options: ImportOptions,
    reporter: Reporter,
) -> Result<Output, CommandError> {
    let (importing, command) = (Arc::clone(&cache), reporter.clone());
    let imported = blocking(move || bundle::import(&importing, file, options, &command)).await?;
    let names = imported.context("cannot import the bundle, and nothing was changed")?;
    for name in &names {
        reporter.result(format_args!("imported {name}"));
    }
    derive_and_check(&cache, &names, &reporter).await;
    let registries: BTreeSet<&str> = names.iter().filter_map(|name| name.repository()?.registry.as_deref()).collect();
    if !registries.is_empty() {
        let flags: Vec<String> = registries.iter().map(|registry| format!("--registry {registry}")).collect();
        reporter.note(format_args!(
            "an offline cache serves its images as they are; an online one needs: {}",
            flags.join(" ")
        ));
    }
    Ok(Output::Nothing)
}

/// Follows a commit, so its failures are only warnings.
async fn derive_and_check(cache: &Cache, names: &[Key], reporter: &Reporter) {
    for entry in names.iter().filter(|name| name.is_disk()).filter_map(|name| cache.store.get(name)) {
        if let Err(cause) = cache.views.zstd(&entry, &Caller::operator(Overrides::default())).await {
            reporter.warn(format_args!("the views of {} are not ready: {cause}", entry.name));
        }
    }
    warn_of_missing_parts(cache, names, &[], reporter).await;
}

pub(super) async fn warn_of_missing_parts(cache: &Cache, names: &[Key], platforms: &[Platform], reporter: &Reporter) {
    for name in names.iter().filter(|name| name.kind().is_document() && cache.store.get(name).is_some()) {
        let (_, missing) = survey(&cache.store, name, platforms).await;
        if let Some(first) = missing.first().map(|part| &part.key) {
            let count = missing.len();
            reporter.warn(format_args!("{name} lacks {count} of its parts, such as {first}; `seed` fetches them"));
        }
    }
}

pub(super) async fn export(
    cache: Arc<Cache>,
    file: File,
    mut names: Vec<Key>,
    platforms: Vec<Platform>,
    known: BTreeSet<Digest>,
    reporter: Reporter,
) -> Result<Output, CommandError> {
    require_stored(&cache, &names)?;
    if names.is_empty() {
        let store = Arc::clone(&cache.store);
        names = blocking(move || store.roots().iter().map(|root| root.entry.name.clone()).collect()).await?;
    }
    if names.is_empty() {
        return refuse("the store is empty; check --data-dir, or `seed` it first");
    }
    warn_of_missing_parts(&cache, &names, &platforms, &reporter).await;
    let companions: BTreeSet<Key> = names.iter().flat_map(companions).collect();
    names.extend(companions);
    let _holds: Vec<_> = names.iter().map(|key| cache.store.hold(key)).collect();
    let mut entries = cache.store.closure(&names);
    if !platforms.is_empty() {
        let mut needed = std::collections::HashSet::new();
        for name in &names {
            needed.extend(survey(&cache.store, name, &platforms).await.0);
        }
        entries.retain(|entry| needed.contains(&entry.name));
    }
    let verifier = cache.verifier.clone();
    let (digest, size) =
        blocking(move || bundle::export(&verifier, entries, &platforms, &known, file, &reporter)).await??;
    Ok(Output::Exported { digest, size })
}
