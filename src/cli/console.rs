//! A store command's events: progress bars on a terminal, and plain lines anywhere else.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::say;
use crate::command::{Event, Fetch};
use crate::model::Key;

const PLAIN_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Console {
    /// `None` unless stderr is a terminal.
    screen: Option<MultiProgress>,
    bars: HashMap<Key, ProgressBar>,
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
            Event::Result(line) => self.above_bars(|| drop(writeln!(io::stdout(), "{line}"))),
            Event::Note(line) => self.above_bars(|| say(line)),
            Event::Warning(line) => self.above_bars(|| say(format_args!("warning: {line}"))),
            Event::Fetching(fetches) => self.progress(&fetches),
            Event::EndOfInput(confirmation) => drop(confirmation.map(|sender| sender.send(()))),
        }
    }

    fn above_bars(&self, print: impl FnOnce()) {
        match &self.screen {
            Some(screen) => screen.suspend(print),
            None => print(),
        }
    }

    fn progress(&mut self, fetches: &[Fetch]) {
        let Some(screen) = &self.screen else { return self.plain_progress(fetches) };
        self.bars.retain(|name, bar| {
            let running = fetches.iter().any(|fetch| fetch.name == *name);
            if !running {
                bar.finish_and_clear();
            }
            running
        });
        for fetch in fetches {
            let bar = self.bars.entry(fetch.name.clone()).or_insert_with(|| screen.add(new_bar(&fetch.name)));
            bar.set_length(fetch.size.unwrap_or(0));
            bar.set_position(fetch.received);
            bar.set_message(remark(fetch));
        }
    }

    fn plain_progress(&mut self, fetches: &[Fetch]) {
        if self.last_plain.elapsed() < PLAIN_INTERVAL {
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
        self.bars.values().for_each(ProgressBar::finish_and_clear);
    }
}

fn new_bar(name: &Key) -> ProgressBar {
    let template = "{prefix:28!} {wide_bar} {bytes:>10}/{total_bytes:10} {bytes_per_sec:>12}{msg}";
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(0).with_style(style).with_prefix(name.last_segment().into_owned())
}

fn remark(fetch: &Fetch) -> String {
    match (&fetch.last_failure, fetch.received) {
        (Some(cause), _) => format!(" (retrying after: {cause})"),
        (None, 0) => " (waiting for upstream)".to_owned(),
        (None, _) => String::new(),
    }
}
