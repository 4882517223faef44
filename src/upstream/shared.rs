//! The S3 bucket that replicas share: `blobs/sha256/HEX`, and `names/PATH` saying which blob a name has.

use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::client::{HttpClient, HttpConnector};
use object_store::path::Path;
use object_store::{
    ClientConfigKey, ClientOptions, GetOptions, GetRange, ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
    WriteMultipart,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::receive_buffer::Watch;
use super::tls::TlsError;
use super::{Answer, AttemptError, Request};
use crate::model::{Digest, Key, text, to_usize};
use crate::telemetry::{ByteRange, Health, HealthView, RetryReason};

/// The most that a silent bucket delays a miss.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// After a failure, misses go straight upstream for this long.
const COOLDOWN: Duration = Duration::from_secs(5);
/// S3 takes at most 10,000 parts, of at least 5 MiB.
const SMALLEST_PART: usize = 5 << 20;
const MOST_PARTS: u64 = 9_000;

/// `s3://bucket/prefix`.
#[derive(Clone, Debug, PartialEq, Serialize, serde_with::DeserializeFromStr)]
pub(crate) struct SharedStoreUrl(String);

#[derive(Debug, thiserror::Error)]
#[error("{} is not a shared store: expected s3://BUCKET/PREFIX", text::quoted(given))]
pub(crate) struct SharedUrlError {
    given: String,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SharedSetupError {
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("cannot use {}: {cause}; check the AWS_* variables", url.0)]
    Bucket { url: SharedStoreUrl, cause: Box<object_store::Error> },
}

/// The variable is not repeated, since it may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("AWS_PROXY_URL is not a URL")]
struct MalformedProxy;

impl FromStr for SharedStoreUrl {
    type Err = SharedUrlError;

    fn from_str(given: &str) -> Result<Self, SharedUrlError> {
        match given.strip_prefix("s3://") {
            Some(rest) if rest.starts_with(|c: char| c.is_ascii_alphanumeric()) && !rest.contains(['@', '?']) => {
                Ok(Self(given.trim_end_matches('/').to_owned()))
            }
            _ => Err(SharedUrlError { given: given.to_owned() }),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SharedName {
    pub(crate) digest: Digest,
    pub(crate) size: u64,
    pub(crate) media_type: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SharedError {
    #[error("{}", describe(.0))]
    Bucket(#[from] object_store::Error),
    /// The fault is on this side.
    #[error(transparent)]
    Local(Box<dyn std::error::Error + Send + Sync>),
}

pub(crate) struct SharedStore {
    bucket: AmazonS3,
    prefix: String,
    skipped_until: Mutex<Option<Instant>>,
    health: Arc<Health>,
}

/// Gives the bucket our roots, and no total timeout to cut a large download.
#[derive(Debug)]
struct Connector(rustls::ClientConfig);

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = self.client(options).map_err(|source| object_store::Error::Generic { store: "S3", source })?;
        Ok(HttpClient::new(client))
    }
}

impl Connector {
    fn client(&self, options: &ClientOptions) -> Result<reqwest::Client, Box<dyn std::error::Error + Send + Sync>> {
        let option = |key| options.get_config_value(&key);
        let is_set =
            |key| option(key).is_some_and(|value| ["1", "true", "on", "yes", "y"].contains(&&*value.to_lowercase()));
        let tls = if is_set(ClientConfigKey::AllowInvalidCertificates) {
            tracing::warn!(
                "the shared store's certificate is not checked (AWS_ALLOW_INVALID_CERTIFICATES); prefer AWS_CA_BUNDLE"
            );
            super::tls::unverified_config()?
        } else {
            self.0.clone()
        };
        // The read timeout also covers sending a part, up to its answer.
        let silence =
            option(ClientConfigKey::ReadTimeout).map(|limit| humantime::parse_duration(&limit)).transpose()?;
        let mut builder = super::client::builder(tls).read_timeout(silence.unwrap_or(Duration::from_secs(120)));
        if let Some(url) = option(ClientConfigKey::ProxyUrl) {
            let excluded =
                option(ClientConfigKey::ProxyExcludes).and_then(|hosts| reqwest::NoProxy::from_string(&hosts));
            builder = builder.proxy(reqwest::Proxy::all(url).map_err(|_| MalformedProxy)?.no_proxy(excluded));
        }
        if let Some(limit) = option(ClientConfigKey::ConnectTimeout) {
            builder = builder.connect_timeout(humantime::parse_duration(&limit)?);
        }
        if let Some(limit) = option(ClientConfigKey::Timeout).filter(|_| std::env::var_os("AWS_TIMEOUT").is_some()) {
            builder = builder.timeout(humantime::parse_duration(&limit)?);
        }
        if let Some(agent) = option(ClientConfigKey::UserAgent) {
            builder = builder.user_agent(agent);
        }
        Ok(builder.build()?)
    }
}

impl SharedStore {
    pub(super) fn new(url: &SharedStoreUrl, ca_file: Option<&std::path::Path>) -> Result<Self, SharedSetupError> {
        let path = url.0.trim_start_matches("s3://");
        let (bucket, prefix) = path.split_once('/').unwrap_or((path, ""));
        let bundle = std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()).map(std::path::PathBuf::from);
        let tls = super::tls::client_config(ca_file.into_iter().chain(bundle.as_deref()))?;
        let bucket = AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_http_connector(Connector(tls))
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
            .build()
            .map_err(|cause| SharedSetupError::Bucket { url: url.clone(), cause: Box::new(cause) })?;
        Ok(Self { bucket, prefix: prefix.to_owned(), skipped_until: Mutex::default(), health: Arc::default() })
    }

    pub(crate) fn health(&self) -> HealthView {
        self.health.view()
    }

    /// Records how a request to the bucket ended.
    fn noted<T>(&self, result: object_store::Result<T>) -> Result<T, SharedError> {
        match &result {
            Ok(_) => self.health.note_success(),
            Err(error) => self.health.note_failure(&describe(error)),
        }
        Ok(result?)
    }

    /// The same for a request that may rightly find nothing.
    fn optional<T>(&self, result: object_store::Result<T>) -> Result<Option<T>, SharedError> {
        self.noted(match result {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            other => other.map(Some),
        })
    }

    /// Runs a lookup that a client may be waiting for. A bucket that is failing or silent has nothing.
    async fn look_up<T>(&self, lookup: impl Future<Output = Result<Option<T>, SharedError>>) -> Option<T> {
        if self.skipped_until.lock().is_some_and(|until| Instant::now() < until) {
            return None;
        }
        let cause = match tokio::time::timeout(LOOKUP_TIMEOUT, lookup).await {
            Ok(Ok(found)) => return found,
            Ok(Err(cause)) => cause.to_string(),
            Err(_) => {
                let cause = format!("no answer within {}s", LOOKUP_TIMEOUT.as_secs());
                self.health.note_failure(&cause);
                cause
            }
        };
        tracing::warn!("going on without the shared store: {cause}");
        *self.skipped_until.lock() = Some(Instant::now() + COOLDOWN);
        None
    }

    fn name_path(&self, key: &Key) -> Path {
        // Without a suffix one name could be another's directory, which some servers cannot hold.
        Path::from(format!("{}/names{key}.json", self.prefix))
    }

    fn blob_path(&self, digest: Digest) -> Path {
        Path::from(format!("{}/blobs/sha256/{}", self.prefix, digest.hex()))
    }

    /// Whatever goes wrong, the answer is `Absent`: upstream can still supply the object.
    pub(super) async fn fetch(&self, request: &Request<'_>) -> Result<Answer, AttemptError> {
        self.look_up(self.open(request)).await.ok_or(AttemptError::Absent)
    }

    async fn open(&self, request: &Request<'_>) -> Result<Option<Answer>, SharedError> {
        let Some(name) = self.name(request.key).await? else { return Ok(None) };
        let validator = format!("\"{}\"", name.digest);
        let part =
            request.part.filter(|part| part.validator.is_none_or(|known| known == validator) && part.first < name.size);
        let range = part.map(|part| ByteRange {
            first: part.first,
            last: part.last.unwrap_or(u64::MAX).min(name.size - 1),
            size: name.size,
        });
        let options = GetOptions {
            range: range.map(|range| GetRange::Bounded(range.first..range.last + 1)),
            ..GetOptions::default()
        };
        let Some(found) = self.optional(self.bucket.get_opts(&self.blob_path(name.digest), options).await)? else {
            return Ok(None);
        };
        let health = Arc::clone(&self.health);
        let broken = move |error| {
            let cause = describe(&error);
            health.note_failure(&cause);
            AttemptError::transient(RetryReason::Network, format!("the shared store: {cause}"))
        };
        let watch = Watch::new(&found.extensions, Some(found.range.end - found.range.start));
        Ok((found.meta.size == name.size).then(|| Answer {
            size: Some(name.size),
            range,
            link: None,
            latency: Duration::ZERO,
            validator: Some(validator),
            digest: Some(name.digest),
            media_type: name.media_type,
            server: None,
            is_stale: false,
            framed: true,
            next_page: None,
            receive_buffer: watch.handle(),
            body: watch.over(found.into_stream().map(move |chunk| chunk.map_err(&broken))),
        }))
    }

    pub(crate) async fn has(&self, key: &Key) -> bool {
        self.look_up(self.name(key)).await.is_some()
    }

    /// A name that does not parse counts as none.
    pub(crate) async fn name(&self, key: &Key) -> Result<Option<SharedName>, SharedError> {
        match self.optional(self.bucket.get(&self.name_path(key)).await)?.filter(|found| found.meta.size < 1 << 16) {
            Some(found) => Ok(serde_json::from_slice(&self.noted(found.bytes().await)?).ok()),
            None => Ok(None),
        }
    }

    pub(crate) async fn has_blob(&self, name: &SharedName) -> Result<bool, SharedError> {
        Ok(self
            .optional(self.bucket.head(&self.blob_path(name.digest)).await)?
            .is_some_and(|blob| blob.size == name.size))
    }

    /// Holds two parts in memory at most. If `chunks` fails, no blob appears.
    pub(crate) async fn upload(
        &self,
        name: &SharedName,
        chunks: impl Stream<Item = Result<Bytes, SharedError>>,
    ) -> Result<(), SharedError> {
        let mut chunks = std::pin::pin!(chunks);
        let path = self.blob_path(name.digest);
        if name.size <= SMALLEST_PART as u64 {
            let whole = chunks.collect::<Vec<_>>().await.into_iter().collect::<Result<_, _>>()?;
            return self.noted(self.bucket.put(&path, whole).await).map(drop);
        }
        let part = to_usize(name.size / MOST_PARTS).max(SMALLEST_PART);
        let upload = self.noted(self.bucket.put_multipart(&path).await)?;
        let mut upload = WriteMultipart::new_with_chunk_size(upload, part);
        while let Some(chunk) = chunks.next().await {
            match self.noted(upload.wait_for_capacity(1).await).and(chunk) {
                Ok(chunk) => upload.put(chunk),
                Err(cause) => {
                    let _ = upload.abort().await;
                    return Err(cause);
                }
            }
        }
        self.noted(upload.finish().await).map(drop)
    }

    /// Returns `false` if the name was taken and `overwrite` is not set.
    pub(crate) async fn put_name(&self, key: &Key, name: &SharedName, overwrite: bool) -> Result<bool, SharedError> {
        let body = serde_json::to_vec(name).map_err(|error| SharedError::Local(error.into()))?;
        let mode = if overwrite { PutMode::Overwrite } else { PutMode::Create };
        let path = self.name_path(key);
        let mut pauses = [100, 400, 1600].map(Duration::from_millis).into_iter();
        loop {
            match self.bucket.put_opts(&path, body.clone().into(), mode.clone().into()).await {
                Err(error @ (object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. })) => {
                    if self.optional(self.bucket.head(&path).await)?.is_some() {
                        return Ok(false);
                    }
                    // S3's 409 arrives as the same error, and means only that two writes met.
                    match pauses.next() {
                        Some(pause) => tokio::time::sleep(pause).await,
                        None => return self.noted(Err(error)),
                    }
                }
                ended => return self.noted(ended).map(|_| true),
            }
        }
    }
}

/// S3's XML may quote the request's signature and token, so only its code is kept. That goes first, to outlast any cut.
fn describe(error: &object_store::Error) -> String {
    let message = error.to_string();
    let (plain, xml) = message.split_once('<').unwrap_or((&message, ""));
    let code = xml.split_once("<Code>").and_then(|(_, rest)| rest.split('<').next());
    let mut plain = text::short_hex(plain.trim_end_matches([':', ' ']));
    // The library stops at "error sending request", and leaves out why.
    let causes = std::iter::successors(std::error::Error::source(error), |cause| cause.source());
    if let Some(cause) = causes.last().map(ToString::to_string).filter(|cause| !message.contains(cause)) {
        plain = format!("{plain}: {cause}");
    }
    text::one_line(&code.map_or(plain.clone(), |code| format!("{code}: {plain}")), 400)
}
