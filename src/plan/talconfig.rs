//! talhelper's `talconfig.yaml`.

mod installer;
mod node;

use std::path::{Path, PathBuf};

use super::error::{FileError, PlanError};
use super::input;
use super::machine::Base;
use super::machine_reader;
use super::needs::Needs;
use super::patch::NodeConfig;
use super::request::Request;
use super::variables::Variables;
use super::versions::Claims;
use crate::model::yaml::{Field, FieldError};
use crate::model::{FileKind, asset};
use node::Node;

pub(super) fn read(path: &Path, request: &Request, needs: &mut Needs) -> Result<(), PlanError> {
    let mut configs = input::read_documents(path, FileKind::Talconfig)?;
    configs.retain(|document| document.has("nodes"));
    let root = match &configs[..] {
        [] => return Err(input::refusal(path, FileError::NoNodes)),
        [root] => root,
        _ => return Err(input::refusal(path, FileError::SeveralClusters)),
    };
    let directory = Path::new(".").join(path).with_file_name("");
    let variables = Variables::load(&directory)?;
    Ok(Talconfig { root, directory, variables }.read(request, needs)?)
}

struct Talconfig<'a> {
    /// As it is written. A field is filled in when it is used, and only once, since `$$` becomes `$`.
    root: &'a Field,
    /// Where `@FILE` starts from.
    directory: PathBuf,
    variables: Variables,
}

impl Talconfig<'_> {
    fn read(&self, request: &Request, needs: &mut Needs) -> Result<(), FieldError> {
        self.version("talosVersion", request.talos.is_some(), &mut needs.talos)?;
        self.version("kubernetesVersion", request.kubernetes.is_some(), &mut needs.kubernetes)?;
        let list = self.root.at("nodes")?;
        let nodes = list.items()?;
        if nodes.is_empty() {
            return Err(list.error("there are none; add the cluster's nodes"));
        }
        for own in nodes {
            let node = Node::new(own, self.root, &self.variables)?;
            let config = self.configuration(&node, needs)?;
            let machine = machine_reader::read(&config, Base::Generated, needs)?;
            machine.is_worker = node.is_worker;
            machine.platform = node.platform()?;
            let is_patched = machine.installer.is_some();
            installer::add(&node, &self.filled("imageFactory")?, is_patched, request, needs)?;
        }
        Ok(())
    }

    fn filled(&self, key: &str) -> Result<Field, FieldError> {
        Ok(self.variables.fill(&self.root.at(key)?))
    }

    /// With a flag for this version, the file's may be unknown.
    fn version(&self, key: &str, has_flag: bool, claims: &mut Claims) -> Result<(), FieldError> {
        if !self.root.entries()?.iter().any(|(name, _)| name == key) {
            return Ok(());
        }
        match exact_version(&self.filled(key)?) {
            Ok(version) => claims.add(Some(version), &self.root.at(key)?.place()),
            Err(_) if has_flag => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// What talhelper adds to a generated configuration, in its order.
    fn configuration(&self, node: &Node<'_>, needs: &mut Needs) -> Result<NodeConfig, FieldError> {
        let mut config = NodeConfig::default();
        config.add("/cluster/network/cni", &self.filled("cniConfig")?)?;
        for manifest in self.root.at("inlineManifests")?.items()? {
            if let Some(manifest) = self.with_content(&manifest, "contents", needs)? {
                config.add("/cluster/inlineManifests/-", &manifest)?;
            }
        }
        for file in node.written_setting("machineFiles")?.items()?.into_iter().filter(machine_reader::is_cri_file) {
            if let Some(file) = self.with_content(&file, "content", needs)? {
                config.add("/machine/files/-", &file)?;
            }
        }
        for patch in node.older_patches()? {
            config.apply(&patch, patch.path())?;
        }
        for patch in [node.list("patches", "overridePatches")?, self.root.at("patches")?.items()?].concat() {
            self.apply(&patch, self.text_or_file(&patch), &mut config, needs)?;
        }
        for extra in node.list("extraManifests", "overrideExtraManifests")? {
            self.apply(&extra, self.file(&extra), &mut config, needs)?;
        }
        Ok(config)
    }

    /// `holder`, with the text that its `key` has or names. `None`, and a gap, if that cannot be read.
    fn with_content(&self, holder: &Field, key: &str, needs: &mut Needs) -> Result<Option<Field>, FieldError> {
        let field = holder.at(key)?;
        let mut content = match self.text_or_file(&field) {
            Ok(text) => field.with_text(&text),
            Err(cause) => {
                needs.add_gap(&field, &format!("it is not read ({cause})"));
                return Ok(None);
            }
        };
        if !(names_file(&field) && holder.at("skipEnvsubst")?.switch()? == Some(true)) {
            content = self.variables.fill(&content);
        }
        let mut entries = holder.entries()?;
        entries.retain(|(own, _)| own != key);
        entries.push((key.to_owned(), content));
        Ok(Some(holder.with_entries(entries)))
    }

    /// A patch that cannot be read is only a gap: patches are often encrypted or templates, and most name no image.
    fn apply(
        &self,
        field: &Field,
        text: Result<String, FileError>,
        config: &mut NodeConfig,
        needs: &mut Needs,
    ) -> Result<(), FieldError> {
        match text.and_then(|text| input::documents(&text)) {
            Ok(documents) if documents.iter().any(|document| document.scalar().is_some()) => {
                needs.add_gap(field, "it is not a patch (to name a file, put @ before its path)");
            }
            Ok(documents) => {
                for document in documents {
                    let written = document.in_file(field.file()).named(format!("{} ", field.path()));
                    config.apply(&self.variables.fill(&written), field.path())?;
                }
            }
            Err(cause) => needs.add_gap(field, &format!("it is not read ({cause})")),
        }
        Ok(())
    }

    /// A field's text, or that of the file which `@PATH` names.
    fn text_or_file(&self, field: &Field) -> Result<String, FileError> {
        let text = field.scalar().ok_or(FileError::NotTextOrPath)?;
        if names_file(field) { self.file(field) } else { Ok(text.to_owned()) }
    }

    /// The text of the file that a field names, with or without `@`.
    fn file(&self, field: &Field) -> Result<String, FileError> {
        let filled = self.variables.fill(field);
        let given = filled.word()?.ok_or(FileError::NotTextOrPath)?;
        input::read(&self.directory.join(given.trim_start_matches('@')))
    }
}

fn names_file(field: &Field) -> bool {
    field.scalar().is_some_and(|text| text.trim().starts_with('@'))
}

fn exact_version(field: &Field) -> Result<String, FieldError> {
    let given =
        field.word()?.ok_or_else(|| field.error("it is empty; write a version, or ${NAME} from talenv.yaml"))?;
    let version = asset::version(given).map_err(|_| field.error("expected an exact version, with three numbers"))?;
    Ok(version.into())
}
