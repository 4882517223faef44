//! The room on the volume, which may be less than the quota leaves.

use std::io;

use super::{Layout, StoreError};

/// Without it a file could fit to the byte, and then fail for want of room for its name.
const MOST_SPARE: u64 = 256 << 10;

#[derive(Clone, Copy)]
pub(super) struct Volume {
    pub(super) free: u64,
    /// What stays free for the journal, directories and part-filled blocks.
    spare: u64,
}

impl Volume {
    pub(super) fn of(layout: &Layout) -> io::Result<Self> {
        Ok(match layout.volume()? {
            // Some network file systems report no size at all.
            (0, _) => Self { free: u64::MAX, spare: 0 },
            (size, free) => Self { free, spare: MOST_SPARE.min(size / 64) },
        })
    }

    /// How much must be deleted before `bytes` can be written.
    pub(super) fn shortfall(self, bytes: u64) -> u64 {
        bytes.saturating_add(self.spare).saturating_sub(self.free)
    }

    /// Fails unless deleting `removable` bytes would make room for `needed`, and for what others have yet to write.
    pub(super) fn check(self, needed: u64, unwritten: u64, removable: u64) -> Result<(), StoreError> {
        if needed > 0 && self.shortfall(needed.saturating_add(unwritten)) > removable {
            return Err(StoreError::DiskFull { needed, free: self.free.saturating_sub(unwritten + self.spare) });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Volume;

    #[test]
    fn what_others_have_yet_to_write_and_the_spare_room_are_not_free() {
        let volume = Volume { free: 30, spare: 5 };
        assert_eq!([25, 40].map(|bytes| volume.shortfall(bytes)), [0, 15]);
        assert!(volume.check(20, 45, 40).is_ok());
        assert!(volume.check(21, 45, 40).is_err());
    }
}
