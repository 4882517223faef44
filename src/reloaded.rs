//! A value that comes from files, and follows them when they change, as they do when a secret is rotated.
//!
//! Its owner decides when to look, and what to do about a change that cannot be used.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use crate::input::InputError;
use crate::model::Digest;

type ParseError = Box<dyn std::error::Error + Send + Sync>;
type Reader = fn(&Path) -> Result<Vec<u8>, InputError>;
type Parser<T, const FILES: usize> = Box<dyn Fn(&[Vec<u8>; FILES]) -> Result<T, ParseError> + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum LoadError {
    #[error(transparent)]
    Unreadable(#[from] InputError),
    #[error(transparent)]
    Invalid(ParseError),
}

pub(crate) enum Change<T> {
    None,
    /// It is not in use until it is given to [`Reloaded::replace`].
    Parsed(T),
    Failed(LoadError),
}

pub(crate) struct Reloaded<T, const FILES: usize = 1> {
    paths: [PathBuf; FILES],
    read: Reader,
    parse: Parser<T, FILES>,
    /// Apart from `seen`, so that nobody who needs the value waits for the disk.
    value: RwLock<Arc<T>>,
    seen: Mutex<Seen<FILES>>,
}

/// What the last look found. Contents are compared, since Kubernetes swaps links and keeps no times.
#[derive(PartialEq, Eq)]
enum Seen<const FILES: usize> {
    Contents([Digest; FILES]),
    Unreadable,
}

impl<const FILES: usize> Seen<FILES> {
    fn of(contents: &[Vec<u8>; FILES]) -> Self {
        Self::Contents(contents.each_ref().map(|content| Digest::of(content)))
    }
}

impl<T, const FILES: usize> Reloaded<T, FILES> {
    pub(crate) fn load<E: Into<ParseError>>(
        paths: [PathBuf; FILES],
        read: Reader,
        parse: impl Fn(&[Vec<u8>; FILES]) -> Result<T, E> + Send + Sync + 'static,
    ) -> Result<Self, LoadError> {
        let parse: Parser<T, FILES> = Box::new(move |contents| parse(contents).map_err(Into::into));
        let contents = read_all(&paths, read)?;
        let value = parse(&contents).map_err(LoadError::Invalid)?;
        Ok(Self { paths, read, parse, value: RwLock::new(Arc::new(value)), seen: Mutex::new(Seen::of(&contents)) })
    }

    pub(crate) fn paths(&self) -> &[PathBuf; FILES] {
        &self.paths
    }

    pub(crate) fn current(&self) -> Arc<T> {
        Arc::clone(&self.value.read())
    }

    /// Reads the files again. Each change is reported once, so a broken file makes one warning.
    pub(crate) fn look_for_change(&self) -> Change<T> {
        let mut seen = self.seen.lock();
        let contents = read_all(&self.paths, self.read);
        let found = contents.as_ref().map_or(Seen::Unreadable, Seen::of);
        if found == *seen {
            return Change::None;
        }
        *seen = found;
        let contents = match contents {
            Ok(contents) => contents,
            Err(error) => return Change::Failed(error.into()),
        };
        match (self.parse)(&contents) {
            Ok(value) => Change::Parsed(value),
            Err(error) => Change::Failed(LoadError::Invalid(error)),
        }
    }

    pub(crate) fn replace(&self, value: T) {
        *self.value.write() = Arc::new(value);
    }
}

fn read_all<const FILES: usize>(paths: &[PathBuf; FILES], read: Reader) -> Result<[Vec<u8>; FILES], InputError> {
    let mut contents = [const { Vec::new() }; FILES];
    for (content, path) in contents.iter_mut().zip(paths) {
        *content = read(path)?;
    }
    Ok(contents)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_change_is_reported_once_and_the_value_stays_until_it_is_replaced() {
        let directory = tempfile::tempdir().expect("a directory");
        let path = directory.path().join("number");
        let write = |text| std::fs::write(&path, text).expect("a file");
        let parse = |[content]: &[Vec<u8>; 1]| String::from_utf8_lossy(content).parse::<u32>();
        write("1");
        let number = Reloaded::load([path.clone()], crate::input::read_secrets, parse).expect("a number");
        assert!(matches!(number.look_for_change(), Change::None));

        write("two");
        assert!(matches!(number.look_for_change(), Change::Failed(LoadError::Invalid(_))));
        assert!(matches!(number.look_for_change(), Change::None));

        std::fs::remove_file(&path).expect("a file");
        assert!(matches!(number.look_for_change(), Change::Failed(LoadError::Unreadable(_))));
        assert!(matches!(number.look_for_change(), Change::None));

        write("3");
        assert!(matches!(number.look_for_change(), Change::Parsed(3)));
        assert_eq!(*number.current(), 1);
        number.replace(3);
        assert_eq!(*number.current(), 3);
    }
}
