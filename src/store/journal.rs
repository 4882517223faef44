//! `names.log` and `names.copy`: a line for each change to the names, as `CRC32 JSON`.
//!
//! Both files get the same numbered lines, so either fills the other's gaps. A change counts once its whole line is
//! durable in `names.log`. The copy is left to the kernel's writeback, since it is needed only after damage.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Layout, Record};
use crate::model::Key;

/// Rewriting a journal shorter than this saves nothing worth the work.
const SMALL: u64 = 1_000;

/// A change of more names than this takes much memory to replay, so the journal is rewritten after it.
const LARGE_CHANGE: u64 = 5_000;

/// It owns its records when it is read, and borrows them when it is written.
#[derive(Serialize, Deserialize)]
pub(super) struct Change<R = Record> {
    #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
    pub(super) put: Vec<R>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) remove: Vec<Key>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) used: Vec<(Key, u64)>,
}

impl<R> Change<R> {
    fn weight(&self) -> u64 {
        (self.put.len() + self.remove.len() + self.used.len()) as u64
    }
}

#[derive(Serialize)]
struct Line<'a> {
    /// Comes first, so that it can be read without parsing the rest.
    n: u64,
    /// No earlier line is needed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    first: bool,
    #[serde(flatten)]
    change: &'a Change<&'a Record>,
}

impl Line<'_> {
    /// Returns its length. It is spelled twice, once for its checksum, so that an import's long line is never held.
    fn write_to(&self, out: &mut dyn Write) -> io::Result<u64> {
        let mut sum = Checksum::default();
        serde_json::to_writer(&mut sum, self)?;
        let start = format!("{:08x} ", sum.crc.finalize());
        out.write_all(start.as_bytes())?;
        serde_json::to_writer(&mut *out, self)?;
        out.write_all(b"\n")?;
        Ok(start.len() as u64 + sum.length + 1)
    }
}

#[derive(Default)]
struct Checksum {
    crc: crc32fast::Hasher,
    length: u64,
}

impl Write for Checksum {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.crc.update(bytes);
        self.length += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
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
        let log_file = layout.open_or_create(&log_path)?;
        let copy_file = layout.open_or_create(&copy_path)?;
        super::layout::sync_directory(layout.root())?;
        let mut log = Reader::new(&log_file)?;
        let mut copy = Reader::new(&copy_file)?;
        // The first release numbers no line and knows of no copy, so after it has rewritten the log the copy is stale.
        let is_unnumbered = log.number == Some(UNNUMBERED);
        while is_unnumbered && copy.number.is_some() {
            copy.advance()?;
        }
        let Merged { last_number, weight, restored, differ, mut has_gap } = merge(&mut log, &mut copy, &mut apply)?;
        let copy_could_not_help = is_unnumbered || (restored == 0 && (copy.damaged > 0 || copy.length == 0));
        has_gap |= log.damaged > 0 && copy_could_not_help;
        if restored > 0 || (log.damaged > 0 && !has_gap) {
            let path = log_path.display();
            tracing::warn!("{path} is damaged or incomplete; restored {restored} changes from names.copy");
        } else if copy.damaged > 0 {
            tracing::warn!("{} is damaged, and is written again from names.log", copy_path.display());
        }
        let needs_repair = differ || has_gap || log.damaged + copy.damaged > 0;
        let files = [
            JournalFile { length: log.length, path: log_path, file: log_file },
            JournalFile { length: copy.length, path: copy_path, file: copy_file },
        ];
        let journal = Self { files, last_number, weight, needs_repair };
        // A crash may have cut the last line short, and then nobody was told that it counts.
        journal.drop_partial_line();
        Ok((journal, has_gap))
    }

    pub(super) fn append(&mut self, change: &Change<&Record>) -> io::Result<()> {
        if !self.needs_repair
            && let Some(changed) = self.files.iter().find(|file| !file.is_as_written())
        {
            tracing::warn!("{} was deleted or changed from outside, and is written again", changed.path.display());
            self.needs_repair = true;
        }
        if change.weight() == 0 {
            return Ok(());
        }
        let line = Line { n: self.last_number + 1, first: self.weight == 0, change };
        let length = self.write_to_both(&line).map_err(|error| {
            self.drop_partial_line();
            io::Error::new(error.kind(), format!("cannot write names.log: {error}"))
        })?;
        for journal in &mut self.files {
            journal.length += length;
        }
        self.last_number += 1;
        self.weight += change.weight();
        self.needs_repair |= change.weight() > LARGE_CHANGE;
        Ok(())
    }

    fn write_to_both(&self, line: &Line<'_>) -> io::Result<u64> {
        let [log, copy] = &self.files;
        log.write(line)?;
        let length = copy.write(line)?;
        log.file.sync_data()?;
        Ok(length)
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
            let mut length = 0;
            let mut count = 0;
            journal.file = layout.replace(&journal.path, |out| {
                for record in records() {
                    count += 1;
                    let change = &Change { put: vec![&record], remove: Vec::new(), used: Vec::new() };
                    length += Line { n: base + count, first: count == 1, change }.write_to(out)?;
                }
                Ok(())
            })?;
            journal.length = length;
            self.last_number = base + count;
            self.weight = count;
        }
        self.needs_repair = false;
        Ok(())
    }
}

impl JournalFile {
    /// Writes `line` after the last whole one, and returns its length.
    fn write(&self, line: &Line<'_>) -> io::Result<u64> {
        let mut out = BufWriter::new(&self.file);
        out.seek(SeekFrom::Start(self.length))?;
        let length = line.write_to(&mut out)?;
        out.flush()?;
        Ok(length)
    }

    fn is_as_written(&self) -> bool {
        self.file.metadata().is_ok_and(|now| now.nlink() > 0 && now.len() == self.length)
    }
}

/// What reading both files side by side has found.
#[derive(Default)]
struct Merged {
    last_number: u64,
    weight: u64,
    /// How many changes only the copy had.
    restored: u64,
    differ: bool,
    has_gap: bool,
}

/// Applies each line that either file has, once and in order.
fn merge(log: &mut Reader<'_>, copy: &mut Reader<'_>, mut apply: impl FnMut(Change)) -> io::Result<Merged> {
    let mut merged = Merged::default();
    while let Some(number) = log.number.into_iter().chain(copy.number).min() {
        let in_log = log.number == Some(number);
        let in_copy = copy.number == Some(number);
        merged.differ |= in_log != in_copy;
        if !in_log && !log.is_at_first_line() {
            merged.restored += 1;
        }
        let (json, is_first) =
            if in_log { (log.json(), log.is_at_first_line()) } else { (copy.json(), copy.is_at_first_line()) };
        if number != UNNUMBERED {
            merged.has_gap |= number != merged.last_number + 1 && !is_first;
            merged.last_number = number;
        }
        match serde_json::from_slice::<Change>(json) {
            Ok(change) => {
                merged.weight += change.weight();
                apply(change);
            }
            Err(_) => merged.has_gap = true,
        }
        if in_log {
            log.advance()?;
        }
        if in_copy {
            copy.advance()?;
        }
    }
    Ok(merged)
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
        reader.advance()?;
        Ok(reader)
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
