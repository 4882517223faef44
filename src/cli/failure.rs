//! How a command ends badly, and the exit status that says so.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use crate::app;

#[derive(Debug)]
pub(super) struct Failure {
    status: u8,
    message: Option<String>,
}

impl Failure {
    /// The work was tried and did not succeed.
    pub(super) fn failed(cause: impl Display) -> Self {
        Self { status: 1, message: Some(cause.to_string()) }
    }

    /// The command line or the configuration is wrong.
    pub(super) fn usage(cause: impl Display) -> Self {
        Self { status: 2, message: Some(cause.to_string()) }
    }

    pub(super) fn report(self) -> ExitCode {
        if let Some(message) = self.message {
            super::say(format_args!("error: {message}"));
        }
        ExitCode::from(self.status)
    }
}

impl From<app::Error> for Failure {
    fn from(error: app::Error) -> Self {
        match error {
            app::Error::Usage(cause) => Self::usage(cause),
            app::Error::Failed(cause) => Self::failed(cause),
        }
    }
}

/// For errors in writing results to stdout.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe {
            // The reader has what it wanted, as with `| head`.
            return Self { status: 0, message: None };
        }
        Self::failed(format_args!("cannot write the result: {error}"))
    }
}
