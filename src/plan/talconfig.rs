//! talhelper's `talconfig.yaml`.

use std::path::Path;

use super::error::FileError;
use super::image::Image;
use super::input;
use super::machine::Reader;
use super::needs::{Machine, Needs, StatedPlatform};
use super::schematic::Schematic;
use crate::model::yaml::{Field, FieldError};
use crate::model::{ImageName, Installer, asset, installer};

pub(super) fn read(path: &Path, needs: &mut Needs) -> Result<(), FileError> {
    let mut configs = input::documents(&input::read(path)?)?;
    configs.retain(|document| document.has("nodes"));
    match &configs[..] {
        [] => Err(FileError::NotATalconfig),
        [root] => Ok(Talconfig { root, path }.read(needs)?),
        _ => Err(FileError::SeveralClusters),
    }
}

struct Talconfig<'a> {
    root: &'a Field,
    path: &'a Path,
}

impl Talconfig<'_> {
    fn read(&self, needs: &mut Needs) -> Result<(), FieldError> {
        let file = input::name(self.path);
        for (key, claims, example) in
            [("talosVersion", &mut needs.talos, "v1.13.6"), ("kubernetesVersion", &mut needs.kubernetes, "v1.35.6")]
        {
            let field = self.root.at(key)?;
            let version = field.word()?.map(asset::version).transpose();
            let version = version.map_err(|_| field.error(format!("expected an exact version such as {example}")))?;
            claims.add(version.map(Into::into), &format!("{key} in {file}"));
        }
        let list = self.root.at("nodes")?;
        let nodes = list.items()?;
        if nodes.is_empty() {
            return Err(list.error("there are none; add the cluster's nodes"));
        }
        for node in nodes {
            let is_worker = node.at("controlPlane")?.switch()? != Some(true);
            let mut reader = Reader { file: file.clone(), needs, machine: Machine { is_worker, ..Machine::default() } };
            let group = self.root.at(if is_worker { "worker" } else { "controlPlane" })?;
            self.installer(&node, &group, &mut reader)?;
            self.patches(&node, &group, &mut reader)?;
            reader.finish();
        }
        Ok(())
    }

    fn installer(&self, node: &Field, group: &Field, reader: &mut Reader) -> Result<(), FieldError> {
        // A node's setting replaces its group's as a whole.
        let setting = |key| {
            let own = node.at(key)?;
            if own.exists() && own.scalar() != Some("") { Ok(own) } else { group.at(key) }
        };
        let mut spec = setting("machineSpec")?;
        if spec.scalar().is_none() && spec.children().is_empty() {
            spec = group.at("machineSpec")?;
        }
        let arch = spec.at("arch")?;
        reader.machine.platform = match arch.word()? {
            None => None,
            Some(name @ ("amd64" | "arm64")) => {
                Some(StatedPlatform { platform: format!("linux/{name}"), place: reader.place(&arch) })
            }
            Some(_) => return Err(arch.error("expected amd64 or arm64")),
        };

        let schematic = setting("schematic")?;
        let url = setting("talosImageURL")?;
        let image = Image::read(&url)?;
        if schematic.exists() || image.is_none() {
            let schematic = Schematic::from_talconfig(&schematic, reader.place(&schematic))?;
            reader.needs.add_build(schematic, Some(self.installer_name(&spec)?));
        }
        if let Some(image) = image {
            if ImageName::parse(url.word()?.unwrap_or_default()).is_ok_and(|written| !written.is_bare()) {
                return Err(url.error("talhelper adds the version itself; leave the tag out"));
            }
            if let Some(Installer::Built { name, schematic }) = image.installer() {
                reader.needs.add_build(Schematic::Id(schematic.to_owned()), Some(name.to_owned()));
            } else {
                let version = reader.needs.talos.agreed("Talos").ok().flatten();
                // With no version, or with two, there will be no plan.
                if let Some(version) = version {
                    reader.needs.other_installers.insert(image.tagged(version));
                }
            }
        }
        let for_booting = setting("imageSchematic")?;
        if for_booting.exists() {
            let schematic = Schematic::from_talconfig(&for_booting, reader.place(&for_booting))?;
            reader.needs.add_build(schematic, None);
        }
        Ok(())
    }

    fn installer_name(&self, spec: &Field) -> Result<String, FieldError> {
        const CONDITION: &str = "{{if.Secureboot}}-secureboot{{end}}";
        let mode = spec.at("mode")?;
        let template = self.root.at("imageFactory.installerURLTmpl")?;
        let suffix = if spec.at("secureboot")?.switch()? == Some(true) { "-secureboot" } else { "" };
        let platform = mode.word()?.unwrap_or("metal");
        let Some(text) = template.scalar().filter(|text| !text.is_empty()) else {
            let name = installer::parse_name(&format!("{platform}-installer{suffix}"));
            return name.map_err(|_| mode.error("expected a platform such as metal or nocloud"));
        };
        let text = text.replace(char::is_whitespace, "").replace(CONDITION, suffix).replace("{{.Mode}}", platform);
        let name = text.strip_suffix("/{{.ID}}:{{.Version}}").and_then(|start| start.rsplit('/').next());
        name.and_then(|name| installer::parse_name(name).ok()).ok_or_else(|| {
            template
                .error("this template is not understood; give what `talhelper genconfig` writes to --machine-config")
        })
    }

    fn patches(&self, node: &Field, group: &Field, reader: &mut Reader) -> Result<(), FieldError> {
        reader.cni(&self.root.at("cniConfig")?)?;
        for manifest in self.root.at("inlineManifests")?.items()? {
            let field = manifest.at("contents")?;
            match self.text_or_file(&field) {
                Ok(text) => reader.manifest(&field, &text)?,
                Err(cause) => reader.gap(&field, &cause.to_string()),
            }
        }
        let inherited = |key, switch| {
            let mut fields =
                if node.at(switch)?.switch()? == Some(true) { Vec::new() } else { group.at(key)?.items()? };
            fields.extend(node.at(key)?.items()?);
            Ok::<_, FieldError>(fields)
        };
        let patches = [inherited("patches", "overridePatches")?, self.root.at("patches")?.items()?].concat();
        let extras = inherited("extraManifests", "overrideExtraManifests")?;
        for patch in &patches {
            apply_patch(patch, self.text_or_file(patch), reader)?;
        }
        for extra in &extras {
            apply_patch(extra, self.file(extra), reader)?;
        }
        Ok(())
    }

    /// A field's text, or that of the file which `@PATH` names.
    fn text_or_file(&self, field: &Field) -> Result<String, FileError> {
        let text = field.scalar().ok_or(FileError::NotTextOrPath)?;
        if text.trim().starts_with('@') { self.file(field) } else { Ok(text.to_owned()) }
    }

    /// The text of the file that a field names, with or without `@`.
    fn file(&self, field: &Field) -> Result<String, FileError> {
        let given = field.scalar().ok_or(FileError::NotTextOrPath)?;
        let name = given.trim().strip_prefix('@').unwrap_or(given);
        if name.contains('$') {
            return Err(FileError::UnexpandedPath);
        }
        input::read(&Path::new(".").join(self.path).with_file_name("").join(name))
    }
}

/// A patch that cannot be read is only a gap: patches are often encrypted or templates, and most name no image.
fn apply_patch(field: &Field, text: Result<String, FileError>, reader: &mut Reader) -> Result<(), FieldError> {
    match text.and_then(|text| input::documents(&text)) {
        Ok(documents) => {
            for document in &documents {
                reader.document(document, field.path())?;
            }
        }
        Err(cause) => reader.gap(field, &format!("it is not read ({cause})")),
    }
    Ok(())
}
