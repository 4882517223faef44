//! Whether a body's first bytes fit its name.

use super::{Key, Kind};

/// An error page shows itself within this many bytes.
const LOOKAHEAD: usize = 512;
const ERROR_WORDS: [&str; 12] = [
    "error",
    "not found",
    "denied",
    "forbidden",
    "unauthorized",
    "unavailable",
    "gateway",
    "timeout",
    "too many",
    "sign in",
    "log in",
    "</",
];

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Fits,
    NeedsMore,
    Unfit(String),
}

/// `head` is the start of the body, and all of it if `whole`. `media_type` is what upstream calls it.
pub(crate) fn sniff(key: &Key, head: &[u8], whole: bool, media_type: Option<&str>) -> Verdict {
    // Digests and parsers judge the other kinds.
    if !matches!(key.kind(), Kind::Asset | Kind::Talosctl) {
        return Verdict::Fits;
    }
    if whole && head.is_empty() {
        return Verdict::Unfit("it is empty".to_owned());
    }
    let name = &*key.last_segment();
    match magic(name) {
        Some((_, magic)) if head.starts_with(magic) => Verdict::Fits,
        Some((_, magic)) if !whole && magic.starts_with(head) => Verdict::NeedsMore,
        // pzstd and others start with a skippable frame.
        Some(("zstd", _)) if matches!(head, [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..]) => Verdict::Fits,
        Some((format, _)) => Verdict::Unfit(format!("it does not begin as a {format} file does")),
        None => {
            let start = &head[..head.len().min(LOOKAHEAD)];
            let is_enough = whole || head.len() >= LOOKAHEAD;
            unless_error_page(name, start, is_enough, media_type.unwrap_or_default())
        }
    }
}

fn magic(name: &str) -> Option<(&'static str, &'static [u8])> {
    // Despite its name, an initramfs is zstd or cpio.
    if name.starts_with("initramfs-") {
        return None;
    }
    match name.rsplit_once('.')?.1 {
        "xz" => Some(("xz", b"\xfd7zXZ\0")),
        "gz" => Some(("gzip", b"\x1f\x8b")),
        "zst" => Some(("zstd", b"\x28\xb5\x2f\xfd")),
        "qcow2" => Some(("qcow2", b"QFI\xfb")),
        _ => None,
    }
}

/// A binary file has a control character early on, and a page of any kind has none.
fn unless_error_page(name: &str, head: &[u8], enough: bool, media_type: &str) -> Verdict {
    if head.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) {
        return Verdict::Fits;
    }
    if !enough {
        return Verdict::NeedsMore;
    }
    let text = String::from_utf8_lossy(head).trim_start_matches('\u{feff}').trim_start().to_ascii_lowercase();
    let is_json = name.rsplit('.').next() == Some("json");
    let is_page = text.is_empty() || text.starts_with('<') || media_type.starts_with("text/html");
    let is_message = if is_json {
        text.strip_prefix('{')
            .is_some_and(|fields| ["\"error", "\"message"].iter().any(|name| fields.trim_start().starts_with(name)))
    } else if name.starts_with("cmdline-") {
        text.starts_with('{') || (!text.contains('=') && ERROR_WORDS.iter().any(|word| text.contains(word)))
    } else {
        text.starts_with('{') || media_type.starts_with("text/") || ERROR_WORDS.iter().any(|word| text.contains(word))
    };
    if is_page || is_message {
        return Verdict::Unfit("it looks like an error page".to_owned());
    }
    Verdict::Fits
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(name: &str, head: &[u8], whole: bool) -> Verdict {
        sniff(&Key::asset(&"a".repeat(64), "v1.13.6", name).expect(name), head, whole, None)
    }

    #[test]
    fn pages_fit_no_name() {
        for name in ["metal-amd64.raw.xz", "metal-amd64.iso", "initramfs-amd64.xz", "cmdline-metal-amd64"] {
            for page in
                [&b"\n<!DOCTYPE html><p>hi"[..], b"{\"errors\":[]}", b"Too Many Requests", b"502 Bad Gateway", b""]
            {
                assert!(matches!(verdict(name, page, true), Verdict::Unfit(_)), "{name}");
            }
        }
    }

    #[test]
    fn real_files_fit_as_soon_as_they_show_it() {
        assert_eq!(verdict("metal-amd64.raw.xz", b"\xfd7z", false), Verdict::NeedsMore);
        assert_eq!(verdict("initramfs-amd64.xz", b"\x28\xb5\x2f\xfd\x04", false), Verdict::Fits);
        assert_eq!(verdict("cmdline-metal-amd64", b"talos.platform=metal timeout=1", true), Verdict::Fits);
    }
}
