//! Reads the access log back and shows where each client's time went, in one pass and bounded memory.
//!
//! `lines` and `parse` turn bytes into entries and `clock` dates them. `ledger` adds them up: a `fetch` for each thing
//! that a client asked for, and `totals` for the whole log. `timeline` sums up a client; `terminal` and `json` show it.

mod clock;
mod entry;
mod fetch;
mod intervals;
mod json;
mod kind;
mod ledger;
mod lines;
mod parse;
mod terminal;
mod timeline;
mod totals;
pub(crate) mod units;

use std::io::{self, BufRead, Write};

use clock::Clock;
use entry::{Event, Status};
use ledger::Ledger;
use lines::Lines;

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
pub(crate) fn write(log: impl BufRead, only: &[String], format: Format, out: &mut impl Write) -> Result<(), Error> {
    let (mut lines, mut clock, mut ledger) = (Lines::new(log), Clock::default(), Ledger::default());
    let mut document = json::Document::default();
    let mut any_wanted = false;
    while let Some(line) = lines.next().map_err(Error::Read)? {
        ledger.totals.lines += 1;
        let Some(entry) = parse::entry(&line) else {
            ledger.totals.skipped_lines += 1;
            continue;
        };
        let at = clock.place(entry.stamp);
        if !only.is_empty() && !only.iter().any(|client| *client == entry.client) {
            continue;
        }
        any_wanted = true;
        if let (Format::Json, Event::Transfer(transfer)) = (format, &entry.event)
            && transfer.status != Status::Unfinished
        {
            document.write_transfer(out, &entry, transfer, &clock.show(at)).map_err(Error::Write)?;
        }
        ledger.record(&entry, at);
    }
    if ledger.totals.lines == ledger.totals.skipped_lines {
        return Err(Error::NoUsableLine { lines: ledger.totals.lines });
    }
    if !any_wanted {
        return Err(Error::NoSuchClient);
    }
    let (timelines, totals) = ledger.close();
    match format {
        Format::Json => document.finish(out, &timelines, &totals, &clock),
        Format::Terminal { top } => terminal::write(out, &timelines, top, &totals, &clock),
    }
    .map_err(Error::Write)
}
