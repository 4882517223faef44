//! What follows from a request's path. A connection keeps its last one, since range readers repeat it.

use std::sync::Arc;

use http::Uri;

use super::error::{ErrorFormat, HttpError};
use crate::model::{AssetRequest, Kind, NameError, Target, plain_spelling};
use crate::telemetry::loggable_path;
use crate::upstream::UpstreamSettings;

pub(super) struct ParsedPath {
    /// As the client spelled it.
    pub(super) given: Box<str>,
    /// The URI in the spelling that routes have, if the client used another.
    pub(super) respelled: Option<Uri>,
    pub(super) for_log: Arc<str>,
    /// The object that it names. A route that serves no object does not look at this.
    pub(super) target: Result<Target, NameError>,
    /// The metrics' `route` label for that object.
    pub(super) label: &'static str,
    pub(super) error_format: ErrorFormat,
}

impl ParsedPath {
    pub(super) fn new(uri: &Uri, namespace: Option<&str>, upstream: &UpstreamSettings) -> Arc<Self> {
        let path = uri.path();
        let query = uri.query().unwrap_or_default();
        let target = Target::parse(path, namespace).map(|target| match target.with_query(query) {
            Target::Object(key) => Target::Object(upstream.canonical(key)),
            asset @ Target::Asset(_) => asset,
        });
        let (label, error_format) = classify(&target, path);
        let for_log = loggable_path(path).into();
        Arc::new(Self { given: path.into(), respelled: respelled(uri), for_log, target, label, error_format })
    }

    pub(super) fn target(&self) -> Result<&Target, HttpError> {
        self.target.as_ref().map_err(|error| error.clone().into())
    }
}

fn respelled(uri: &Uri) -> Option<Uri> {
    let mut plain = plain_spelling(uri.path());
    if plain == uri.path() {
        return None;
    }
    if let Some(query) = uri.query() {
        plain.push('?');
        plain.push_str(query);
    }
    Uri::try_from(plain).ok()
}

fn classify(target: &Result<Target, NameError>, path: &str) -> (&'static str, ErrorFormat) {
    use ErrorFormat::{Registry, Text};
    match target {
        Ok(Target::Asset(AssetRequest { checksum: Some(_), .. })) => ("checksum", Text),
        Ok(Target::Asset(asset)) if asset.key.is_raw() || asset.prefixed_view().is_some() => ("view", Text),
        Ok(Target::Asset(_)) => ("asset", Text),
        Ok(Target::Object(key)) => match key.kind() {
            Kind::Tag | Kind::Manifest => ("manifest", Registry("MANIFEST_UNKNOWN")),
            Kind::Blob => ("blob", Registry("BLOB_UNKNOWN")),
            Kind::Referrers => ("registry", Registry("MANIFEST_UNKNOWN")),
            Kind::Tags => ("registry", Registry("NAME_UNKNOWN")),
            Kind::Talosctl => ("asset", Text),
            Kind::Pxe => ("pxe", Text),
            Kind::Schematic => ("schematic", Text),
            _ => ("list", Text),
        },
        Err(_) if Target::is_registry_path(path) => ("registry", Registry("NAME_UNKNOWN")),
        Err(_) => ("other", Text),
    }
}
