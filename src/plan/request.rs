//! What the command line asks a plan for.

use std::path::{Path, PathBuf};

use crate::input;
use crate::model::Platform;

/// Versions and names are already checked, and in their canonical spelling.
pub(crate) struct Request {
    pub(crate) talos: Option<String>,
    pub(crate) kubernetes: Option<String>,
    /// IDs, or paths of files.
    pub(crate) schematics: Vec<String>,
    pub(crate) assets: Vec<String>,
    pub(crate) pxe: Vec<String>,
    pub(crate) installers: Vec<String>,
    pub(crate) platforms: Vec<Platform>,
    pub(crate) machine_configs: Vec<PathBuf>,
    pub(crate) talconfig: Option<PathBuf>,
    pub(crate) manifests: Vec<PathBuf>,
    pub(crate) talosctl: Option<PathBuf>,
    pub(crate) fetch_talosctl: bool,
    /// Each is `OS-ARCH`.
    pub(crate) with_talosctl: Vec<String>,
}

impl Request {
    pub(super) fn boot_files(&self) -> impl Iterator<Item = &String> {
        self.assets.iter().chain(&self.pxe)
    }

    /// Whether it asks for anything to be built from each schematic.
    pub(super) fn names_files(&self) -> bool {
        self.boot_files().chain(&self.installers).next().is_some()
    }

    pub(super) fn uses_of_stdin(&self) -> usize {
        let files = self.machine_configs.iter().chain(&self.talconfig).chain(&self.manifests).map(PathBuf::as_path);
        files.chain(self.schematics.iter().map(Path::new)).filter(|path| input::is_standard_stream(path)).count()
    }
}
