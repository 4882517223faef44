//! Basic authentication against an htpasswd file. A password costs one bcrypt, not one for each request.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::header::{AUTHORIZATION, HeaderMap};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;

use crate::input;
use crate::model::{Digest, Hasher};
use crate::reloaded::{Change, LoadError, Reloaded};

/// Anyone can make up wrong passwords, so only this many are remembered.
const MOST_REMEMBERED: usize = 4_096;

/// bcrypt ignores any more, so a longer password would pass with a wrong end.
const LONGEST_PASSWORD: usize = 72;

/// A file is briefly empty or absent while some tools rewrite it.
const EMPTY_FILE_GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("cannot use the password file {path}: {fault}; make it with: htpasswd -B")]
pub(crate) struct PasswordFileError {
    path: PathBuf,
    fault: Fault,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Unreadable(LoadError),
    #[error(transparent)]
    Line(BadLine),
    #[error("it has no user")]
    NoUser,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
enum BadLine {
    #[error("line {0} is not text; save the file as UTF-8")]
    NotText(usize),
    #[error("line {0} is not a user and a bcrypt hash")]
    NotAUser(usize),
}

pub(super) struct Passwords {
    users: Reloaded<Users>,
    /// Set while the file has no usable line and the earlier users are still admitted.
    empty_since: Mutex<Option<Instant>>,
    /// Allows one bcrypt at a time, so that guessing cannot take the cores from transfers.
    checks: Arc<Semaphore>,
}

struct Users {
    hashes: HashMap<Vec<u8>, String>,
    bad_lines: Vec<BadLine>,
    salt: u128,
    /// Results of earlier checks, by salted digest of the header so that no password stays in memory.
    results: RwLock<HashMap<Digest, bool>>,
}

/// Returns the user and password of a request as bytes. `headers::Basic` would refuse those that are not UTF-8.
pub(super) fn credentials(headers: &HeaderMap) -> Option<(Vec<u8>, Vec<u8>)> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let colon = pair.iter().position(|byte| *byte == b':')?;
    Some((pair[..colon].to_vec(), pair[colon + 1..].to_vec()))
}

impl Passwords {
    pub(super) fn load(path: &Path) -> Result<Self, PasswordFileError> {
        let unusable = |fault| PasswordFileError { path: path.to_owned(), fault };
        let users = Reloaded::load([path.to_owned()], input::read_exactly, |[content]| {
            Ok::<_, Infallible>(Users::parse(content))
        })
        .map_err(|cause| unusable(Fault::Unreadable(cause)))?;
        let first = users.current();
        if let Some(line) = first.bad_lines.first() {
            return Err(unusable(Fault::Line(*line)));
        }
        if first.hashes.is_empty() {
            return Err(unusable(Fault::NoUser));
        }
        Ok(Self { users, empty_since: Mutex::default(), checks: Arc::new(Semaphore::new(1)) })
    }

    /// Usable lines take effect whatever else the file holds, so that a deleted user is always refused.
    pub(super) fn reload(&self) {
        let [path] = self.users.paths();
        let path = path.display();
        let warn = |fault: Fault| tracing::warn!("in the password file {path}: {fault}; make it with: htpasswd -B");
        let mut empty_since = self.empty_since.lock();
        match self.users.look_for_change() {
            Change::None => {}
            Change::Failed(cause) => {
                warn(Fault::Unreadable(cause));
                empty_since.get_or_insert_with(Instant::now);
            }
            Change::Parsed(users) => {
                for line in &users.bad_lines {
                    warn(Fault::Line(*line));
                }
                if users.hashes.is_empty() {
                    empty_since.get_or_insert_with(Instant::now);
                } else {
                    *empty_since = None;
                    self.users.replace(users);
                    tracing::info!("reloaded {path}");
                }
            }
        }
        if empty_since.is_some_and(|since| since.elapsed() >= EMPTY_FILE_GRACE) {
            *empty_since = None;
            self.users.replace(Users::nobody());
            tracing::warn!(
                "the password file {path} has no usable line, so nobody is admitted; add one with: htpasswd -B"
            );
        }
    }

    pub(super) async fn verify(&self, headers: &HeaderMap) -> bool {
        let Some(header) = headers.get(AUTHORIZATION) else { return false };
        let users = self.users.current();
        let mut hasher = Hasher::default();
        hasher.update(&users.salt.to_le_bytes());
        hasher.update(header.as_bytes());
        let fingerprint = hasher.digest();
        if let Some(valid) = users.cached_result(fingerprint) {
            return valid;
        }
        let Some((user, password)) = credentials(headers) else { return false };
        let permit = Arc::clone(&self.checks).acquire_owned().await;
        let check = move || {
            let _permit = permit;
            users.cached_result(fingerprint).unwrap_or_else(|| users.check(&user, &password, fingerprint))
        };
        crate::cache::blocking(check).await.unwrap_or(false)
    }
}

impl Users {
    fn nobody() -> Self {
        Self { hashes: HashMap::new(), bad_lines: Vec::new(), salt: fastrand::u128(..), results: RwLock::default() }
    }

    fn parse(content: &[u8]) -> Self {
        let mut users = Self::nobody();
        for (number, line) in (1..).zip(content.split(|byte| *byte == b'\n')) {
            // Files joined with `cat` have byte order marks in the middle too.
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
            let entries = line.split(|byte| *byte == b'\r').map(<[u8]>::trim_ascii);
            for entry in entries.filter(|entry| !entry.is_empty() && !entry.starts_with(b"#")) {
                if entry.contains(&0) {
                    users.bad_lines.push(BadLine::NotText(number));
                } else if let Some((user, hash)) = user_and_hash(entry) {
                    users.hashes.insert(user.to_vec(), hash.to_owned());
                } else {
                    users.bad_lines.push(BadLine::NotAUser(number));
                }
            }
        }
        users
    }

    fn cached_result(&self, fingerprint: Digest) -> Option<bool> {
        self.results.read().get(&fingerprint).copied()
    }

    fn check(&self, user: &[u8], password: &[u8], fingerprint: Digest) -> bool {
        let known = self.hashes.get(user);
        // An unknown user takes as long as a known one.
        let matches =
            known.or(self.hashes.values().next()).is_some_and(|hash| bcrypt::verify(password, hash).unwrap_or(false));
        let valid = matches && known.is_some() && password.len() <= LONGEST_PASSWORD;
        let mut results = self.results.write();
        if results.len() >= MOST_REMEMBERED {
            *results = results.drain().filter(|(_, valid)| *valid).take(MOST_REMEMBERED / 2).collect();
        }
        results.insert(fingerprint, valid);
        valid
    }
}

fn user_and_hash(entry: &[u8]) -> Option<(&[u8], &str)> {
    let colon = entry.iter().position(|byte| *byte == b':')?;
    let hash = str::from_utf8(&entry[colon + 1..]).ok()?;
    let cost = hash.parse::<bcrypt::HashParts>().ok()?.get_cost();
    (4..=31).contains(&cost).then_some((&entry[..colon], hash))
}
