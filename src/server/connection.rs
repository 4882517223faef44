//! What the requests of one connection share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use http::HeaderValue;

use super::Server;
use super::admission::{Activity, Refusal};
use super::last_value::LastValue;
use super::parsed_path::ParsedPath;
use super::socket::ChunkSlot;
use crate::cache::Identity;
use crate::telemetry::Client;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Port {
    Plain,
    Tls,
    Operations,
}

/// The values of `ETag`, `Repr-Digest` and `Last-Modified`.
pub(super) type Validators = [Option<HeaderValue>; 3];

pub(super) struct Connection {
    pub(super) server: Arc<Server>,
    pub(super) port: Port,
    pub(super) client: Client,
    pub(super) local: Option<SocketAddr>,
    pub(super) activity: Arc<Activity>,
    /// Why only the probes are answered on it.
    pub(super) refusal: Option<Refusal>,
    pub(super) follower: Arc<super::delivery::Follower>,
    pub(super) slot: Arc<ChunkSlot>,
    pub(super) last_path: LastValue<String, Arc<ParsedPath>>,
    /// `Content-Type` and `Content-Disposition`.
    pub(super) last_file_headers: LastValue<String, (HeaderValue, Option<HeaderValue>)>,
    pub(super) last_validators: LastValue<(Identity, Option<SystemTime>), Validators>,
}
