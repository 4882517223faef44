//! The terms of an ingest: where its bytes come from, and what becomes of names that are taken.

use std::sync::Arc;

use crate::cache::error::CacheError;
use crate::model::{Digest, Key, Kind};
use crate::store::{Entry, Eviction};

/// Where bytes come from, which decides how strictly they are checked and whether they are pinned.
pub(crate) enum Route {
    /// A download or a derivation.
    Fetched,
    /// A file that was found under `image/`.
    Adopted,
    Command(Box<dyn Sender>),
    /// A command that goes through every step, and takes it all back at the end.
    DryRun(Box<dyn Sender>),
}

/// A command that is sending bytes.
pub(crate) trait Sender: Send + Sync {
    fn has_left(&self) -> bool;
    /// Blocks until the command has shown that it outlived its input. Ctrl-C closes a pipe just as its end does.
    fn confirms_end(&self) -> bool;
}

impl Route {
    pub(super) fn sender(&self) -> Option<&dyn Sender> {
        match self {
            Self::Command(sender) | Self::DryRun(sender) => Some(&**sender),
            Self::Fetched | Self::Adopted => None,
        }
    }

    pub(super) fn has_lost_its_sender(&self) -> bool {
        self.sender().is_some_and(Sender::has_left)
    }

    pub(super) fn is_fetched(&self) -> bool {
        matches!(self, Self::Fetched)
    }

    pub(super) fn eviction(&self) -> Eviction {
        match self {
            Self::Fetched => Eviction::Now,
            // A command that is refused must have changed nothing, so it evicts only after its commit.
            Self::Adopted | Self::Command(_) => Eviction::Deferred,
            Self::DryRun(_) => Eviction::Never,
        }
    }
}

/// What to do with a name that is stored with other bytes.
#[derive(Clone, Copy)]
pub(crate) enum Conflict {
    Keep,
    Replace,
    /// Replace, but leave a pinned tag, whose new image would not be whole.
    Refresh,
    /// Replace only this digest, and do not bring back a name that has gone.
    Swap(Digest),
    /// Fail, except for the kinds that may be replaced.
    Refuse {
        except: fn(Kind) -> bool,
    },
}

impl Conflict {
    /// Fails with the `incoming` names that this rule refuses.
    pub(crate) fn refuse<'k>(
        self,
        incoming: impl Iterator<Item = (&'k Key, Digest)>,
        stored: impl Fn(&Key) -> Option<Arc<Entry>>,
    ) -> Result<(), CacheError> {
        let Self::Refuse { except } = self else { return Ok(()) };
        let taken = incoming
            .filter(|(name, digest)| !except(name.kind()) && stored(name).is_some_and(|entry| entry.digest != *digest));
        let names: Vec<Key> = taken.map(|(name, _)| name.clone()).collect();
        if names.is_empty() { Ok(()) } else { Err(CacheError::Conflict(names)) }
    }

    pub(super) fn replaces(self, stored: &Entry) -> bool {
        match self {
            Self::Keep => false,
            Self::Replace | Self::Refuse { .. } => true,
            Self::Refresh => !(stored.pinned && stored.name.kind() == Kind::Tag),
            Self::Swap(digest) => stored.digest == digest,
        }
    }
}

/// What to do when a command would move a name from something whole to something that is not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Breakage {
    Refuse,
    /// The name stays where it is, and the rest is stored.
    KeepBack,
}
