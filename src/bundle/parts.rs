//! A bundle as numbered files, for a file system that takes no large one.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub(crate) fn part(whole: &Path, number: usize) -> PathBuf {
    suffixed(whole, &format!(".{number:03}"))
}

pub(crate) fn suffixed(path: &Path, suffix: &str) -> PathBuf {
    [path.as_os_str(), suffix.as_ref()].join("".as_ref()).into()
}

pub(super) fn number_of(path: &Path) -> Option<usize> {
    let digits = path.extension()?.to_str()?;
    digits.parse().ok().filter(|number| format!("{number:03}") == digits)
}

/// The numbers of the parts that exist, in order.
fn numbers(whole: &Path) -> io::Result<Vec<usize>> {
    let directory = whole.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let names = std::fs::read_dir(directory)?.flatten().map(|entry| PathBuf::from(entry.file_name()));
    let mut numbers: Vec<_> =
        names.filter(|name| name.file_stem() == whole.file_name()).filter_map(|name| number_of(&name)).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// The parts of `whole` that exist, from the number `first` on.
pub(crate) fn existing(whole: &Path, first: usize) -> impl Iterator<Item = PathBuf> {
    let mut numbers = numbers(whole).unwrap_or_default();
    // Past a gap, a name such as site.2027 is no part.
    let unbroken = (first..first + numbers.len()).take_while(|number| numbers.binary_search(number).is_ok()).count();
    numbers.retain(|number| *number >= first && *number < (first + unbroken).max(100));
    numbers.into_iter().map(|number| part(whole, number)).filter(|path| path.is_file())
}

/// A bundle's start has the digest of its catalog, which covers all the rest.
fn starts_alike(whole: &Path, first_part: &Path) -> io::Result<bool> {
    const ENOUGH: u64 = 4 << 10;
    let start = |path: &Path, length: u64| {
        let mut bytes = Vec::new();
        File::open(path)?.take(length).read_to_end(&mut bytes)?;
        io::Result::Ok(bytes)
    };
    let of_part = start(first_part, ENOUGH)?;
    Ok(start(whole, of_part.len() as u64)? == of_part)
}

/// The parts of one bundle.
#[derive(Clone)]
pub(crate) struct Parts {
    /// The name that they would have if they were joined.
    pub(crate) whole: PathBuf,
    pub(crate) sizes: Vec<u64>,
    /// How many of them [`Self::join`] has begun to read.
    opened: Arc<AtomicUsize>,
}

impl Parts {
    /// `None` unless `path` is a part, or the name that `export` printed for them. Any part stands for all of them.
    pub(crate) fn find(path: &Path) -> io::Result<Option<Self>> {
        let first = part(path, 0);
        if path.is_file() && first.is_file() && !starts_alike(path, &first)? {
            let cause =
                format!("{} is a part of another bundle of that name; name the part, or delete it", first.display());
            return Err(io::Error::other(cause));
        }
        let has_parts = || numbers(path).is_ok_and(|numbers| numbers.first().is_some_and(|lowest| *lowest < 100));
        let path = if !path.exists() && has_parts() { &first } else { path };
        let whole = path.with_extension("");
        let Some(given) = number_of(path) else { return Ok(None) };
        let numbers = numbers(&whole)?;
        // A name such as site.2027 is no part. Without a first part, it is one only if it has a leading zero.
        if given >= 100 && numbers.first() != Some(&0) {
            return Ok(None);
        }
        let count = numbers.iter().enumerate().take_while(|(expected, found)| expected == *found).count();
        if count < numbers.len() || count <= given {
            return Err(io::Error::other(format!("the part {} is missing", part(&whole, count).display())));
        }
        let sizes = (0..count).map(|number| fs_err::metadata(part(&whole, number)).map(|found| found.len()));
        Ok(Some(Self { sizes: sizes.collect::<io::Result<_>>()?, whole, opened: Arc::default() }))
    }

    pub(crate) fn join(&self, out: &mut impl io::Write) -> io::Result<()> {
        for number in 0..self.sizes.len() {
            self.opened.store(number + 1, Ordering::Relaxed);
            let file = fs_err::File::open(part(&self.whole, number))?;
            io::copy(&mut io::BufReader::with_capacity(256 << 10, file), out)?;
        }
        Ok(())
    }

    pub(crate) fn opened(&self) -> usize {
        self.opened.load(Ordering::Relaxed)
    }

    /// Whether the last part ends in zeros, as a tar does.
    pub(crate) fn seem_to_end(&self) -> bool {
        let Some((number, size)) = self.sizes.iter().copied().enumerate().next_back() else { return false };
        let length = size.min(1024);
        let mut end = vec![1; crate::model::to_usize(length)];
        let read = File::open(part(&self.whole, number)).and_then(|file| file.read_exact_at(&mut end, size - length));
        read.is_ok() && end.iter().all(|byte| *byte == 0)
    }
}
