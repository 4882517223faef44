//! Ranges and conditions (RFC 9110, sections 13 and 14), as a pure function.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::{self, HeaderMap, HeaderName};

use crate::telemetry::ByteRange;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Decision {
    Whole,
    Part(ByteRange),
    NotModified,
    PreconditionFailed,
    Unsatisfiable,
}

/// What is known of an object. One that is still filling has no validator.
#[derive(Default)]
pub(super) struct Facts<'a> {
    pub(super) size: Option<u64>,
    /// Strong, with its quotes.
    pub(super) etag: Option<&'a str>,
    pub(super) modified: Option<SystemTime>,
}

enum Span {
    From(u64, u64),
    Suffix(u64),
}

pub(super) fn decide(headers: &HeaderMap, is_get: bool, facts: &Facts<'_>) -> Decision {
    let modified = facts.modified.map(whole_seconds);
    let changed_since = |name| Some(modified? > date(headers, name)?);
    let unwanted = match lists_tag(headers, header::IF_MATCH, facts.etag, false) {
        Some(listed) => !listed,
        None => changed_since(header::IF_UNMODIFIED_SINCE) == Some(true),
    };
    if unwanted {
        return Decision::PreconditionFailed;
    }
    if lists_tag(headers, header::IF_NONE_MATCH, facts.etag, true)
        .unwrap_or_else(|| changed_since(header::IF_MODIFIED_SINCE) == Some(false))
    {
        return Decision::NotModified;
    }

    let same_object = headers.get(header::IF_RANGE).is_none_or(|given| {
        facts.etag.is_some_and(|etag| given == etag)
            || (modified.is_some() && date(headers, header::IF_RANGE) == modified)
    });
    match (spans(headers).filter(|_| is_get && same_object), facts.size) {
        (Some(spans), Some(size)) => {
            spans.iter().find_map(|span| within(span, size)).unwrap_or(Decision::Unsatisfiable)
        }
        _ => Decision::Whole,
    }
}

pub(super) fn asks_for_range(headers: &HeaderMap) -> bool {
    spans(headers).is_some()
}

fn within(span: &Span, size: u64) -> Option<Decision> {
    let (first, last) = match *span {
        Span::Suffix(1..) if size == 0 => return Some(Decision::Whole),
        Span::Suffix(length) => (size.saturating_sub(length), u64::MAX),
        Span::From(first, last) => (first, last),
    };
    (first < size).then(|| Decision::Part(ByteRange { first, last: last.min(size - 1), size }))
}

/// `None` if there is no `Range`, or any of it does not parse.
fn spans(headers: &HeaderMap) -> Option<Vec<Span>> {
    let (unit, given) = headers.get(header::RANGE)?.to_str().ok()?.split_once('=')?;
    let span = |text: &str| match text.split_once('-')? {
        ("", length) => Some(Span::Suffix(number(length)?)),
        (first, "") => Some(Span::From(number(first)?, u64::MAX)),
        (first, last) => {
            number(first).zip(number(last)).filter(|(first, last)| first <= last).map(|(a, b)| Span::From(a, b))
        }
    };
    let spans: Vec<Span> =
        given.split(',').map(str::trim).filter(|text| !text.is_empty()).map(span).collect::<Option<_>>()?;
    (unit.eq_ignore_ascii_case("bytes") && !spans.is_empty()).then_some(spans)
}

/// A number too large to hold is past the end of anything.
fn number(digits: &str) -> Option<u64> {
    (!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())).then(|| digits.parse().unwrap_or(u64::MAX))
}

/// `None` without such a header.
fn lists_tag(headers: &HeaderMap, name: HeaderName, etag: Option<&str>, weak_will_do: bool) -> Option<bool> {
    let mut values = headers.get_all(name).into_iter().peekable();
    values.peek()?;
    let mut tags = values.filter_map(|value| value.to_str().ok()).flat_map(|list| list.split(',')).map(str::trim);
    Some(tags.any(|tag| tag == "*" || etag == Some(tag.strip_prefix("W/").filter(|_| weak_will_do).unwrap_or(tag))))
}

fn date(headers: &HeaderMap, name: HeaderName) -> Option<SystemTime> {
    httpdate::parse_http_date(headers.get(name)?.to_str().ok()?).ok()
}

fn whole_seconds(time: SystemTime) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn decision(size: u64, headers: &[(&'static str, &str)]) -> Decision {
        let headers = headers.iter().map(|(name, value)| (HeaderName::from_static(name), value.parse().expect(value)));
        decide(&headers.collect(), true, &Facts { size: Some(size), etag: Some("\"a\""), modified: None })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn a_range_selects_what_a_filter_would(size in 1..40_u64, first in 0..50_u64, more in 0..50_u64) {
            for (range, wanted) in [
                (format!("bytes={first}-{}", first + more), first..=first + more),
                (format!("bytes={first}-"), first..=u64::MAX),
                (format!("bytes=-{more}"), size.saturating_sub(more)..=u64::MAX),
            ] {
                let selected: Vec<u64> = (0..size).filter(|offset| wanted.contains(offset)).collect();
                let expected = match (selected.first(), selected.last()) {
                    (Some(&first), Some(&last)) => Decision::Part(ByteRange { first, last, size }),
                    _ => Decision::Unsatisfiable,
                };
                prop_assert_eq!(decision(size, &[("range", &range)]), expected);
            }
        }

        #[test]
        fn no_header_selects_bytes_outside_the_object(size in 0..100_u64, range in "bytes=([0-9]{0,2}|9{25}|[-, +x]){0,7}") {
            if let Decision::Part(part) = decision(size, &[("range", &range)]) {
                prop_assert!(part.first <= part.last && part.last < size);
            }
        }
    }

    #[test]
    fn conditions_come_before_ranges_and_compare_as_the_standard_says() {
        let range = ("range", "bytes=20-");
        assert_eq!(decision(10, &[range, ("if-match", "W/\"a\"")]), Decision::PreconditionFailed);
        assert_eq!(decision(10, &[range, ("if-none-match", "\"b\", W/\"a\"")]), Decision::NotModified);
        assert_eq!(decision(10, &[range, ("if-range", "W/\"a\"")]), Decision::Whole);
        assert_eq!(decision(10, &[range, ("if-range", "\"a\"")]), Decision::Unsatisfiable);
    }
}
