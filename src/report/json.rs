//! The report as JSON. Transfers are written as they are read, so none is kept. What the log cannot tell is null.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::clock::{self, Clock};
use super::entry::{Entry, Status, Transfer};
use super::fetch::Fetch;
use super::kind::Kind;
use super::timeline::Timeline;
use super::totals::Totals;
use super::units::rate;
use crate::telemetry::Bottleneck;

const OPENING: &[u8] = b"{\"transfers\":[";

#[derive(Default)]
pub(super) struct Document {
    is_open: bool,
}

impl Document {
    pub(super) fn write_transfer(
        &mut self,
        out: &mut impl Write,
        entry: &Entry<'_>,
        transfer: &Transfer,
        time: &str,
    ) -> io::Result<()> {
        out.write_all(if self.is_open { b"," } else { OPENING })?;
        self.is_open = true;
        let record = TransferRecord {
            time,
            client: &entry.client,
            path: &entry.path,
            kind: Kind::of_transfer(&entry.path, transfer).name(),
            status: transfer.status.name(),
            offset: transfer.range.offset(),
            requested: transfer.requested,
            sent: transfer.sent,
            duration: seconds(transfer.duration),
            rate: rate(transfer.sent, transfer.duration),
            cache: transfer.cache.name(),
            upstream_wait: transfer.waits.map(|waits| seconds(waits.upstream)),
            client_wait: transfer.waits.map(|waits| seconds(waits.client)),
            bottleneck: transfer.bottleneck(),
        };
        write_on_new_line(out, &record)
    }

    pub(super) fn finish(
        self,
        out: &mut impl Write,
        timelines: &[Timeline],
        totals: &Totals,
        clock: &Clock,
    ) -> io::Result<()> {
        if !self.is_open {
            out.write_all(OPENING)?;
        }
        out.write_all(b"\n],\"clients\":[")?;
        for (position, timeline) in timelines.iter().enumerate() {
            if position > 0 {
                out.write_all(b",")?;
            }
            write_on_new_line(
                out,
                &ClientRecord { sums: client_sums(timeline, clock), timeline: Rows(&timeline.rows, clock) },
            )?;
        }
        out.write_all(b"\n],\"summary\":")?;
        write_on_new_line(out, &summary(totals))?;
        out.write_all(b"}\n")
    }
}

fn write_on_new_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    out.write_all(b"\n")?;
    Ok(serde_json::to_writer(out, value)?)
}

/// Rounded, so that 1.118 does not come out as 1.1179999999999999.
fn seconds(time: std::time::Duration) -> f64 {
    (time.as_secs_f64() * 1e6).round() / 1e6
}

#[derive(Serialize)]
struct TransferRecord<'a> {
    time: &'a str,
    client: &'a str,
    path: &'a str,
    kind: &'static str,
    status: &'static str,
    offset: Option<u64>,
    requested: Option<u64>,
    sent: u64,
    duration: f64,
    rate: Option<u64>,
    cache: &'static str,
    upstream_wait: Option<f64>,
    client_wait: Option<f64>,
    bottleneck: Bottleneck,
}

#[derive(Serialize)]
struct ClientRecord<'a> {
    #[serde(flatten)]
    sums: Value,
    timeline: Rows<'a>,
}

/// Builds one row's JSON at a time.
struct Rows<'a>(&'a [Fetch], &'a Clock);

impl Serialize for Rows<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|fetch| row(fetch, self.1)))
    }
}

fn client_sums(timeline: &Timeline, clock: &Clock) -> Value {
    let (retries, time) = (timeline.retries(), timeline.all_time());
    let gaps: Vec<_> = timeline
        .gaps()
        .map(|gap| json!({"start": clock.show(gap.start), "duration": seconds(clock::between(gap.start, gap.end))}))
        .collect();
    json!({
        "client": timeline.client,
        "start": clock.show(timeline.active.start()),
        "end": clock.show(timeline.active.end()),
        "elapsed": seconds(timeline.elapsed()),
        "busy": seconds(timeline.busy()),
        "requests": timeline.requests,
        "errors": timeline.errors,
        "transfers": timeline.transfers,
        "interrupted": timeline.interrupted,
        "sent": timeline.sent,
        "rate": rate(timeline.sent, timeline.busy()),
        "restarts": retries.map(|retries| retries.restarts),
        "resumes": retries.map(|retries| retries.resumes),
        "repeats": retries.map(|retries| retries.repeats),
        "sent_twice": retries.and_then(|retries| retries.sent_twice),
        "bottleneck": time.bottleneck(),
        "seconds": {
            "upstream": seconds(time.upstream),
            "client": seconds(time.client),
            "cache": seconds(time.cache),
            "unknown": seconds(time.unknown),
        },
        "gaps": gaps,
    })
}

fn row(fetch: &Fetch, clock: &Clock) -> Value {
    let retries = fetch.retries();
    let sent = fetch.code.is_none().then_some(fetch.sent);
    json!({
        "kind": fetch.kind.name(),
        "path": fetch.path,
        "start": clock.show(fetch.active.start()),
        "end": clock.show(fetch.active.end()),
        "busy": seconds(fetch.busy()),
        "count": fetch.count,
        "code": fetch.code,
        "status": fetch.status().map(Status::name),
        "size": fetch.size,
        "sent": sent,
        "rate": sent.and_then(|sent| rate(sent, fetch.busy())),
        "cache": fetch.cache.name(),
        "restarts": retries.restarts,
        "resumes": retries.resumes,
        "repeats": retries.repeats,
        "sent_twice": retries.sent_twice,
        "bottleneck": fetch.time.bottleneck(),
    })
}

fn summary(totals: &Totals) -> Value {
    let outcomes: BTreeMap<_, _> = totals.outcomes.iter().map(|(outcome, count)| (outcome.name(), count)).collect();
    let samples = totals.samples.iter().map(|((kind, cache), sample)| {
        json!({
            "kind": kind.name(),
            "cache": cache.name(),
            "count": sample.count,
            "sent": sample.sent,
            "rate": rate(sample.sent, sample.time),
            "mean": seconds(sample.mean()),
            "fastest": seconds(sample.fastest),
            "slowest": seconds(sample.slowest),
        })
    });
    json!({
        "lines": totals.lines,
        "skipped_lines": totals.skipped_lines,
        "lines_left_out": totals.lines_left_out,
        "requests": totals.requests,
        "errors": totals.errors,
        "transfers": totals.transfers,
        "interrupted": totals.interrupted,
        "unfinished": totals.unfinished,
        "sent": totals.sent,
        "fills": totals.fills,
        "failed_fills": totals.failed_fills,
        "fill_retries": totals.fill_retries,
        "cache": outcomes,
        "samples": samples.collect::<Vec<_>>(),
    })
}
