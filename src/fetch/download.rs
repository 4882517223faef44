//! One build of one object, as a stream that survives broken connections.
//!
//! It never joins two builds: a new attempt must prove that it continues the bytes already handed out.

use bytes::Bytes;

use super::attempt::{Attempt, Fault};
use super::retry::Retry;
use super::{Checkpoint, FetchContext, FetchError};
use crate::model::Format;
use crate::telemetry::RetryReason;
use crate::upstream::{AttemptError, Source};

const MOST_REBUILDS: u32 = 3;

pub(crate) struct Download {
    context: FetchContext,
    so_far: Checkpoint,
    attempt: Option<Attempt>,
    retry: Retry,
    rebuilds: u32,
}

impl Download {
    pub(crate) fn new(context: FetchContext, so_far: Checkpoint) -> Self {
        Self { retry: Retry::new(&context.policy), context, so_far, attempt: None, rebuilds: 0 }
    }

    /// Goes on under another context for the same key and sources.
    pub(crate) fn with_context(self, context: FetchContext) -> Self {
        Self { context, ..self }
    }

    pub(crate) fn context(&self) -> &FetchContext {
        &self.context
    }

    pub(crate) fn so_far(&self) -> &Checkpoint {
        &self.so_far
    }

    /// Returns the next non-empty chunk, or `None` once the length and any promised digest have been checked.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, FetchError> {
        loop {
            match self.advance().await {
                Ok(Some(bytes)) if bytes.is_empty() => {}
                Ok(next) => return Ok(next),
                Err(fault) => {
                    self.attempt = None;
                    self.recover(fault).await?;
                }
            }
        }
    }

    /// Reads all of a small object into memory, starting over if it is rebuilt meanwhile.
    pub(crate) async fn collect(context: FetchContext) -> Result<(Vec<u8>, Checkpoint), FetchError> {
        let (mut download, mut body) = (Self::new(context, Checkpoint::default()), Vec::new());
        loop {
            match download.next().await {
                Ok(Some(bytes)) => body.extend_from_slice(&bytes),
                Ok(None) => return Ok((body, download.so_far)),
                Err(FetchError::Rebuilt) => {
                    body.clear();
                    download.restart()?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Starts over after [`FetchError::Rebuilt`].
    pub(crate) fn restart(&mut self) -> Result<(), FetchError> {
        self.rebuilds += 1;
        if self.rebuilds > MOST_REBUILDS {
            return Err(FetchError::Unavailable("it gave different bytes on every attempt".to_owned()));
        }
        let cause = "upstream's bytes differ from those received";
        self.context.progress.retrying(RetryReason::Rebuilt, self.so_far.received, 0, cause);
        self.so_far = Checkpoint::default();
        Ok(())
    }

    async fn advance(&mut self) -> Result<Option<Bytes>, Fault> {
        let Self { context, so_far, retry, .. } = self;
        let attempt = match &mut self.attempt {
            Some(attempt) => attempt,
            none => none.insert(Attempt::open(context, retry.source(), so_far).await?),
        };
        let Some(bytes) = attempt.read(context).await? else {
            let framed = attempt.framed;
            return self.check_end(framed).map(|()| None);
        };
        if !bytes.is_empty() {
            let received = so_far.received + bytes.len() as u64;
            if so_far.size.is_some_and(|size| received > size) {
                return Err(FetchError::Rebuilt.into());
            }
            context.check_size(received)?;
            so_far.extend(&bytes);
            context.progress.advanced(received, so_far.size);
            retry.note_new_bytes(&*context.progress);
        }
        Ok(Some(bytes))
    }

    fn check_end(&mut self, framed: bool) -> Result<(), Fault> {
        let (so_far, key) = (&mut self.so_far, &self.context.key);
        let cut = |reason, detail| Err(AttemptError::transient(reason, detail).into());
        if so_far.size.is_some_and(|size| so_far.received < size) {
            return cut(RetryReason::Network, "the body ended before its length");
        }
        let found = so_far.digest();
        let matches = so_far.promised.map(|promised| promised == found);
        // JSON shows a cut by failing to parse.
        let proven = framed
            || so_far.size.is_some()
            || matches.unwrap_or_else(|| key.is_disk() && so_far.check_xz_footer().is_ok())
            || key.kind().policy().format == Format::Json;
        if !proven && so_far.doubtful_end.replace(so_far.received) != Some(so_far.received) {
            return cut(RetryReason::Resume, "the body has no length, so a second read must confirm its end");
        }
        if let Some(promised) = so_far.promised.filter(|promised| *promised != found) {
            let cause = format!("upstream's bytes have the digest {found}, not {promised}; nothing was stored");
            return Err(FetchError::Unusable(cause).into());
        }
        Ok(())
    }

    /// Returns when it is time for the next attempt.
    async fn recover(&mut self, fault: Fault) -> Result<(), FetchError> {
        let FetchContext { policy, progress, .. } = &self.context;
        let from_shared_store = matches!(policy.sources.get(self.retry.source()), Some(Source::Shared(_)));
        let error = match fault {
            Fault::Content(error)
                if from_shared_store && policy.sources.len() > 1 && !matches!(error, FetchError::Rebuilt) =>
            {
                tracing::warn!("passing over the shared store's copy of {}: {error}", self.context.key);
                self.retry.rule_out_source();
                return Err(FetchError::Rebuilt);
            }
            Fault::Content(error) => return Err(error),
            Fault::Attempt(AttemptError::RangeRefused) => {
                self.so_far.resumable = None;
                AttemptError::transient(RetryReason::Resume, "upstream's range does not continue what was received")
            }
            Fault::Attempt(error) => error,
        };
        self.retry.after(error, self.so_far.received, policy, &**progress).await
    }
}
