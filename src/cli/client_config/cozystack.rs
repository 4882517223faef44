//! The `talos` values of Cozystack's clusters and worker pools, and an admission policy that holds tenants to them.

use std::io::{self, Write};

use super::mirrors::{Mirror, MirrorConfig};
use super::talos::write_mirror_map;
use crate::model::FACTORY_HOST;

struct Values {
    image_factory_url: String,
    installer_repository: String,
    mirrors: Vec<Mirror>,
}

impl Values {
    fn of(config: &MirrorConfig) -> Self {
        let mut mirrors = config.mirrors.clone();
        let own_name = config.url.as_registry();
        // Nodes dial a registry by HTTPS unless a mirror says otherwise.
        if let Some(name) = own_name
            && !config.url.is_https()
            && mirrors.iter().all(|mirror| mirror.registry != name)
        {
            mirrors.push(Mirror { registry: name.to_owned(), fallback: false });
        }
        Self {
            image_factory_url: format!("{}/zstd", config.url),
            installer_repository: format!("{}/installer", own_name.unwrap_or(FACTORY_HOST)),
            mirrors,
        }
    }
}

pub(super) fn write_values(out: &mut impl Write, config: &MirrorConfig) -> io::Result<()> {
    let values = Values::of(config);
    writeln!(
        out,
        "\
# For the spec of each Kubernetes and KubernetesNodes resource.
# --policy prints the admission policy that keeps tenants from changing these.
talos:
  # /zstd sends the same disk in a form that CDI unpacks much faster.
  imageFactoryURL: {}
  installerRepository: {}
  registryMirrors:",
        values.image_factory_url, values.installer_repository
    )?;
    write_mirror_map(out, "    ", &config.url, &values.mirrors)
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

pub(super) fn write_policy(out: &mut impl Write, config: &MirrorConfig) -> io::Result<()> {
    let Values { image_factory_url, installer_repository, mirrors } = Values::of(config);
    writeln!(out, "{POLICY_HEAD}")?;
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
        require(&format!("{field}.endpoints"), &format!("{lookup}.?endpoints"), "[]", &format!("['{}']", config.url))?;
        if !fallback {
            require(&format!("{field}.skipFallback"), &format!("{lookup}.?skipFallback"), "false", "true")?;
        }
    }
    Ok(())
}
