//! One request to a source and the body of its answer: timed, counted and throttled.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::{FetchContext, Via};
use crate::memory::{self, Lease};
use crate::model::to_usize;
use crate::telemetry::{RetryReason, Traffic};
use crate::upstream::{Answer, AttemptError, Part, Request, Source};

/// The HTTP client's buffer grows to this.
const READ_BUFFER: usize = 448 << 10;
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

    /// In bytes a second.
    pub(super) fn rate(&self) -> u64 {
        self.bytes().saturating_mul(1_000_000) / self.waited_micros.load(Ordering::Relaxed).max(1)
    }
}

pub(super) struct Body {
    context: FetchContext,
    chunks: BoxStream<'static, Result<Bytes, AttemptError>>,
    /// Read, but not yet handed out.
    pub(super) unread: Bytes,
    meter: Arc<Meter>,
    /// The meter's bytes and time when it was last judged.
    judged: (u64, Duration),
    _lease: Lease,
    traffic: Traffic,
}

impl Body {
    /// Waits for the headers, for as long as a build may take.
    pub(super) async fn request(
        context: &FetchContext,
        source: &Source,
        part: Option<Part<'_>>,
        meter: Arc<Meter>,
        traffic: Traffic,
    ) -> Result<(Answer, Self), AttemptError> {
        let known = context.joined.borrow().via.clone();
        let request = Request {
            key: &context.key,
            part,
            page: context.page.as_deref(),
            via: &known.header(),
            headers_only: false,
        };
        let is_built_on_request =
            context.key.is_built_on_request() && matches!(source, Source::Origin(_)) && request.part.is_none();
        let report_silence = async {
            loop {
                tokio::time::sleep(context.policy.stall_timeout).await;
                meter.lagging.notify_one();
            }
        };
        let mut answer = tokio::select! {
            answer = source.fetch(&request) => answer,
            () = report_silence, if !is_built_on_request => Err(AttemptError::Absent),
            () = find_loop(context, source, known) => Err(AttemptError::Loop),
            () = tokio::time::sleep(context.policy.header_timeout) => {
                let patience = humantime::format_duration(context.policy.header_timeout);
                Err(AttemptError::transient(RetryReason::Timeout, format!("no answer for {patience} (--build-timeout)")))
            }
        }?;
        let cost = answer.size.map_or(READ_BUFFER, |size| to_usize(size).min(READ_BUFFER));
        // A further connection only makes it faster, so it does not wait.
        let lease =
            if matches!(traffic, Traffic::Lead) { memory::take(cost).await } else { memory::take_for_client(cost) };
        let lease = lease.map_err(|cause| AttemptError::transient(RetryReason::Network, cause.to_string()))?;
        let chunks = std::mem::replace(&mut answer.body, stream::empty().boxed()).fuse().boxed();
        Ok((
            answer,
            Self {
                context: context.clone(),
                chunks,
                unread: Bytes::new(),
                meter,
                judged: (0, Duration::ZERO),
                _lease: lease,
                traffic,
            },
        ))
    }

    pub(super) async fn read(&mut self) -> Result<Option<Bytes>, AttemptError> {
        if !self.unread.is_empty() {
            return Ok(Some(std::mem::take(&mut self.unread)));
        }
        let FetchContext { policy, progress, key, .. } = &self.context;
        let meter = &self.meter;
        let began = Instant::now();
        let stalled = |_| {
            let patience = humantime::format_duration(policy.stall_timeout);
            AttemptError::transient(RetryReason::Stall, format!("no byte for {patience} (--stall-timeout)"))
        };
        let Some(bytes) = timeout(policy.stall_timeout, self.chunks.next()).await.map_err(stalled)?.transpose()? else {
            return Ok(None);
        };
        let count = bytes.len() as u64;
        progress.count(self.traffic, count);
        meter.bytes.fetch_add(count, Ordering::Relaxed);
        meter.waited_micros.fetch_add(began.elapsed().as_micros().try_into().unwrap_or(0), Ordering::Relaxed);
        let window = meter.waited().saturating_sub(self.judged.1);
        if window >= policy.stall_timeout {
            if u128::from(meter.bytes() - self.judged.0) * 1000 < u128::from(SLOW) * window.as_millis() {
                meter.lagging.notify_one();
            }
            self.judged = (meter.bytes(), meter.waited());
        }
        // A manifest counts toward the rate, but does not queue behind the layers.
        if let Some(due) = policy.throttles.iter().map(|throttle| throttle.spend(count)).max()
            && !key.kind().is_document()
        {
            tokio::time::sleep_until(due.into()).await;
        }
        Ok(Some(bytes))
    }

    /// Reads `count` bytes that have come before, and returns how many of them the body lacked.
    pub(super) async fn repeat(&mut self, mut count: u64, mut visit: impl FnMut(&[u8])) -> Result<u64, AttemptError> {
        while count > 0
            && let Some(mut bytes) = self.read().await?
        {
            self.unread = bytes.split_off(bytes.len().min(to_usize(count)));
            self.context.progress.count(Traffic::Refetched, bytes.len() as u64);
            visit(&bytes);
            count -= bytes.len() as u64;
        }
        Ok(count)
    }
}

/// Returns only if it finds a loop of caches. Two that start a fill at once each wait for the other, and notice only
/// by passing on who has joined since. A `HEAD` does that without a second download.
async fn find_loop(context: &FetchContext, source: &Source, mut told: Via) {
    loop {
        tokio::time::sleep(LOOP_CHECK).await;
        let known = context.joined.borrow().via.clone();
        if known != told && matches!(source, Source::Origin(_)) {
            let request =
                Request { key: &context.key, part: None, page: None, via: &known.header(), headers_only: true };
            if let Ok(Err(AttemptError::Loop)) = timeout(LOOP_CHECK, source.fetch(&request)).await {
                return;
            }
            told = known;
        }
    }
}
