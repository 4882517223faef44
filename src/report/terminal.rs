//! The report for people: a timeline for each client, then hits against misses.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::ops::Range;

use super::category::Category;
use super::clock::{self, Clock, Millis};
use super::entry::{CacheStatus, Completion};
use super::row::{Retries, Row};
use super::timeline::{Timeline, Visit};
use super::totals::{Totals, Traffic};
use super::units::{self, count, show_rate, size};
use crate::telemetry::{Bottleneck, ClientLimit};

const BAR_WIDTH: u8 = 20;

/// Number of hex digits shown of a digest or schematic ID, enough to tell it from others.
const SHORT_HASH: usize = 8;

pub(super) fn write(
    out: &mut impl Write,
    timelines: &[Timeline],
    top: usize,
    totals: &Totals,
    clock: &Clock,
) -> io::Result<()> {
    let mut shown: Vec<_> = timelines.iter().collect();
    shown.sort_by_cached_key(|timeline| Reverse(timeline.busy()));
    shown.truncate(top);
    shown.sort_by_key(|timeline| timeline.active.start());
    for timeline in &shown {
        write_client(out, timeline, clock)?;
    }
    write_samples(out, totals)?;
    write_totals(out, totals)?;
    if shown.len() < timelines.len() {
        let all = timelines.len();
        writeln!(out, "Drawn: the {top} of {all} clients that spent longest. Use --top or --client for others.")?;
    }
    if totals.lines_left_out > 0 {
        let lines = count(totals.lines_left_out, "line");
        writeln!(out, "The timelines are full and leave out {lines}. Use --client, or a shorter log.")?;
    }
    Ok(())
}

fn write_client(out: &mut impl Write, timeline: &Timeline, clock: &Clock) -> io::Result<()> {
    let time = timeline.all_time();
    let start = clock.show_day_and_time(timeline.active.start());
    let elapsed = units::time(timeline.elapsed());
    let name = timeline.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    let limit = match (time.bottleneck(), time.client_limit()) {
        (Bottleneck::Client, ClientLimit::Reader) => " (a slow reader)",
        (Bottleneck::Client, ClientLimit::Link) => " (a narrow link)",
        _ => "",
    };
    writeln!(out, "{}{name}  from {start} for {elapsed}  bottleneck: {}{limit}", timeline.client, time.bottleneck())?;

    let mut facts =
        vec![format!("{} in {}", size(timeline.traffic.sent), count(timeline.traffic.transfers, "transfer"))];
    match timeline.retries() {
        Some(retries) => facts.extend(retry_notes(retries)),
        None => facts.push("restarts unknown".to_owned()),
    }
    if timeline.traffic.errors > 0 {
        facts.push(count(timeline.traffic.errors, "error"));
    }
    let idle = timeline.gaps().map(|gap| clock::between(gap.start, gap.end)).sum();
    let shares =
        [("upstream", time.upstream), ("client", time.client), ("cache", time.cache), ("unknown", time.unknown)];
    let shares = shares.into_iter().chain([("gaps", idle)]).filter(|(_, time)| !time.is_zero());
    let shares: Vec<_> = shares.map(|(whose, time)| format!("{whose} {}", units::time(time))).collect();
    write!(out, "  {}", facts.join(", "))?;
    if !shares.is_empty() {
        write!(out, "; time: {}", shares.join(", "))?;
    }
    writeln!(out)?;

    for (position, visit) in timeline.visits().iter().enumerate() {
        if position == 0 {
            write_cells(out, ["START", "WHAT", "", "TIME", "SENT", "RATE", "CACHE", "BOTTLENECK", "OBJECT"])?;
        } else {
            writeln!(out, "  again at {}", clock.show_day_and_time(visit.span.start))?;
        }
        write_visit(out, timeline, visit)?;
    }
    writeln!(out)
}

fn write_visit(out: &mut impl Write, timeline: &Timeline, visit: &Visit<'_>) -> io::Result<()> {
    let mut gaps = timeline.gaps().filter(|gap| gap.start >= visit.span.start && gap.end <= visit.span.end).peekable();
    for row in visit.rows {
        while let Some(gap) = gaps.next_if(|gap| gap.start < row.active.start()) {
            write_gap(out, &gap, &visit.span)?;
        }
        write_row(out, row, &visit.span)?;
    }
    for gap in gaps {
        write_gap(out, &gap, &visit.span)?;
    }
    Ok(())
}

fn write_gap(out: &mut impl Write, gap: &Range<Millis>, scale: &Range<Millis>) -> io::Result<()> {
    let bar = bar(std::slice::from_ref(gap), scale, '·');
    let time = units::time(clock::between(gap.start, gap.end));
    write_cells(out, [&clock::time_of_day(gap.start), "gap", &bar, &time, "", "", "", "", ""])
}

