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
    pub(super) fn basic(user: &str, password: &str) -> Self {
        Self(format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))))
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
        let content = read_text(path).map_err(|cause| refuse(&cause))?;
        let line = content.trim();
        if line.contains('\n') {
            return Err(refuse("it has several lines"));
        }
        match (line.strip_prefix("Bearer "), line.split_once(':')) {
            (None, Some((user, password))) => Some(Self::basic(user, password)),
            (token, _) => Self::bearer(token.unwrap_or(line)),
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
            format!(
                "cannot use the registry auth file {}: {cause}; give a Docker config.json with \"auths\"",
                path.display()
            )
        };
        let file: ConfigFile = serde_json::from_str(&read_text(path).map_err(|cause| refuse(&cause))?)
            .map_err(|error| refuse(&format!("line {} is not as expected", error.line())))?;
        let mut auths = BTreeMap::new();
        for (address, auth) in file.auths {
            let credentials = if !auth.encoded.is_empty() {
                let pair = STANDARD.decode(auth.encoded.trim()).ok().and_then(|pair| String::from_utf8(pair).ok());
                let pair = pair.as_deref().and_then(|pair| pair.trim_end().split_once(':'));
                let (user, password) = pair.ok_or_else(|| refuse("an \"auth\" is not user:password in base64"))?;
                Some(Credentials::basic(user, password))
            } else if !auth.username.is_empty() {
                Some(Credentials::basic(&auth.username, &auth.password))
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

fn read_text(path: &Path) -> Result<String, String> {
    text::decode(&std::fs::read(path).map_err(|error| error.to_string())?)
}
