//! How a command ends badly, and the exit status that says so.

use std::fmt::Display;
use std::io;

use crate::command::CommandError;
use crate::store::StoreError;

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Failure {
    pub(crate) status: u8,
    pub(crate) message: Option<String>,
}

impl Failure {
    /// The work was tried and did not succeed.
    pub(crate) fn failed(cause: impl Display) -> Self {
        Self { status: 1, message: Some(cause.to_string()) }
    }

    /// The command line or the configuration is wrong.
    pub(crate) fn usage(cause: impl Display) -> Self {
        Self { status: 2, message: Some(cause.to_string()) }
    }
}

impl From<CommandError> for Failure {
    fn from(error: CommandError) -> Self {
        if matches!(error, CommandError::Usage(_)) { Self::usage(error) } else { Self::failed(error) }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::failed(error)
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
