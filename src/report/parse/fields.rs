//! The named values of a line, which all three formats share, and their checking.

use std::borrow::Cow;
use std::time::Duration;

use serde::Deserialize;

use crate::report::clock::Stamp;
use crate::report::entry::{CacheStatus, Completion, LogEntry, LogEvent, LoggedRange, Request, Transfer, Waits};
use crate::telemetry::RetryReason;

/// Longer than any address with its port and zone.
const LONGEST_CLIENT: usize = 100;

/// About 30 years. Refusing more keeps arithmetic on times far from overflow.
const LONGEST_SECONDS: f64 = 1e9;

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
    pub(super) delivered: Option<u64>,
    pub(super) client_limit: Option<Cow<'a, str>>,
    pub(super) rtt: Option<f64>,
    pub(super) retransmits: Option<u64>,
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
        // Requiring the unit proves that the line was not cut in the middle of the number.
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
            "delivered" => self.delivered = value.parse().ok(),
            "client_limit" => self.client_limit = Some(value.into()),
            "rtt" => self.rtt = seconds(),
            "retransmits" => self.retransmits = value.parse().ok(),
            "duration" => self.duration = seconds(),
            "ttfb" => self.ttfb = seconds(),
            "upstream_wait" => self.upstream_wait = seconds(),
            "client_wait" => self.client_wait = seconds(),
            _ => {}
        }
    }

    pub(super) fn into_entry(self, stamp: Stamp) -> Option<LogEntry> {
        let event = match self.event.as_deref()? {
            "request" => LogEvent::Request(self.request()?),
            "transfer-progress" => LogEvent::Transfer(self.transfer(Completion::Unfinished)?),
            "transfer-finished" => LogEvent::Transfer(match self.status.as_ref()? {
                StatusField::Word(word) if word == "complete" => self.transfer(Completion::Complete)?,
                StatusField::Word(word) if word == "interrupted" => self.transfer(Completion::Interrupted)?,
                _ => return None,
            }),
            "fill-started" => LogEvent::FillStarted,
            "fill-progress" => LogEvent::FillProgress,
            "fill-retry" => {
                let known =
                    RetryReason::ALL.map(<&str>::from).into_iter().find(|it| self.reason.as_deref() == Some(it));
                LogEvent::FillRetry { reason: known.unwrap_or("unknown") }
            }
            "fill-finished" => LogEvent::FillFinished { failed: self.result.as_deref() == Some("failed") },
            _ => return None,
        };
        // A seed's fill has no client.
        let client = self.client.as_deref().unwrap_or("-");
        if client.is_empty() || client.len() > LONGEST_CLIENT {
            return None;
        }
        let path = printable(path_of(self.path.as_deref()?));
        Some(LogEntry { stamp, client: printable(client), path, id: self.id.map(Cow::into_owned), event })
    }

    fn request(&self) -> Option<Request> {
        let Some(StatusField::Code(code @ 100..600)) = self.status else { return None };
        let is_get = self.method.as_deref()? == "GET";
        Some(Request {
            is_get,
            code,
            cache: self.outcome(),
            ttfb: duration(self.ttfb),
            upstream_wait: duration(self.upstream_wait),
        })
    }

    fn transfer(&self, status: Completion) -> Option<Transfer> {
        let sent = self.sent?;
        let delivered = match self.delivered {
            // The field after it proves that the line was not cut in the middle of the number.
            Some(delivered) if self.client_limit.is_some() => delivered,
            _ => sent,
        };
        let waits = duration(self.upstream_wait).zip(duration(self.client_wait));
        Some(Transfer {
            status,
            range: self.range.as_deref().and_then(range).unwrap_or(LoggedRange::Unknown),
            requested: self.requested,
            sent,
            delivered,
            client_limit: self.client_limit.as_deref().and_then(|name| name.parse().ok()).unwrap_or_default(),
            rtt: self.rtt,
            retransmits: self.retransmits,
            head: None,
            duration: duration(self.duration)?,
            cache: self.outcome(),
            waits: waits.map(|(upstream, client)| Waits { upstream, client }),
        })
    }

    fn outcome(&self) -> CacheStatus {
        self.cache.as_deref().and_then(|name| name.parse().ok()).unwrap_or(CacheStatus::Unknown)
    }
}

fn duration(seconds: Option<f64>) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds.filter(|seconds| *seconds <= LONGEST_SECONDS)?).ok()
}

fn range(text: &str) -> Option<LoggedRange> {
    if text == "full" {
        return Some(LoggedRange::Full);
    }
    let (span, size) = text.split_once('/')?;
    let (first, last) = span.split_once('-')?;
    Some(LoggedRange::Part { first: first.parse().ok()?, last: last.parse().ok()?, size: size.parse().ok() })
}

/// Returns the path of a request target. The previous server logged targets whole, with any query and credentials.
fn path_of(target: &str) -> &str {
    let path = target.split_once('?').map_or(target, |(path, _)| path);
    match path.split_once("://") {
        Some((_, rest)) if !path.starts_with('/') => rest.find('/').map_or("/", |slash| &rest[slash..]),
        _ => path,
    }
}

/// Escapes all but visible ASCII, which also keeps out direction overrides and keeps columns in line.
fn printable(text: &str) -> String {
    if text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return text.to_owned();
    }
    text.chars().map(|c| if c.is_ascii_graphic() { c.to_string() } else { c.escape_unicode().to_string() }).collect()
}
