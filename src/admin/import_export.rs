//! `add`, `import` and `export`: bytes that come or go by hand.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Arc;

use bytesize::ByteSize;

use super::{Output, require_stored};
use crate::bundle::{self, ImportOptions, Imported};
use crate::cache::ingest::Conflict;
use crate::cache::{Cache, Caller, Overrides, blocking};
use crate::command::{CommandError, Context, Reporter, refuse};
use crate::model::{Digest, Key, Kind, Platform, Reference};
use crate::seed::{companions, survey};

pub(super) async fn add(
    cache: Arc<Cache>,
    file: File,
    reference: Reference,
    options: ImportOptions,
    reporter: Reporter,
) -> Result<Output, CommandError> {
    let (adding, name, command) = (Arc::clone(&cache), reference.root().clone(), reporter.clone());
    let before = cache.store.get(&name).map(|entry| entry.digest);
    let added = blocking(move || match reference.key.kind() {
        Kind::Tag | Kind::Manifest => add_image(&adding, file, &reference, &options, &command),
        _ => add_file(&adding, file, &reference.key, &options, &command),
    })
    .await?;
    let (size, digest) = added.context(format_args!("cannot add {name}"))?;
    reporter.result(format_args!("added {name} ({}, {digest})", ByteSize(size)));
    before.filter(|before| *before != digest).inspect(|before| reporter.moved(&name, *before, digest));
    derive_and_check(&cache, &[name], &reporter).await;
    Ok(Output::Nothing)
}

fn add_image(
    cache: &Cache,
    file: File,
    image: &Reference,
    options: &ImportOptions,
    reporter: &Reporter,
) -> Result<(u64, Digest), CommandError> {
    let (mut ingest, input) =
        (cache.ingester.begin(reporter.route()), reporter.meter("reading", options.size).wrap(file));
    let digest = bundle::add_image(&mut ingest, input, image, &options.trust)?;
    ingest.commit(Conflict::Refuse { except: Kind::is_changeable })?;
    Ok((cache.store.total_size(image.root()), digest))
}

fn add_file(
    cache: &Cache,
    file: File,
    name: &Key,
    options: &ImportOptions,
    reporter: &Reporter,
) -> Result<(u64, Digest), CommandError> {
    if name.kind().is_registry() && name.kind() != Kind::Blob {
        return refuse("a registry's lists cannot be added; give --as an image's name");
    }
    if name.disk_source().is_some_and(|source| cache.store.get(&source).is_some()) {
        return refuse("that name is a view of the stored .raw.xz; remove that first");
    }
    let size = Some(file.metadata()?).filter(std::fs::Metadata::is_file).map(|metadata| metadata.len());
    let mut ingest = cache.ingester.begin(reporter.route());
    let digest = ingest.read(reporter.meter("reading", options.size).wrap(file), size)?;
    if let Some(expected) = options.trust.sha256.into_iter().chain(name.digest()).find(|expected| *expected != digest) {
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
    mut options: ImportOptions,
    advice: Option<String>,
    reporter: Reporter,
) -> Result<Output, CommandError> {
    let (importing, command) = (Arc::clone(&cache), reporter.clone());
    let ImportOptions { dry_run, replace, partial, .. } = options;
    let imported = blocking(move || {
        // A server's keys hold for a command that names none.
        if !options.trust.has_keys() {
            options.trust.require(&importing.settings.bundle_keys)?;
        }
        bundle::import(&importing, file, &options, &command).map_err(|error| error.advising(advice.as_deref()))
    })
    .await?;
    let imported = imported.context("cannot import the bundle, and nothing was changed")?;
    if dry_run {
        report_dry_run(&imported, replace, &reporter);
        if !(partial || imported.lacking.is_empty()) {
            reporter.warn("this store lacks some of the delta's base, so the import needs --partial or another bundle");
        }
        return Ok(Output::Nothing);
    }
    report(&cache, &imported, &reporter);
    let names = imported.names;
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

fn report(cache: &Cache, imported: &Imported, reporter: &Reporter) {
    let Imported { names, changes, lacking } = imported;
    for name in names {
        let is_new = cache.store.closure([name]).iter().any(|entry| changes.contains_key(&entry.name));
        reporter.result(format_args!("{} {name}", if is_new { "imported" } else { "present" }));
        if let Some((Some(from), to)) = changes.get(name) {
            reporter.moved(name, *from, *to);
        }
    }
    for name in imported.replaced_parts() {
        if let Some((Some(from), to)) = changes.get(name) {
            reporter.moved(name, *from, *to);
        }
    }
    for name in lacking {
        reporter.warn(format_args!(
            "left out {name}: this store lacks some of it; send `list --inventory` for the next export"
        ));
    }
}

fn report_dry_run(imported: &Imported, replace: bool, reporter: &Reporter) {
    let Imported { names, changes, lacking } = imported;
    for name in names.iter().chain(imported.replaced_parts()) {
        reporter.result(match changes.get(name) {
            None => format!("present {name}"),
            Some((None, _)) => format!("would add {name}"),
            Some((Some(from), to)) if name.kind() == Kind::Tag => format!("would move {name} from {from} to {to}"),
            Some((Some(from), to)) => {
                let condition = if replace || name.kind().is_document() { "" } else { ", given --replace" };
                format!("would replace {name} from {from} to {to}{condition}")
            }
        });
    }
    for name in lacking {
        reporter.result(format_args!("lacking {name}"));
    }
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
        let surveyed = survey(&cache.store, name, Some(platforms).filter(|given| !given.is_empty())).await;
        let (_, missing) = surveyed
            .inspect_err(|cause| reporter.warn(format_args!("cannot check {name}: {cause}")))
            .unwrap_or_default();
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
    let (chosen, companions): (_, BTreeSet<Key>) = (names.len(), names.iter().flat_map(companions).collect());
    names.extend(companions);
    let _holds: Vec<_> = names.iter().map(|key| cache.store.hold(key)).collect();
    let mut entries = cache.store.closure(&names);
    if !platforms.is_empty() {
        let mut needed = std::collections::HashSet::new();
        for name in &names {
            needed.extend(survey(&cache.store, name, Some(&platforms)).await.context(name)?.0);
        }
        entries.retain(|entry| needed.contains(&entry.name));
    }
    warn_of_missing_parts(&cache, &names[..chosen], &platforms, &reporter).await;
    let verifier = cache.verifier.clone();
    let (digest, size) =
        blocking(move || bundle::export(&verifier, entries, &platforms, &known, file, &reporter)).await??;
    Ok(Output::Exported { digest, size })
}
