//! Where `export` writes: one file, or numbered parts. One name means one bundle, so each form replaces the other.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use super::store;
use crate::bundle::{part_sums, parts};
use crate::model::{Digest, Hasher};

/// A file gets its name only when it is whole, so a failure leaves an earlier bundle as it was.
pub(super) struct Destination {
    path: PathBuf,
    way: Way,
}

enum Way {
    Stdout,
    /// A device, a pipe or a link must be written to, not replaced.
    InPlace,
    Renamed {
        from: PathBuf,
    },
}

fn temporary(path: &Path) -> PathBuf {
    parts::suffixed(path, ".part")
}

/// The files that writing a bundle called `whole` may replace or remove.
pub(super) fn files_at_stake(whole: &Path) -> Vec<PathBuf> {
    if store::is_standard_stream(whole) {
        return vec!["/dev/stdout".into()];
    }
    [whole.to_owned(), temporary(whole)].into_iter().chain(parts::existing(whole, 0)).collect()
}

impl Destination {
    pub(super) fn open(path: &Path) -> io::Result<(File, Self)> {
        let (file, way) = if store::is_standard_stream(path) {
            (io::stdout().as_fd().try_clone_to_owned()?.into(), Way::Stdout)
        } else if std::fs::symlink_metadata(path).is_ok_and(|found| !found.is_file()) {
            (File::options().write(true).create(true).truncate(false).open(path)?, Way::InPlace)
        } else {
            let from = temporary(path);
            (File::create(&from)?, Way::Renamed { from })
        };
        Ok((file, Self { path: path.to_owned(), way }))
    }

    /// All has been written to `file`. The medium may be pulled out next.
    fn close(&self, mut file: &File) -> io::Result<()> {
        match self.way {
            Way::InPlace if file.metadata()?.is_file() => file.set_len(file.stream_position()?),
            Way::Stdout | Way::InPlace => Ok(()),
            Way::Renamed { .. } => file.sync_all(),
        }
    }

    fn give_name(&self) -> io::Result<()> {
        match &self.way {
            Way::Renamed { from } => std::fs::rename(from, &self.path),
            Way::Stdout | Way::InPlace => Ok(()),
        }
    }

    /// Ends a bundle in one file, and deletes the parts of an earlier one.
    pub(super) fn finish_whole(self, file: &File) -> io::Result<()> {
        self.close(file)?;
        self.give_name()?;
        if matches!(self.way, Way::Stdout) {
            return Ok(());
        }
        remove_parts(&self.path, 0)?;
        remove_if_there(&part_sums::path_for(&self.path))
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        if let Way::Renamed { from } = &self.way {
            let _ = std::fs::remove_file(from);
        }
    }
}

/// A part that has been written, and has yet to get its name.
pub(super) struct WrittenPart {
    destination: Destination,
    digest: Digest,
}

/// Writes `input` as parts of at most `most` bytes.
pub(super) fn split(input: impl Read, whole: &Path, most: u64) -> io::Result<Vec<WrittenPart>> {
    let mut input = BufReader::with_capacity(256 << 10, input);
    let mut written = Vec::new();
    while !input.fill_buf()?.is_empty() {
        let (mut file, destination) = Destination::open(&parts::part(whole, written.len()))?;
        let mut hasher = Hasher::default();
        let mut part = input.by_ref().take(most);
        while let bytes @ [_, ..] = part.fill_buf()? {
            file.write_all(bytes)?;
            hasher.update(bytes);
            let count = bytes.len();
            part.consume(count);
        }
        destination.close(&file)?;
        written.push(WrittenPart { destination, digest: hasher.digest() });
    }
    Ok(written)
}

/// Ends a bundle in parts, and deletes what is left of an earlier one, which would be taken for it.
pub(super) fn finish_parts(written: &[WrittenPart], whole: &Path) -> io::Result<()> {
    let (mut file, sums) = Destination::open(&part_sums::path_for(whole))?;
    for WrittenPart { destination, digest } in written {
        // Without its directory, since the parts are checked where they are carried to.
        let name = destination.path.file_name().unwrap_or_default();
        writeln!(file, "{}", part_sums::checksum_line(*digest, name.as_ref()))?;
    }
    sums.close(&file)?;
    written.iter().try_for_each(|part| part.destination.give_name())?;
    sums.give_name()?;
    remove_parts(whole, written.len())?;
    remove_if_there(whole)
}

fn remove_parts(whole: &Path, first: usize) -> io::Result<()> {
    parts::existing(whole, first).try_for_each(fs_err::remove_file)
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    if path.is_file() { fs_err::remove_file(path) } else { Ok(()) }
}
