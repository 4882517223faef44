//! Images in free text: a container's variables and arguments, a `ConfigMap` or a custom resource.

use std::net::IpAddr;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::image::Image;
use crate::model::ImageName;
use crate::model::text::pattern;

/// A run of the characters that an image's name or a URL can have.
static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"[\w.@:/-]+"));
const SCHEMES: [&str; 2] = ["oci://", "docker://"];
/// A path on one of these is an image even with no tag.
const REGISTRIES: [&str; 7] =
    ["docker.io", "ghcr.io", "quay.io", "gcr.io", "registry.k8s.io", "public.ecr.aws", "mcr.microsoft.com"];
const MOVING_TAGS: [&str; 5] = ["latest", "main", "master", "stable", "edge"];
const NOT_NAMES: [&str; 5] = ["true", "false", "null", "none", "auto"];

pub(super) enum Guess {
    /// It has a registry, and a tag or a digest.
    Image(Image),
    /// It looks like an image, but whoever reads it may add to it.
    Unsure,
}

pub(super) fn is_about_images(key: &str) -> bool {
    key.to_ascii_lowercase().contains("image")
}

/// `key` is the name that the whole of `text` was given under.
pub(super) fn images_in(key: &str, text: &str) -> Vec<Guess> {
    let mut guesses = Vec::new();
    for line in text.lines().map(str::trim).filter(|line| !line.starts_with('#')) {
        for word in WORD.find_iter(line) {
            let is_whole_text = word.start() == 0 && line.len() == text.trim().len();
            let key = if is_whole_text { key } else { key_before(&line[..word.start()]) };
            guesses.extend(judge(key, word.as_str()));
        }
        // An image whose name is a variable or a template has no word to judge.
        if line.len() == text.trim().len() && names_one_image(key) && line.starts_with(['$', '{']) {
            guesses.push(Guess::Unsure);
        }
    }
    guesses
}

/// The `key` of `key: `, `"key": "` or `--key=`, if `before` ends in one of those.
fn key_before(before: &str) -> &str {
    let padding = [' ', '"', '\''];
    let Some(named) = before.trim_end_matches(padding).strip_suffix([':', '=']) else { return "" };
    let mut words = named.trim_end_matches(padding).rsplit(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c));
    words.next().unwrap_or_default()
}

/// `WORKER_IMAGE` does, and `IMAGE_PULL_POLICY` does not.
fn names_one_image(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    ["image", "imagename", "image_name", "image-name"].iter().any(|end| key.ends_with(end))
}

fn judge(key: &str, word: &str) -> Option<Guess> {
    let bare = SCHEMES.iter().find_map(|scheme| word.strip_prefix(scheme)).unwrap_or(word);
    let name = bare.trim_end_matches([':', '.', '@']);
    let written = ImageName::parse(name).ok()?;
    // Taints and labels, such as nvidia.com/gpu:NoSchedule, are spelled like images too.
    let is_version = |tag: &str| tag.contains(|c: char| c.is_ascii_digit()) || MOVING_TAGS.contains(&tag);
    let is_versioned = written.digest.is_some() || written.tag.as_deref().is_some_and(is_version);
    if !ImageName::has_host(name) {
        let has_owner = name.contains('/');
        let is_likely = if is_about_images(key) { has_owner || is_versioned } else { has_owner && is_dotted(&written) };
        let is_named = names_one_image(key) && !NOT_NAMES.contains(&name);
        return (is_likely || is_named).then_some(Guess::Unsure);
    }
    if !is_about_images(key) && !is_public_name(written.host()) {
        return None;
    }
    if is_versioned || (is_about_images(key) && !written.is_bare()) {
        return Image::parse(name).ok().map(Guess::Image);
    }
    (is_about_images(key) || REGISTRIES.contains(&written.host())).then_some(Guess::Unsure)
}

/// `grafana/grafana:12.1` is likely an image, while `kube-system/dns:53` is a service and its port.
fn is_dotted(image: &ImageName) -> bool {
    let is_version =
        |tag: &str| tag.contains('.') && tag.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit());
    image.digest.is_some() || image.tag.as_deref().is_some_and(|tag| is_version(tag) || tag == ImageName::DEFAULT_TAG)
}

fn is_public_name(host: &str) -> bool {
    let name = host.split(':').next().unwrap_or_default();
    let is_local = [".svc", ".local"].iter().any(|end| name.ends_with(end));
    name.contains('.') && name.parse::<IpAddr>().is_err() && !is_local
}
