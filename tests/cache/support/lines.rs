//! Reads the cache's log lines.

/// Whether `line` is `pattern`, where `#` is a digit and `*` is one or more characters other than a space.
pub(crate) fn fits(line: &str, pattern: &str) -> bool {
    let (mut text, mut shape) = (line.chars(), pattern.chars());
    match (text.next(), shape.next()) {
        (None, None) => true,
        (Some(got), Some('#')) => got.is_ascii_digit() && fits(text.as_str(), shape.as_str()),
        (Some(got), Some('*')) => got != ' ' && (fits(text.as_str(), shape.as_str()) || fits(text.as_str(), pattern)),
        (got, wanted) => got == wanted && fits(text.as_str(), shape.as_str()),
    }
}

#[track_caller]
pub(crate) fn field<'a>(line: &'a str, name: &str) -> &'a str {
    let value = line.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    let Some(value) = value else { panic!("no {name} in {line}") };
    value
}

#[track_caller]
pub(crate) fn count(line: &str, name: &str) -> usize {
    field(line, name).parse().unwrap()
}

#[track_caller]
pub(crate) fn seconds(line: &str, name: &str) -> f64 {
    field(line, name).strip_suffix('s').unwrap().parse().unwrap()
}
