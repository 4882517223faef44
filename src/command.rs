//! What a command says while it runs and how it fails, wherever it runs: in this process, or in a server.

use std::fmt::Display;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::approval::Rejection;
use crate::cache::ingest::{Route, Sender};
use crate::cache::{CacheError, Complete, Served};
use crate::model::{Digest, Key, Kind, NameError, text};
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CommandError {
    #[error(transparent)]
    Cache(#[from] CacheError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Rejected(#[from] Rejection),
    #[error("{0}; raise the limit")]
    Memory(#[from] crate::memory::Exhausted),
    /// The command's own verdict on its input, with the next step.
    #[error("{0}")]
    Refused(String),
    /// The same, where a copy of the input may be what is wrong.
    #[error("{0}")]
    DamagedInput(String),
    /// The same, where the command line is what is wrong.
    #[error("{0}")]
    Usage(String),
    #[error("{0}: {1}")]
    Context(String, #[source] Box<Self>),
}

impl CommandError {
    pub(crate) fn is_lack_of_room(&self) -> bool {
        match self {
            Self::Context(_, cause) => cause.is_lack_of_room(),
            other => matches!(other, Self::Cache(CacheError::NoRoom(_))),
        }
    }

    /// Whether the same work may well succeed in a moment, with nothing changed by anyone.
    pub(crate) fn is_passing(&self) -> bool {
        match self {
            Self::Context(_, cause) => cause.is_passing(),
            Self::Cache(cause) => cause.is_passing(),
            other => matches!(other, Self::Memory(_)),
        }
    }

    /// Adds `advice` if the input is damaged.
    pub(crate) fn advising(self, advice: Option<&str>) -> Self {
        match (self, advice) {
            (Self::DamagedInput(cause), Some(advice)) => Self::DamagedInput(format!("{cause}; {advice}")),
            (other, _) => other,
        }
    }

    /// Fails with `cause` and the list, unless that is empty.
    pub(crate) fn unless_empty(cause: impl Display, items: impl IntoIterator<Item = impl Display>) -> Result<(), Self> {
        let items: Vec<_> = items.into_iter().collect();
        if items.is_empty() { Ok(()) } else { refuse(format_args!("{cause}{}", text::listed(&items))) }
    }
}

pub(crate) fn refuse<T>(cause: impl Display) -> Result<T, CommandError> {
    Err(CommandError::Refused(cause.to_string()))
}

pub(crate) trait Context<T> {
    /// Puts `subject` before an error's message.
    fn context(self, subject: impl Display) -> Result<T, CommandError>;
}

impl<T, E: Into<CommandError>> Context<T> for Result<T, E> {
    fn context(self, subject: impl Display) -> Result<T, CommandError> {
        self.map_err(|error| CommandError::Context(subject.to_string(), Box::new(error.into())))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Event {
    /// A line of the command's result.
    Result(String),
    Note(String),
    Warning(String),
    /// All that is being fetched now.
    Fetching(Vec<Fetch>),
    /// The bars that a terminal should show now.
    Progress(Vec<Task>),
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

#[derive(Serialize, Deserialize)]
pub(crate) struct Task {
    pub(crate) label: String,
    pub(crate) done: u64,
    /// Zero while it is not known.
    pub(crate) size: u64,
    /// Why it is retrying.
    pub(crate) failure: Option<String>,
}

impl Task {
    pub(crate) fn new(label: impl Into<String>, done: u64, size: u64) -> Self {
        Self { label: label.into(), done, size, failure: None }
    }

    pub(crate) fn add(&mut self, done: u64, size: u64) {
        self.done += done;
        self.size = self.size.saturating_add(size);
    }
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

    /// Shows a bar until it is dropped. A `size` of zero is not known.
    pub(crate) fn meter(&self, label: &'static str, size: u64) -> Meter {
        Meter { reporter: self.clone(), label, done: 0, size, shown: Instant::now() }
    }

    /// Says that a name has other bytes now.
    pub(crate) fn moved(&self, name: &Key, from: Digest, to: Digest) {
        self.note(format_args!(
            "{} {name} from {from} to {to}",
            if name.kind() == Kind::Tag { "moved" } else { "replaced" }
        ));
    }

    /// The route for bytes that this command sends.
    pub(crate) fn route(&self) -> Route {
        Route::Command(Box::new(self.clone()))
    }

    pub(crate) fn dry_route(&self) -> Route {
        Route::DryRun(Box::new(self.clone()))
    }

    /// Warns if `served` is an old answer for `name`, which upstream did not confirm.
    pub(crate) fn warn_if_stale(&self, name: &Key, served: &Served) {
        let stored_at = served.as_complete().ok().and_then(Complete::modified);
        if let (Some(cause), Some(stored_at)) = (&served.refresh_failure, stored_at) {
            let time = humantime::format_rfc3339_seconds(stored_at);
            self.warn(format_args!("using the old answer for {name}, stored {time}, since there is no newer: {cause}"));
        } else if served.as_complete().is_ok_and(|answer| answer.is_another_caches) {
            self.warn(format_args!("using another cache's old answer for {name}, since upstream is failing or slow"));
        }
    }
}

impl Sender for Reporter {
    fn has_left(&self) -> bool {
        self.0.is_closed()
    }

    fn confirms_end(&self) -> bool {
        let (sender, confirmation) = std::sync::mpsc::channel();
        self.send(Event::EndOfInput(Some(sender)));
        confirmation.recv().is_ok()
    }
}

pub(crate) struct Meter {
    reporter: Reporter,
    label: &'static str,
    done: u64,
    size: u64,
    shown: Instant,
}

impl Meter {
    pub(crate) fn add(&mut self, bytes: usize) {
        self.done += bytes as u64;
        if self.done == bytes as u64 || self.shown.elapsed() >= Duration::from_millis(100) {
            self.shown = Instant::now();
            self.reporter.send(Event::Progress(vec![Task::new(self.label, self.done.max(1), self.size)]));
        }
    }

    /// Fails once nobody is waiting for the result.
    pub(crate) fn check_reader(&self) -> io::Result<()> {
        if self.reporter.has_left() { Err(io::Error::other("the command was interrupted")) } else { Ok(()) }
    }

    pub(crate) fn wrap(self, input: impl Read) -> impl Read {
        struct Metered<R>(R, Meter);
        impl<R: Read> Read for Metered<R> {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                let count = self.0.read(buffer)?;
                self.1.add(count);
                Ok(count)
            }
        }
        Metered(input, self)
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.reporter.send(Event::Progress(Vec::new()));
    }
}
