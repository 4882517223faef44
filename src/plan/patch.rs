//! Applying patches to a machine configuration, as Talos's `configpatcher` does.

use std::collections::BTreeSet;

use crate::model::yaml::{Field, FieldError};

/// No path in a machine configuration is nearly so long.
const LONGEST_POINTER: usize = 32;

/// One node's configuration. Each field keeps the file and path at which it was written.
#[derive(Clone, Default)]
pub(super) struct NodeConfig {
    /// The document with `machine` and `cluster`.
    pub(super) main: Option<Field>,
    /// The documents that have a `kind`.
    pub(super) others: Vec<Field>,
    /// A patch can also delete a document that only `talosctl gen config` will add.
    pub(super) deleted_kinds: BTreeSet<String>,
    /// Operations of JSON patches that are not followed.
    pub(super) skipped: Vec<Field>,
}

enum Edit<'a> {
    Add(&'a Field),
    Replace(&'a Field),
    Remove,
}

impl NodeConfig {
    /// `document` is a strategic merge patch or a JSON patch. `within` is the field that holds it as text, if any.
    pub(super) fn apply(&mut self, document: &Field, within: &str) -> Result<(), FieldError> {
        let named = |name: &str| document.named(format!("{within} {name}").trim_start().to_owned());
        if document.is_list() {
            return named("").items()?.iter().try_for_each(|operation| self.apply_operation(operation));
        }
        if let Some(kind) = named("").at("kind")?.word()? {
            self.merge_document(kind, &named(kind))
        } else {
            let patch = named("");
            self.main = merge(self.main.as_ref(), &patch)?;
            Ok(())
        }
    }

    /// Sets the value at a JSON pointer in the main document. A last step of `-` appends to a list.
    pub(super) fn add(&mut self, pointer: &str, value: &Field) -> Result<(), FieldError> {
        self.edit_main(pointer, value, &Edit::Add(value))
    }

    pub(super) fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Field> {
        self.others.iter().filter(move |document| document.says("kind", kind))
    }

    fn merge_document(&mut self, kind: &str, patch: &Field) -> Result<(), FieldError> {
        let name = patch.text_at("name");
        let position = self.others.iter().position(|own| own.says("kind", kind) && own.text_at("name") == name);
        let base = position.map(|position| self.others.remove(position));
        if let Some(merged) = merge(base.as_ref(), patch)? {
            self.deleted_kinds.remove(kind);
            self.others.push(merged);
        } else {
            self.deleted_kinds.insert(kind.to_owned());
        }
        Ok(())
    }

    fn apply_operation(&mut self, operation: &Field) -> Result<(), FieldError> {
        let value = operation.at("value")?;
        let path = operation.at("path")?;
        path.check_filled()?;
        let edit = match operation.at("op")?.word()? {
            Some("add") => Edit::Add(&value),
            Some("replace") => Edit::Replace(&value),
            Some("remove") => Edit::Remove,
            Some("test") => return Ok(()),
            _ => {
                self.skipped.push(operation.clone());
                return Ok(());
            }
        };
        self.edit_main(path.scalar().unwrap_or_default(), operation, &edit)
    }

    /// A parent that has to be made is named after `origin`.
    fn edit_main(&mut self, pointer: &str, origin: &Field, edit: &Edit<'_>) -> Result<(), FieldError> {
        let steps: Vec<String> =
            pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect();
        if steps.is_empty() || steps.len() > LONGEST_POINTER {
            return Err(origin.error("expected a path such as /machine/install/image"));
        }
        self.main = edit_at(self.main.as_ref(), &steps, origin, edit)?;
        Ok(())
    }
}

/// Mappings are merged, lists are appended to, and anything else is replaced. `None` if the patch deletes `base`.
fn merge(base: Option<&Field>, patch: &Field) -> Result<Option<Field>, FieldError> {
    if patch.is_list() {
        let kept = base.filter(|base| base.is_list()).map(Field::children).unwrap_or_default();
        return Ok(Some(patch.with_items(merge_items(kept, patch)?)));
    }
    if !patch.is_mapping() {
        let is_empty = !patch.exists() || patch.scalar() == Some("");
        return Ok(Some(base.filter(|_| is_empty).unwrap_or(patch).clone()));
    }
    if is_deletion(patch) {
        return Ok(None);
    }
    let mut entries = match base {
        Some(base) if base.is_mapping() => base.entries()?,
        // What a template or a variable stands for is no better known after a patch.
        Some(base) if base.exists() => return Ok(Some(base.clone())),
        _ => Vec::new(),
    };
    for (key, value) in patch.entries()? {
        let own = take(&mut entries, &key);
        entries.extend(merge(own.as_ref(), &value)?.map(|merged| (key, merged)));
    }
    Ok(Some(patch.with_entries(entries)))
}

fn merge_items(mut items: Vec<Field>, patch: &Field) -> Result<Vec<Field>, FieldError> {
    for item in patch.items()? {
        if !is_deletion(&item) {
            items.push(item);
            continue;
        }
        let mut selector = item.entries()?;
        selector.retain(|(key, _)| !key.ends_with("$patch"));
        let is_selected =
            |own: &Field| selector.iter().all(|(key, value)| own.text_at(key).as_deref() == value.scalar());
        if !selector.is_empty() {
            items.retain(|own| !is_selected(own));
        }
    }
    Ok(items)
}

/// A patch that was written for talhelper has `$$patch`, even where it is given alone.
fn is_deletion(patch: &Field) -> bool {
    patch.says("$patch", "delete") || patch.says("$$patch", "delete")
}

fn take(entries: &mut Vec<(String, Field)>, key: &str) -> Option<Field> {
    let position = entries.iter().position(|(own, _)| own == key)?;
    Some(entries.remove(position).1)
}

/// Makes any parent that is missing, since a patch is often read without the configuration that has it.
fn edit_at(
    base: Option<&Field>,
    steps: &[String],
    origin: &Field,
    edit: &Edit<'_>,
) -> Result<Option<Field>, FieldError> {
    let base = base.filter(|base| base.exists());
    let Some((step, rest)) = steps.split_first() else {
        return Ok(match edit {
            Edit::Add(value) | Edit::Replace(value) => Some((*value).clone()),
            Edit::Remove => None,
        });
    };
    if base.is_none() && matches!(edit, Edit::Remove) {
        return Ok(None);
    }
    let parent = base.unwrap_or(origin);
    let index = if step == "-" { Some(usize::MAX) } else { step.parse().ok() };
    let Some(index) = index.filter(|_| base.is_none_or(Field::is_list)) else {
        let mut entries = base.map(Field::entries).transpose()?.unwrap_or_default();
        let own = take(&mut entries, step);
        entries.extend(edit_at(own.as_ref(), rest, origin, edit)?.map(|edited| (step.clone(), edited)));
        return Ok(Some(parent.with_entries(entries)));
    };
    let mut items = base.map(Field::children).unwrap_or_default();
    let is_insertion = rest.is_empty() && matches!(edit, Edit::Add(_));
    let own = (index < items.len() && !is_insertion).then(|| items.remove(index));
    if let Some(edited) = edit_at(own.as_ref(), rest, origin, edit)? {
        items.insert(index.min(items.len()), edited);
    }
    Ok(Some(parent.with_items(items)))
}
