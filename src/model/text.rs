//! Text that people wrote, and text that must be safe to show them.

use std::fmt;

use regex_lite::Regex;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is not text; save it as UTF-8")]
pub(crate) struct NotText;

/// Reads UTF-8, or UTF-16 that has a byte order mark, and turns every kind of line end into `\n`.
///
/// A comment in a Windows code page does not spoil the file. In a name or password, U+FFFD is refused later.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, NotText> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        return Err(NotText);
    }
    // Files joined with `cat` have marks in the middle too.
    Ok(text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n"))
}

/// Compiles a regular expression that is written in this program.
pub(crate) fn pattern(constant: &'static str) -> Regex {
    Regex::new(constant).expect("the tests use each constant pattern")
}

/// Cuts every run of 64 hex digits to 12, which is enough to tell it from the others.
pub(crate) fn short_hex(text: &str) -> String {
    let is_separator = |c: char| !c.is_ascii_hexdigit();
    let mut short = String::with_capacity(text.len());
    for part in text.split_inclusive(is_separator) {
        let digits = part.trim_end_matches(is_separator);
        short.extend([if digits.len() == 64 { &digits[..12] } else { digits }, &part[digits.len()..]]);
    }
    short
}

/// A colon and then an indented line for each item, to end an error message with.
pub(crate) fn listed(items: &[impl fmt::Display]) -> String {
    const MOST: usize = 50;
    let mut lines: Vec<String> = items.iter().take(MOST).map(ToString::to_string).collect();
    if items.len() > MOST {
        lines.push(format!("and {} more", items.len() - MOST));
    }
    format!(":\n  {}", lines.join("\n  "))
}

/// Someone else's text, for an error message: short, on one line, in quotes and without secrets.
pub(crate) fn quoted(given: &str) -> String {
    format!("\"{}\"", one_line(given, 160))
}

/// The start of `given`, with control characters escaped and secrets left out.
pub(crate) fn one_line(given: &str, most: usize) -> String {
    let given = without_secrets(given);
    let mut line = String::new();
    for character in given.chars().take(most) {
        if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    if given.chars().nth(most).is_some() {
        line.push_str("...");
    }
    line
}

/// Drops the credentials and query of every URL in `text`, and every `token=` value.
pub(crate) fn without_secrets(text: &str) -> String {
    let mut clean = String::with_capacity(text.len());
    for word in text.split_inclusive(char::is_whitespace) {
        let bare = word.trim_end();
        let mut kept = bare;
        if let Some((scheme, rest)) = bare.split_once("://") {
            clean.push_str(scheme);
            clean.push_str("://");
            // An `@` may end a password that holds a `?`, or lie in a query. Neither side of it is safe to show then.
            kept = match rest.rsplit_once('@') {
                Some((before, _)) if before.contains('?') => "...",
                Some((before, host)) if !host.starts_with("sha256:") && !is_host_and_path(before) => host,
                _ => rest,
            };
        }
        kept = kept.split_once('?').filter(|(_, query)| !query.is_empty()).map_or(kept, |(path, _)| path);
        match kept.to_ascii_lowercase().find("token=") {
            Some(at) => clean.extend([&kept[..at], "token=..."]),
            None => clean.push_str(kept),
        }
        clean.push_str(&word[bare.len()..]);
    }
    clean
}

/// Such text is no login, although an `@` follows it in a signer's identity: `github.com/OWNER/…/release.yaml@REF`.
fn is_host_and_path(text: &str) -> bool {
    !text.contains([':', '@']) && text.split_once('/').is_some_and(|(host, _)| host.contains('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_encodings_read_like_plain_text() {
        let utf16: Vec<u8> = "\u{feff}a\r\nb".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(decode(&utf16), Ok("a\nb".to_owned()));
        assert_eq!(decode(&utf16[2..]), Err(NotText));
        assert_eq!(decode("\u{feff}a\r\nb".as_bytes()), Ok("a\nb".to_owned()));
    }

    #[test]
    fn secrets_are_left_out() {
        assert_eq!(without_secrets("at https://me:p/w@host/a?sig=1 now"), "at https://host/a now");
        assert_eq!(without_secrets("http://host/a?sig=x@y"), "http://...");
        assert_eq!(without_secrets("https://a.b/me:pw@host https://to/ken@host"), "https://host https://host");
        assert_eq!(without_secrets("bad Token=abc here"), "bad token=... here");
    }

    #[test]
    fn a_workflows_identity_is_shown_whole() {
        let identity = "https://github.com/acme/shop/.github/workflows/release.yaml@refs/heads/main";
        assert_eq!(without_secrets(identity), identity);
    }
}
