//! The logins in a file that Docker, podman or Kubernetes wrote. Helpers are never run, and no error quotes a value.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde_json::{Map, Value};

use super::credentials::{Credentials, Login};
use crate::model::{canonical_registry, text};

/// By `HOST[/PREFIX]`.
#[derive(Default)]
pub(super) struct DockerConfig(BTreeMap<String, Login>);

#[derive(Debug, thiserror::Error)]
#[error("{0}; give a Docker config.json with \"auths\"")]
pub(super) struct DockerConfigError(FileFault);

#[derive(Debug, thiserror::Error)]
enum FileFault {
    #[error("it is not a JSON object, at line {line}")]
    NotJson { line: usize },
    #[error("\"{0}\" is not an object")]
    NotAnObject(&'static str),
    #[error("it has no \"auths\"")]
    NoAuths,
    #[error("in the login for {}, {cause}", text::quoted(host))]
    Login { host: String, cause: LoginFault },
}

#[derive(Debug, thiserror::Error)]
enum LoginFault {
    #[error("the entry is not an object")]
    NotAnObject,
    #[error("\"{0}\" is not a string")]
    NotAString(&'static str),
    #[error("\"auth\" is not user:password in base64")]
    MalformedAuth,
}

impl DockerConfig {
    pub(super) fn parse(content: &[u8]) -> Result<Self, DockerConfigError> {
        Self::read(content).map_err(DockerConfigError)
    }

    fn read(content: &[u8]) -> Result<Self, FileFault> {
        let file: Map<String, Value> =
            serde_json::from_slice(content).map_err(|error| FileFault::NotJson { line: error.line() })?;
        let object = |field: &'static str| match file.get(field) {
            None | Some(Value::Null) => Ok(Map::new()),
            Some(Value::Object(map)) => Ok(map.clone()),
            Some(_) => Err(FileFault::NotAnObject(field)),
        };
        let mut auths = object("auths")?;
        let helpers = object("credHelpers")?;
        let has_store = file.get("credsStore").and_then(Value::as_str).is_some_and(|store| !store.is_empty());
        if !file.contains_key("auths") {
            // A `.dockercfg` has the logins at the top.
            auths.extend(
                file.clone().into_iter().filter(|(_, entry)| entry.get("auth").or(entry.get("username")).is_some()),
            );
            if auths.is_empty() && helpers.is_empty() && !has_store && !file.is_empty() {
                return Err(FileFault::NoAuths);
            }
        }
        let in_helper = |field| Login { kept_in: Some(field), ..Login::default() };
        let mut logins: BTreeMap<_, _> =
            helpers.keys().map(|address| (scope_of(address), in_helper("credHelpers"))).collect();
        if has_store {
            logins.insert(String::new(), in_helper("credsStore"));
        }
        for (address, entry) in &auths {
            let host = address.rsplit('@').next().unwrap_or_default();
            let login = login_of(entry).map_err(|cause| FileFault::Login { host: host.to_owned(), cause })?;
            let scope = scope_of(address);
            // An empty scope would match every registry, so it must never hold a secret.
            if !login.is_usable() || scope.is_empty() {
                continue;
            }
            // Kubernetes reads a URL's path as a prefix. Docker ignores it, which holds if the host has no other login.
            if address.contains("://")
                && let Some((host, _)) = scope.split_once('/')
                && !logins.get(host).is_some_and(Login::is_usable)
            {
                logins.insert(host.to_owned(), login.clone());
            }
            logins.insert(scope, login);
        }
        Ok(Self(logins))
    }

    /// The login with the longest key that matches. As in Kubernetes, each label of a key's host is a glob.
    pub(super) fn login(&self, host: &str, repository: &str) -> Option<&Login> {
        let host = scope_of(host);
        let matches = |key: &str| {
            let (pattern, prefix) = key.split_once('/').unwrap_or((key, ""));
            let has_host = matches_host(pattern, &host);
            let rest = repository.strip_prefix(prefix);
            key.is_empty()
                || has_host && rest.is_some_and(|rest| prefix.is_empty() || rest.is_empty() || rest.starts_with('/'))
        };
        let matching = self.0.iter().filter(|(key, _)| matches(key));
        matching.max_by_key(|(key, login)| (login.is_usable(), key.len(), !key.contains('*'))).map(|(_, login)| login)
    }
}

/// The ports must be equal, and a glob never reaches past a dot.
fn matches_host(pattern: &str, host: &str) -> bool {
    let (pattern_name, pattern_port) = pattern.split_once(':').unwrap_or((pattern, ""));
    let (name, port) = host.split_once(':').unwrap_or((host, ""));
    let matches_label = |(wanted, label): (&str, &str)| {
        wanted == label || glob::Pattern::new(&wanted.to_ascii_lowercase()).is_ok_and(|glob| glob.matches(label))
    };
    pattern_port == port
        && pattern_name.split('.').count() == name.split('.').count()
        && pattern_name.split('.').zip(name.split('.')).all(matches_label)
}

fn login_of(entry: &Value) -> Result<Login, LoginFault> {
    if !(entry.is_object() || entry.is_null()) {
        return Err(LoginFault::NotAnObject);
    }
    let field = |name: &'static str| match entry.get(name) {
        None | Some(Value::Null) => Ok(""),
        Some(value) => value.as_str().ok_or(LoginFault::NotAString(name)),
    };
    let credentials = if !field("auth")?.is_empty() {
        // `echo user:password | base64` wraps its lines, and leaves a line end that no password has.
        let encoded: String = field("auth")?.split_whitespace().collect();
        let pair = STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).unwrap_or_default();
        // Other line ends stay: Google's password is a JSON key file.
        let end = pair.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
        Some(Credentials::from_pair(&pair[..end]).ok_or(LoginFault::MalformedAuth)?)
    } else if !field("username")?.is_empty() {
        Some(Credentials::basic(field("username")?.as_bytes(), field("password")?.as_bytes()))
    } else {
        None
    };
    let registry_token = Credentials::bearer(field("registrytoken")?);
    let identity_token = Some(field("identitytoken")?.to_owned()).filter(|token| !token.is_empty());
    Ok(Login { credentials, registry_token, identity_token, kept_in: None })
}

/// `HOST[/PREFIX]`. `docker login` writes whole URLs, such as `https://index.docker.io/v1/`.
fn scope_of(address: &str) -> String {
    let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    let host = canonical_registry(host).unwrap_or_else(|_| host.to_owned());
    let prefix = match path.split_once('/').unwrap_or((path, "")) {
        ("v1" | "v2", prefix) => prefix,
        _ => path,
    };
    format!("{host}/{prefix}").trim_end_matches('/').to_owned()
}
