//! Splits any bytes into lines of bounded length.

use std::borrow::Cow;
use std::io::{self, BufRead};

/// Twice the server's limit on a request's head. The rest of a longer line is dropped.
const LONGEST_LINE: usize = 64 * 1024;

/// Reads the next line into `buffer` and returns it without its line end, or `None` at the end of the log.
pub(super) fn read<'a>(log: &mut impl BufRead, buffer: &'a mut Vec<u8>) -> io::Result<Option<Cow<'a, str>>> {
    // logrotate's `copytruncate` leaves a hole of NULs, as long as the old log, in front of the next line.
    skip_all(log, 0)?;
    if log.fill_buf()?.is_empty() {
        return Ok(None);
    }
    buffer.clear();
    loop {
        let available = log.fill_buf()?;
        let length = available.iter().position(|byte| matches!(byte, b'\n' | b'\r')).unwrap_or(available.len());
        if length == 0 {
            break;
        }
        buffer.extend_from_slice(&available[..length.min(LONGEST_LINE - buffer.len())]);
        log.consume(length);
    }
    // A terminal's capture can end its lines in any number of CRs, with or without an LF.
    skip_all(log, b'\r')?;
    if log.fill_buf()?.starts_with(b"\n") {
        log.consume(1);
    }
    Ok(Some(String::from_utf8_lossy(buffer.trim_ascii_end())))
}

fn skip_all(log: &mut impl BufRead, unwanted: u8) -> io::Result<()> {
    while let count @ 1.. = log.fill_buf()?.iter().take_while(|byte| **byte == unwanted).count() {
        log.consume(count);
    }
    Ok(())
}
