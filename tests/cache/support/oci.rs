//! Container images, and an [`Origin`] as their registry.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::content::{digest, noise};
use super::{Answer, KIB, Origin, Server};

pub(crate) const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";
const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

/// Usually an index of amd64 and arm64. Every image has the same first layer, and one of its own for each platform.
#[derive(Default)]
pub(crate) struct Image {
    /// What its tag points at.
    pub(crate) index: Vec<u8>,
    pub(crate) digest: String,
    pub(crate) manifests: BTreeMap<String, Vec<u8>>,
    pub(crate) blobs: BTreeMap<String, Vec<u8>>,
    /// By architecture, the digests of the manifest, the configuration, the first layer and the platform's own.
    pub(crate) parts: BTreeMap<String, [String; 4]>,
    media_type: &'static str,
    own_layer: String,
}

impl Image {
    pub(crate) fn new(seed: u64) -> Self {
        Self::with_layers_of(seed, 256 * KIB)
    }

    pub(crate) fn with_layers_of(seed: u64, size: usize) -> Self {
        Self::index_of(seed, &["amd64", "arm64"], size)
    }

    /// One manifest with no index, so that only its configuration says what it is for.
    pub(crate) fn only_for(seed: u64, arch: &str, size: usize) -> Self {
        let mut image = Self { media_type: MANIFEST_TYPE, ..Self::default() };
        image.add_platform(seed * 10 + 1, arch, size);
        image.digest.clone_from(&image.parts[arch][0]);
        image.index = image.manifests[&image.digest].clone();
        image
    }

    pub(crate) fn index_of(seed: u64, architectures: &[&str], size: usize) -> Self {
        let mut image = Self { media_type: INDEX_TYPE, ..Self::default() };
        let platforms: Vec<_> =
            (1..).zip(architectures).map(|(n, arch)| image.add_platform(seed * 10 + n, arch, size)).collect();
        image.index = spelled(&json!({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": platforms}));
        image.digest = digest(&image.index);
        image
    }

    fn add_platform(&mut self, seed: u64, arch: &str, size: usize) -> Value {
        let layer_type = "application/vnd.oci.image.layer.v1.tar";
        let layers = [0, seed].map(|seed| describe(&mut self.blobs, noise(seed, size), layer_type));
        layers[1]["digest"].as_str().unwrap().clone_into(&mut self.own_layer);
        let rootfs = json!({"type": "layers", "diff_ids": [layers[0]["digest"], layers[1]["digest"]]});
        let config = spelled(&json!({"architecture": arch, "os": "linux", "rootfs": rootfs}));
        let config = describe(&mut self.blobs, config, "application/vnd.oci.image.config.v1+json");
        let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": layers});
        let mut descriptor = describe(&mut self.manifests, spelled(&manifest), MANIFEST_TYPE);
        descriptor["platform"] = json!({"architecture": arch, "os": "linux"});
        let parts = [&descriptor, &config, &layers[0], &layers[1]];
        self.parts.insert(arch.to_owned(), parts.map(|part| part["digest"].as_str().unwrap().to_owned()));
        descriptor
    }

    /// The paths that a node of `arch` pulls after the tag, in its order.
    pub(crate) fn paths_for(&self, repository: &str, arch: &str) -> [String; 4] {
        self.parts[arch].clone().map(|digest| {
            let route = if self.manifests.contains_key(&digest) { "manifests" } else { "blobs" };
            format!("/v2/{repository}/{route}/{digest}")
        })
    }

    /// The path and bytes of a layer that no other image has.
    pub(crate) fn layer(&self, repository: &str) -> (String, &[u8]) {
        (format!("/v2/{repository}/blobs/{}", self.own_layer), &self.blobs[&self.own_layer])
    }

    /// A referrers list that names this image.
    pub(crate) fn as_referrer(&self) -> Vec<u8> {
        let descriptor = json!({"mediaType": INDEX_TYPE, "digest": self.digest, "size": self.index.len()});
        spelled(&json!({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": [descriptor]}))
    }

    /// Pulls every platform through the cache, as a client would, and compares all of it.
    #[track_caller]
    pub(crate) fn pull(&self, cache: &Server, repository: &str, reference: &str) {
        let index = cache.get(&format!("/v2/{repository}/manifests/{reference}"));
        index.assert_whole(&self.index);
        assert_eq!(
            (index.header("Content-Type"), index.header("Docker-Content-Digest")),
            (self.media_type, &*self.digest)
        );
        for (digest, manifest) in &self.manifests {
            let reply = cache.get(&format!("/v2/{repository}/manifests/{digest}"));
            reply.assert_whole(manifest);
            assert_eq!(reply.header("Content-Type"), MANIFEST_TYPE);
        }
        for (digest, blob) in &self.blobs {
            cache.get(&format!("/v2/{repository}/blobs/{digest}")).assert_whole(blob);
        }
    }
}

/// With spacing that no serialiser would give back.
fn spelled(value: &Value) -> Vec<u8> {
    format!("{value:#}\n\n").replace(": ", " :  ").into_bytes()
}

fn describe(table: &mut BTreeMap<String, Vec<u8>>, bytes: Vec<u8>, media_type: &str) -> Value {
    let descriptor = json!({"mediaType": media_type, "digest": digest(&bytes), "size": bytes.len()});
    table.insert(digest(&bytes), bytes);
    descriptor
}

impl Origin {
    pub(crate) fn publish(&self, repository: &str, tag: &str, image: &Image) {
        let put = |reference: &str, bytes: &[u8], media_type| {
            let answer = Answer::ok(bytes).typed(media_type).header("Docker-Content-Digest", &digest(bytes));
            self.on(&format!("/v2/{repository}/manifests/{reference}"), answer);
        };
        self.on("/v2/", Answer::json(&json!({})));
        put(tag, &image.index, image.media_type);
        put(&image.digest, &image.index, image.media_type);
        for (digest, manifest) in &image.manifests {
            put(digest, manifest, MANIFEST_TYPE);
        }
        for (digest, blob) in &image.blobs {
            self.on(&format!("/v2/{repository}/blobs/{digest}"), Answer::cdn(blob, &format!("\"{digest}\"")));
        }
    }
}

/// A token service on an origin of its own, which a registry sends its clients to.
pub(crate) struct Tokens {
    pub(crate) realm: Origin,
    generation: Arc<AtomicUsize>,
}

impl Tokens {
    pub(crate) fn guarding(registry: &Origin) -> Self {
        let this = Self { realm: Origin::new(), generation: Arc::default() };
        let token = |generation: &AtomicUsize| format!("bearer-secret-{}", generation.load(Ordering::SeqCst));
        let generation = this.generation.clone();
        this.realm.route("/token", move |_| Answer::json(&json!({"token": token(&generation), "expires_in": 300})));

        let generation = this.generation.clone();
        let realm = this.realm.at("/token");
        let challenge = format!(r#"Bearer realm="{realm}",service="stand-in",scope="repository:built:pull""#);
        registry.intercept(move |request| {
            let granted = request.header("Authorization") == Some(&format!("Bearer {}", token(&generation)));
            (!granted).then(|| Answer::status(401).header("WWW-Authenticate", &challenge))
        });
        this
    }

    pub(crate) fn revoke(&self) {
        self.generation.fetch_add(1, Ordering::SeqCst);
    }
}
