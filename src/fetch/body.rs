//! One request to a source and the body of its answer: timed, counted and throttled.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::Via;
use super::errand::Errand;
use crate::model::to_usize;
use crate::telemetry::{RetryReason, Traffic};
use crate::upstream::{Answer, AttemptError, Part, Request, Source};

/// At this rate a small buffer in the kernel is enough on any path, and a large one would only fill in a burst.
const NARROW_RATE: u64 = 1 << 20;
const LOOP_CHECK: Duration = Duration::from_secs(3);
/// A connection under this many bytes a second, over `--stall-timeout`, is slow.
pub(super) const SLOW: u64 = 32 << 10;

/// How a connection is doing. Only time spent waiting for the network counts.
#[derive(Default)]
pub(super) struct Meter {
    bytes: AtomicU64,
    waited_micros: AtomicU64,
    /// Signalled after each `--stall-timeout` in which the connection was silent or slow.
    pub(super) lagging: Notify,
}

impl Meter {
    pub(super) fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    pub(super) fn waited(&self) -> Duration {
        Duration::from_micros(self.waited_micros.load(Ordering::Relaxed))
    }

    /// Signals `lagging` after each `period`, for as long as it is polled.
    pub(super) async fn report_silence<T>(&self, period: Duration) -> T {
        loop {
            tokio::time::sleep(period).await;
            self.lagging.notify_one();
        }
    }

    /// In bytes a second.
    pub(super) fn rate(&self) -> u64 {
        self.bytes().saturating_mul(1_000_000) / self.waited_micros.load(Ordering::Relaxed).max(1)
    }
}

pub(super) struct Body {
    errand: Arc<Errand>,
    chunks: BoxStream<'static, Result<Bytes, AttemptError>>,
    /// Received, and still to pass the throttle.
    unpaced: Bytes,
    /// Read, but not yet handed out.
    pub(super) unread: Bytes,
    meter: Arc<Meter>,
    /// The meter's reading when it was last judged.
    judged_bytes: u64,
    judged_time: Duration,
    traffic: Traffic,
}

impl Body {
    /// Waits for the headers. The caller has a turn, and pays for the read buffer before it reads.
    pub(super) async fn request(
        errand: &Arc<Errand>,
        source: &Source,
        part: Option<Part<'_>>,
        meter: Arc<Meter>,
        traffic: Traffic,
    ) -> Result<(Answer, Self), AttemptError> {
        let policy = errand.policy();
        // A peer that is filling waits for no other, so this makes no loop, even if that peer has asked this cache before.
        let only_looks = source.is_peers() && errand.only_looks_at_peers();
        let (source, via) = if only_looks {
            (&source.only_sharing(), policy.via.last_hop().header())
        } else {
            (source, policy.via.header())
        };
        let request = Request { key: &errand.key, part, page: errand.page.as_deref(), via: &via, headers_only: false };
        let may_be_building = errand.is_built_at(source);
        let patience = if may_be_building { policy.build_timeout } else { policy.header_timeout() };
        let mut answer = tokio::select! {
            biased;
            () = errand.until_awaited_by(source), if !only_looks => Err(AttemptError::Absent),
            answer = source.fetch(&request) => answer,
            never = meter.report_silence(policy.stall_timeout), if !may_be_building || part.is_some() => never,
            () = find_loop(errand, source, policy.via.clone()) => Err(AttemptError::Loop),
            () = tokio::time::sleep(patience) => {
                let setting = if patience == policy.build_timeout { "--build-timeout" } else { "3 × --stall-timeout" };
                let patience = humantime::format_duration(patience);
                Err(AttemptError::transient(RetryReason::Timeout, format!("no answer for {patience} ({setting})")))
            }
        }?;
        if policy.throttles().any(|throttle| throttle.rate() <= NARROW_RATE) {
            answer.receive_buffer.narrow();
        }
        errand.watch_buffer(answer.receive_buffer.clone());
        let body = Self {
            errand: Arc::clone(errand),
            chunks: std::mem::replace(&mut answer.body, stream::empty().boxed()).fuse().boxed(),
            unpaced: Bytes::new(),
            unread: Bytes::new(),
            meter,
            judged_bytes: 0,
            judged_time: Duration::ZERO,
            traffic: if source.is_peers() { Traffic::Peer } else { traffic },
        };
        Ok((answer, body))
    }

