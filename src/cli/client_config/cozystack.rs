//! The `talos` values of Cozystack's clusters and worker pools, and an admission policy that holds tenants to them.

use std::io::{self, Write};

use super::mirrors::{CacheUrl, Mirror, MirrorConfig};
use super::talos::write_mirror_map;
use crate::model::FACTORY_HOST;

/// The form in which CDI gets the disk.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(super) enum View {
    /// Much faster to unpack than the factory's xz
    #[default]
    Zstd,
    /// The fastest to import, since it leaves out the disk's zeros
    Qcow2,
}

impl View {
    fn prefix(self) -> &'static str {
        match self {
            Self::Zstd => "/zstd",
            Self::Qcow2 => "/qcow2",
        }
    }
}

pub(super) struct Values<'a> {
    pub(super) url: &'a CacheUrl,
    view: View,
    pub(super) image_factory_url: String,
    pub(super) installer_repository: String,
    pub(super) mirrors: Vec<Mirror>,
}

impl<'a> Values<'a> {
    pub(super) fn of(config: &'a MirrorConfig, view: View) -> Self {
        Self {
            url: &config.url,
            view,
            image_factory_url: format!("{}{}", config.url, view.prefix()),
            installer_repository: format!("{}/installer", config.url.as_registry().unwrap_or(FACTORY_HOST)),
            mirrors: config.with_own_name(),
        }
    }
}

/// Cozystack accepts a value that its release does not know, and renders nothing for it.
pub(super) const RELEASES: &str = "\
# These need Cozystack 1.7 or later. Before 1.6 there is no imageFactoryURL. 1.6 has it and installerRepository,
# but accepts registryMirrors and renders no mirror: its workers cannot join without egress to ghcr.io.";

pub(super) fn write_golden_disk_note(out: &mut impl Write, values: &Values) -> io::Result<()> {
    writeln!(
        out,
        "\
# After 1.7, a pool with osImage.builtin clones a golden disk, which these values do not reach. Set its source in the
# cozystack-platform Package: spec.components.platform.values.kubernetesWorkerImage.imageFactoryURL: {}",
        values.image_factory_url
    )
}

pub(super) fn write_values(out: &mut impl Write, values: &Values) -> io::Result<()> {
    writeln!(out, "{RELEASES}")?;
    write_golden_disk_note(out, values)?;
    writeln!(
        out,
        "\
#
# For the spec of each Kubernetes and KubernetesNodes resource.
# --policy prints the admission policy that keeps tenants from changing these.
# --inject prints one that sets them for every tenant, ComputePlane included.
talos:
  # {} sends the same disk in a form that CDI unpacks much faster.
  imageFactoryURL: {}
  installerRepository: {}
  registryMirrors:",
        values.view.prefix(),
        values.image_factory_url,
        values.installer_repository
    )?;
    write_mirror_map(out, "    ", values.url, &values.mirrors)
}

const POLICY_HEAD: &str = "\
# For the management cluster: kubectl apply -f FILE
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: talos-image-source
spec:
  policyName: talos-image-source
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: talos-image-source
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [apps.cozystack.io]
        apiVersions: ['*']
        resources: ['*']
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: cluster-or-pool
      expression: request.kind.kind in ['Kubernetes', 'KubernetesNodes']
    - name: not-being-deleted
      expression: '!has(object.metadata.deletionTimestamp)'
  validations:";

pub(super) fn write_policy(out: &mut impl Write, values: &Values) -> io::Result<()> {
    let Values { url, image_factory_url, installer_repository, mirrors, .. } = values;
    writeln!(out, "{RELEASES}")?;
    write_golden_disk_note(out, values)?;
    writeln!(out, "#\n{POLICY_HEAD}")?;
    let mut require = |field: &str, lookup: &str, default: &str, wanted: &str| {
        writeln!(out, "    - expression: \"object.?spec.{lookup}.orValue({default}) == {wanted}\"")?;
        writeln!(out, "      message: \"the platform sets the Talos source: spec.{field} must be {wanted}\"")
    };
    let factory = format!("'{image_factory_url}'");
    require("talos.imageFactoryURL", "?talos.?imageFactoryURL", "''", &factory)?;
    // A pool's own URL overrides the one above, and may be left out.
    require("osImage.factory.imageFactoryURL", "?osImage.?factory.?imageFactoryURL", &factory, &factory)?;
    require("talos.installerRepository", "?talos.?installerRepository", "''", &format!("'{installer_repository}'"))?;
    for Mirror { registry, fallback } in mirrors {
        let field = format!("talos.registryMirrors['{registry}']");
        let lookup = format!("?talos.?registryMirrors[?'{registry}']");
        require(&format!("{field}.endpoints"), &format!("{lookup}.?endpoints"), "[]", &format!("['{url}']"))?;
        if !fallback {
            require(&format!("{field}.skipFallback"), &format!("{lookup}.?skipFallback"), "false", "true")?;
        }
    }
    Ok(())
}
