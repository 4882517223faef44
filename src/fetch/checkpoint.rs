//! How far a download has come: all that a new attempt needs to prove that it continues the same build.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::codec::{self, CodecError};
use crate::model::{Digest, Hasher};
use crate::upstream::{Answer, Hop};

/// A resumed answer repeats this many known bytes, which must match.
pub(super) const OVERLAP: usize = 4096;

/// What shows a range to be part of one build.
#[derive(Clone, PartialEq, Hash, Serialize, Deserialize)]
pub(crate) struct Build {
    pub(crate) size: Option<u64>,
    /// The digest that the name or upstream states.
    pub(super) digest: Option<Digest>,
    /// The source that gave this strong validator. `None` if the digest is in the name, which holds for every source.
    pub(super) validator: Option<(String, String)>,
}

impl Build {
    pub(super) fn can_resume_at(&self, source: &str) -> bool {
        self.validator.is_none() || self.is_only_at(source)
    }

    pub(super) fn is_only_at(&self, source: &str) -> bool {
        self.validator.as_ref().is_some_and(|(own, _)| own == source)
    }

    pub(super) fn has(&self, answer: &Answer) -> bool {
        self.validator.as_ref().is_none_or(|(_, own)| answer.validator.as_ref() == Some(own))
            && self.digest.zip(answer.digest).is_none_or(|(own, stated)| own == stated)
            && self.size.is_none_or(|own| answer.size == Some(own))
    }
}

#[derive(Clone, Default)]
pub(crate) struct Checkpoint {
    pub(crate) received: u64,
    pub(crate) size: Option<u64>,
    pub(crate) media_type: Option<String>,
    pub(crate) next_page: Option<String>,
    pub(crate) server: Option<String>,
    /// The source said that its answer is old.
    pub(crate) is_stale: bool,
    pub(super) hasher: Hasher,
    /// The last [`OVERLAP`] bytes.
    pub(super) tail: Vec<u8>,
    /// The digest that the name or upstream states.
    pub(super) promised: Option<Digest>,
    /// `None` if it can be continued only by reading it again from the start.
    pub(super) build: Option<Build>,
    /// Where the source last redirected to.
    pub(super) link: Option<Hop>,
    /// How long that server took to answer.
    pub(super) latency: Duration,
    /// The bytes are from an earlier download, and no source has confirmed their build yet.
    pub(super) unconfirmed: bool,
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
