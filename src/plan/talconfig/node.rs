//! One node of a talconfig, with what it inherits from `controlPlane` or `worker`.

use crate::model::yaml::{Field, FieldError};
use crate::plan::image::Stated;
use crate::plan::variables::Variables;

pub(super) struct Node<'a> {
    pub(super) is_worker: bool,
    own: Field,
    group: Field,
    variables: &'a Variables,
}

impl<'a> Node<'a> {
    pub(super) fn new(own: Field, root: &Field, variables: &'a Variables) -> Result<Self, FieldError> {
        let is_worker = variables.fill(&own.at("controlPlane")?).switch()? != Some(true);
        let group = root.at(if is_worker { "worker" } else { "controlPlane" })?;
        Ok(Self { is_worker, own, group, variables })
    }

    /// A node's setting replaces its group's as a whole. Its variables are not filled in.
    pub(super) fn written_setting(&self, key: &str) -> Result<Field, FieldError> {
        let own = self.own.at(key)?;
        // talhelper cannot tell a `machineSpec` of only empty and false values from none.
        let is_blank_spec = key == "machineSpec" && own.is_mapping() && own.children().iter().all(is_zero);
        if is_blank_spec || !own.exists() || own.scalar() == Some("") { self.group.at(key) } else { Ok(own) }
    }

    pub(super) fn setting(&self, key: &str) -> Result<Field, FieldError> {
        Ok(self.variables.fill(&self.written_setting(key)?))
    }

    /// The group's items and then the node's, or with `switch` only the node's if it has that list.
    pub(super) fn list(&self, key: &str, switch: &str) -> Result<Vec<Field>, FieldError> {
        let own = self.own.at(key)?;
        if own.exists() && self.variables.fill(&self.own.at(switch)?).switch()? == Some(true) {
            return own.items();
        }
        Ok([self.group.at(key)?.items()?, own.items()?].concat())
    }

    /// The patches under the keys that talhelper had before `patches`, filled in.
    pub(super) fn older_patches(&self) -> Result<Vec<Field>, FieldError> {
        let mut patches = Vec::new();
        for holder in [&self.group, &self.own] {
            for key in ["inlinePatch", "configPatches"] {
                patches.push(self.variables.fill(&holder.at(key)?));
            }
        }
        patches.retain(Field::exists);
        Ok(patches)
    }

    pub(super) fn platform(&self) -> Result<Option<Stated<String>>, FieldError> {
        let arch = self.setting("machineSpec")?.at("arch")?;
        match arch.word()? {
            None => Ok(None),
            Some(name @ ("amd64" | "arm64")) => Ok(Some(Stated::at(&arch, format!("linux/{name}")))),
            Some(_) => Err(arch.error("expected amd64 or arm64")),
        }
    }
}

fn is_zero(field: &Field) -> bool {
    matches!(field.switch(), Ok(None | Some(false)))
}
