//! Schematics. One can hold secrets, so only its ID reaches the site file.

use std::path::Path;

use super::error::{FileError, PlanError};
use super::factory::Factory;
use super::input;
use crate::model::yaml::{Field, FieldError, emit};
use crate::model::{asset, schematic};

const VANILLA: &str = "customization: {}\n";
const VANILLA_ID: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";
/// Talos fills these in, in the URL of `talos.config`.
const TALOS_VARIABLES: [&str; 5] = ["uuid}", "serial}", "mac}", "hostname}", "code}"];

pub(super) enum Schematic {
    Id(String),
    Body { yaml: String, place: String },
}

impl Schematic {
    pub(super) fn vanilla() -> Self {
        Self::Id(VANILLA_ID.to_owned())
    }

    /// Digits alone are a mistyped ID, not a file's name.
    pub(super) fn from_flag(given: &str) -> Result<Self, PlanError> {
        if given.trim().bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(Self::Id(asset::schematic_id(given.trim())?.into()));
        }
        let path = Path::new(given);
        let yaml = read_file(path).map_err(|cause| input::refusal(path, cause))?;
        Ok(Self::Body { yaml, place: input::name(path) })
    }

    /// talhelper expands `$NAME` too, and reads `$$` as `$`.
    pub(super) fn from_talconfig(field: &Field, place: String) -> Result<Self, FieldError> {
        let starts_name = |rest: &str| rest.starts_with(|first: char| first.is_alphabetic() || "{_".contains(first));
        check(field, &|_, text| text.replace("$$", "").split('$').skip(1).any(starts_name))?;
        Ok(if field.exists() {
            Self::Body { yaml: emit::document(field)?.replace("$$", "$") + "\n", place }
        } else {
            Self::vanilla()
        })
    }

    pub(super) fn id(&self, factory: &Factory) -> Result<String, PlanError> {
        match self {
            Self::Id(id) => Ok(id.clone()),
            Self::Body { yaml, .. } if is_vanilla(yaml) => Ok(VANILLA_ID.to_owned()),
            Self::Body { yaml, place } => factory.schematic_id(yaml, place),
        }
    }
}

fn is_vanilla(yaml: &str) -> bool {
    match (schematic::fingerprint(yaml.as_bytes()), schematic::fingerprint(VANILLA.as_bytes())) {
        (Ok(found), Ok(vanilla)) => found == vanilla,
        _ => false,
    }
}

/// Returns the body to post.
fn read_file(path: &Path) -> Result<String, FileError> {
    let text = input::read(path)?;
    let [root] = &input::documents(&text)?[..] else { return Err(FileError::NotOneSchematic) };
    let has_variable = |field: &Field, text: &str| {
        let is_for_talos = |rest: &str| TALOS_VARIABLES.iter().any(|name| rest.starts_with(name));
        !field.path().ends_with("embeddedMachineConfiguration")
            && !text.to_ascii_lowercase().split("${").skip(1).all(is_for_talos)
    };
    check(root, &has_variable)?;
    // The factory reads only the first document, even if that is empty.
    let is_first_document = schematic::fingerprint(text.as_bytes()).is_ok() && !is_vanilla(&text);
    if is_first_document { Ok(text) } else { Ok(emit::document(root)?) }
}

/// Another kind of file, given by mistake, must not be sent upstream with its secrets.
fn check(root: &Field, has_variable: &dyn Fn(&Field, &str) -> bool) -> Result<(), FieldError> {
    let is_foreign = |(key, _): &(String, Field)| !["customization", "overlay", "owner"].contains(&key.as_str());
    if let Some((_, field)) = root.entries()?.into_iter().find(is_foreign) {
        return Err(field.error("a schematic has only customization, overlay and owner; check the file and the indent"));
    }
    let mut pending = root.children();
    while let Some(field) = pending.pop() {
        if field.scalar().is_some_and(|text| has_variable(&field, text)) {
            return Err(field.error(Field::UNEXPANDED));
        }
        pending.extend(field.children());
    }
    Ok(())
}
