//! Text that people wrote, and text that must be safe to show them.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::Deserializer;
use serde::de::{self, Visitor};

/// Reads UTF-8 or UTF-16, with or without a byte order mark, and turns every kind of line end into `\n`.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, String> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => decode_utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => decode_utf16(rest, u16::from_be_bytes),
        [1..=0x7f, 0, ..] => decode_utf16(bytes, u16::from_le_bytes),
        [0, 1..=0x7f, ..] => decode_utf16(bytes, u16::from_be_bytes),
        // A comment in a Windows code page must not spoil the file. In a name, the stand-in character is refused later.
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    if text.contains('\0') {
        return Err("it is not text; save it as UTF-8".to_owned());
    }
    // Files joined with `cat` have marks in the middle too.
    Ok(text.replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n"))
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let units = bytes.as_chunks::<2>().0.iter().copied().map(unit);
    char::decode_utf16(units).map(|decoded| decoded.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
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
            kept =
                rest.rsplit_once('@').filter(|(_, after)| !after.starts_with("sha256:")).map_or(rest, |(_, host)| host);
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

/// Deserializes any scalar through the type's `FromStr`, so that a file and a flag take the same spellings.
pub(crate) fn deserialize_parsed<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: fmt::Display>,
{
    struct Parsed<T>(PhantomData<T>);

    impl<T: FromStr<Err: fmt::Display>> Visitor<'_> for Parsed<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a single value")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            text.parse().map_err(E::custom)
        }
    }

    deserializer.deserialize_string(Parsed(PhantomData))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_encodings_read_like_plain_text() {
        let utf16: Vec<u8> = "\u{feff}a\r\nb".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(decode(&utf16).as_deref(), Ok("a\nb"));
        assert_eq!(decode(&utf16[2..]).as_deref(), Ok("a\nb"));
        assert_eq!(decode("\u{feff}a\r\nb".as_bytes()).as_deref(), Ok("a\nb"));
    }

    #[test]
    fn secrets_are_left_out() {
        assert_eq!(without_secrets("at https://me:p/w@host/a?sig=1 now"), "at https://host/a now");
        assert_eq!(without_secrets("bad Token=abc here"), "bad token=... here");
    }
}
