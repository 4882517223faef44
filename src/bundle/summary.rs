//! What an approver reads of each thing in a bundle.

use std::collections::{BTreeSet, HashMap};

use serde::{Serialize, Serializer};

use super::catalog::Object;
use crate::approval::Verdict;
use crate::model::survey::Role;
use crate::model::{Digest, Key, Platform, Platforms, Survey};

/// One thing, under the names that `list --json` uses.
#[derive(Serialize)]
pub(crate) struct Summary {
    pub(crate) name: Key,
    pub(crate) image: Option<String>,
    digest: Digest,
    size: u64,
    /// `None` if a delta of an earlier release leaves out the manifests that would tell.
    pub(crate) total_size: Option<u64>,
    pub(crate) platforms: BTreeSet<Platform>,
    pub(crate) complete: bool,
    pub(crate) extensions: Option<Vec<String>>,
    #[serde(rename = "where")]
    pub(crate) place: Place,
    /// `None` without rules, and for what is no image.
    #[serde(flatten, serialize_with = "verdict_fields")]
    pub(crate) signature: Option<Verdict>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Place {
    /// The bundle brings some or all of it.
    #[display("bundle")]
    Bundle,
    /// A delta expects the site to have it.
    #[display("site")]
    Site,
}

#[expect(clippy::ref_option, reason = "the form that serde takes")]
fn verdict_fields<S: Serializer>(verdict: &Option<Verdict>, serializer: S) -> Result<S::Ok, S::Error> {
    let word = verdict.as_ref().map(|verdict| verdict.word().to_owned());
    serializer.collect_map([("signature", word), ("signature_detail", verdict.as_ref().map(Verdict::to_string))])
}

impl Summary {
    /// `extensions` are by schematic ID.
    pub(super) fn new(
        object: &Object,
        survey: &Survey,
        omitted: &BTreeSet<Digest>,
        extensions: &HashMap<String, Vec<String>>,
        signature: Option<Verdict>,
    ) -> Self {
        let Object { name, digest, size, .. } = object;
        let own_parts = survey.parts_for(&Platforms::All).filter(|part| part.role != Role::Attached);
        let brings_any = own_parts.filter_map(|part| part.content).any(|content| !omitted.contains(&content.digest));
        let may_have_parts = name.repository().is_some() && name.kind().is_document();
        let (total_size, platforms) = match (omitted.contains(digest), &object.description) {
            (true, Some(description)) => (Some(description.total_size), description.platforms.clone()),
            (true, None) if may_have_parts => (None, BTreeSet::new()),
            _ => (Some(survey.total_size()), survey.whole_platforms()),
        };
        Self {
            name: name.clone(),
            image: name.image_reference(),
            digest: *digest,
            size: *size,
            total_size,
            platforms,
            complete: survey.is_complete(),
            extensions: name.guarded_schematic_ids().next().and_then(|id| extensions.get(id)).cloned(),
            place: if brings_any { Place::Bundle } else { Place::Site },
            signature,
        }
    }
}
