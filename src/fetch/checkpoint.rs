//! How far a download has come: all that a new attempt needs to prove that it continues the same build.

use crate::codec::{self, CodecError};
use crate::model::{Digest, Hasher};

/// A resumed answer repeats this many known bytes, which must match.
const OVERLAP: usize = 4096;

#[derive(Clone, Default)]
pub(crate) struct Checkpoint {
    pub(crate) received: u64,
    pub(crate) size: Option<u64>,
    pub(crate) media_type: Option<String>,
    pub(crate) next_page: Option<String>,
    hasher: Hasher,
    /// The last [`OVERLAP`] bytes.
    pub(super) tail: Vec<u8>,
    /// The digest that the name or upstream states.
    pub(super) promised: Option<Digest>,
    /// The source that may be asked for a range, and its validator.
    pub(super) resumable: Option<(usize, Option<String>)>,
    /// Where a body ended that might have been cut.
    pub(super) doubtful_end: Option<u64>,
}

impl Checkpoint {
    pub(super) fn extend(&mut self, bytes: &[u8]) {
        self.received += bytes.len() as u64;
        self.hasher.update(bytes);
        self.tail.extend_from_slice(&bytes[bytes.len().saturating_sub(OVERLAP)..]);
        self.tail.drain(..self.tail.len().saturating_sub(OVERLAP));
    }

    pub(crate) fn digest(&self) -> Digest {
        self.hasher.digest()
    }

    pub(crate) fn check_xz_footer(&self) -> Result<(), CodecError> {
        codec::check_footer(&self.tail)
    }

    /// How many of the first `count` bytes may be sent before the whole has been checked: all but the object's last.
    pub(crate) fn releasable(size: Option<u64>, count: u64) -> u64 {
        count.min(size.unwrap_or(count).saturating_sub(1))
    }
}
