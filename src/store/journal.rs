//! `names.log` and `names.copy`: a line for each change to the names, as `CRC32 JSON`.
//!
//! Both files get the same numbered lines, so either fills the other's gaps. A change counts once its whole line is
//! durable in `names.log`. The copy is left to the kernel's writeback, since it is needed only after damage.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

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

#[derive(Serialize)]
struct Line<'a> {
    /// Comes first, so that it can be read without parsing the rest.
    n: u64,
    /// No earlier line is needed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    first: bool,
    #[serde(flatten)]
    change: &'a Change,
}

impl Change {
    fn weight(&self) -> u64 {
        (self.put.len() + self.remove.len() + self.used.len()) as u64
    }

    fn to_line(&self, n: u64, first: bool) -> io::Result<Vec<u8>> {
        let json = serde_json::to_string(&Line { n, first, change: self })?;
        Ok(format!("{:08x} {json}\n", crc32fast::hash(json.as_bytes())).into_bytes())
    }
}

pub(super) struct Journal {
    /// `names.log`, then its copy.
    files: [JournalFile; 2],
    last_number: u64,
    /// How many records, removals and uses it holds.
    weight: u64,
    needs_repair: bool,
}

struct JournalFile {
    path: PathBuf,
    file: File,
    /// Where the last whole line ends.
    length: u64,
}

impl Journal {
    /// Hands over each change in order. Also returns whether any change is in neither file.
    pub(super) fn replay(layout: &Layout, mut apply: impl FnMut(Change)) -> io::Result<(Self, bool)> {
        let [log_path, copy_path] = layout.journals();
        let (log_file, copy_file) = (layout.open_or_create(&log_path)?, layout.open_or_create(&copy_path)?);
        super::layout::sync_directory(layout.root())?;
        let (mut log, mut copy) = (Reader::new(&log_file)?, Reader::new(&copy_file)?);
        // The first release numbers no line and knows of no copy, so after it has rewritten the log the copy is stale.
        let is_unnumbered = log.number == Some(UNNUMBERED);
        while is_unnumbered && copy.number.is_some() {
            copy.advance()?;
        }
        let (mut last_number, mut weight, mut restored, mut differ, mut has_gap) = (0, 0, 0, false, false);
        while let Some(number) = log.number.into_iter().chain(copy.number).min() {
            let (in_log, in_copy) = (log.number == Some(number), copy.number == Some(number));
            differ |= in_log != in_copy;
            restored += u64::from(!in_log && !log.is_at_first_line());
            let reader = if in_log { &log } else { &copy };
            has_gap |= number != UNNUMBERED && number != last_number + 1 && !reader.is_at_first_line();
            last_number = if number == UNNUMBERED { last_number } else { number };
            match serde_json::from_slice::<Change>(reader.json()) {
                Ok(change) => {
                    weight += change.weight();
                    apply(change);
                }
                Err(_) => has_gap = true,
            }
            for (reader, _) in [(&mut log, in_log), (&mut copy, in_copy)].into_iter().filter(|(_, has)| *has) {
                reader.advance()?;
            }
        }
        has_gap |= log.damaged > 0 && (is_unnumbered || (restored == 0 && (copy.damaged > 0 || copy.length == 0)));
        if restored > 0 || (log.damaged > 0 && !has_gap) {
            let path = log_path.display();
            tracing::warn!("{path} is damaged or incomplete; restored {restored} changes from names.copy");
        } else if copy.damaged > 0 {
            tracing::warn!("{} is damaged, and is written again from names.log", copy_path.display());
        }
        let needs_repair = differ || has_gap || log.damaged + copy.damaged > 0;
        let (log_length, copy_length) = (log.length, copy.length);
        let parts = [(log_length, log_path, log_file), (copy_length, copy_path, copy_file)];
        let files = parts.map(|(length, path, file)| JournalFile { path, file, length });
        let journal = Self { files, last_number, weight, needs_repair };
        // A crash may have cut the last line short, and then nobody was told that it counts.
        journal.drop_partial_line();
        Ok((journal, has_gap))
    }

