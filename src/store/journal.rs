//! `names.log`: a line for each change to the names, as `CRC32 JSON`. A change counts once its whole line is on disk.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use super::{Layout, Record};
use crate::model::Key;

/// Rewriting a journal shorter than this saves nothing worth the work.
const SMALL: u64 = 1_000;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Change {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) put: Vec<Record>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) remove: Vec<Key>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) used: Vec<(Key, u64)>,
}

impl Change {
    fn weight(&self) -> u64 {
        (self.put.len() + self.remove.len() + self.used.len()) as u64
    }

    fn to_line(&self) -> io::Result<Vec<u8>> {
        let json = serde_json::to_string(self)?;
        Ok(format!("{:08x} {json}\n", crc32fast::hash(json.as_bytes())).into_bytes())
    }

    fn from_line(line: &[u8]) -> Option<Self> {
        let (crc, json) = str::from_utf8(line).ok()?.split_once(' ')?;
        (u32::from_str_radix(crc, 16).ok()? == crc32fast::hash(json.as_bytes()))
            .then(|| serde_json::from_str(json).ok())?
    }
}

pub(super) struct Journal {
    file: File,
    /// Where the last whole line ends.
    length: u64,
    /// How many records, removals and uses it holds.
    weight: u64,
}

impl Journal {
    /// Hands over each change in order. Also returns the number of damaged lines, which are passed over.
    pub(super) fn replay(layout: &Layout, mut apply: impl FnMut(Change)) -> io::Result<(Self, usize)> {
        let file = layout.open_or_create(&layout.journal())?;
        super::layout::sync_directory(layout.root())?;
        let (mut length, mut weight, mut damaged) = (0, 0, 0);
        let mut reader = BufReader::with_capacity(1 << 16, &file);
        let mut line = Vec::new();
        while reader.read_until(b'\n', &mut line)? > 0 {
            let Some(whole) = line.strip_suffix(b"\n") else {
                // A crash cut it short, so nobody was told that it counts.
                file.set_len(length)?;
                break;
            };
            match Change::from_line(whole) {
                Some(change) => {
                    weight += change.weight();
                    apply(change);
                }
                None => damaged += 1,
            }
            length += line.len() as u64;
            line.clear();
        }
        Ok((Self { file, length, weight }, damaged))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub(super) fn append(&mut self, change: &Change) -> io::Result<()> {
        if change.weight() == 0 {
            return Ok(());
        }
        let line = change.to_line()?;
        if let Err(error) = self.file.write_all_at(&line, self.length).and_then(|()| self.file.sync_data()) {
            let _ = self.file.set_len(self.length);
            return Err(io::Error::new(error.kind(), format!("cannot write names.log: {error}")));
        }
        self.length += line.len() as u64;
        self.weight += change.weight();
        Ok(())
    }

    pub(super) fn is_mostly_outdated(&self, live_records: u64) -> bool {
        self.weight > SMALL + 2 * live_records
    }

    /// Replaces the history with its result.
    pub(super) fn rewrite(&mut self, layout: &Layout, records: impl Iterator<Item = Record>) -> io::Result<()> {
        let (mut length, mut weight) = (0, 0);
        let file = layout.replace(&layout.journal(), |out: &mut dyn Write| {
            for record in records {
                let line = Change { put: vec![record], ..Change::default() }.to_line()?;
                out.write_all(&line)?;
                length += line.len() as u64;
                weight += 1;
            }
            Ok(())
        })?;
        *self = Self { file, length, weight };
        Ok(())
    }
}
