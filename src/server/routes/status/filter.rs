//! `?q=`: keeps the rows that contain every word, or that belong to the given REF or digest.

use std::collections::HashSet;

use super::name::Name;
use crate::admin::{Extensions, Pin};
use crate::model::{Digest, FACTORY_HOST, Key, Platform, Platforms, Target, parse_reference};
use crate::server::context::RequestContext;
use crate::store::{Root, Store};

/// Room for any pasted URL.
const LONGEST: usize = 600;
/// Each word is a pass over every name.
const MOST_WORDS: usize = 8;
/// As many digits of a digest as `list` shows. Fewer would match by chance.
const SHORTEST_DIGEST: usize = 12;
/// One digest can have any number of names.
const MOST_NAMED: usize = 100;
const PRERELEASES: [&str; 3] = ["-alpha.", "-beta.", "-rc."];

pub(super) struct Filter {
    pub(super) given: String,
    words: Vec<String>,
    /// What the whole of the filter names.
    named: Vec<Key>,
    /// The digests of their manifests and layers.
    parts: HashSet<Digest>,
}

impl Filter {
    pub(super) fn of(request: &RequestContext) -> Self {
        let given: String = request.query("q").unwrap_or_default().trim().chars().take(LONGEST).collect();
        let words = given
            .split_whitespace()
            .map(|word| word.trim_end_matches(','))
            .take(MOST_WORDS)
            .map(str::to_ascii_lowercase)
            .collect();
        let upstream = request.cache().upstreams().settings();
        let reference = parse_reference(&given).ok().map(|reference| upstream.canonical_reference(reference));
        let named = reference.map(|reference| reference.root().clone()).into_iter().collect();
        Self { words, named, parts: HashSet::new(), given }
    }

    /// Learns from the store what a digest stands for, and what an image is made of. Blocks.
    pub(super) fn look_up(&mut self, store: &Store, roots: &[Root]) {
        // A pod's `imageID` is a name with a digest.
        let hex = self.given.rsplit("sha256:").next().unwrap_or_default().to_ascii_lowercase();
        if hex.len() >= SHORTEST_DIGEST && hex.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            let with_digest = roots.iter().filter(|root| root.entry.digest.hex().starts_with(&hex));
            self.named.extend(with_digest.map(|root| root.entry.name.clone()).take(MOST_NAMED));
        }
        let copied = roots.iter().find(|root| self.is_copied_name_of(&root.entry.name));
        self.named.extend(copied.map(|root| root.entry.name.clone()));
        for key in &self.named {
            self.parts.extend(store.survey(key).parts_for(&Platforms::All).filter_map(|part| part.name.digest()));
        }
        // A layer's digest finds the images that have it, but not their other layers.
        if let Some(digest) = Digest::from_hex(&hex) {
            self.named.extend(images_with(digest, store, roots).take(MOST_NAMED));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    pub(super) fn matches(&self, key: &Key) -> bool {
        self.is_empty() || self.is_part(key) || self.matches_with(key, "")
    }

    pub(super) fn matches_object(&self, root: &Root, extensions: &Extensions) -> bool {
        if self.is_empty() {
            return true;
        }
        let key = &root.entry.name;
        let pin = Pin::of(root.pinned, root.entry.is_retired()).map(|pin| pin.to_string()).unwrap_or_default();
        let wholeness = if root.complete { "" } else { "incomplete" };
        let platforms = Platform::join(&root.platforms);
        let extensions = extensions.of(key).unwrap_or_default().join(" ");
        self.matches_with(key, &format!("{pin} {wholeness} {platforms} {extensions}"))
    }

    /// `path` is as a client spelled it, and `more` is the rest of its row.
    pub(super) fn matches_request(&self, path: &str, more: &[&str]) -> bool {
        if self.is_empty() {
            return true;
        }
        let more = more.join(" ");
        let Name { title, detail, .. } = Name::of_path(path);
        if self.is_in(&format!("{path} {title} {detail} {more}")) {
            return true;
        }
        // containerd names the registry outside the path, so the path is also read as one of the named image's.
        let registries = self.named.iter().filter_map(|key| key.repository()?.registry.as_deref());
        let is_unqualified = Target::parse(path, None)
            .is_ok_and(|target| target.key().repository().is_some_and(|repository| repository.registry.is_none()));
        let namespaces = registries.filter(|_| is_unqualified).map(Some).chain([None]);
        let mut targets = namespaces.filter_map(|namespace| Target::parse(path, namespace).ok());
        targets.any(|target| self.is_part(target.key()) || self.matches_with(target.key(), &more))
    }

    /// For a row that has no name.
    pub(super) fn matches_text(&self, text: &str) -> bool {
        self.is_in(text)
    }

    fn is_part(&self, key: &Key) -> bool {
        key.digest().is_some_and(|digest| self.parts.contains(&digest))
    }

    fn matches_with(&self, key: &Key, more: &str) -> bool {
        let source = key.disk_source();
        let is_named =
            |named: &Key| named == key || named.disk_source().as_ref() == Some(key) || source.as_ref() == Some(named);
        if self.named.iter().any(is_named) || self.is_copied_name_of(key) {
            return true;
        }
        let Name { path, title, detail } = Name::of_key(key);
        let image = key.image_reference().unwrap_or_default();
        self.is_in(&format!("{path} {title} {detail} {image} {more}"))
    }

    /// The page's button copies an image's name under the cache's own host.
    fn is_copied_name_of(&self, key: &Key) -> bool {
        let Some((_, copied)) = self.given.split_once('/') else { return false };
        key.image_reference().is_some_and(|image| {
            copied == image || image.strip_prefix(FACTORY_HOST).and_then(|rest| rest.get(1..)) == Some(copied)
        })
    }

    fn is_in(&self, text: &str) -> bool {
        let text = text.to_ascii_lowercase();
        self.words.iter().all(|word| text.match_indices(word).any(|(at, _)| is_whole(word, &text[at + word.len()..])))
    }
}

fn images_with<'a>(part: Digest, store: &'a Store, roots: &'a [Root]) -> impl Iterator<Item = Key> + use<'a> {
    let names = store.addressed_names(part);
    let is_beside_it = move |root: &&Root| names.iter().any(|name| name.repository() == root.entry.name.repository());
    let has_it = move |root: &&Root| {
        store.survey(&root.entry.name).parts_for(&Platforms::All).any(|own| own.name.digest() == Some(part))
    };
    roots.iter().filter(is_beside_it).filter(has_it).map(|root| root.entry.name.clone())
}

/// v1.13.1 is neither v1.13.10 nor v1.13.1-beta.0, app:v1 is not app:v10, and one address is not the start of another.
fn is_whole(word: &str, following: &str) -> bool {
    let ends_in_number =
        word.rsplit_once(['.', ':']).is_some_and(|(_, last)| last.trim_start_matches('v').parse::<u16>().is_ok());
    let goes_on = following.starts_with(|next: char| next.is_ascii_digit())
        || PRERELEASES.iter().any(|suffix| following.starts_with(suffix));
    !(ends_in_number && goes_on)
}
