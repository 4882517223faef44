//! What follows from a request's path. `Target::parse` alone knows of prefixes such as `/zstd`, and of doubled slashes.

use std::sync::Arc;

use super::error::ErrorFormat;
use crate::model::{AssetRequest, Endpoint, Kind, NameError, Target};
use crate::telemetry::loggable_path;

pub(super) struct ParsedPath {
    pub(super) target: Result<Target, NameError>,
    pub(super) for_log: Arc<str>,
    /// The `route` label in the metrics. `None` for requests that are neither logged nor counted.
    pub(super) label: Option<&'static str>,
    pub(super) error_format: ErrorFormat,
}

impl ParsedPath {
    pub(super) fn new(
        path: &str,
        query: &str,
        namespace: Option<&str>,
        upstream: &crate::upstream::Settings,
    ) -> Arc<Self> {
        let target = Target::parse(path, namespace).map(|target| match target.with_query(query) {
            Target::Object(key) => Target::Object(upstream.canonical(key)),
            other => other,
        });
        let (label, error_format) = classify(&target, path);
        Arc::new(Self { target, for_log: loggable_path(path).into(), label, error_format })
    }
}

fn classify(target: &Result<Target, NameError>, path: &str) -> (Option<&'static str>, ErrorFormat) {
    let (label, not_found) = match target {
        Ok(Target::Asset(AssetRequest { checksum: Some(_), .. })) => ("checksum", None),
        Ok(Target::Asset(asset)) if asset.key.is_raw() || asset.prefixed_view().is_some() => ("view", None),
        Ok(Target::Asset(_)) => ("asset", None),
        Ok(Target::Object(key)) => match key.kind() {
            Kind::Tag | Kind::Manifest => ("manifest", Some("MANIFEST_UNKNOWN")),
            Kind::Blob => ("blob", Some("BLOB_UNKNOWN")),
            Kind::Referrers => ("registry", Some("MANIFEST_UNKNOWN")),
            Kind::Tags => ("registry", Some("NAME_UNKNOWN")),
            Kind::Talosctl => ("asset", None),
            Kind::Pxe => ("pxe", None),
            Kind::Schematic => ("schematic", None),
            _ => ("list", None),
        },
        Ok(Target::Endpoint(Endpoint::RegistryPing)) => ("registry", Some("NAME_UNKNOWN")),
        Ok(Target::Endpoint(Endpoint::Schematics)) => ("schematic", None),
        Ok(Target::Endpoint(_)) => return (None, ErrorFormat::Text),
        Err(_) if Target::is_registry_path(path) => ("registry", Some("NAME_UNKNOWN")),
        Err(_) => ("other", None),
    };
    (Some(label), not_found.map_or(ErrorFormat::Text, ErrorFormat::Registry))
}
