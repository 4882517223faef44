//! Secrets for upstreams, and the files that hold them. No error here quotes a file.

use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::HeaderValue;
use serde::Deserialize;

use crate::model::{canonical_registry, text};

/// The value of an `Authorization` header.
#[derive(Clone)]
pub(super) struct Credentials(String);

impl Credentials {
    pub(super) fn basic(user: &[u8], password: &[u8]) -> Self {
        Self(format!("Basic {}", STANDARD.encode([user, b":", password].concat())))
    }

    /// Takes `user:password`.
    fn from_pair(pair: &[u8]) -> Option<Self> {
        pair.contains(&b':').then(|| Self(format!("Basic {}", STANDARD.encode(pair))))
    }

    pub(super) fn bearer(token: &str) -> Option<Self> {
        let usable = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        usable.then(|| Self(format!("Bearer {token}")))
    }

    /// Reads `user:password` or a bearer token.
    pub(super) fn from_file(path: &Path) -> Result<Self, String> {
        let refuse = |cause: &str| {
            format!("cannot use the auth file {}: {cause}; give one line of user:password or a token", path.display())
        };
        let content = text::read_secrets(path).map_err(|error| refuse(&error.to_string()))?;
        let mut lines = lines(&content);
        let line = lines.next().unwrap_or_default().trim_ascii_start();
        if lines.next().is_some() {
            return Err(refuse("it has several lines"));
        }
        // Spaces at the end belong to a password, but no token has any.
        let token = |token: &[u8]| Self::bearer(str::from_utf8(token.trim_ascii()).ok()?);
        match line.strip_prefix(b"Bearer ") {
            Some(rest) => token(rest),
            None => Self::from_pair(line).or_else(|| token(line)),
        }
        .ok_or_else(|| refuse("it holds neither"))
    }

    pub(super) fn header(&self) -> HeaderValue {
        let mut value = HeaderValue::from_str(&self.0).unwrap_or(HeaderValue::from_static(""));
        value.set_sensitive(true);
        value
    }
}

/// The `auths` of a Docker `config.json`, by `HOST[/PREFIX]`.
#[derive(Default)]
pub(super) struct DockerConfig(BTreeMap<String, Credentials>);

#[derive(Deserialize)]
struct ConfigFile {
    auths: BTreeMap<String, Auth>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Auth {
    #[serde(rename = "auth")]
    encoded: String,
    username: String,
    password: String,
    registrytoken: String,
}

impl DockerConfig {
    pub(super) fn from_file(path: &Path) -> Result<Self, String> {
        let refuse = |cause: &str| {
            let path = path.display();
            format!("cannot use the registry auth file {path}: {cause}; give a Docker config.json with \"auths\"")
        };
        let content = text::read_secrets(path).map_err(|error| refuse(&error.to_string()))?;
        let file: ConfigFile = serde_json::from_slice(&content)
            .map_err(|error| refuse(&format!("line {} is not as expected", error.line())))?;
        let mut auths = BTreeMap::new();
        for (address, auth) in file.auths {
            let credentials = if !auth.encoded.is_empty() {
                // `echo user:password | base64` leaves a line end, which no password has.
                let pair = STANDARD.decode(auth.encoded.trim()).unwrap_or_default();
                let credentials = match lines(&pair).collect::<Vec<_>>()[..] {
                    [line] => Credentials::from_pair(line),
                    _ => None,
                };
                Some(credentials.ok_or_else(|| refuse("an \"auth\" is not user:password in base64"))?)
            } else if !auth.username.is_empty() {
                Some(Credentials::basic(auth.username.as_bytes(), auth.password.as_bytes()))
            } else {
                Credentials::bearer(&auth.registrytoken)
            };
            auths.extend(credentials.map(|credentials| (scope_of(&address), credentials)));
        }
        Ok(Self(auths))
    }

    pub(super) fn credentials(&self, host: &str, prefix: &str) -> Option<Credentials> {
        let host = scope_of(host);
        self.0.get(&format!("{host}/{prefix}")).or_else(|| self.0.get(&host)).cloned()
    }
}

/// `docker login` writes whole URLs, such as `https://index.docker.io/v1/`, whose paths mean nothing.
fn scope_of(address: &str) -> String {
    let (is_url, rest) = address.split_once("://").map_or((false, address), |(_, rest)| (true, rest));
    let (host, prefix) = rest.trim_end_matches('/').split_once('/').unwrap_or((rest.trim_end_matches('/'), ""));
    let host = canonical_registry(host).unwrap_or_else(|_| host.to_owned());
    if is_url || prefix.is_empty() { host } else { format!("{host}/{prefix}") }
}

/// Those that are not blank.
fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.trim_ascii().is_empty())
}
