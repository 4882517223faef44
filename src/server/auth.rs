//! Basic authentication against an htpasswd file. A password costs one bcrypt, not one for each request.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::header::{AUTHORIZATION, HeaderMap};
use parking_lot::RwLock;
use tokio::sync::Semaphore;

use crate::model::{Digest, Hasher, text};

/// Anyone can make up wrong passwords, so only this many are remembered.
const MOST_REMEMBERED: usize = 4_096;

pub(super) struct Passwords {
    path: PathBuf,
    users: RwLock<Arc<Users>>,
    /// One at a time, so that guessing cannot take the cores from transfers.
    checks: Arc<Semaphore>,
}

struct Users {
    source: Vec<u8>,
    hashes: HashMap<String, String>,
    salt: u128,
    /// By salted digest, so that no password stays in memory.
    verdicts: RwLock<HashMap<Digest, bool>>,
}

/// The user and password of a request.
pub(super) fn credentials(headers: &HeaderMap) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let colon = pair.iter().position(|byte| *byte == b':')?;
    Some((String::from_utf8(pair[..colon].to_vec()).ok()?, pair[colon + 1..].to_vec()))
}

impl Passwords {
    pub(super) fn load(path: &Path) -> Result<Self, String> {
        let users = std::fs::read(path).map_err(|error| error.to_string()).and_then(Users::parse).map_err(|cause| {
            format!("cannot use the password file {}: {cause}; make it with: htpasswd -B", path.display())
        })?;
        Ok(Self { path: path.to_owned(), users: RwLock::new(Arc::new(users)), checks: Arc::new(Semaphore::new(1)) })
    }

    /// A file that has become unusable leaves the last good one in force.
    pub(super) fn reload(&self) {
        let changed = std::fs::read(&self.path).ok().filter(|source| *source != self.users.read().source);
        if let Some(Ok(users)) = changed.map(Users::parse) {
            *self.users.write() = Arc::new(users);
            tracing::info!("reloaded {}", self.path.display());
        }
    }

    pub(super) async fn admit(&self, headers: &HeaderMap) -> bool {
        let Some(header) = headers.get(AUTHORIZATION) else { return false };
        let users = Arc::clone(&self.users.read());
        let mut hasher = Hasher::default();
        hasher.update(&users.salt.to_le_bytes());
        hasher.update(header.as_bytes());
        let fingerprint = hasher.digest();
        if let Some(verdict) = users.verdict(fingerprint) {
            return verdict;
        }
        let Some((user, password)) = credentials(headers) else { return false };
        let permit = Arc::clone(&self.checks).acquire_owned().await;
        let check = move || {
            let _permit = permit;
            users.verdict(fingerprint).unwrap_or_else(|| users.check(&user, &password, fingerprint))
        };
        crate::cache::blocking(check).await.unwrap_or(false)
    }
}

impl Users {
    fn parse(source: Vec<u8>) -> Result<Self, String> {
        let mut hashes = HashMap::new();
        for (number, line) in (1..).zip(text::decode(&source)?.lines().map(str::trim)) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let entry = line.split_once(':').filter(|(_, hash)| hash.parse::<bcrypt::HashParts>().is_ok());
            let (user, hash) = entry.ok_or_else(|| format!("line {number} is not a user and a bcrypt hash"))?;
            hashes.insert(user.to_owned(), hash.to_owned());
        }
        if hashes.is_empty() {
            return Err("it has no user".to_owned());
        }
        Ok(Self { source, hashes, salt: fastrand::u128(..), verdicts: RwLock::default() })
    }

    fn verdict(&self, fingerprint: Digest) -> Option<bool> {
        self.verdicts.read().get(&fingerprint).copied()
    }

    fn check(&self, user: &str, password: &[u8], fingerprint: Digest) -> bool {
        let own = self.hashes.get(user);
        // An unknown user takes as long as a known one.
        let matches =
            own.or(self.hashes.values().next()).is_some_and(|hash| bcrypt::verify(password, hash).unwrap_or(false));
        let verdict = matches && own.is_some();
        let mut verdicts = self.verdicts.write();
        if verdicts.len() >= MOST_REMEMBERED {
            let mut room = MOST_REMEMBERED / 2;
            verdicts.retain(|_, admitted| *admitted && room.checked_sub(1).inspect(|less| room = *less).is_some());
        }
        verdicts.insert(fingerprint, verdict);
        verdict
    }
}
