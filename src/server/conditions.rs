//! Ranges and conditions (RFC 9110, sections 13 and 14), as a pure function.

use std::time::SystemTime;

use headers::{ETag, HeaderMapExt, IfMatch, IfModifiedSince, IfNoneMatch, IfUnmodifiedSince};
use http::header::{self, HeaderMap};
use httpdate::HttpDate;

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
pub(super) struct Metadata<'a> {
    pub(super) size: Option<u64>,
    /// A strong tag, with its quotes.
    pub(super) etag: Option<&'a str>,
    pub(super) modified: Option<SystemTime>,
}

/// One range of a `Range` header. `headers::Range` does not tell a malformed range from an unsatisfiable one.
enum RangeSpec {
    From(u64, u64),
    Suffix(u64),
}

pub(super) fn decide(headers: &HeaderMap, is_get: bool, object: &Metadata<'_>) -> Decision {
    // Few requests have a condition, and one look at the names costs less than five lookups.
    let has_conditions = headers.keys().any(|name| name.as_str().starts_with("if-"));
    if has_conditions && let Some(decision) = decide_by_conditions(headers, object) {
        return decision;
    }
    match (ranges(headers).filter(|_| is_get), object.size) {
        (Some(ranges), Some(size)) => {
            ranges.iter().find_map(|range| within(range, size)).unwrap_or(Decision::Unsatisfiable)
        }
        _ => Decision::Whole,
    }
}

/// `None` if the conditions leave the decision to the range.
fn decide_by_conditions(headers: &HeaderMap, object: &Metadata<'_>) -> Option<Decision> {
    let etag = || object.etag?.parse::<ETag>().ok();
    let modified = object.modified;
    let precondition_passes = match (headers.typed_get::<IfMatch>(), headers.typed_get::<IfUnmodifiedSince>()) {
        (Some(tags), _) => tags.is_any() || etag().is_some_and(|etag| tags.precondition_passes(&etag)),
        (None, Some(since)) => modified.is_none_or(|time| since.precondition_passes(time)),
        (None, None) => true,
    };
    if !precondition_passes {
        return Some(Decision::PreconditionFailed);
    }
    let client_has_it = match (headers.typed_get::<IfNoneMatch>(), headers.typed_get::<IfModifiedSince>()) {
        (Some(tags), _) => tags == IfNoneMatch::any() || etag().is_some_and(|etag| !tags.precondition_passes(&etag)),
        (None, Some(since)) => modified.is_some_and(|time| !since.is_modified(time)),
        (None, None) => false,
    };
    if client_has_it {
        return Some(Decision::NotModified);
    }

    // A date must match exactly, where `headers::IfRange` would take any later one.
    let same_object = headers.get(header::IF_RANGE).is_none_or(|given| {
        let given = given.to_str().unwrap_or_default();
        object.etag == Some(given) || modified.is_some_and(|time| given.parse().ok() == Some(HttpDate::from(time)))
    });
    if same_object { None } else { Some(Decision::Whole) }
}

pub(super) fn asks_for_range(headers: &HeaderMap) -> bool {
    ranges(headers).is_some()
}

fn within(range: &RangeSpec, size: u64) -> Option<Decision> {
    let (first, last) = match *range {
        RangeSpec::Suffix(1..) if size == 0 => return Some(Decision::Whole),
        RangeSpec::Suffix(length) => (size.saturating_sub(length), u64::MAX),
        RangeSpec::From(first, last) => (first, last),
    };
    (first < size).then(|| Decision::Part(ByteRange { first, last: last.min(size - 1), size }))
}

/// `None` if there is no `Range`, or any of it does not parse.
fn ranges(headers: &HeaderMap) -> Option<Vec<RangeSpec>> {
    const UNIT: &[u8] = b"bytes=";
    let (unit, given) = headers.get(header::RANGE)?.as_bytes().split_at_checked(UNIT.len())?;
    if !unit.eq_ignore_ascii_case(UNIT) {
        return None;
    }
    let mut ranges = Vec::with_capacity(1);
    for text in given.split(|byte| *byte == b',').map(<[u8]>::trim_ascii) {
        if !text.is_empty() {
            ranges.push(range(text)?);
        }
    }
    (!ranges.is_empty()).then_some(ranges)
}

fn range(text: &[u8]) -> Option<RangeSpec> {
    let dash = text.iter().position(|byte| *byte == b'-')?;
    match (&text[..dash], &text[dash + 1..]) {
        (b"", length) => Some(RangeSpec::Suffix(number(length)?)),
        (first, b"") => Some(RangeSpec::From(number(first)?, u64::MAX)),
        (first, last) => {
            let first = number(first)?;
            let last = number(last)?;
            (first <= last).then_some(RangeSpec::From(first, last))
        }
    }
}

/// A number too large to hold is past the end of anything.
fn number(digits: &[u8]) -> Option<u64> {
    if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    Some(digits.iter().fold(0, |number: u64, digit| number.saturating_mul(10).saturating_add((digit - b'0').into())))
}

#[cfg(test)]
mod tests {
    use http::HeaderName;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn decision(size: u64, headers: &[(&'static str, &str)]) -> Decision {
        let headers = headers.iter().map(|(name, value)| (HeaderName::from_static(name), value.parse().expect(value)));
        decide(&headers.collect(), true, &Metadata { size: Some(size), etag: Some("\"a\""), modified: None })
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
