//! Taking one image from an OCI archive, as `skopeo`, `docker save` and `ctr export` write it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::Read;

use serde::Deserialize;

use super::archive::{self, Member};
use super::trust::Trust;
use crate::cache::ingest::Ingest;
use crate::command::{CommandError, Context, refuse};
use crate::model::manifest::Manifest;
use crate::model::{Digest, Key, Kind, LARGEST_DOCUMENT, Reference, clamp, text};

const CONVERT: &str = "write one with `skopeo copy docker-archive:FILE oci-archive:NEW`, or with Docker 25 or later";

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
}

/// Names the image and its parts in `ingest`, and returns its digest.
pub(crate) fn add_image(
    ingest: &mut Ingest,
    input: impl Read,
    image: &Reference,
    trust: &Trust,
) -> Result<Digest, CommandError> {
    let (mut index, mut hasher) = (None, trust.hasher()?);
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
    hasher.map_or(Ok(()), |hasher| trust.check(hasher.digest()))?;
    let Some(index) = index else {
        return refuse(format_args!("it is not an OCI archive, as it has no index.json; {CONVERT}"));
    };
    let Index { manifests } = serde_json::from_slice(&index).or_else(|error| {
        refuse(format_args!("its index.json is damaged ({})", text::one_line(&error.to_string(), 200)))
    })?;
    let (chosen, root) = (choose(&manifests, image)?, image.root());
    let Some(repository) = root.repository() else { return refuse("that is not an image's name") };

    if root.kind() == Kind::Tag && ingest.has(chosen.digest) {
        ingest.name(root, chosen.digest, chosen.media_type.as_deref()).context(root)?;
    }
    let (mut pending, mut seen) = (vec![Key::manifest(repository, chosen.digest)], HashSet::new());
    while let Some(key) = pending.pop() {
        let Some(digest) = key.digest().filter(|_| seen.insert(key.clone())) else { continue };
        if !ingest.has(digest) {
            return refuse(format_args!("it lacks {digest}, which the image needs; save the image again"));
        }
        let mut platforms = BTreeSet::new();
        if key.kind() == Kind::Manifest {
            let (blob, size) = ingest.open(digest)?;
            let manifest =
                Manifest::parse(&blob.read(0, clamp(size.min(LARGEST_DOCUMENT)))?).map_err(CommandError::Refused)?;
            let parts = manifest.parts(repository);
            if parts.iter().any(|part| {
                part.key.kind() == Kind::Manifest && part.key.digest().is_some_and(|digest| !ingest.has(digest))
            }) {
                platforms = manifest.platforms_where(|digest| ingest.has(digest));
                if platforms.is_empty() {
                    return refuse("it has the image's index, but none of its platforms; save the image again");
                }
            }
            // `docker save` keeps the whole index, but only the platforms that were pulled.
            let is_needed = |key: &Key, required| {
                key.digest().is_some_and(|digest| ingest.has(digest)) || (required && key.kind() == Kind::Blob)
            };
            pending.extend(parts.into_iter().filter(|part| is_needed(&part.key, part.required)).map(|part| part.key));
        }
        ingest.name(&key, digest, None).context(&key)?.platforms = platforms;
    }
    Ok(chosen.digest)
}

fn choose<'a>(manifests: &'a [Listed], image: &Reference) -> Result<&'a Listed, CommandError> {
    let (whole, tag) = (image.root().image_reference().unwrap_or_default(), image.root().last_segment());
    let only = |wanted: &dyn Fn(&Listed) -> bool| {
        let mut found = manifests.iter().filter(|listed| wanted(listed));
        found.next().filter(|first| found.all(|other| other.digest == first.digest))
    };
    let chosen = match image.key.digest() {
        Some(digest) => only(&|listed| listed.digest == digest),
        None => only(&|_| true)
            .or_else(|| only(&|listed| listed.names().any(|name| *name == whole)))
            .or_else(|| only(&|listed| listed.names().any(|name| name.rsplit(':').next() == Some(&tag)))),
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
