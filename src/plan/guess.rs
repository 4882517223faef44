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
/// A key for what lies under one that is about images. Not all of that is an image.
pub(super) const SOME_IMAGES: &str = "images";
const VARIABLE_STARTS: [char; 2] = ['$', '{'];
const NOT_NAMES: [&str; 5] = ["true", "false", "null", "none", "auto"];

pub(super) enum Guess {
    /// It has a registry, and a tag or a digest.
    Image(Image),
    /// It looks like an image, but whoever reads it may add to it.
    Unsure,
}

pub(super) fn is_about_images(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    key.contains("image") || key.split(['_', '-', '.']).any(|word| word == "img")
}

pub(super) fn has_image_scheme(text: &str) -> bool {
    SCHEMES.iter().any(|scheme| text.starts_with(scheme))
}

/// `key` is the name that the whole of `text` was given under.
pub(super) fn images_in(key: &str, text: &str) -> Vec<Guess> {
    let mut guesses = Vec::new();
    // The indent of a line such as `images:`, while the lines are those under it.
    let mut list_indent = None;
    for indented in text.lines().filter(|line| !line.trim().is_empty() && !line.trim().starts_with('#')) {
        let line = indented.trim();
        let indent = indented.len() - indented.trim_start().len();
        list_indent = list_indent.filter(|list| indent > *list || (indent == *list && line.starts_with('-')));
        let outer_key = match list_indent {
            Some(_) => SOME_IMAGES,
            None if line.len() == text.trim().len() => key,
            None => "",
        };
        guesses.extend(images_in_line(outer_key, line));
        let opened = key_before(line);
        if names_one_image(opened) {
            // Its parts are on the lines below.
            guesses.push(Guess::Unsure);
        } else if is_about_images(opened) {
            list_indent = Some(indent);
        }
    }
    guesses
}

fn images_in_line(outer_key: &str, line: &str) -> Vec<Guess> {
    let key_at = |start: usize| {
        if start == 0 || outer_key == SOME_IMAGES { outer_key } else { key_before(&line[..start]) }
    };
    let mut guesses = Vec::new();
    for word in WORD.find_iter(line) {
        let is_unfinished = line[word.end()..].starts_with(VARIABLE_STARTS);
        let guess = judge(key_at(word.start()), word.as_str().trim_end_matches('-'));
        guesses.extend(guess.map(|guess| if is_unfinished { Guess::Unsure } else { guess }));
    }
    // An image whose name begins with a variable or a template has no word to judge.
    if line.match_indices(VARIABLE_STARTS).any(|(start, _)| names_one_image(key_at(start))) {
        guesses.push(Guess::Unsure);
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
        let is_likely = if is_about_images(key) { has_owner || is_versioned } else { has_release_tag(&written) };
        let is_named = names_one_image(key) && !NOT_NAMES.contains(&name);
        return (is_likely || is_named).then_some(Guess::Unsure);
    }
    if !is_about_images(key) && !is_public_name(written.host()) {
        return has_release_tag(&written).then_some(Guess::Unsure);
    }
    if is_versioned || (is_about_images(key) && !written.is_bare()) {
        return Image::parse(name).ok().map(Guess::Image);
    }
    let has_lowercase_tag = written.tag.as_deref().is_some_and(|tag| !tag.contains(char::is_uppercase));
    (is_about_images(key) || has_lowercase_tag || REGISTRIES.contains(&written.host())).then_some(Guess::Unsure)
}

/// `grafana/grafana:12.1` is likely an image, while `kube-system/dns:53` is a service and its port.
fn has_release_tag(image: &ImageName) -> bool {
    let is_version = |tag: &str| {
        let number = tag.trim_start_matches('v');
        number.starts_with(|c: char| c.is_ascii_digit())
            && (tag.contains('.') || tag != number)
            && tag.parse::<IpAddr>().is_err()
    };
    image.digest.is_some() || image.tag.as_deref().is_some_and(|tag| is_version(tag) || tag == ImageName::DEFAULT_TAG)
}

fn is_public_name(host: &str) -> bool {
    let name = host.split(':').next().unwrap_or_default();
    let is_local = [".svc", ".local"].iter().any(|end| name.ends_with(end));
    name.contains('.') && name.parse::<IpAddr>().is_err() && !is_local
}