    pub(super) fn append(&mut self, change: &Change) -> io::Result<()> {
        if !self.needs_repair
            && let Some(changed) = self.files.iter().find(|file| !file.is_as_written())
        {
            tracing::warn!("{} was deleted or changed from outside, and is written again", changed.path.display());
            self.needs_repair = true;
        }
        if change.weight() == 0 {
            return Ok(());
        }
        let line = change.to_line(self.last_number + 1, self.weight == 0)?;
        let written = self.files.iter().try_for_each(|journal| journal.file.write_all_at(&line, journal.length));
        if let Err(error) = written.and_then(|()| self.files[0].file.sync_data()) {
            self.drop_partial_line();
            return Err(io::Error::new(error.kind(), format!("cannot write names.log: {error}")));
        }
        self.files.iter_mut().for_each(|journal| journal.length += line.len() as u64);
        self.last_number += 1;
        self.weight += change.weight();
        Ok(())
    }

    fn drop_partial_line(&self) {
        for journal in &self.files {
            let _ = journal.file.set_len(journal.length);
        }
    }

    pub(super) fn needs_rewrite(&self, live_records: u64) -> bool {
        self.needs_repair || self.weight > SMALL + 2 * live_records
    }

    /// Replaces the history with its result.
    pub(super) fn rewrite<I: Iterator<Item = Record>>(
        &mut self,
        layout: &Layout,
        records: impl Fn() -> I,
    ) -> io::Result<()> {
        let base = self.last_number;
        // Stays set if only the first file can be written.
        self.needs_repair = true;
        for journal in &mut self.files {
            let (mut length, mut count) = (0, 0);
            journal.file = layout.replace(&journal.path, |out| {
                for record in records() {
                    count += 1;
                    let line = Change { put: vec![record], ..Change::default() }.to_line(base + count, count == 1)?;
                    length += line.len() as u64;
                    out.write_all(&line)?;
                }
                Ok(())
            })?;
            (journal.length, self.last_number, self.weight) = (length, base + count, count);
        }
        self.needs_repair = false;
        Ok(())
    }
}

impl JournalFile {
    fn is_as_written(&self) -> bool {
        self.file.metadata().is_ok_and(|now| now.nlink() > 0 && now.len() == self.length)
    }
}

/// Sorts the lines of a release that numbers none after all others.
const UNNUMBERED: u64 = u64::MAX;

/// Steps through the sound lines of one file.
struct Reader<'a> {
    input: BufReader<&'a File>,
    line: Vec<u8>,
    /// Of the current line. `None` at the end.
    number: Option<u64>,
    length: u64,
    damaged: u64,
}

impl<'a> Reader<'a> {
    fn new(file: &'a File) -> io::Result<Self> {
        let input = BufReader::with_capacity(1 << 16, file);
        let mut reader = Self { input, line: Vec::new(), number: None, length: 0, damaged: 0 };
        reader.advance().map(|()| reader)
    }

    fn advance(&mut self) -> io::Result<()> {
        self.number = None;
        while self.number.is_none() {
            self.line.clear();
            self.input.read_until(b'\n', &mut self.line)?;
            if self.line.pop() != Some(b'\n') {
                break;
            }
            self.length += self.line.len() as u64 + 1;
            self.number = self.checked_number();
            self.damaged += u64::from(self.number.is_none());
        }
        Ok(())
    }

    fn checked_number(&self) -> Option<u64> {
        let (crc, json) = str::from_utf8(&self.line).ok()?.split_once(' ')?;
        if crc.len() != 8 || u32::from_str_radix(crc, 16).ok()? != crc32fast::hash(json.as_bytes()) {
            return None;
        }
        match json.strip_prefix("{\"n\":") {
            Some(rest) => rest.split_once(',')?.0.parse().ok(),
            None => Some(UNNUMBERED),
        }
    }

    fn json(&self) -> &[u8] {
        &self.line[9..]
    }

    fn is_at_first_line(&self) -> bool {
        self.number.is_some() && self.json().split(|byte| *byte == b',').nth(1) == Some(b"\"first\":true")
    }
}
