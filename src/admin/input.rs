//! The file or pipe that a command reads.

use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use crate::cache::ingest::Sender;
use crate::command::Reporter;
use crate::sys;

const LOOK_FOR_COMMAND_EVERY: Duration = Duration::from_millis(200);

/// Stops waiting for a silent pipe once the command has gone, even if the pipe's writer lives on.
pub(super) struct Input<'a> {
    pub(super) file: File,
    pub(super) reporter: &'a Reporter,
}

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !sys::is_readable_within(&self.file, LOOK_FOR_COMMAND_EVERY) {
            if self.reporter.has_left() {
                return Err(io::Error::other("the command was interrupted"));
            }
        }
        self.file.read(buffer)
    }
}
