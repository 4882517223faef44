//! Reads the access log back and shows where each client's time went, in one pass and bounded memory.
//!
//! `lines` and `parse` turn bytes into entries, and `clock` dates them. `aggregator` adds each entry to the `totals`,
//! to its client's `timeline`, and to that timeline's `row` for the object. `terminal` and `json` print the result.

mod aggregator;
mod category;
mod clock;
mod entry;
mod intervals;
mod json;
mod lines;
mod names;
mod parse;
mod row;
mod terminal;
mod timeline;
mod totals;
pub(crate) mod units;

use std::io::{self, BufReader, Read, Write};

use aggregator::Aggregator;
use clock::Clock;
use entry::{Completion, LogEvent};
pub(crate) use names::Names;

use crate::input::without_bom;

pub(crate) const BUFFER: usize = 64 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Json,
    /// Timelines for at most `top` clients.
    Terminal {
        top: usize,
    },
}

pub(crate) enum Error {
    Read(io::Error),
    Write(io::Error),
    NoUsableLine { lines: u64 },
    NoSuchClient,
}

/// Reports on `log`, or on just the clients in `only` if it names any. Writes nothing unless some line is usable.
pub(crate) fn write(
    log: impl Read,
    only: &[String],
    names: &Names,
    format: Format,
    out: &mut impl Write,
) -> Result<(), Error> {
    let mut log = BufReader::with_capacity(BUFFER, without_bom(log));
    let mut buffer = Vec::new();
    let mut clock = Clock::default();
    let mut aggregator = Aggregator::default();
    let mut json_writer = json::Writer::default();
    let mut any_wanted = false;
    while let Some(line) = lines::read(&mut log, &mut buffer).map_err(Error::Read)? {
        aggregator.totals.lines += 1;
        let Some(mut entry) = parse::entry(&line) else {
            aggregator.totals.skipped_lines += 1;
            continue;
        };
        let at = clock.place(entry.stamp);
        if !only.is_empty() && !only.contains(&entry.client) {
            continue;
        }
        any_wanted = true;
        aggregator.join_to_head(&mut entry, at);
        if format == Format::Json
            && let LogEvent::Transfer(transfer) = &entry.event
            && transfer.status != Completion::Unfinished
        {
            json_writer.write_transfer(out, &entry, transfer, &clock.show(at)).map_err(Error::Write)?;
        }
        aggregator.record(&entry, at);
    }
    if aggregator.totals.lines == aggregator.totals.skipped_lines {
        return Err(Error::NoUsableLine { lines: aggregator.totals.lines });
    }
    if !any_wanted {
        return Err(Error::NoSuchClient);
    }
    let (mut timelines, totals) = aggregator.finish();
    for timeline in &mut timelines {
        timeline.name = names.of(&timeline.client);
    }
    match format {
        Format::Json => json_writer.finish(out, &timelines, &totals, &clock),
        Format::Terminal { top } => terminal::write(out, &timelines, top, &totals, &clock),
    }
    .map_err(Error::Write)
}
