//! The installer and the schematics of a talconfig's node.

use super::node::Node;
use crate::model::yaml::{Field, FieldError};
use crate::model::{FACTORY_HOST, ImageName, canonical_registry, installer};
use crate::plan::image::{Image, Stated};
use crate::plan::needs::Needs;
use crate::plan::request::Request;
use crate::plan::schematic::Schematic;

/// talhelper's own `installerURLTmpl`.
const DEFAULT_TEMPLATE: &str =
    "{{.RegistryURL}}/{{.Mode}}-installer{{if .Secureboot}}-secureboot{{end}}/{{.ID}}:{{.Version}}";

/// `is_patched` says that a patch names the installer, which then replaces any other.
pub(super) fn add(
    node: &Node<'_>,
    image_factory: &Field,
    is_patched: bool,
    request: &Request,
    needs: &mut Needs,
) -> Result<(), FieldError> {
    let schematic = node.setting("schematic")?;
    let url = node.setting("talosImageURL")?;
    let named = if is_patched { None } else { untagged_image(&url)? };
    if !is_patched && named.is_none() {
        let BuiltInstaller { host, name } = BuiltInstaller::of(&node.setting("machineSpec")?, image_factory)?;
        needs.add_build(Schematic::from_talconfig(&schematic)?, Some(name));
        needs.factory_names.extend((host != FACTORY_HOST).then_some(host));
    } else if schematic.exists() && request.names_files() {
        needs.add_build(Schematic::from_talconfig(&schematic)?, None);
    }
    needs.untagged_installers.extend(named.map(|image| Stated::at(&url, image)));

    let for_booting = node.setting("imageSchematic")?;
    if for_booting.exists() {
        needs.add_build(Schematic::from_talconfig(&for_booting)?, None);
    }
    Ok(())
}

fn untagged_image(url: &Field) -> Result<Option<Image>, FieldError> {
    if ImageName::parse(url.word()?.unwrap_or_default()).is_ok_and(|written| !written.is_bare()) {
        return Err(url.error("talhelper adds the version itself; leave the tag out"));
    }
    Image::read(url)
}

struct BuiltInstaller {
    host: String,
    name: String,
}

impl BuiltInstaller {
    /// Knows the few expressions that talhelper's own templates have, and renders no others.
    fn of(spec: &Field, image_factory: &Field) -> Result<Self, FieldError> {
        let mode = spec.at("mode")?;
        let platform = mode.word()?.unwrap_or("metal");
        if installer::parse_name(&format!("{platform}-installer")).is_err() {
            return Err(mode.error("expected a platform such as metal or nocloud"));
        }
        let suffix = if spec.at("secureboot")?.switch()? == Some(true) { "-secureboot" } else { "" };
        let registry = image_factory.at("registryURL")?;
        let host = canonical_registry(registry.word()?.unwrap_or(FACTORY_HOST));
        let host = host.map_err(|_| registry.error("expected a host such as factory.example.com"))?;

        let template = image_factory.at("installerURLTmpl")?;
        let text = template.scalar().filter(|text| !text.is_empty()).unwrap_or(DEFAULT_TEMPLATE);
        let text = text
            .replace(char::is_whitespace, "")
            .replace("{{if.Secureboot}}-secureboot{{end}}", suffix)
            .replace("{{.RegistryURL}}", &host)
            .replace("{{.Mode}}", platform);
        Self::parse(&text).ok_or_else(|| {
            template
                .error("this template is not understood; give what `talhelper genconfig` writes to --machine-config")
        })
    }

    fn parse(rendered: &str) -> Option<Self> {
        let repository = rendered.strip_suffix("/{{.ID}}:{{.Version}}")?;
        let host = canonical_registry(repository.split('/').next()?).ok()?;
        let name = installer::parse_name(repository.rsplit('/').next()?).ok()?;
        Some(Self { host, name })
    }
}
