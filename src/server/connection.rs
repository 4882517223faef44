//! What the requests of one connection share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use http::HeaderValue;

use super::admission::{Activity, Refusal};
use super::delivery::Follower;
use super::last_value::LastValue;
use super::parsed_path::ParsedPath;
use super::ports::Port;
use super::socket::ChunkSlot;
use super::state::Server;
use crate::cache::Identity;
use crate::telemetry::Client;

/// The headers that follow from an object's identity and age.
#[derive(Clone)]
pub(super) struct Validators {
    pub(super) etag: Option<HeaderValue>,
    pub(super) repr_digest: Option<HeaderValue>,
    pub(super) last_modified: Option<HeaderValue>,
}

/// The headers that follow from a file's name.
#[derive(Clone)]
pub(super) struct FileHeaders {
    pub(super) content_type: HeaderValue,
    pub(super) disposition: Option<HeaderValue>,
}

pub(super) struct Connection {
    pub(super) server: Arc<Server>,
    pub(super) port: Port,
    pub(super) client: Client,
    pub(super) local: Option<SocketAddr>,
    pub(super) activity: Arc<Activity>,
    /// Why only the probes are answered on it.
    pub(super) refusal: Option<Refusal>,
    pub(super) follower: Arc<Follower>,
    pub(super) slot: Arc<ChunkSlot>,
    pub(super) last_path: LastValue<String, Arc<ParsedPath>>,
    pub(super) last_file_headers: LastValue<String, FileHeaders>,
    pub(super) last_validators: LastValue<(Identity, Option<SystemTime>), Validators>,
}
