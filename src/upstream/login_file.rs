//! A file of logins, which is looked at again when a login is needed.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::input;
use crate::reloaded::{Change, LoadError, Reloaded};

const INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
#[error("cannot use the {what} {path}: {cause}{}", advice(.cause))]
pub(crate) struct LoginFileError {
    what: &'static str,
    path: PathBuf,
    cause: LoadError,
}

fn advice(cause: &LoadError) -> &'static str {
    match cause {
        LoadError::Unreadable(_) => "; give a readable text file",
        // The parser gives its own.
        LoadError::Invalid(_) => "",
    }
}

pub(super) struct LoginFile<T> {
    what: &'static str,
    logins: Reloaded<T>,
    read_at: Mutex<Instant>,
}

impl<T: 'static> LoginFile<T> {
    pub(super) fn load<E: Into<Box<dyn std::error::Error + Send + Sync>> + 'static>(
        path: &Path,
        what: &'static str,
        parse: fn(&[u8]) -> Result<T, E>,
    ) -> Result<Arc<Self>, LoginFileError> {
        let logins = Reloaded::load([path.to_owned()], input::read_secrets, move |[content]| parse(content))
            .map_err(|cause| LoginFileError { what, path: path.to_owned(), cause })?;
        Ok(Arc::new(Self { what, logins, read_at: Mutex::new(Instant::now()) }))
    }

    pub(super) fn current(&self) -> Arc<T> {
        let mut read_at = self.read_at.lock();
        if read_at.elapsed() >= INTERVAL {
            self.reload();
            *read_at = Instant::now();
        }
        self.logins.current()
    }

    fn reload(&self) {
        match self.logins.look_for_change() {
            Change::None => {}
            Change::Parsed(logins) => self.logins.replace(logins),
            Change::Failed(cause) => {
                let [path] = self.logins.paths().clone();
                tracing::warn!("keeping the last logins: {}", LoginFileError { what: self.what, path, cause });
            }
        }
    }
}
