//! Works out all that a cluster pulls, from flags, its own files and its `talosctl`.

mod error;
mod factory;
mod image;
mod input;
mod machine;
mod needs;
mod request;
mod schematic;
mod site;
mod talconfig;
mod talosctl;

use std::collections::BTreeMap;

pub(crate) use error::PlanError;
pub(crate) use factory::Factory;
pub(crate) use request::Request;
pub(crate) use site::Site;

use needs::{Build, Needs};
use schematic::Schematic;
use site::SiteEntry;
use talosctl::Talosctl;

const DEFAULT_INSTALLER: &str = "metal-installer";

/// Every file is read and checked before anything is run or sent.
pub(crate) fn plan(request: &Request, factory: &Factory) -> Result<Site, PlanError> {
    let needs = gather(request)?;
    let talos = needs.talos.agreed("Talos")?;
    let kubernetes = needs.kubernetes.agreed("Kubernetes")?;
    let platforms = needs.platforms(request)?;
    let talosctl = match talos.as_deref() {
        Some(version) if request.fetch_talosctl => Talosctl::fetch(factory, version)?,
        // Taking whichever talosctl is installed would plan for another cluster than the files describe.
        None if request.fetch_talosctl || !needs.machines.is_empty() => return Err(PlanError::NoVersion),
        wanted => Talosctl::installed(request.talosctl.as_deref(), wanted)?,
    };
    if talos.is_none() {
        tracing::info!("planning for Talos {}, the version of talosctl; --talos chooses another", talosctl.version);
    }
    let (defaults, kubernetes) = talosctl.images(kubernetes)?;

    let mut builds = BTreeMap::<String, SiteEntry>::new();
    for Build { schematic, installer } in &needs.builds {
        let build = builds.entry(schematic.id(factory)?).or_default();
        build.installers.extend(installer.iter().chain(&request.installers).cloned());
        build.assets.extend(request.assets.iter().cloned());
        build.pxe.extend(request.pxe.iter().cloned());
    }
    let images = needs.images(defaults);
    let Needs { other_installers, gaps, .. } = needs;
    Ok(Site { talos: talosctl.version, kubernetes, platforms, builds, other_installers, images, gaps })
}

fn gather(request: &Request) -> Result<Needs, PlanError> {
    let mut needs = Needs::default();
    needs.talos.add(request.talos.clone(), "--talos");
    needs.kubernetes.add(request.kubernetes.clone(), "--kubernetes");
    for path in &request.machine_configs {
        machine::read(path, &mut needs).map_err(|cause| input::refusal(path, cause))?;
    }
    if let Some(path) = &request.talconfig {
        talconfig::read(path, &mut needs).map_err(|cause| input::refusal(path, cause))?;
    }
    let default_installer = request.installers.is_empty().then(|| DEFAULT_INSTALLER.to_owned());
    for given in &request.schematics {
        needs.add_build(Schematic::from_flag(given)?, default_installer.clone());
    }
    if needs.builds.is_empty() {
        if needs.other_installers.is_empty() {
            needs.add_build(Schematic::vanilla(), default_installer);
        } else if [&request.assets, &request.pxe, &request.installers].iter().any(|names| !names.is_empty()) {
            needs.add_build(Schematic::vanilla(), None);
        }
    }
    Ok(needs)
}
