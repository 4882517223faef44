//! talhelper's `talconfig.yaml`.

use std::path::Path;

use super::image::{Image, installer_name};
use super::machine::Reader;
use super::needs::{Machine, Needs};
use super::schematic::Schematic;
use super::{PlanError, input};
use crate::model::asset;
use crate::model::yaml::{Field, FieldError};

pub(super) fn read(path: &Path, needs: &mut Needs) -> Result<(), PlanError> {
    let documents = input::read(path).and_then(|text| input::documents(&text)).map_err(|e| input::refusal(path, e))?;
    let mut configs = documents.iter().filter(|document| document.at("nodes").is_ok_and(|nodes| nodes.exists()));
    match (configs.next(), configs.next()) {
        (Some(root), None) => Talconfig { root, path }.read(needs).map_err(|error| input::refusal(path, error)),
        (None, _) => Err(input::refusal(
            path,
            "it has no nodes, so it is not a talconfig.yaml; give a machine configuration with --machine-config",
        )),
        _ => Err(input::refusal(path, "more than one document has nodes; plan each cluster alone")),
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
            claims.extend(version.map(Into::into), &format!("{key} in {file}"));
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
        let spec = Some(setting("machineSpec")?).filter(|spec| spec.scalar().is_some() || !spec.children().is_empty());
        let spec = spec.map_or_else(|| group.at("machineSpec"), Ok)?;
        let arch = spec.at("arch")?;
        if let Some(name) = arch.word()? {
            let platform = format!("linux/{name}").parse().ok().filter(|_| matches!(name, "amd64" | "arm64"));
            reader.machine.platform =
                Some((platform.ok_or_else(|| arch.error("expected amd64 or arm64"))?, reader.place(&arch)));
        }

        let (schematic, url) = (setting("schematic")?, setting("talosImageURL")?);
        let image = Image::read(&url)?;
        if schematic.exists() || image.is_none() {
            let schematic = Schematic::from_talconfig(&schematic, reader.place(&schematic))?;
            reader.needs.add_build(schematic, Some(self.installer_name(&spec)?));
        }
        if let Some(image) = image {
            if image.digest.is_some()
                || url.scalar().is_some_and(|url| url.rsplit('/').take(1).any(|end| end.contains(':')))
            {
                return Err(url.error("talhelper adds the version itself; leave the tag out"));
            }
            if let Some((name, id)) = image.factory_installer() {
                reader.needs.add_build(Schematic::Id(id.to_owned()), Some(name.to_owned()));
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
        let (mode, template) = (spec.at("mode")?, self.root.at("imageFactory.installerURLTmpl")?);
        let suffix = if spec.at("secureboot")?.switch()? == Some(true) { "-secureboot" } else { "" };
        let platform = mode.word()?.unwrap_or("metal");
        let Some(text) = template.scalar().filter(|text| !text.is_empty()) else {
            let name = installer_name(&format!("{platform}-installer{suffix}"));
            return name.map_err(|_| mode.error("expected a platform such as metal or nocloud"));
        };
        let text = text.replace(char::is_whitespace, "").replace(CONDITION, suffix).replace("{{.Mode}}", platform);
        let name = text.strip_suffix("/{{.ID}}:{{.Version}}").and_then(|start| start.rsplit('/').next());
        name.and_then(|name| installer_name(name).ok()).ok_or_else(|| {
            template
                .error("this template is not understood; give what `talhelper genconfig` writes to --machine-config")
        })
    }

    fn patches(&self, node: &Field, group: &Field, reader: &mut Reader) -> Result<(), FieldError> {
        reader.cni(&self.root.at("cniConfig")?)?;
        for manifest in self.root.at("inlineManifests")?.items()? {
            let field = manifest.at("contents")?;
            match self.text(&field, false) {
                Ok(text) => reader.manifest(&field, &text)?,
                Err(cause) => reader.gap(&field, &cause),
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
        for (field, is_path) in
            patches.iter().map(|patch| (patch, false)).chain(extras.iter().map(|extra| (extra, true)))
        {
            // Patches are often encrypted or templates, and most name no image.
            match self.text(field, is_path).and_then(|text| input::documents(&text)) {
                Ok(documents) => documents.iter().try_for_each(|document| reader.document(document, field.path()))?,
                Err(cause) => reader.gap(field, &format!("it is not read ({cause})")),
            }
        }
        Ok(())
    }

    /// A field's text, or that of the file which `@PATH` names.
    fn text(&self, field: &Field, is_path: bool) -> Result<String, String> {
        let text = field.scalar().ok_or("expected text, or @ and a file's path")?;
        match text.trim().strip_prefix('@').or(is_path.then_some(text)) {
            Some(name) if name.contains('$') => Err(Field::UNEXPANDED.to_owned()),
            Some(name) => input::read(&Path::new(".").join(self.path).with_file_name("").join(name)),
            None => Ok(text.to_owned()),
        }
    }
}
