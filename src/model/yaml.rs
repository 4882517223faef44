//! YAML within bounds, so that a small document cannot expand into a large one.

mod field;

use serde::de::DeserializeOwned;

pub(crate) use field::{Field, FieldError, documents};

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
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let message = super::text::one_line(&error.to_string(), 800);
        let line = error.location().map(|at| format!("line {}: ", at.line())).unwrap_or_default();
        // For these two, the library's advice is meant for programmers.
        if message.contains("from_str_multiple") {
            format!("{line}there is more than one YAML document; join them into one")
        } else if message.contains("DuplicateKeyPolicy") {
            format!("{line}a key is given twice; merge the two")
        } else {
            message
        }
    })
}

/// The same for a file that a person typed, or pasted from a web page. Line numbers stay true.
pub(crate) fn parse_loosely<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let text: String = text.split_inclusive('\n').map(without_web_spaces).collect();
    // A last document with nothing in it is none.
    let is_empty =
        |rest: &str| rest.lines().all(|line| line.trim_start().chars().next().is_none_or(|first| first == '#'));
    let text = text.rsplit_once("\n---").filter(|(_, rest)| is_empty(rest)).map_or(&*text, |(before, _)| before);
    let lines = text.trim_end().lines().map(|line| {
        let (indent, rest) = line.split_at(line.len() - line.trim_start_matches([' ', '\t']).len());
        [&indent.replace('\t', "  "), rest, "\n"].concat()
    });
    parse(&lines.collect::<String>())
}

/// Leaves a URL's user and password as they are.
fn without_web_spaces(line: &str) -> String {
    let plain = |text: &str| text.replace('\u{a0}', " ").replace('\u{200b}', "");
    match line.find("://").zip(line.rfind('@')) {
        Some((start, end)) if start < end => [&plain(&line[..start]), &line[start..end], &plain(&line[end..])].concat(),
        _ => plain(line),
    }
}