    pub(super) async fn read(&mut self) -> Result<Option<Bytes>, AttemptError> {
        if !self.unread.is_empty() {
            return Ok(Some(std::mem::take(&mut self.unread)));
        }
        if self.unpaced.is_empty() {
            let Some(bytes) = self.receive().await? else { return Ok(None) };
            self.unpaced = bytes;
        }
        let bytes = self.pace().await;
        self.errand.observer.count(self.traffic, bytes.len() as u64);
        Ok(Some(bytes))
    }

    async fn receive(&mut self) -> Result<Option<Bytes>, AttemptError> {
        let stall_timeout = self.errand.policy().stall_timeout;
        let began = Instant::now();
        let Ok(next) = timeout(stall_timeout, self.chunks.next()).await else {
            let patience = humantime::format_duration(stall_timeout);
            return Err(AttemptError::transient(
                RetryReason::Stall,
                format!("no byte for {patience} (--stall-timeout)"),
            ));
        };
        let Some(bytes) = next.transpose()? else { return Ok(None) };
        let meter = &self.meter;
        meter.bytes.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        meter.waited_micros.fetch_add(began.elapsed().as_micros().try_into().unwrap_or(0), Ordering::Relaxed);
        let window = meter.waited().saturating_sub(self.judged_time);
        if window >= stall_timeout {
            if u128::from(meter.bytes() - self.judged_bytes) * 1000 < u128::from(SLOW) * window.as_millis() {
                meter.lagging.notify_one();
            }
            self.judged_bytes = meter.bytes();
            self.judged_time = meter.waited();
        }
        Ok(Some(bytes))
    }

    /// Returns as much of what was received as the throttles allow in one step.
    async fn pace(&mut self) -> Bytes {
        let policy = self.errand.policy();
        let step = policy.throttles().map(|throttle| throttle.step()).min();
        let Some(step) = step.filter(|_| !matches!(self.traffic, Traffic::Peer)) else {
            return std::mem::take(&mut self.unpaced);
        };
        let spend = |bytes: &Bytes| policy.throttles().map(|throttle| throttle.spend(bytes.len() as u64)).max();
        // A manifest counts toward the rate, but does not queue behind the layers.
        if self.errand.key.kind().is_document() {
            spend(&self.unpaced);
            return std::mem::take(&mut self.unpaced);
        }
        let bytes = self.unpaced.split_to(step.min(self.unpaced.len()));
        let _only_step = self.errand.at_throttle.lock().await;
        if let Some(due) = spend(&bytes) {
            tokio::time::sleep_until(due.into()).await;
        }
        bytes
    }

    /// Reads `count` bytes that have come before, and returns how many of them the body lacked.
    pub(super) async fn repeat(&mut self, mut count: u64, mut visit: impl FnMut(&[u8])) -> Result<u64, AttemptError> {
        while count > 0
            && let Some(mut bytes) = self.read().await?
        {
            self.unread = bytes.split_off(bytes.len().min(to_usize(count)));
            self.errand.observer.count(Traffic::Refetched, bytes.len() as u64);
            visit(&bytes);
            count -= bytes.len() as u64;
        }
        Ok(count)
    }
}

/// Returns only if it finds a loop of caches. Two that start a fill at once each wait for the other, and notice only
/// by passing on who has joined since. A `HEAD` does that without a second download.
async fn find_loop(errand: &Errand, source: &Source, mut told: Via) {
    loop {
        tokio::time::sleep(LOOP_CHECK).await;
        let known = errand.policy().via.clone();
        if known != told && source.is_upstream() {
            let request =
                Request { key: &errand.key, part: None, page: None, via: &known.header(), headers_only: true };
            if let Ok(Err(AttemptError::Loop)) = timeout(LOOP_CHECK, source.fetch(&request)).await {
                return;
            }
            told = known;
        }
    }
}
