//! Works out all that a cluster pulls, from flags, its own files and its `talosctl`.

mod error;
mod factory;
mod guess;
mod image;
mod input;
mod installers;
mod machine;
mod machine_configs;
mod machine_reader;
mod manifests;
mod needs;
mod patch;
mod request;
mod schematic;
mod site;
mod talconfig;
mod talosctl;
mod variables;
mod versions;
mod warnings;

use std::collections::BTreeMap;

pub(crate) use error::PlanError;
pub(crate) use factory::Factory;
pub(crate) use request::Request;
pub(crate) use site::Site;

use needs::{Build, Needs};
use schematic::Schematic;
use site::SiteEntry;
use talosctl::{Defaults, Talosctl};
use versions::Version;

/// Every file is read and checked before anything is run or sent.
pub(crate) fn plan(request: &Request, factory: &Factory) -> Result<Site, PlanError> {
    let mut needs = read_files(request)?;
    let schematics = request.schematics.iter().map(|given| Schematic::from_flag(given)).collect::<Result<_, _>>()?;
    let talos = needs.talos.settle("Talos", request.talos.as_deref())?;
    let kubernetes = needs.kubernetes.settle("Kubernetes", request.kubernetes.as_deref())?;
    let platforms = needs.platforms(request)?;

    let talosctl = find_talosctl(talos.as_ref(), &needs, request, factory)?;
    let talos = talos.unwrap_or_else(|| {
        tracing::info!("planning for Talos {}, the version of talosctl; --talos chooses another", talosctl.version);
        Version::found(talosctl.version.clone())
    });
    let Defaults { images: defaults, kubernetes: own_kubernetes } = talosctl.defaults()?;
    let kubernetes = kubernetes.unwrap_or_else(|| {
        if !needs.machines.is_empty() {
            tracing::warn!("no file gives Kubernetes's version, so Talos's own is planned: {own_kubernetes}; --kubernetes chooses another");
        }
        Version::found(own_kubernetes)
    });
    let files = talosctl::offered_files(&talos, &request.with_talosctl)?;

    let other_installers = installers::add_named(&mut needs, &talos);
    installers::add_defaults(&mut needs, schematics, !other_installers.is_empty(), request);
    let site = Site {
        builds: entries_by_id(&needs.builds, request, factory)?,
        images: needs.images(&defaults, &kubernetes),
        talos: talos.name.clone(),
        kubernetes: kubernetes.name.clone(),
        factory_names: needs.factory_names.clone(),
        gaps: needs.gaps.clone(),
        platforms,
        other_installers,
        files,
    };
    warnings::gaps(&needs);
    warnings::unsupported_kubernetes(&talos, &kubernetes);
    warnings::boot_files_outside_platforms(&site, request);
    warnings::unmirrored_registries(&site, &needs, factory.names());
    warnings::other_factories(&site, factory.names());
    Ok(site)
}

fn read_files(request: &Request) -> Result<Needs, PlanError> {
    if request.uses_of_stdin() > 1 {
        return Err(PlanError::StdinTwice);
    }
    let mut needs = Needs::default();
    machine_configs::read(&request.machine_configs, &mut needs)?;
    // A talconfig states its versions itself, and its patches may depart from them.
    needs.claim_versions_of_images();
    if let Some(path) = &request.talconfig {
        talconfig::read(path, request, &mut needs)?;
    }
    for path in &request.manifests {
        manifests::read(path, &mut needs)?;
    }
    Ok(needs)
}

fn find_talosctl(
    talos: Option<&Version>,
    needs: &Needs,
    request: &Request,
    factory: &Factory,
) -> Result<Talosctl, PlanError> {
    match talos.map(|version| version.name.as_str()) {
        Some(version) if request.fetch_talosctl => Talosctl::fetch(factory, version),
        // Taking whichever talosctl is installed would plan for another cluster than the files describe.
        None if request.fetch_talosctl || !needs.machines.is_empty() => Err(PlanError::NoVersion),
        wanted => Talosctl::installed(request.talosctl.as_deref(), wanted),
    }
}

fn entries_by_id(
    builds: &[Build],
    request: &Request,
    factory: &Factory,
) -> Result<BTreeMap<String, SiteEntry>, PlanError> {
    let mut entries = BTreeMap::<String, SiteEntry>::new();
    for Build { schematic, installer } in builds {
        let entry = entries.entry(schematic.id(factory)?).or_default();
        entry.installers.extend(installer.iter().chain(&request.installers).cloned());
        entry.assets.extend(request.assets.iter().cloned());
        entry.pxe.extend(request.pxe.iter().cloned());
    }
    Ok(entries)
}
