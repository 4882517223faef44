//! Getting at a data directory that another process may be using.

use std::time::{Duration, Instant};

use crate::admin::control::Remote;
use crate::failure::Failure;
use crate::store::{Layout, Lock, StoreError};

const POLL: Duration = Duration::from_millis(50);
/// Most commands are done by then, and are not worth a message.
const QUIET_WAIT: Duration = Duration::from_secs(2);

pub(super) enum Access {
    Direct(Lock),
    Remote(Remote),
}

/// Waits out whoever has the store without answering for it: another command, or a server that is starting.
pub(super) async fn gain(layout: &Layout) -> Result<Access, Failure> {
    let began = Instant::now();
    let mut has_said_so = false;
    loop {
        if let Some(server) = Remote::connect(layout)? {
            return Ok(Access::Remote(server));
        }
        if let Some(lock) = layout.try_lock()? {
            return Ok(Access::Direct(lock));
        }
        if !has_said_so && began.elapsed() >= QUIET_WAIT {
            tracing::info!("waiting for another command to finish with {}", layout.root().display());
            has_said_so = true;
        }
        tokio::time::sleep(POLL).await;
    }
}

/// A server's wait for the one before it (`--wait-for-lock`).
pub(super) struct Succession<'a> {
    layout: &'a Layout,
    patience: Duration,
    waiting_since: Option<Instant>,
}

impl<'a> Succession<'a> {
    pub(super) fn new(layout: &'a Layout, patience: Duration) -> Self {
        Self { layout, patience, waiting_since: None }
    }

    pub(super) async fn become_the_server(&mut self) -> Result<Lock, Failure> {
        loop {
            match self.layout.try_lock_as_server()? {
                Some(lock) => return Ok(lock),
                None => self.pause().await?,
            }
        }
    }

    /// Where a directory cannot be locked, as on NFS, the earlier server is first noticed here.
    pub(super) async fn lock_the_store(&mut self) -> Result<Lock, Failure> {
        loop {
            match gain(self.layout).await? {
                Access::Direct(lock) => return Ok(lock),
                Access::Remote(_) => self.pause().await?,
            }
        }
    }

    async fn pause(&mut self) -> Result<(), StoreError> {
        let directory = self.layout.root();
        if self.waiting_since.map_or(Duration::ZERO, |since| since.elapsed()) >= self.patience {
            return Err(StoreError::InUse(directory.to_owned()));
        }
        if self.waiting_since.is_none() {
            let patience = humantime::format_duration(self.patience);
            tracing::info!("waiting up to {patience} for another server to release {}", directory.display());
            self.waiting_since = Some(Instant::now());
        }
        tokio::time::sleep(POLL).await;
        Ok(())
    }
}
