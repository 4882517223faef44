//! The files of `--machine-config`: which are nodes, and which are patches to them.

use std::path::PathBuf;

use super::error::PlanError;
use super::input;
use super::machine::Base;
use super::machine_reader;
use super::needs::Needs;
use super::patch::NodeConfig;
use crate::model::FileKind;
use crate::model::yaml::{Field, FieldError};

pub(super) fn read(paths: &[PathBuf], needs: &mut Needs) -> Result<(), PlanError> {
    let mut nodes = Vec::new();
    let mut leading_patches = Vec::new();
    for path in paths {
        let documents = input::read_documents(path, FileKind::MachineConfig)?;
        if documents.iter().any(has_type) {
            for own in by_node(&documents) {
                let mut node = NodeConfig::default();
                apply(&mut node, own)?;
                apply(&mut node, &leading_patches)?;
                nodes.push(node);
            }
        } else if nodes.is_empty() {
            leading_patches.extend(documents);
        } else {
            nodes.iter_mut().try_for_each(|node| apply(node, &documents))?;
        }
    }
    if let Some(patch) = leading_patches.first() {
        if nodes.is_empty() {
            let mut node = NodeConfig::default();
            apply(&mut node, &leading_patches)?;
            return Ok(machine_reader::read(&node, Base::Generated, needs).map(drop)?);
        }
        tracing::info!("{} is a patch with no configuration before it, so it is applied to all", patch.file());
    }
    for node in &nodes {
        // A patch may set the type too, but has no need to give the format's version.
        let is_whole = node.main.as_ref().is_some_and(|main| main.has("version"));
        machine_reader::read(node, if is_whole { Base::Whole } else { Base::Either }, needs)?;
    }
    Ok(())
}

fn apply(node: &mut NodeConfig, documents: &[Field]) -> Result<(), FieldError> {
    documents.iter().try_for_each(|document| node.apply(document, ""))
}

fn has_type(document: &Field) -> bool {
    document.has("machine.type")
}

/// Several nodes' files may have been joined into one. Each `machine.type` after the first begins another node's.
fn by_node(documents: &[Field]) -> Vec<&[Field]> {
    let mut nodes = Vec::new();
    let mut start = 0;
    for next in (0..documents.len()).filter(|at| has_type(&documents[*at])).skip(1) {
        nodes.push(&documents[start..next]);
        start = next;
    }
    nodes.push(&documents[start..]);
    nodes
}
