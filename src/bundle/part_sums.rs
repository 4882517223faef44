//! `BUNDLE-parts.sha256`, which tells which part is damaged. Anyone can write one, so no verdict depends on it.

use std::collections::BTreeMap;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use super::parts::{number_of, part, suffixed};
use crate::input;
use crate::model::{Digest, Hasher};

const LARGEST_FILE: u64 = 64 * input::MIB;

/// By the part's number, so that a bundle may be renamed.
pub(crate) struct PartSums(BTreeMap<usize, Digest>);

#[derive(derive_more::Display)]
pub(crate) enum PartFault {
    #[display("is missing; copy it")]
    Missing,
    #[display("is cut short; copy it again")]
    CutShort,
    #[display("is damaged; copy it again")]
    Damaged,
    /// The last part may have any size.
    #[display("is damaged or cut short; copy it again")]
    DamagedOrCutShort,
    #[display("has the bytes of the part .{_0:03}; they were swapped, so name them back")]
    Swapped(usize),
    #[display("is left from another export; delete it")]
    Unlisted,
    #[display("cannot be read ({_0}); copy it again")]
    Unreadable(io::Error),
}

pub(crate) fn path_for(whole: &Path) -> PathBuf {
    suffixed(whole, "-parts.sha256")
}

/// As `sha256sum` prints it, so that `sha256sum -c` reads it.
pub(crate) fn checksum_line(digest: Digest, path: &Path) -> String {
    let name = path.display().to_string();
    let escaped = name.replace('\\', "\\\\").replace('\n', "\\n");
    let mark = if escaped == name { "" } else { "\\" };
    format!("{mark}{}  {escaped}", digest.hex())
}

impl PartSums {
    /// `None` if there is no such file, or no line of it is about a part.
    pub(crate) fn read(whole: &Path) -> Option<Self> {
        let text = input::read_text(&path_for(whole), LARGEST_FILE).ok()?;
        let entry = |line: &str| {
            let (digits, name) = line.trim().trim_start_matches('\\').split_once(char::is_whitespace)?;
            Some((number_of(Path::new(name))?, Digest::from_hex(digits)?))
        };
        let sums: BTreeMap<usize, Digest> = text.lines().filter_map(entry).collect();
        (!sums.is_empty()).then_some(Self(sums))
    }

    pub(crate) fn count(&self) -> usize {
        self.0.keys().next_back().map_or(0, |last| last.saturating_add(1))
    }

    /// The numbers that it has a line for.
    pub(crate) fn numbers(&self) -> impl Iterator<Item = usize> {
        self.0.keys().copied()
    }

    /// Reads all of one part. `full_size` is that of every part but the last.
    pub(crate) fn check(&self, whole: &Path, number: usize, full_size: u64) -> Result<(), PartFault> {
        let Some(expected) = self.0.get(&number) else {
            return if number < self.count() { Ok(()) } else { Err(PartFault::Unlisted) };
        };
        let mut hasher = Hasher::default();
        let read = std::fs::File::open(part(whole, number))
            .and_then(|file| io::copy(&mut BufReader::with_capacity(256 << 10, file), &mut hasher));
        let found = hasher.digest();
        match read {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(PartFault::Missing),
            Err(error) => Err(PartFault::Unreadable(error)),
            Ok(_) if found == *expected => Ok(()),
            Ok(size) => Err(match self.0.iter().find(|(_, sum)| **sum == found) {
                Some((other, _)) => PartFault::Swapped(*other),
                None if number + 1 == self.count() => PartFault::DamagedOrCutShort,
                None if size < full_size => PartFault::CutShort,
                None => PartFault::Damaged,
            }),
        }
    }
}
