//! What upstreams and people write: challenges, scripts, lists and schematics.

use crate::challenge::Challenge;
use crate::model::{Kind, links, schematic, text};
use crate::names::check_key;

/// A `WWW-Authenticate` header, and after a line break the scope to fall back on.
pub fn challenge(input: &str) {
    let (header, scope) = input.split_once('\n').map_or((input, None), |(header, scope)| (header, Some(scope)));
    match (Challenge::parse(header, scope), Challenge::parse(header, None)) {
        (Some(Challenge::Bearer(url)), Some(Challenge::Bearer(unscoped))) => {
            assert!(matches!(url.scheme(), "http" | "https") && url.has_host(), "{url}");
            // A client's repository is in the scope, and must not choose where the password goes.
            assert_eq!((url.origin(), url.path()), (unscoped.origin(), unscoped.path()));
        }
        (scoped, unscoped) => assert_eq!(scoped, unscoped),
    }
}

pub fn document(bytes: &[u8]) {
    for kind in [Kind::Pxe, Kind::TalosctlList] {
        let stored = links::without_credentials(kind, bytes);
        let linked = links::linked(kind, &stored);
        linked.iter().for_each(check_key);
        let served = links::rebased(kind, &stored, "http://cache");
        assert_eq!(links::linked(kind, &served), linked, "a client is sent to the files that were seeded");
    }
    let _ = schematic::fingerprint(bytes);
    if let Ok(decoded) = text::decode(bytes) {
        assert!(!decoded.contains(['\0', '\r']), "{decoded:?}");
        assert!(!text::quoted(&decoded).contains(char::is_control), "{decoded:?}");
        let from_windows = format!("\u{feff}{}", decoded.replace('\n', "\r\n"));
        let from_windows: Vec<u8> = from_windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(text::decode(&from_windows).ok(), text::decode(format!("\u{feff}{decoded}").as_bytes()).ok());
    }
}
