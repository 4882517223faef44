//! Basic authentication against an htpasswd file. A password costs one bcrypt, not one for each request.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::header::{AUTHORIZATION, HeaderMap};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;

use crate::model::{Digest, Hasher, text};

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
    fault: String,
}

pub(super) struct Passwords {
    path: PathBuf,
    last_read: Mutex<LastRead>,
    users: RwLock<Arc<Users>>,
    /// Allows one bcrypt at a time, so that guessing cannot take the cores from transfers.
    checks: Arc<Semaphore>,
}

struct LastRead {
    content: Result<Vec<u8>, String>,
    /// Set while the file has no usable line and the earlier users are still admitted.
    empty_since: Option<Instant>,
}

struct Users {
    hashes: HashMap<Vec<u8>, String>,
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

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let mut content = Vec::new();
    let read = File::open(path).and_then(|file| text::without_bom(file).read_to_end(&mut content));
    read.map(|_| content).map_err(|error| error.to_string())
}

impl Passwords {
    pub(super) fn load(path: &Path) -> Result<Self, PasswordFileError> {
        let content = read(path);
        let (users, faults) = Users::parse(&content);
        if users.hashes.is_empty() || !faults.is_empty() {
            let fault = faults.into_iter().next().unwrap_or_else(|| "it has no user".to_owned());
            return Err(PasswordFileError { path: path.to_owned(), fault });
        }
        Ok(Self {
            path: path.to_owned(),
            last_read: Mutex::new(LastRead { content, empty_since: None }),
            users: RwLock::new(Arc::new(users)),
            checks: Arc::new(Semaphore::new(1)),
        })
    }

    /// Usable lines take effect whatever else the file holds, so that a deleted user is always refused.
    pub(super) fn reload(&self) {
        let (mut last, path) = (self.last_read.lock(), self.path.display());
        let content = read(&self.path);
        if content != last.content {
            let (users, faults) = Users::parse(&content);
            for fault in faults {
                tracing::warn!("in the password file {path}: {fault}; make it with: htpasswd -B");
            }
            last.content = content;
            if users.hashes.is_empty() {
                last.empty_since.get_or_insert_with(Instant::now);
            } else {
                last.empty_since = None;
                *self.users.write() = Arc::new(users);
                tracing::info!("reloaded {path}");
            }
        }
        if last.empty_since.take_if(|since| since.elapsed() >= EMPTY_FILE_GRACE).is_some() {
            *self.users.write() = Arc::new(Users::parse(&last.content).0);
            tracing::warn!(
                "the password file {path} has no usable line, so nobody is admitted; add one with: htpasswd -B"
            );
        }
    }

    pub(super) async fn verify(&self, headers: &HeaderMap) -> bool {
        let Some(header) = headers.get(AUTHORIZATION) else { return false };
        let users = Arc::clone(&self.users.read());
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
    /// Also returns what is wrong with each line that it could not use.
    fn parse(content: &Result<Vec<u8>, String>) -> (Self, Vec<String>) {
        let (mut hashes, mut faults) = (HashMap::new(), Vec::from_iter(content.clone().err()));
        for (number, line) in (1..).zip(content.as_deref().unwrap_or_default().split(|byte| *byte == b'\n')) {
            // Files joined with `cat` have byte order marks in the middle too.
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
            let entries = line.split(|byte| *byte == b'\r').map(<[u8]>::trim_ascii);
            for entry in entries.filter(|entry| !entry.is_empty() && !entry.starts_with(b"#")) {
                let mut fields = entry.splitn(2, |byte| *byte == b':');
                match (fields.next(), fields.next().map(str::from_utf8)) {
                    _ if entry.contains(&0) => {
                        faults.push(format!("line {number} is not text; save the file as UTF-8"));
                    }
                    (Some(user), Some(Ok(hash)))
                        if hash.parse().is_ok_and(|parts: bcrypt::HashParts| (4..=31).contains(&parts.get_cost())) =>
                    {
                        hashes.insert(user.to_vec(), hash.to_owned());
                    }
                    _ => faults.push(format!("line {number} is not a user and a bcrypt hash")),
                }
            }
        }
        (Self { hashes, salt: fastrand::u128(..), results: RwLock::default() }, faults)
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
