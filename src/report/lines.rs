//! Splits any bytes into lines of bounded length.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

/// Twice the server's limit on a request's head. The rest of a longer line is dropped.
const LONGEST_LINE: u64 = 64 * 1024;

/// Reads the next line into `buffer` and returns it without its line end, or `None` at the end of the log.
pub(super) fn read<'a>(log: &mut impl BufRead, buffer: &'a mut Vec<u8>) -> io::Result<Option<Cow<'a, str>>> {
    // logrotate's `copytruncate` leaves a hole of NULs, as long as the old log, in front of the next line.
    while let hole @ 1.. = log.fill_buf()?.iter().take_while(|byte| **byte == 0).count() {
        log.consume(hole);
    }
    buffer.clear();
    if log.take(LONGEST_LINE).read_until(b'\n', buffer)? == 0 {
        return Ok(None);
    }
    if buffer.len() as u64 == LONGEST_LINE && !buffer.ends_with(b"\n") {
        log.skip_until(b'\n')?;
    }
    Ok(Some(String::from_utf8_lossy(buffer.trim_ascii_end())))
}
