//! The parts of `/image/S/V/A`: their shapes, and their one canonical spelling.

use std::borrow::Cow;

use super::NameError;

/// Leaves room for a suffix within a file system's 255 bytes.
const LONGEST_NAME: usize = 200;
const LONGEST_VERSION: usize = 100;

pub(crate) fn schematic_id(given: &str) -> Result<Cow<'_, str>, NameError> {
    if given.len() != 64 || !given.bytes().all(|b| b.is_ascii_hexdigit()) {
        return Err(NameError::malformed("schematic ID", given, "64 hex digits"));
    }
    Ok(if given.bytes().any(|b| b.is_ascii_uppercase()) { given.to_ascii_lowercase().into() } else { given.into() })
}

pub(crate) fn version(given: &str) -> Result<Cow<'_, str>, NameError> {
    let bare = given.strip_prefix('v').unwrap_or(given);
    if bare.len() > LONGEST_VERSION || semver::Version::parse(bare).is_err() {
        return Err(NameError::malformed("version", given, "a Talos version such as v1.13.6"));
    }
    Ok(if bare.len() == given.len() { format!("v{bare}").into() } else { given.into() })
}

/// Checks the shape only: the factory gains platforms with every release.
pub(crate) fn file_name(given: &str) -> Result<Cow<'_, str>, NameError> {
    let name = with_talos_architecture(given);
    let well_formed = name.len() <= LONGEST_NAME
        && given.starts_with(|c: char| c.is_ascii_alphanumeric())
        && given.ends_with(|c: char| c.is_ascii_alphanumeric())
        && given.bytes().all(|b| b.is_ascii_alphanumeric() || matches!(b, b'.' | b'-' | b'_'))
        && !given.contains("..");
    if !well_formed {
        return Err(NameError::malformed("asset name", given, "a file name such as metal-amd64.raw.xz"));
    }
    Ok(name)
}

/// iPXE has its own names for amd64.
fn with_talos_architecture(given: &str) -> Cow<'_, str> {
    let mut name = Cow::from(given);
    for ipxe_spelling in ["-x86_64", "-i386"] {
        let ends_a_word = |end: usize| matches!(name.as_bytes().get(end), None | Some(b'.' | b'-'));
        let starts = name.rmatch_indices(ipxe_spelling).map(|(start, _)| start);
        for start in starts.filter(|start| ends_a_word(start + ipxe_spelling.len())).collect::<Vec<_>>() {
            name.to_mut().replace_range(start..start + ipxe_spelling.len(), "-amd64");
        }
    }
    name
}

/// The factory's `Content-Type` for a file.
pub(crate) fn content_type(file_name: &str) -> &'static str {
    match file_name.rsplit_once('.').map(|(_, extension)| extension) {
        Some("xz") => "application/x-xz",
        Some("gz") => "application/gzip",
        Some("iso") => "application/x-iso9660-image",
        Some("efi") => "application/efi",
        Some("qcow2") => "application/x-qemu-disk",
        Some("json") => "application/json",
        _ => "application/octet-stream",
    }
}
