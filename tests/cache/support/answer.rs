//! One upstream response, and the ways its transfer can go wrong.

use std::io::{self, Write};
use std::ops::Range;
use std::thread;
use std::time::Duration;

use bytes::Bytes;

use super::wire::Headers;
use super::{Gate, Seen};

#[derive(Clone, Copy, PartialEq)]
enum Framing {
    Length,
    Chunked,
    UntilClose,
}

/// What becomes of the connection after an answer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    KeepAlive,
    Close,
    Reset,
    /// Silent until the peer leaves.
    Stall,
}

/// Offsets count from the start of the whole body, also when a range of it is sent.
#[derive(Clone)]
pub(crate) struct Answer {
    status: u16,
    headers: Headers,
    body: Bytes,
    framing: Framing,
    takes_ranges: bool,
    heeds_if_range: bool,
    build: Option<Gate>,
    latency: Duration,
    hold: Option<(usize, Gate)>,
    fault: Option<(usize, Ending)>,
    pace: Option<(usize, Duration)>,
    /// Ends the pauses of `pace` when it opens.
    hurry: Option<Gate>,
}

impl Answer {
    /// Like the factory's direct answer: a length, no validator, `Range` ignored.
    pub(crate) fn ok(body: impl AsRef<[u8]>) -> Self {
        Self::status(200).body(body).typed("application/octet-stream")
    }

    /// Like the factory's CDN: a validator, and ranges subject to `If-Range`.
    pub(crate) fn cdn(body: impl AsRef<[u8]>, etag: &str) -> Self {
        Self { takes_ranges: true, ..Self::ok(body) }.header("ETag", etag).header("Accept-Ranges", "bytes")
    }

    pub(crate) fn json(value: &serde_json::Value) -> Self {
        Self::ok(value.to_string()).typed("application/json")
    }

    pub(crate) fn redirect(status: u16, location: &str) -> Self {
        Self::status(status).header("Location", location)
    }

    pub(crate) fn status(status: u16) -> Self {
        Self {
            status,
            headers: Headers::default(),
            body: Bytes::new(),
            framing: Framing::Length,
            takes_ranges: false,
            heeds_if_range: true,
            build: None,
            latency: Duration::ZERO,
            hold: None,
            fault: None,
            pace: None,
            hurry: None,
        }
    }

    pub(crate) fn body(self, body: impl AsRef<[u8]>) -> Self {
        Self { body: Bytes::copy_from_slice(body.as_ref()), ..self }
    }

    pub(crate) fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.set(name, value);
        self
    }

    pub(crate) fn typed(self, content_type: &str) -> Self {
        self.header("Content-Type", content_type)
    }

    pub(crate) fn ignoring_if_range(self) -> Self {
        Self { heeds_if_range: false, ..self }
    }

    pub(crate) fn chunked(self) -> Self {
        Self { framing: Framing::Chunked, ..self }
    }

    pub(crate) fn until_close(self) -> Self {
        Self { framing: Framing::UntilClose, ..self }.header("Connection", "close")
    }

    /// Sends no headers until the gate opens, as the factory does while it builds.
    pub(crate) fn after(self, gate: &Gate) -> Self {
        Self { build: Some(gate.clone()), ..self }
    }

    /// Sends the headers this late, as over a long path.
    pub(crate) fn delayed(self, latency: Duration) -> Self {
        Self { latency, ..self }
    }

    pub(crate) fn held_at(self, offset: usize, gate: &Gate) -> Self {
        Self { hold: Some((offset, gate.clone())), ..self }
    }

    /// Closes in good order, so every byte before `offset` arrives.
    pub(crate) fn cut_at(self, offset: usize) -> Self {
        Self { fault: Some((offset, Ending::Close)), ..self }
    }

    /// Resets, which may also discard bytes before `offset`.
    pub(crate) fn reset_at(self, offset: usize) -> Self {
        Self { fault: Some((offset, Ending::Reset)), ..self }
    }

    pub(crate) fn stalled_at(self, offset: usize) -> Self {
        Self { fault: Some((offset, Ending::Stall)), ..self }
    }

    pub(crate) fn trickled(self, piece: usize, pause: Duration) -> Self {
        Self { pace: Some((piece, pause)), ..self }
    }

    /// Too slow ever to finish, and never silent for long, until the gate opens.
    pub(crate) fn dripping_until(self, gate: &Gate) -> Self {
        Self { hurry: Some(gate.clone()), ..self.trickled(1, Duration::from_millis(100)) }
    }

    /// At most this many bytes a second on each connection.
    pub(crate) fn at_rate(self, rate: usize) -> Self {
        self.trickled(rate / 50, Duration::from_millis(20))
    }

    pub(super) fn send(&self, request: &Seen, out: &mut impl Write) -> io::Result<Ending> {
        std::thread::sleep(self.latency);
        if self.build.as_ref().is_some_and(|gate| !gate.pass()) {
            return Ok(Ending::Reset);
        }
        let (status, mut headers, span) = self.select(request);
        match self.framing {
            Framing::Length => headers.set("Content-Length", &span.len().to_string()),
            Framing::Chunked if headers.get("Transfer-Encoding").is_none() => {
                headers.set("Transfer-Encoding", "chunked");
            }
            Framing::Chunked | Framing::UntilClose => {}
        }
        out.write_all(&headers.under(&format!("HTTP/1.1 {status} Scripted")))?;
        let ending = if headers.get("Connection") == Some("close") { Ending::Close } else { Ending::KeepAlive };
        if request.method == "HEAD" {
            return Ok(ending);
        }

        let end = self.fault.map_or(span.end, |(offset, _)| offset.clamp(span.start, span.end));
        let mut start = span.start;
        if let Some((offset, gate)) = self.hold.as_ref().filter(|(offset, _)| (start..=end).contains(offset)) {
            self.write(start..*offset, out)?;
            start = *offset;
            if !gate.pass() {
                return Ok(Ending::Reset);
            }
        }
        self.write(start..end, out)?;
        if let Some((_, fault)) = self.fault {
            return Ok(fault);
        }
        if self.framing == Framing::Chunked {
            out.write_all(b"0\r\n\r\n")?;
        }
        Ok(ending)
    }

    fn select(&self, request: &Seen) -> (u16, Headers, Range<usize>) {
        let (size, mut headers) = (self.body.len(), self.headers.clone());
        let unchanged = request.header("If-Range").is_none_or(|etag| Some(etag) == self.headers.get("ETag"));
        match request.resumes_from().filter(|_| self.takes_ranges && (unchanged || !self.heeds_if_range)) {
            None => (self.status, headers, 0..size),
            Some(start) if start >= size => {
                headers.set("Content-Range", &format!("bytes */{size}"));
                (416, headers, 0..0)
            }
            Some(start) => {
                let end = request.last_wanted().map_or(size, |last| size.min(last + 1));
                headers.set("Content-Range", &format!("bytes {start}-{}/{size}", end - 1));
                (206, headers, start..end)
            }
        }
    }

    fn write(&self, span: Range<usize>, out: &mut impl Write) -> io::Result<()> {
        let (size, pause) = self.pace.unwrap_or((usize::MAX, Duration::ZERO));
        for piece in self.body[span].chunks(size) {
            if self.framing == Framing::Chunked {
                out.write_all(&[format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat())?;
            } else {
                out.write_all(piece)?;
            }
            out.flush()?;
            if !self.hurry.as_ref().is_some_and(Gate::is_open) {
                thread::sleep(pause);
            }
        }
        Ok(())
    }
}
