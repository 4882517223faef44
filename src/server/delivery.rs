//! Following a transfer until the client's kernel has acknowledged it. Written bytes may wait in the socket for long.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep};

use crate::sys::{self, TcpInfo};
use crate::telemetry::{Delivery, Side, Transfer};

/// A transfer up to this size counts as delivered once it is written, which spares it the system calls.
pub(super) const LARGEST_UNFOLLOWED: u64 = 64 << 10;
const WHILE_SENDING: Duration = Duration::from_millis(500);
/// A crowd of stalled clients should cost little, so each is looked at less often the longer it has stalled.
const LONGEST_STALLED_PAUSE: Duration = Duration::from_secs(8);
/// The kernel wakes nobody for an acknowledgement, so the end is polled for.
const SHORTEST_DRAINING_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_DRAINING_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Follower(Mutex<State>);

#[derive(Default)]
struct State {
    transfer: Option<Arc<Transfer>>,
    /// When its last byte was written.
    written: Option<Instant>,
    /// The connection's counts at the end of the transfer before.
    before: TcpInfo,
    /// The connection's count of acknowledged bytes, and when it was first seen.
    acknowledged: Option<(u64, Instant)>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Follower {
    /// Lets go of any earlier transfer: the bytes of two cannot be told apart.
    pub(super) fn follow(&self, transfer: Option<Arc<Transfer>>) {
        let mut state = self.0.lock();
        state.transfer = transfer;
        state.written = None;
        state.acknowledged = None;
    }

    pub(super) fn is_following(&self) -> bool {
        self.0.lock().transfer.is_some()
    }

    /// Ready when there is nothing left to follow. `is_shut` says that the queue holds a FIN too.
    pub(super) fn poll(&self, stream: &TcpStream, is_shut: bool, context: &mut Context<'_>) -> Poll<()> {
        let state = &mut *self.0.lock();
        while let Some(transfer) = state.transfer.clone() {
            let has_just_ended = state.written.is_none() && transfer.is_written();
            let timer = state.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep(WHILE_SENDING)));
            if !has_just_ended && timer.as_mut().poll(context).is_pending() {
                return Poll::Pending;
            }
            let now = Instant::now();
            if has_just_ended {
                state.written = Some(now);
                transfer.wait_for(Side::Client);
            }
            let stalled_for = state.acknowledged.map_or(Duration::ZERO, |(_, since)| now - since);
            let pause = match state.written {
                None => (stalled_for / 2).clamp(WHILE_SENDING, LONGEST_STALLED_PAUSE),
                Some(written) => ((now - written) / 16).clamp(SHORTEST_DRAINING_PAUSE, LONGEST_DRAINING_PAUSE),
            };
            timer.as_mut().reset(now + pause);
            state.sample(stream, is_shut, false);
        }
        Poll::Ready(())
    }

    /// The client has sent more, which acknowledges what it has had.
    pub(super) fn on_read(&self, stream: &TcpStream, is_shut: bool) {
        self.0.lock().sample(stream, is_shut, false);
    }

    pub(super) fn on_close(&self, stream: &TcpStream, is_shut: bool) {
        self.0.lock().sample(stream, is_shut, true);
    }
}

impl State {
    fn sample(&mut self, stream: &TcpStream, is_shut: bool, is_last: bool) {
        let Some(transfer) = &self.transfer else { return };
        let Some((queued, info)) = sys::unacknowledged(stream).zip(sys::tcp_info(stream)) else {
            self.transfer = None;
            return;
        };
        let queued = queued.saturating_sub(is_shut.into());
        let is_stalled = queued > 0 && self.acknowledged.is_some_and(|(count, _)| count == info.acknowledged);
        if !is_stalled {
            self.acknowledged = Some((info.acknowledged, Instant::now()));
        }
        let since = |count: fn(&TcpInfo) -> u64| count(&info).saturating_sub(count(&self.before));
        transfer.note_delivery(
            queued,
            Delivery {
                rtt: Duration::from_micros(info.rtt_micros.into()),
                retransmits: since(|info| info.retransmits.into()),
                busy_micros: since(|info| info.busy_micros),
                window_limited_micros: since(|info| info.window_limited_micros),
                is_cut: info.is_closed && queued > 0,
            },
        );
        if is_last || info.is_closed || (queued == 0 && (is_shut || transfer.is_written())) {
            self.transfer = None;
            self.before = info;
        }
    }
}
