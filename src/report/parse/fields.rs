//! The named values of a line, which all three formats share, and their checking.

use std::borrow::Cow;
use std::time::Duration;

use serde::Deserialize;

use crate::report::clock::Stamp;
use crate::report::entry::{Entry, Event, Outcome, Range, Request, Status, Transfer, Waits};

/// Longer than any address with its port and zone.
const LONGEST_CLIENT: usize = 100;

/// About 30 years. Refusing more keeps arithmetic on times far from overflow.
const LONGEST_SECONDS: f64 = 1e9;

const RETRY_REASONS: [&str; 6] = ["network", "stall", "timeout", "status", "rebuilt", "resume"];

#[derive(Default, Deserialize)]
pub(super) struct Fields<'a> {
    pub(super) time: Option<Cow<'a, str>>,
    pub(super) event: Option<Cow<'a, str>>,
    pub(super) client: Option<Cow<'a, str>>,
    pub(super) method: Option<Cow<'a, str>>,
    pub(super) path: Option<Cow<'a, str>>,
    pub(super) id: Option<Cow<'a, str>>,
    pub(super) status: Option<StatusField<'a>>,
    pub(super) range: Option<Cow<'a, str>>,
    pub(super) cache: Option<Cow<'a, str>>,
    pub(super) reason: Option<Cow<'a, str>>,
    pub(super) result: Option<Cow<'a, str>>,
    pub(super) requested: Option<u64>,
    pub(super) sent: Option<u64>,
    pub(super) duration: Option<f64>,
    pub(super) ttfb: Option<f64>,
    pub(super) upstream_wait: Option<f64>,
    pub(super) client_wait: Option<f64>,
    /// The line itself, when `journalctl -o json` or Docker's log file wraps it.
    #[serde(rename = "MESSAGE", alias = "log")]
    pub(super) message: Option<Cow<'a, str>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum StatusField<'a> {
    Code(u16),
    Word(Cow<'a, str>),
}

impl<'a> Fields<'a> {
    pub(super) fn set(&mut self, key: &str, value: &'a str) {
        // The unit also shows that the line was not cut in the middle of the number.
        let seconds = || value.strip_suffix('s')?.parse().ok();
        match key {
            "path" => self.path = Some(value.into()),
            "id" => self.id = Some(value.into()),
            "status" => self.status = Some(value.parse().map_or(StatusField::Word(value.into()), StatusField::Code)),
            "range" => self.range = Some(value.into()),
            "cache" => self.cache = Some(value.into()),
            "reason" => self.reason = Some(value.into()),
            "result" => self.result = Some(value.into()),
            "requested" => self.requested = value.parse().ok(),
            "sent" => self.sent = value.parse().ok(),
            "duration" => self.duration = seconds(),
            "ttfb" => self.ttfb = seconds(),
            "upstream_wait" => self.upstream_wait = seconds(),
            "client_wait" => self.client_wait = seconds(),
            _ => {}
        }
    }

    pub(super) fn into_entry(self, stamp: Stamp) -> Option<Entry<'a>> {
        let event = match self.event.as_deref()? {
            "request" => Event::Request(self.request()?),
            "transfer-progress" => Event::Transfer(self.transfer(Status::Unfinished)?),
            "transfer-finished" => Event::Transfer(match self.status.as_ref()? {
                StatusField::Word(word) if word == "complete" => self.transfer(Status::Complete)?,
                StatusField::Word(word) if word == "interrupted" => self.transfer(Status::Interrupted)?,
                _ => return None,
            }),
            "fill-started" => Event::FillStarted,
            "fill-progress" => Event::FillProgress,
            "fill-retry" => {
                let known = RETRY_REASONS.into_iter().find(|reason| self.reason.as_deref() == Some(reason));
                Event::FillRetry { reason: known.unwrap_or("unknown") }
            }
            "fill-finished" => Event::FillFinished { failed: self.result.as_deref() == Some("failed") },
            _ => return None,
        };
        // A seed's fill has no client.
        let client = self.client.unwrap_or(Cow::Borrowed("-"));
        if client.is_empty() || client.len() > LONGEST_CLIENT {
            return None;
        }
        Some(Entry {
            stamp,
            client: printable(client),
            path: printable(without_secrets(self.path?)),
            id: self.id,
            event,
        })
    }

    fn request(&self) -> Option<Request> {
        let Some(StatusField::Code(code @ 100..600)) = self.status else { return None };
        let is_get = self.method.as_deref()? == "GET";
        Some(Request { is_get, code, cache: self.outcome(), ttfb: duration(self.ttfb) })
    }

    fn transfer(&self, status: Status) -> Option<Transfer> {
        let waits = duration(self.upstream_wait).zip(duration(self.client_wait));
        Some(Transfer {
            status,
            range: self.range.as_deref().and_then(range).unwrap_or(Range::Unknown),
            requested: self.requested,
            sent: self.sent?,
            duration: duration(self.duration)?,
            cache: self.outcome(),
            waits: waits.map(|(upstream, client)| Waits { upstream, client }),
        })
    }

    fn outcome(&self) -> Outcome {
        self.cache.as_deref().map_or(Outcome::Unknown, Outcome::parse)
    }
}

fn duration(seconds: Option<f64>) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds.filter(|seconds| *seconds <= LONGEST_SECONDS)?).ok()
}

fn range(text: &str) -> Option<Range> {
    if text == "full" {
        return Some(Range::Full);
    }
    let (span, size) = text.split_once('/')?;
    let (first, last) = span.split_once('-')?;
    Some(Range::Part { first: first.parse().ok()?, last: last.parse().ok()?, size: size.parse().ok() })
}

/// The previous server logged the request's target as it came, with its query and any credentials.
fn without_secrets(target: Cow<'_, str>) -> Cow<'_, str> {
    if target.starts_with('/') && !target.contains('?') {
        return target;
    }
    let path = target.split_once('?').map_or(&*target, |(path, _)| path);
    let below_host = path.split_once("://").filter(|_| !path.starts_with('/'));
    below_host.map_or(path, |(_, rest)| rest.find('/').map_or("/", |slash| &rest[slash..])).to_owned().into()
}

/// Escapes all but visible ASCII, which also keeps out direction overrides and keeps columns in line.
fn printable(text: Cow<'_, str>) -> Cow<'_, str> {
    if text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return text;
    }
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_ascii_graphic() {
            escaped.push(character);
        } else {
            escaped.extend(character.escape_unicode());
        }
    }
    escaped.into()
}
