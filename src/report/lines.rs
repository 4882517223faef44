//! Splits any bytes into lines of bounded length.

use std::borrow::Cow;
use std::io::{self, BufRead};

/// Twice the server's limit on a request's head. What a line has beyond this is dropped.
const LONGEST: usize = 64 * 1024;

pub(super) struct Lines<R> {
    reader: R,
    line: Vec<u8>,
}

impl<R: BufRead> Lines<R> {
    pub(super) fn new(reader: R) -> Self {
        Self { reader, line: Vec::new() }
    }

    pub(super) fn next(&mut self) -> io::Result<Option<Cow<'_, str>>> {
        self.line.clear();
        loop {
            let kept = self.line.len();
            let room = (LONGEST - kept) as u64;
            let read = io::Read::take(&mut self.reader, room).read_until(b'\n', &mut self.line)?;
            // Without its NULs, a log that PowerShell saved as UTF-16, or that `copytruncate` left a hole in, is plain.
            if self.line[kept..].contains(&0) {
                self.line.retain(|byte| *byte != 0);
            }
            if read == 0 || self.line.ends_with(b"\n") {
                break;
            }
            if self.line.len() == LONGEST {
                self.reader.skip_until(b'\n')?;
                break;
            }
        }
        Ok((!self.line.is_empty()).then(|| String::from_utf8_lossy(self.line.trim_ascii_end())))
    }
}
