//! What a command has to say while it runs, wherever it runs: in this process, or in a server.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::model::Key;

#[derive(Serialize, Deserialize)]
pub(crate) enum Event {
    /// A line of the command's result.
    Result(String),
    Note(String),
    Warning(String),
    /// All that is being fetched now.
    Fetching(Vec<Fetch>),
    /// The command must answer this, to show that its input did not end only because it was killed.
    EndOfInput(#[serde(skip)] Option<std::sync::mpsc::Sender<()>>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Fetch {
    pub(crate) name: Key,
    pub(crate) received: u64,
    pub(crate) size: Option<u64>,
    pub(crate) last_failure: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Reporter(mpsc::UnboundedSender<Event>);

impl Reporter {
    pub(crate) fn new() -> (Self, mpsc::UnboundedReceiver<Event>) {
        let (sender, events) = mpsc::unbounded_channel();
        (Self(sender), events)
    }

    pub(crate) fn send(&self, event: Event) {
        let _ = self.0.send(event);
    }

    pub(crate) fn result(&self, line: impl Display) {
        self.send(Event::Result(line.to_string()));
    }

    pub(crate) fn note(&self, line: impl Display) {
        self.send(Event::Note(line.to_string()));
    }

    pub(crate) fn warn(&self, line: impl Display) {
        self.send(Event::Warning(line.to_string()));
    }

    /// Blocks until the command has shown that it outlived its input. Ctrl-C closes a pipe just as its end does.
    pub(crate) fn confirm_end_of_input(&self) -> Result<(), &'static str> {
        let (sender, confirmation) = std::sync::mpsc::channel();
        self.send(Event::EndOfInput(Some(sender)));
        confirmation.recv().map_err(|_| "the command was interrupted")
    }

    /// Whoever gave the command has gone, and the work should stop.
    pub(crate) fn is_abandoned(&self) -> bool {
        self.0.is_closed()
    }
}
