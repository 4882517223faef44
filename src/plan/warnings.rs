//! What is right in the site file, and will still fail at the site.

use std::collections::BTreeSet;

use super::installers;
use super::needs::Needs;
use super::request::Request;
use super::site::Site;
use super::versions::Version;
use crate::model::FACTORY_HOST;

/// From Talos 1.6 on, Talos 1.N supports six minor versions of Kubernetes, of which 1.(N + 23) is the newest.
const FIRST_TALOS_WITH_SIX: u32 = 6;
const NEWEST_KUBERNETES_AHEAD: u32 = 23;
const OLDER_KUBERNETES: u32 = 5;

pub(super) fn gaps(needs: &Needs) {
    for (place, cause) in &needs.gap_causes {
        tracing::warn!("{place}: {cause}; name any images that it needs in a seed list of your own");
    }
    if let Some(place) = &needs.keyless_rule {
        tracing::warn!(
            "{place} is keyless, which a node cannot check without reaching Sigstore; \
             remove it there, and check on the connected side with `seed --verify-images`"
        );
    }
}

pub(super) fn unsupported_kubernetes(talos: &Version, kubernetes: &Version) {
    let Some(talos_minor) = talos.minor().filter(|minor| *minor >= FIRST_TALOS_WITH_SIX) else { return };
    let newest = talos_minor.saturating_add(NEWEST_KUBERNETES_AHEAD);
    let oldest = newest - OLDER_KUBERNETES;
    if !kubernetes.minor().is_some_and(|minor| (oldest..=newest).contains(&minor)) {
        tracing::warn!(
            "Talos {} does not support Kubernetes {}, only 1.{oldest} to 1.{newest}; check both versions",
            talos.name,
            kubernetes.name
        );
    }
}

pub(super) fn boot_files_outside_platforms(site: &Site, request: &Request) {
    for file in request.boot_files() {
        let Some(architecture) = installers::architecture_of(file) else { continue };
        let platform = format!("linux/{architecture}");
        if !site.platforms.is_empty() && !site.platforms.iter().any(|planned| planned.starts_with(&platform)) {
            tracing::warn!("{file} boots {platform}, whose images are left out; add --platform {platform}");
        }
    }
}

/// `factories` are known to be factories. Any other host of an installer may be the cache itself.
pub(super) fn unmirrored_registries(site: &Site, needs: &Needs, factories: &[String]) {
    let mut hosts: BTreeSet<&str> = site.images.union(&site.other_installers).map(|image| image.host()).collect();
    if site.factory_names.is_empty() && site.builds.values().any(|build| !build.installers.is_empty()) {
        hosts.insert(FACTORY_HOST);
    }
    hosts.extend(site.factory_names.iter().filter(|host| factories.contains(host)).map(String::as_str));
    hosts.retain(|host| needs.machines.iter().any(|node| !node.mirrors.contains(*host) && !node.mirrors.contains("*")));
    if !hosts.is_empty() {
        tracing::warn!(
            "the configurations have no mirror for {}, so nodes will not ask the cache; \
             patch them with what `client-config talos --url CACHE -f SITE` prints",
            Vec::from_iter(hosts).join(", ")
        );
    }
}

/// `known` are the hosts that this command takes for the factory.
pub(super) fn other_factories(site: &Site, known: &[String]) {
    for host in site.factory_names.iter().filter(|host| !known.contains(host)) {
        tracing::warn!(
            "nodes pull their installer from {host}, which is kept as factory_name for the site's server; \
             if that is a factory of your own, give its URL to plan and seed with --upstream"
        );
    }
}
