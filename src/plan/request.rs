//! What the command line asks a plan for.

use std::path::PathBuf;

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
    pub(crate) talosctl: Option<PathBuf>,
    pub(crate) fetch_talosctl: bool,
}
