//! A file of secrets that is read again when it changes, as it does when a password is rotated.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::model::{Digest, text};

const INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Reloaded<T> {
    path: PathBuf,
    what: &'static str,
    parse: fn(&[u8]) -> Result<T, String>,
    state: Mutex<State<T>>,
}

struct State<T> {
    value: Arc<T>,
    /// Of the contents, since Kubernetes swaps links and keeps no times. `None` if they could not be read.
    digest: Option<Digest>,
    read_at: Instant,
}

impl<T> Reloaded<T> {
    pub(super) fn load(
        path: &Path,
        what: &'static str,
        parse: fn(&[u8]) -> Result<T, String>,
    ) -> Result<Arc<Self>, String> {
        let unusable = |cause| format!("cannot use the {what} {}: {cause}", path.display());
        let content = read(path).map_err(unusable)?;
        let value = Arc::new(parse(&content).map_err(unusable)?);
        let state = Mutex::new(State { value, digest: Some(Digest::of(&content)), read_at: Instant::now() });
        Ok(Arc::new(Self { path: path.to_owned(), what, parse, state }))
    }

    pub(super) fn current(&self) -> Arc<T> {
        let mut state = self.state.lock();
        if state.read_at.elapsed() >= INTERVAL {
            let content = read(&self.path);
            let digest = content.as_deref().ok().map(Digest::of);
            state.read_at = Instant::now();
            if std::mem::replace(&mut state.digest, digest) != digest {
                match content.and_then(|content| (self.parse)(&content)) {
                    Ok(value) => state.value = Arc::new(value),
                    Err(cause) => tracing::warn!(
                        "keeping the last logins: cannot use the {} {}: {cause}",
                        self.what,
                        self.path.display()
                    ),
                }
            }
        }
        Arc::clone(&state.value)
    }
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    text::read_secrets(path).map_err(|error| format!("{error}; give a readable text file"))
}
