//! Answers to challenges, kept until they expire.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Deserialize;

use super::credentials::{Credentials, Login};

/// Clients choose the repositories, so the table must not grow with them.
const MOST: usize = 1_000;
/// What the token specification says to assume.
const DEFAULT_LIFE: Duration = Duration::from_secs(60);
pub(super) const LONGEST_LIFE: Duration = Duration::from_secs(3600);

/// Who asked, whom, and for which repository.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Scope {
    pub(super) base: String,
    pub(super) server: url::Origin,
    pub(super) repository: Option<String>,
    /// A new login must not wait for a challenge: ECR answers an expired password with 403.
    pub(super) login: Option<Login>,
}

#[derive(Default)]
pub(super) struct Tokens(Mutex<HashMap<Scope, Kept>>);

struct Kept {
    token: Credentials,
    expiry: Instant,
}

impl Tokens {
    pub(super) fn get(&self, scope: &Scope) -> Option<Credentials> {
        self.0.lock().get(scope).filter(|kept| Instant::now() < kept.expiry).map(|kept| kept.token.clone())
    }

    pub(super) fn keep(&self, scope: Scope, token: Credentials, life: Duration) {
        let mut tokens = self.0.lock();
        if tokens.len() >= MOST {
            tokens.clear();
        }
        // The margin covers the time that a request takes to arrive.
        tokens.insert(scope, Kept { token, expiry: Instant::now() + life.mul_f32(0.9) });
    }
}

/// Reads a token server's answer.
pub(super) fn parse(body: &[u8]) -> Option<(Credentials, Duration)> {
    #[derive(Deserialize)]
    struct Grant {
        token: Option<String>,
        access_token: Option<String>,
        expires_in: Option<serde_json::Value>,
    }
    let grant: Grant = serde_json::from_slice(body).ok()?;
    let token = [grant.token, grant.access_token].iter().flatten().find_map(|token| Credentials::bearer(token))?;
    let life = grant.expires_in.and_then(|seconds| seconds.as_u64()).map_or(DEFAULT_LIFE, Duration::from_secs);
    Some((token, life.min(LONGEST_LIFE)))
}
