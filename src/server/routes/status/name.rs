//! A stored or requested name as the page shows it.

use crate::model::text::short_hex;
use crate::model::{Key, Kind, Target, View};

/// A path, split so that what tells it from others is not hidden behind 64 hex digits.
pub(super) struct Name {
    pub(super) path: String,
    pub(super) title: String,
    pub(super) detail: String,
}

impl Name {
    pub(super) fn of_key(key: &Key) -> Self {
        let last = &*key.last_segment();
        let repository = || short_hex(&key.repository().map(std::string::ToString::to_string).unwrap_or_default());
        let build = || {
            let schematic = key.schematic_ids().next().unwrap_or_default();
            format!("{} · {}", key.talos_version().unwrap_or_default(), short_hex(schematic))
        };
        let (title, detail) = match key.kind() {
            Kind::Asset => (last.to_owned(), build()),
            Kind::Pxe => (last.to_owned(), format!("PXE script · {}", build())),
            Kind::Tag if key.is_signature() => (repository(), format!("signature · {}", short_hex(last))),
            Kind::Tag => (format!("{}:{last}", repository()), "image".to_owned()),
            Kind::Manifest => (repository(), format!("manifest · {}", short_hex(last))),
            Kind::Blob => (repository(), format!("layer · {}", short_hex(last))),
            Kind::Referrers => (repository(), format!("referrers · {}", short_hex(last))),
            Kind::Tags => (repository(), "tags".to_owned()),
            _ => (short_hex(&key.to_string()), String::new()),
        };
        Self { path: key.to_string(), title, detail }
    }

    /// For a path as a client spelled it.
    pub(super) fn of_path(path: &str) -> Self {
        let name = match Target::parse(path, None) {
            Ok(Target::Asset(request)) if request.prefixed_view().is_some() => {
                let name = Self::of_key(&request.key);
                Self { detail: format!("as {} · {}", request.prefix.map_or("", View::as_str), name.detail), ..name }
            }
            Ok(Target::Asset(request)) => Self::of_key(&request.key),
            Ok(Target::Object(key)) => Self::of_key(&key),
            Err(_) => Self { path: String::new(), title: short_hex(path), detail: String::new() },
        };
        Self { path: path.to_owned(), ..name }
    }
}
