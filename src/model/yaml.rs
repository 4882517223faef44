//! YAML within bounds, so that a small document cannot expand into a large one.

use serde::de::DeserializeOwned;

/// Parses one document. The error names the line, and never quotes the file, which may hold a password.
pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: 32,
            max_aliases: 1_000,
            max_anchors: 200,
            max_nodes: 100_000,
            max_events: 200_000,
            max_total_scalar_bytes: 8 << 20,
        },
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| super::text::one_line(&error.to_string(), 800))
}
