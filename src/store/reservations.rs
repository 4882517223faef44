//! The room that files have while they are being written.

/// The room of staged files. Each count is a part of the one before it.
#[derive(Clone, Copy, Default)]
pub(super) struct Reservations {
    pub(super) promised: u64,
    /// What has been made free.
    pub(super) taken: u64,
    /// What is on the volume, and so no longer counts as free there.
    pub(super) written: u64,
}

impl Reservations {
    /// What running files have yet to put on the volume.
    pub(super) fn unwritten(self) -> u64 {
        self.promised - self.written
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Eviction {
    Now,
    /// For work that may yet be refused, and should then have changed nothing. It evicts only when the volume itself is
    /// full, and a trim follows it.
    Deferred,
    /// For a dry run.
    Never,
}
