//! Finds the cache's entry in a line, behind whatever a log collector put in front of it.

mod fields;
mod stamps;

use super::clock::Stamp;
use super::entry::LogEntry;
use fields::Fields;

/// No collector's prefix has more words than this, so the search can give up on a long foreign line.
const LONGEST_PREFIX: usize = 16;

pub(super) fn entry(line: &str) -> Option<LogEntry> {
    // JSON is tried first, because the strings in it may look like the other formats.
    if line.ends_with('}')
        && let Some(start) = line.find("{\"").or_else(|| line.find('{'))
        && let Ok(fields) = serde_json::from_str(&line[start..])
    {
        return json_entry(fields);
    }
    plain_entry(line)
}

fn json_entry(fields: Fields<'_>) -> Option<LogEntry> {
    if fields.event.is_some() {
        let time = stamps::rfc3339(fields.time.as_ref()?)?;
        return fields.into_entry(Stamp::Dated(time));
    }
    // Each level of wrapping doubles the backslashes, so a bounded line bounds this recursion.
    entry(fields.message?.trim_end())
}

fn plain_entry(line: &str) -> Option<LogEntry> {
    let mut rest = line;
    for _ in 0..=LONGEST_PREFIX {
        let (word, after) = first_word(rest)?;
        let prefix = &line[..line.len() - rest.len()];
        if let Some(entry) = text_entry(prefix, word, after).or_else(|| legacy_entry(word, after)) {
            return Some(entry);
        }
        rest = after;
    }
    None
}

/// Parses the `text` format: `HH:MM:SS CLIENT EVENT`
fn text_entry(prefix: &str, time: &str, rest: &str) -> Option<LogEntry> {
    // A BOM, a colour code or grep's `FILE:` may be joined to the front.
    let time_of_day = stamps::time_of_day(time.get(time.len().checked_sub("HH:MM:SS".len())?..)?)?;
    let (client, event) = first_word(rest)?;
    let fields = event_fields(client, event)?;
    // Other servers log a time, a word and a request too, but without an outcome.
    if fields.method.is_some() && fields.cache.is_none() {
        return None;
    }
    fields.into_entry(Stamp::Undated { time_of_day, hint: stamps::hint(prefix) })
}

/// Parses the `legacy` format: `CLIENT - - [DD/Mon/YYYY HH:MM:SS] EVENT`
fn legacy_entry(client: &str, rest: &str) -> Option<LogEntry> {
    let (time, event) = rest.strip_prefix("- - [")?.split_once("] ")?;
    let client = client.rsplit_once("\u{1b}[0m").map_or(client, |(_, after_colour)| after_colour);
    let client = client.trim_start_matches(['\u{feff}', char::REPLACEMENT_CHARACTER]);
    event_fields(client, event)?.into_entry(Stamp::Dated(stamps::legacy(time)?))
}

/// Parses `"METHOD PATH VERSION" STATUS KEY=VALUE...` or `NAME KEY=VALUE...`
fn event_fields<'a>(client: &'a str, event: &'a str) -> Option<Fields<'a>> {
    let (name, rest) = first_word(event)?;
    let mut fields = Fields { client: Some(client.into()), ..Fields::default() };
    let pairs = if let Some(method) = name.strip_prefix('"') {
        let (path, rest) = first_word(rest)?;
        let (version, rest) = first_word(rest)?;
        if !version.starts_with("HTTP/") || !version.ends_with('"') {
            return None;
        }
        let (status, rest) = first_word(rest)?;
        fields.event = Some("request".into());
        fields.method = Some(method.into());
        fields.set("path", path);
        fields.set("status", status);
        rest
    } else if name.starts_with("transfer-") || name.starts_with("fill-") {
        fields.event = Some(name.into());
        rest
    } else {
        return None;
    };
    let pairs = pairs.split_ascii_whitespace().filter_map(|pair| pair.split_once('='));
    // `detail` is free text, and nothing after it is needed.
    for (key, value) in pairs.take_while(|(key, _)| *key != "detail") {
        fields.set(key, value);
    }
    Some(fields)
}

fn first_word(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_ascii_start();
    if text.is_empty() {
        return None;
    }
    Some(text.split_once([' ', '\t']).unwrap_or((text, "")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const LINES: [&str; 4] = [
        "[pod/a/serve] 2026-07-31T08:18:24.5Z 08:18:24 ::1 transfer-finished status=complete path=/a range=0-1/2 sent=2 duration=1.0s",
        "Jul 31 08:18:00 box cache[1]: 08:18:00 10.0.0.1 \"GET /a HTTP/1.1\" 200 cache=HIT ttfb=0.001s id=1",
        "10.0.0.1 - - [31/Jul/2026 08:18:01] \"GET /a HTTP/1.1\" 206 -",
        r#"{"time":"2026-07-31T08:18:01Z","event":"request","client":"::1","method":"GET","path":"/a","status":200}"#,
    ];

    #[test]
    fn the_undamaged_lines_are_read() {
        assert!(LINES.iter().all(|line| entry(line).is_some_and(|entry| entry.path == "/a")));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_line_gives_nothing_or_printable_text(
            line in prop::sample::select(&LINES[..]),
            at: prop::sample::Index,
            removed in 0..4_usize,
            inserted in prop::collection::vec(any::<char>(), 0..4),
        ) {
            let mut damaged = line.to_owned();
            let at = at.index(line.len());
            damaged.replace_range(at..(at + removed).min(line.len()), &inserted.iter().collect::<String>());
            if let Some(entry) = entry(&damaged) {
                prop_assert!(entry.client.chars().chain(entry.path.chars()).all(|c| c.is_ascii_graphic()));
            }
        }
    }
}
