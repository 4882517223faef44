//! An admission policy that writes the cache's `talos` values into the `HelmRelease` of each Cozystack cluster and pool.

use std::io::{self, Write};

use super::cozystack::{self, RELEASES, Values};
use super::mirrors::Mirror;
use crate::model::text;

/// The version of `admissionregistration.k8s.io` that has `MutatingAdmissionPolicy`.
#[derive(Clone, Copy, Default)]
pub(super) enum ApiVersion {
    Beta,
    #[default]
    Stable,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum VersionError {
    #[error(
        "--inject needs the MutatingAdmissionPolicy of Kubernetes 1.34 or later, and this is 1.{minor}; \
         upgrade the management cluster, or set the values in each cluster and pool and apply --policy"
    )]
    TooOld { minor: u16 },
    #[error(
        "--kubernetes {} is not a Kubernetes version; give the management cluster's, such as 1.35 or v1.35.6",
        text::quoted(given)
    )]
    Malformed { given: String },
}

impl ApiVersion {
    /// Takes `1.34`, or a whole version as `kubectl version` prints it.
    pub(super) fn of_kubernetes(given: &str) -> Result<Self, VersionError> {
        match minor_version(given) {
            Some(36..) => Ok(Self::Stable),
            Some(34..) => Ok(Self::Beta),
            Some(minor) => Err(VersionError::TooOld { minor }),
            None => Err(VersionError::Malformed { given: given.to_owned() }),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Beta => "v1beta1",
            Self::Stable => "v1",
        }
    }

    fn requirement(self) -> &'static str {
        match self {
            Self::Beta => {
                "For Kubernetes 1.34 and 1.35, whose API server needs --feature-gates=MutatingAdmissionPolicy=true\n\
                 # and --runtime-config=admissionregistration.k8s.io/v1beta1=true."
            }
            Self::Stable => "For Kubernetes 1.36 and later; --kubernetes VERSION prints the form for an earlier one.",
        }
    }
}

fn minor_version(given: &str) -> Option<u16> {
    let release = given.trim().trim_start_matches(['v', 'V']).split(['-', '+']).next()?;
    let numbers: Option<Vec<u16>> = release.split('.').map(|number| number.parse().ok()).collect();
    match numbers?[..] {
        [1, minor] | [1, minor, _] => Some(minor),
        _ => None,
    }
}

pub(super) fn write_policy(out: &mut impl Write, values: &Values, api: ApiVersion) -> io::Result<()> {
    writeln!(
        out,
        "{RELEASES}\n# DO NOT APPLY THIS on 1.6 with no egress: it would replace every worker with such a one."
    )?;
    cozystack::write_golden_disk_note(out, values)?;
    write_head(out, api)?;
    // Each mutation sees the result of those before it, so these make the parents that the later ones write into.
    writeln!(out, "    # Maps that are missing or null start empty.")?;
    for path in ["spec/values", "spec/values/talos", "spec/values/talos/registryMirrors"] {
        let lookup = path.replace('/', ".?");
        let create = set(path, "{}");
        write_mutation(out, &[format!("type(object.?{lookup}.orValue(null)) == map ? [] :"), format!("[{create}]")])?;
    }

    writeln!(out, "    # The cache's values. Other talos keys, and other registries' mirrors, are kept.")?;
    let factory = format!("'{}'", values.image_factory_url);
    let mut patches = vec![
        set("spec/values/talos/imageFactoryURL", &factory),
        set("spec/values/talos/installerRepository", &format!("'{}'", values.installer_repository)),
    ];
    for Mirror { registry, fallback } in &values.mirrors {
        // CEL wants a literal map's values to be of one type.
        let mirror = format!("{{'endpoints': dyn(['{}']), 'skipFallback': dyn({})}}", values.url, !fallback);
        patches.push(set(&format!("spec/values/talos/registryMirrors/{registry}"), &mirror));
    }
    let mut lines = vec!["[".to_owned()];
    lines.extend(patches.iter().map(|patch| format!("{patch},")));
    lines.push("]".to_owned());
    write_mutation(out, &lines)?;

    writeln!(out, "    # A pool's own URL, if it has one, would override the one above.")?;
    write_mutation(
        out,
        &[
            "object.spec.values.?osImage.?factory.?imageFactoryURL.orValue(null) == null ? [] :".to_owned(),
            format!("[{}]", set("spec/values/osImage/factory/imageFactoryURL", &factory)),
        ],
    )
}

/// JSON Patch's `add` also replaces. `value` is CEL.
fn set(path: &str, value: &str) -> String {
    format!("JSONPatch{{op: 'add', path: '/{path}', value: {value}}}")
}

fn write_mutation(out: &mut impl Write, expression: &[String]) -> io::Result<()> {
    writeln!(out, "    - patchType: JSONPatch\n      jsonPatch:\n        expression: |-")?;
    expression.iter().try_for_each(|line| writeln!(out, "          {line}"))
}

fn write_head(out: &mut impl Write, api: ApiVersion) -> io::Result<()> {
    let version = api.name();
    let requirement = api.requirement();
    writeln!(
        out,
        "\
#
# For the management cluster: kubectl apply -f FILE
# {requirement}
#
# Every Kubernetes cluster, worker pool and ComputePlane then uses the cache, with no change by a tenant.
#
# THIS REPLACES EXISTING WORKERS. A HelmRelease gets the values at its next update, whoever makes it, and a new
# image URL makes new machines. To go one namespace at a time, uncomment matchResources below before you apply
# this, and then for each: kubectl label namespace NAME talos-image-cache/inject=true
#
# Use this in place of --policy, which would deny a tenant's resource before these values are added.
apiVersion: admissionregistration.k8s.io/{version}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: talos-image-source
spec:
  policyName: talos-image-source
  # matchResources: {{namespaceSelector: {{matchLabels: {{talos-image-cache/inject: 'true'}}}}}}
---
apiVersion: admissionregistration.k8s.io/{version}
kind: MutatingAdmissionPolicy
metadata:
  name: talos-image-source
spec:
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - apiGroups: [helm.toolkit.fluxcd.io]
        apiVersions: ['*']
        resources: [helmreleases]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: cluster-or-pool
      expression: object.?spec.?chartRef.?name.orValue('').matches('^cozystack-.*-kubernetes(-nodes)?$')
    - name: not-being-deleted
      expression: '!has(object.metadata.deletionTimestamp)'
  mutations:"
    )
}