fn write_row(out: &mut impl Write, row: &Row, scale: &Range<Millis>) -> io::Result<()> {
    let has_body = row.code.is_none();
    // A `legacy` request line has neither an outcome nor a time.
    let is_timed = has_body || row.cache != CacheStatus::Unknown;
    let start = clock::time_of_day(row.active.start());
    let bar = bar(row.active.ranges(), scale, '█');
    let time = if is_timed { units::time(row.busy()) } else { "unknown".to_owned() };
    let sent = row.code.map_or_else(|| size(row.sent), |code| format!("HTTP {code}"));
    let rate =
        if has_body && row.category != Category::Probe { show_rate(row.delivered, row.busy()) } else { String::new() };
    let what = row.category.into_str();
    let cache = row.cache.into_str();
    let bottleneck = row.time.bottleneck().to_string();
    write_cells(out, [&start, what, &bar, &time, &sent, &rate, cache, &bottleneck, &short_path(&row.path)])?;
    let mut notes = retry_notes(row.retries());
    if row.delivered < row.sent {
        notes.push(format!("{} delivered", size(row.delivered)));
    }
    if row.count > 1 {
        notes.insert(0, count(row.count, if has_body { "transfer" } else { "request" }));
    }
    if let Some(status @ (Completion::Interrupted | Completion::Unfinished)) = row.status() {
        let whole = row.size.map_or_else(|| "of unknown size".to_owned(), size);
        notes.push(format!("left {} (the whole is {whole})", status.into_str()));
    }
    if notes.is_empty() { Ok(()) } else { writeln!(out, "            └ {}", notes.join(", ")) }
}

fn write_cells(out: &mut impl Write, cells: [&str; 9]) -> io::Result<()> {
    let [start, what, bar, time, sent, rate, cache, bottleneck, object] = cells;
    let width = usize::from(BAR_WIDTH);
    let row = format!(
        "  {start:8}  {what:15} {bar:width$} {time:>7} {sent:>10} {rate:>12}  {cache:7} {bottleneck:10} {object}"
    );
    writeln!(out, "{}", row.trim_end())
}

fn retry_notes(retries: Retries) -> Vec<String> {
    let counts = [(retries.restarts, "restart"), (retries.resumes, "resume"), (retries.repeats, "repeat")];
    let mut notes: Vec<_> =
        counts.iter().filter(|(number, _)| *number > 0).map(|(number, noun)| count(*number, noun)).collect();
    match retries.sent_twice {
        Some(0) => {}
        Some(bytes) => notes.push(format!("{} sent twice", size(bytes))),
        None => notes.push("bytes sent twice unknown".to_owned()),
    }
    notes
}

/// Marks each cell of `scale` that one of `ranges` touches.
fn bar(ranges: &[Range<Millis>], scale: &Range<Millis>, mark: char) -> String {
    let width = Millis::from(BAR_WIDTH);
    let cell_of = |at: Millis| ((at - scale.start) * width / (scale.end - scale.start).max(1)).min(width - 1);
    let is_marked = |cell| ranges.iter().any(|range| (cell_of(range.start)..=cell_of(range.end)).contains(&cell));
    (0..width).map(|cell| if is_marked(cell) { mark } else { ' ' }).collect()
}

fn short_path(path: &str) -> String {
    let segments = path.split('/').map(|segment| {
        let hash = segment.strip_prefix("sha256:").unwrap_or(segment);
        let is_hash = hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
        if is_hash { format!("{}…", &hash[..SHORT_HASH]) } else { segment.to_owned() }
    });
    segments.collect::<Vec<_>>().join("/")
}

fn write_samples(out: &mut impl Write, totals: &Totals) -> io::Result<()> {
    if totals.samples.is_empty() {
        return Ok(());
    }
    writeln!(out, "Hits against misses (complete downloads of whole objects, and probes)")?;
    let mut write_line = |[what, cache, number, mean, fastest, slowest, rate]: [&str; 7]| {
        let line = format!("  {what:15} {cache:7} {number:9} {mean:>7} {fastest:>8} {slowest:>8} {rate:>12}");
        writeln!(out, "{}", line.trim_end())
    };
    write_line(["WHAT", "CACHE", "SAMPLE", "MEAN", "FASTEST", "SLOWEST", "RATE"])?;
    for ((category, cache), sample) in &totals.samples {
        let [mean, fastest, slowest] = [sample.mean(), sample.fastest, sample.slowest].map(units::time);
        let rate = if *category == Category::Probe { String::new() } else { show_rate(sample.sent, sample.time) };
        let number = format!("n={}", sample.count);
        write_line([category.into_str(), cache.into_str(), &number, &mean, &fastest, &slowest, &rate])?;
    }
    writeln!(out)
}

fn write_totals(out: &mut impl Write, totals: &Totals) -> io::Result<()> {
    let outcomes = totals.outcomes.iter().map(|(outcome, number)| format!("{number} {}", outcome.into_str()));
    let Totals { unfinished, fills, failed_fills, lines, skipped_lines, .. } = totals;
    let Traffic { requests, errors, transfers, interrupted, sent, .. } = totals.traffic;
    let outcomes = in_brackets(outcomes);
    let sent = size(sent);
    writeln!(
        out,
        "Transfers: {transfers}{outcomes}, {interrupted} interrupted, {sent} sent; {unfinished} more unfinished"
    )?;
    writeln!(out, "Requests:  {requests}, {errors} answered with an error")?;
    let retries: u64 = totals.fill_retries.values().sum();
    if fills + failed_fills + retries > 0 {
        let reasons = in_brackets(totals.fill_retries.iter().map(|(reason, number)| format!("{number} {reason}")));
        writeln!(out, "Fills:     {fills}, {failed_fills} failed; upstream retries: {retries}{reasons}")?;
    }
    writeln!(out, "Lines:     {lines}, {skipped_lines} passed over")?;
    if transfers == 0 && *unfinished == 0 {
        writeln!(
            out,
            "No line tells of a download. If there were some, check that this is the cache's own log, and unchanged."
        )?;
    }
    Ok(())
}

fn in_brackets(parts: impl Iterator<Item = String>) -> String {
    let list = parts.collect::<Vec<_>>().join(", ");
    if list.is_empty() { list } else { format!(" ({list})") }
}
