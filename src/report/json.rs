//! The report as JSON. Transfers are written as they are read, so none is kept. Unknown values are null.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::category::Category;
use super::clock::{self, Clock};
use super::entry::{LogEntry, Transfer};
use super::row::Row;
use super::timeline::Timeline;
use super::totals::{Totals, Traffic};
use super::units::{rate, seconds};
use crate::telemetry::{Bottleneck, ClientLimit};

const OPENING: &[u8] = b"{\"transfers\":[";

#[derive(Default)]
pub(super) struct Writer {
    is_open: bool,
}

impl Writer {
    pub(super) fn write_transfer(
        &mut self,
        out: &mut impl Write,
        entry: &LogEntry,
        transfer: &Transfer,
        time: &str,
    ) -> io::Result<()> {
        out.write_all(if self.is_open { b"," } else { OPENING })?;
        self.is_open = true;
        let record = TransferRecord {
            time,
            client: &entry.client,
            path: &entry.path,
            kind: Category::of_transfer(&entry.path, transfer).into_str(),
            status: transfer.status.into_str(),
            offset: transfer.range.offset(),
            requested: transfer.requested,
            sent: transfer.sent,
            duration: seconds(transfer.duration),
            rate: rate(transfer.delivered, transfer.duration),
            delivered: transfer.delivered,
            client_limit: transfer.client_limit,
            rtt: transfer.rtt,
            retransmits: transfer.retransmits,
            cache: transfer.cache.into_str(),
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
            let record = ClientRecord {
                traffic: timeline.traffic,
                sums: client_sums(timeline, clock),
                timeline: Rows { rows: &timeline.rows, clock },
            };
            write_on_new_line(out, &record)?;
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
    delivered: u64,
    client_limit: ClientLimit,
    rtt: Option<f64>,
    retransmits: Option<u64>,
}

#[derive(Serialize)]
struct ClientRecord<'a> {
    #[serde(flatten)]
    traffic: Traffic,
    #[serde(flatten)]
    sums: Value,
    timeline: Rows<'a>,
}

/// Serializes one row at a time, so that a long timeline is never in memory as JSON.
struct Rows<'a> {
    rows: &'a [Row],
    clock: &'a Clock,
}

impl Serialize for Rows<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.rows.iter().map(|row| row_json(row, self.clock)))
    }
}

fn client_sums(timeline: &Timeline, clock: &Clock) -> Value {
    let retries = timeline.retries();
    let time = timeline.all_time();
    let gap =
        |Range { start, end }| json!({"start": clock.show(start), "duration": seconds(clock::between(start, end))});
    json!({
        "client": timeline.client,
        "start": clock.show(timeline.active.start()),
        "end": clock.show(timeline.active.end()),
        "elapsed": seconds(timeline.elapsed()),
        "busy": seconds(timeline.busy()),
        "rate": rate(timeline.traffic.delivered, timeline.busy()),
        "name": timeline.name,
        "client_limit": time.client_limit(),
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
        "gaps": timeline.gaps().map(gap).collect::<Value>(),
    })
}

fn row_json(row: &Row, clock: &Clock) -> Value {
    let retries = row.retries();
    let has_body = row.code.is_none();
    json!({
        "kind": row.category.into_str(),
        "path": row.path,
        "start": clock.show(row.active.start()),
        "end": clock.show(row.active.end()),
        "busy": seconds(row.busy()),
        "count": row.count,
        "code": row.code,
        "status": row.status().map(|status| status.into_str()),
        "size": row.size,
        "sent": has_body.then_some(row.sent),
        "delivered": has_body.then_some(row.delivered),
        "rate": if has_body { rate(row.delivered, row.busy()) } else { None },
        "client_limit": row.time.client_limit(),
        "cache": row.cache.into_str(),
        "restarts": retries.restarts,
        "resumes": retries.resumes,
        "repeats": retries.repeats,
        "sent_twice": retries.sent_twice,
        "bottleneck": row.time.bottleneck(),
    })
}

fn summary(totals: &Totals) -> Value {
    let outcomes: BTreeMap<_, _> = totals.outcomes.iter().map(|(outcome, count)| (outcome.into_str(), count)).collect();
    let samples = totals.samples.iter().map(|((category, cache), sample)| {
        json!({
            "kind": category.into_str(),
            "cache": cache.into_str(),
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
        "requests": totals.traffic.requests,
        "errors": totals.traffic.errors,
        "transfers": totals.traffic.transfers,
        "interrupted": totals.traffic.interrupted,
        "unfinished": totals.unfinished,
        "sent": totals.traffic.sent,
        "delivered": totals.traffic.delivered,
        "fills": totals.fills,
        "failed_fills": totals.failed_fills,
        "fill_retries": totals.fill_retries,
        "cache": outcomes,
        "samples": samples.collect::<Vec<_>>(),
    })
}
