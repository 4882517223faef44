//! A buffer of log lines in front of a pipe that may block. Writers never wait for the pipe.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// Past this, lines are dropped. It is a few tenths of a second at the highest rate of requests.
const MOST_BUFFERED: usize = 4 << 20;
/// The smaller limit while the reader has stopped altogether.
const MOST_BUFFERED_WHILE_BLOCKED: usize = 256 << 10;
const BLOCKED_AFTER: Duration = Duration::from_millis(500);
/// Lines gather for this long, so that a busy server makes few writes.
const BATCH_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub(crate) struct Sink(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    dropped: AtomicU64,
}

#[derive(Default)]
struct Queue {
    lines: Vec<u8>,
    writing_since: Option<Instant>,
}

impl Sink {
    pub(crate) fn spawn(out: impl Write + Send + 'static) -> io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let sink = Self(Arc::clone(&shared));
        std::thread::Builder::new().name("log".to_owned()).spawn(move || shared.drain_into(out))?;
        Ok(sink)
    }

    /// `line` includes its newline.
    pub(crate) fn push(&self, line: &[u8]) {
        let mut queue = self.0.queue.lock();
        let length = queue.lines.len() + line.len();
        let blocked = || queue.writing_since.is_some_and(|since| since.elapsed() > BLOCKED_AFTER);
        if length > MOST_BUFFERED || (length > MOST_BUFFERED_WHILE_BLOCKED && blocked()) {
            self.0.dropped.fetch_add(1, Ordering::Relaxed);
            return;
        }
        if queue.lines.is_empty() {
            self.0.changed.notify_all();
        }
        queue.lines.extend_from_slice(line);
    }

    pub(super) fn dropped(&self) -> u64 {
        self.0.dropped.load(Ordering::Relaxed)
    }

    /// Waits until all is written, but not for long: a blocked pipe must not keep the process alive.
    pub(crate) fn finish(&self) {
        let deadline = Instant::now() + Duration::from_secs(1);
        let busy = |queue: &mut Queue| queue.writing_since.is_some() || !queue.lines.is_empty();
        self.0.changed.wait_while_until(&mut self.0.queue.lock(), busy, deadline);
    }
}

impl Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Shared {
    fn drain_into(&self, mut out: impl Write) {
        let mut batch = Vec::new();
        loop {
            self.changed.wait_while(&mut self.queue.lock(), |queue| queue.lines.is_empty());
            std::thread::sleep(BATCH_INTERVAL);
            let mut queue = self.queue.lock();
            std::mem::swap(&mut queue.lines, &mut batch);
            queue.writing_since = Some(Instant::now());
            drop(queue);

            if out.write_all(&batch).and_then(|()| out.flush()).is_err() {
                let lines = batch.split_inclusive(|byte| *byte == b'\n').count();
                self.dropped.fetch_add(lines as u64, Ordering::Relaxed);
            }
            batch.clear();
            self.queue.lock().writing_since = None;
            self.changed.notify_all();
        }
    }
}
