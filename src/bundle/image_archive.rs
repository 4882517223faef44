//! Taking one image from an OCI archive, as `skopeo`, `docker save` and `ctr export` write it.

use std::collections::BTreeMap;
use std::io::Read;

use serde::Deserialize;

use super::archive::{self, Member};
use super::trust::Trust;
use crate::cache::ingest::Ingest;
use crate::command::{CommandError, Context, refuse};
use crate::model::{Digest, Key, Kind, LARGEST_DOCUMENT, Platforms, Reference, parse_reference, text};

const CONVERT: &str = "write one with `podman save --format oci-archive`, with Docker 25 or later, \
    or with `skopeo copy docker-archive:FILE oci-archive:NEW`";

#[derive(Deserialize)]
struct Index {
    manifests: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    digest: Digest,
    #[serde(default, rename = "mediaType")]
    media_type: Option<String>,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

impl Listed {
    fn names(&self) -> impl Iterator<Item = &String> {
        ["io.containerd.image.name", "org.opencontainers.image.ref.name"]
            .into_iter()
            .filter_map(|key| self.annotations.get(key))
    }

    /// The OCI layout lets a name be a bare tag.
    fn full_names(&self) -> impl Iterator<Item = &String> {
        self.names().filter(|name| name.contains(['/', ':', '@']))
    }

    fn is_named(&self, image: &Key) -> bool {
        self.full_names().any(|name| parse_reference(name).is_ok_and(|named| named.root() == image))
    }

    fn has_only_the_tag_of(&self, image: &Key) -> bool {
        self.full_names().next().is_none() && self.names().any(|name| *name == image.last_segment())
    }
}

/// Names the image and its parts in `ingest`, and returns its digest.
pub(crate) fn add_image(
    ingest: &mut Ingest,
    input: impl Read,
    image: &Reference,
    trust: &Trust,
) -> Result<Digest, CommandError> {
    let mut index = None;
    let mut hasher = trust.hasher()?;
    archive::walk(input, hasher.as_mut(), archive::image_member, |member, size, content| {
        match member {
            Member::Index if size > LARGEST_DOCUMENT / 16 => {
                return refuse("its index.json is past the limit of 256 KiB");
            }
            Member::Index => index = Some(archive::read_table(size, content)?),
            Member::Blob(digest) => archive::check_blob(digest, ingest.read(content, Some(size))?)?,
            Member::Layout => {}
        }
        Ok(true)
    })?;
    if let Some(hasher) = hasher {
        trust.check(hasher.digest())?;
    }
    let Some(index) = index else {
        return refuse(format_args!("it is not an OCI archive, as it has no index.json; {CONVERT}"));
    };
    let Index { manifests } = serde_json::from_slice(&index).or_else(|error| {
        refuse(format_args!("its index.json is damaged ({})", text::one_line(&error.to_string(), 200)))
    })?;
    let chosen = choose(&manifests, image)?;
    let root = image.root();
    let Some(repository) = root.repository() else { return refuse("that is not an image's name") };
    if !ingest.has(chosen.digest) {
        return refuse(format_args!("it lacks {}, which the image needs; save the image again", chosen.digest));
    }
    ingest.name(&Key::manifest(repository, chosen.digest), chosen.digest, None).context(&image.key)?;
    if root.kind() == Kind::Tag {
        ingest.name(root, chosen.digest, chosen.media_type.as_deref()).context(root)?;
    }
    name_whole_platforms(ingest, root)?;
    Ok(chosen.digest)
}

/// `docker save` keeps the whole index, and containerd every manifest, but both only the layers that were pulled.
fn name_whole_platforms(ingest: &mut Ingest, root: &Key) -> Result<(), CommandError> {
    let survey = loop {
        let survey = ingest.records.survey(root);
        let unnamed = survey.parts_for(&Platforms::All).filter(|part| part.content.is_none());
        let at_hand: Vec<(Key, Digest)> = unnamed
            .filter_map(|part| Some((part.name.clone(), part.name.digest()?)))
            .filter(|(_, digest)| ingest.has(*digest))
            .collect();
        if at_hand.is_empty() {
            break survey;
        }
        for (name, digest) in at_hand {
            ingest.name(&name, digest, None).context(&name)?;
        }
    };
    if survey.index().is_some() && survey.begun_platforms().is_empty() && !survey.is_usable() {
        return refuse("it has the image's index, but none of its platforms; save the image again");
    }
    if !survey.is_usable() {
        let begun = survey.begun_platforms().into_iter().collect();
        return refuse(format_args!("what it holds {}; save the image again", survey.shortfall(&begun)));
    }
    ingest.records.retain(&survey.whole_parts(&Platforms::All).map(|part| part.name.clone()).collect());
    ingest.records.settle_platforms();
    Ok(())
}

fn choose<'a>(manifests: &'a [Listed], image: &Reference) -> Result<&'a Listed, CommandError> {
    let only = |wanted: &dyn Fn(&Listed) -> bool| {
        let mut found = manifests.iter().filter(|listed| wanted(listed));
        found.next().filter(|first| found.all(|other| other.digest == first.digest))
    };
    let chosen = match image.key.digest() {
        Some(digest) => only(&|listed| listed.digest == digest),
        None => only(&|_| true)
            .or_else(|| only(&|listed| listed.is_named(image.root())))
            .or_else(|| only(&|listed| listed.has_only_the_tag_of(image.root()))),
    };
    let describe = |listed: &Listed| {
        format!("{} {}", listed.digest, listed.names().next().map(|name| text::quoted(name)).unwrap_or_default())
    };
    chosen.ok_or_else(|| {
        let held = text::listed(&manifests.iter().map(describe).collect::<Vec<_>>());
        CommandError::Refused(format!(
            "no single image in it fits that name; choose one with --as IMAGE:TAG@DIGEST, from{held}"
        ))
    })
}
