//! Schematics. One can hold secrets, so only its ID reaches the site file.

use std::path::Path;

use super::error::{FileError, PlanError};
use super::factory::Factory;
use super::input;
use crate::model::yaml::{Field, FieldError, emit};
use crate::model::{FileKind, asset, schematic};

const VANILLA: &str = "customization: {}\n";
const VANILLA_ID: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";
/// Talos fills these in, in the URL of `talos.config`.
const TALOS_VARIABLES: [&str; 5] = ["uuid}", "serial}", "mac}", "hostname}", "code}"];

#[derive(Clone)]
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

    /// `field` has had its variables filled in.
    pub(super) fn from_talconfig(field: &Field) -> Result<Self, FieldError> {
        if !field.exists() {
            return Ok(Self::vanilla());
        }
        check(field)?;
        Ok(Self::Body { yaml: emit::document(field)? + "\n", place: field.place() })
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
    let documents = input::documents(&text)?;
    if let Some(kind) = FileKind::of_file(&documents).filter(|kind| *kind != FileKind::Schematic) {
        return Err(FileError::OtherKind(kind));
    }
    let [root] = &documents[..] else { return Err(FileError::NotOneSchematic) };
    check(root)?;
    if let Some(field) = root.descendants().find(has_foreign_variable) {
        return Err(field.error(Field::UNEXPANDED).into());
    }
    // The factory reads only the first document, even if that is empty.
    let is_first_document = schematic::fingerprint(text.as_bytes()).is_ok() && !is_vanilla(&text);
    if is_first_document { Ok(text) } else { Ok(emit::document(root)?) }
}

fn has_foreign_variable(field: &Field) -> bool {
    let is_for_talos = |rest: &str| TALOS_VARIABLES.iter().any(|name| rest.starts_with(name));
    let text = field.scalar().unwrap_or_default().to_ascii_lowercase();
    !field.path().ends_with("embeddedMachineConfiguration") && !text.split("${").skip(1).all(is_for_talos)
}

/// Another kind of file must not be sent upstream with its secrets, and a template would get an ID that no node has.
fn check(root: &Field) -> Result<(), FieldError> {
    let is_foreign = |(key, _): &(String, Field)| !["customization", "overlay", "owner"].contains(&key.as_str());
    if let Some((_, field)) = root.entries()?.into_iter().find(is_foreign) {
        return Err(field.error("a schematic has only customization, overlay and owner; check the file and the indent"));
    }
    root.descendants().try_for_each(|field| field.check_filled())
}
