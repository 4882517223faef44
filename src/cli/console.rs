//! A store command's events: progress bars on a terminal, and plain lines anywhere else.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::diagnostics::say;
use crate::command::{Event, Fetch, Task};
use crate::model::Key;

const PLAIN_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Console {
    /// `None` unless stderr is a terminal.
    screen: Option<MultiProgress>,
    bars: HashMap<String, ProgressBar>,
    last_plain: Instant,
}

impl Console {
    pub(super) fn new() -> Self {
        let screen = io::stderr().is_terminal().then(MultiProgress::new).filter(|screen| !screen.is_hidden());
        Self { screen, bars: HashMap::new(), last_plain: Instant::now() }
    }

    pub(super) fn show(&mut self, event: Event) {
        match event {
            // A closed stdout is no reason to leave the work half done.
            Event::Result(line) => {
                let line = if io::stdout().is_terminal() { with_image_references(&line) } else { line };
                self.above_bars(|| drop(writeln!(io::stdout(), "{line}")));
            }
            Event::Note(line) => self.above_bars(|| say_to_people(line)),
            Event::Warning(line) => self.above_bars(|| say_to_people(format_args!("warning: {line}"))),
            Event::Fetching(fetches) => self.plain_progress(&fetches),
            Event::Progress(tasks) => self.show_bars(&tasks),
            Event::EndOfInput(confirmation) => drop(confirmation.map(|sender| sender.send(()))),
        }
    }

    fn above_bars(&self, print: impl FnOnce()) {
        match &self.screen {
            Some(screen) => screen.suspend(print),
            None => print(),
        }
    }

    fn show_bars(&mut self, tasks: &[Task]) {
        let Some(screen) = &self.screen else { return };
        self.bars.retain(|label, bar| {
            let running = tasks.iter().any(|task| task.label == *label);
            if !running {
                bar.finish_and_clear();
            }
            running
        });
        for (row, task) in tasks.iter().enumerate() {
            let bar = self.bars.entry(task.label.clone()).or_insert_with(|| screen.insert(row, new_bar(task)));
            // 80 columns leave 38 for the name.
            let template = match (&task.failure, task.done) {
                (Some(_), _) => "{prefix:38!} link down: {wide_msg}",
                (None, 0) => "{prefix:38!} waiting for upstream",
                (None, _) if task.size <= task.done => "{prefix:38!} {bytes:>10}",
                (None, _) => "{prefix:38!} {wide_bar} {percent:>3}% of {total_bytes:10} {eta:>3} left",
            };
            bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
            bar.set_message(task.failure.clone().unwrap_or_default());
            bar.set_length(task.size);
            bar.set_position(task.done);
        }
    }

    fn plain_progress(&mut self, fetches: &[Fetch]) {
        if self.screen.is_some() || self.last_plain.elapsed() < PLAIN_INTERVAL {
            return;
        }
        self.last_plain = Instant::now();
        for fetch in fetches {
            let size = fetch.size.map(|size| format!(" of {}", ByteSize(size))).unwrap_or_default();
            say(format_args!("fetching {}: {}{size}{}", fetch.name, ByteSize(fetch.received), remark(fetch)));
        }
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        for bar in self.bars.values() {
            bar.finish_and_clear();
        }
    }
}

/// Writes a line to stderr. A terminal gets images' names as people write them, and a script gets their paths.
pub(super) fn say_to_people(line: impl Display) {
    if io::stderr().is_terminal() { say(with_image_references(&line.to_string())) } else { say(line) }
}

fn with_image_references(text: &str) -> String {
    let respell = |word: &str| {
        let path = word.trim_end_matches(|c: char| c.is_whitespace() || ",:;".contains(c));
        let key = path.parse::<Key>().ok().filter(|_| path.starts_with("/v2/"));
        match key.as_ref().and_then(Key::image_reference) {
            Some(image) => image + &word[path.len()..],
            None => word.to_owned(),
        }
    };
    text.split_inclusive(char::is_whitespace).map(respell).collect()
}

/// Bytes that were there at the start must not count toward the rate.
fn new_bar(task: &Task) -> ProgressBar {
    // An image's tag is at the end of its label, and an asset's name at the start.
    let excess = task.label.chars().count().saturating_sub(37);
    let label = if excess > 1 && !task.label.contains(' ') {
        format!("…{}", task.label.chars().skip(excess).collect::<String>())
    } else {
        task.label.clone()
    };
    let bar = ProgressBar::hidden().with_prefix(label).with_position(task.done);
    bar.reset_eta();
    bar
}

fn remark(fetch: &Fetch) -> String {
    match (&fetch.last_failure, fetch.received) {
        (Some(cause), _) => format!(" (retrying after: {cause})"),
        (None, 0) => " (waiting for upstream)".to_owned(),
        (None, _) => String::new(),
    }
}
