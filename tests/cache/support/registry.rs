//! One of several mirrored registries, for tests that need many pulls and no whole image.

use serde_json::json;

use super::content::digest;
use super::{Answer, Origin};

/// Its methods return paths on the cache.
pub(crate) struct Registry {
    pub(crate) origin: Origin,
    /// The value of `--registry` that mirrors it.
    pub(crate) setting: String,
    host: String,
}

impl Registry {
    pub(crate) fn new(name: &str) -> Self {
        let origin = Origin::without_keep_alive();
        let host = format!("{name}.invalid");
        Self { setting: format!("{host}={}", origin.url), origin, host }
    }

    /// `rest` is what follows the repository, such as `tags/list`.
    pub(crate) fn path(&self, rest: &str) -> String {
        format!("/v2/{}/app/{rest}", self.host)
    }

    pub(crate) fn route(&self, rest: &str, handler: impl FnMut(&super::Seen) -> Answer + Send + 'static) -> String {
        self.origin.route(&format!("/v2/app/{rest}"), handler);
        self.path(rest)
    }

    pub(crate) fn on(&self, rest: &str, answer: Answer) -> String {
        self.route(rest, move |_| answer.clone())
    }

    pub(crate) fn offer_layer(&self, body: &[u8]) -> String {
        self.on(&format!("blobs/{}", digest(body)), Answer::ok(body))
    }

    /// Returns the manifest's bytes too.
    pub(crate) fn offer_manifest(&self, tag: &str) -> (String, String) {
        let body = json!({"schemaVersion": 2, "layers": [], "annotations": {"tag": tag}}).to_string();
        (self.on(&format!("manifests/{tag}"), Answer::ok(&body)), body)
    }

    /// One of as many layers as a test needs, for fills that never get as far as checking the digest.
    pub(crate) fn endless_layer(&self, number: usize, answer: &Answer) -> String {
        self.on(&format!("blobs/{}", digest(number.to_string())), answer.clone())
    }
}
