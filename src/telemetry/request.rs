//! What the log, the metrics and the status page know of a request.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

/// The value of `X-Cache`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "UPPERCASE")]
pub(crate) enum Outcome {
    Hit,
    Miss,
    Join,
    Stale,
    Bypass,
}

impl Outcome {
    pub(crate) const ALL: [Self; 5] = [Self::Hit, Self::Miss, Self::Join, Self::Stale, Self::Bypass];

    pub(crate) fn as_str(self) -> &'static str {
        self.into()
    }
}

/// Ties together a response's `X-Request-Id`, its log lines, and those of the fill that it started.
#[derive(Clone, Copy, derive_more::Display)]
#[display("{_0:08x}")]
pub(crate) struct RequestId(u32);

impl RequestId {
    pub(crate) fn random() -> Self {
        Self(fastrand::u32(..))
    }

    pub(crate) fn digits(self) -> [u8; 8] {
        let mut digits = [b'0'; 8];
        let _ = hex::encode_to_slice(self.0.to_be_bytes(), &mut digits);
        digits
    }
}

/// A client's address, formatted once for all the requests of its connection.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Client(pub(super) Arc<str>);

impl From<IpAddr> for Client {
    fn from(address: IpAddr) -> Self {
        Self(address.to_canonical().to_string().into())
    }
}

/// The facts about a request that its log lines need.
pub(crate) struct RequestInfo {
    pub(crate) client: Client,
    pub(crate) method: http::Method,
    /// From `loggable_path`.
    pub(crate) path: Arc<str>,
    pub(crate) version: http::Version,
    pub(crate) id: RequestId,
    pub(crate) arrived: Instant,
}

/// Part of an object, as `Content-Range` states it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ByteRange {
    pub(crate) first: u64,
    pub(crate) last: u64,
    pub(crate) size: u64,
}

impl ByteRange {
    /// Appends `FIRST-LAST/SIZE`.
    pub(crate) fn push_to(self, text: &mut String) {
        let mut digits = itoa::Buffer::new();
        text.push_str(digits.format(self.first));
        text.push('-');
        text.push_str(digits.format(self.last));
        text.push('/');
        text.push_str(digits.format(self.size));
    }
}
