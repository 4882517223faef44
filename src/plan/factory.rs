//! The two things that a plan asks of upstream: a schematic's ID, and a talosctl.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::runtime::Runtime;

use super::PlanError;
use crate::fetch::{
    self, Candidate, Checkpoint, Download, DownloadError, FetchContext, FetchError, Observer, Policy, Requester,
    Retries, Scheduler, Sponsor, Via,
};
use crate::model::Key;
use crate::telemetry::RetryReason;
use crate::{cache, upstream};

/// Short, since the factory builds nothing for a schematic and the retries are silent.
const POST_PATIENCE: Duration = Duration::from_secs(20);

pub(crate) struct Factory {
    runtime: Runtime,
    upstreams: Arc<upstream::Upstreams>,
    policy: Policy,
    /// Most nodes share their schematic.
    ids: RefCell<HashMap<String, String>>,
}

struct Warnings;

impl Observer for Warnings {
    fn retrying(&self, _: RetryReason, _: u64, _: u64, cause: &str) {
        tracing::warn!("retrying after: {cause}");
    }
}

impl Factory {
    /// Dials nothing.
    pub(crate) fn new(
        runtime: Runtime,
        upstream: upstream::UpstreamSettings,
        limits: &cache::CacheSettings,
    ) -> Result<Self, upstream::SetupError> {
        let entered = runtime.enter();
        let upstreams =
            upstream::Upstreams::new(upstream::UpstreamSettings { shared_store: None, peers: Vec::new(), ..upstream })?;
        drop(entered);
        let policy = Policy {
            candidates: Candidate::all(upstreams.schematic_sources(), Sponsor::Server),
            requesters: vec![Requester::Operator],
            via: Via::default().through(fastrand::u64(..)),
            retries: Retries::For(limits.give_up_after),
            build_timeout: limits.build_timeout,
            stall_timeout: limits.stall_timeout,
            max_object_size: limits.max_object_size,
            connections: 1,
            server_throttle: None,
            command_throttle: None,
            serves_peer: false,
        };
        Ok(Self { runtime, upstreams: Arc::new(upstreams), policy, ids: RefCell::default() })
    }

    /// The hosts that mean this factory in an image's name.
    pub(super) fn names(&self) -> &[String] {
        &self.upstreams.settings().factory_names
    }

    pub(super) fn schematic_id(&self, yaml: &str, place: &str) -> Result<String, PlanError> {
        if let Some(id) = self.ids.borrow().get(yaml) {
            return Ok(id.clone());
        }
        if self.upstreams.is_offline() {
            return Err(PlanError::Offline {
                what: format!("the schematic in {place}"),
                remedy: "give its ID instead, or go online",
            });
        }
        let policy = Policy { retries: self.policy.retries.min(Retries::For(POST_PATIENCE)), ..self.policy.clone() };
        let body = Bytes::from(yaml.to_owned());
        let patience = POST_PATIENCE + policy.stall_timeout;
        let id = match self.runtime.block_on(fetch::post_schematic(policy, &body, patience)) {
            Ok(created) => created.id,
            Err(FetchError::Refused { status, .. }) => {
                return Err(PlanError::PostRefused { place: place.to_owned(), status });
            }
            Err(cause) => return Err(PlanError::Post { place: place.to_owned(), cause }),
        };
        self.ids.borrow_mut().insert(yaml.to_owned(), id.clone());
        Ok(id)
    }

    pub(super) fn download(&self, key: &Key, mut file: File) -> Result<(), PlanError> {
        if self.upstreams.is_offline() {
            return Err(PlanError::Offline {
                what: "--fetch-talosctl".to_owned(),
                remedy: "name a talosctl with --talosctl instead",
            });
        }
        tracing::info!("downloading {key}");
        let context = FetchContext {
            key: key.clone(),
            page: None,
            policy: tokio::sync::watch::channel(Arc::new(self.policy.clone())).1,
            scheduler: Scheduler::new(1),
            observer: Arc::new(Warnings),
        };
        let mut download = Download::new(context, Checkpoint::default());
        let failed = |cause| PlanError::Download { name: key.to_string(), cause };
        let unwritten = |error: io::Error| PlanError::Downloaded(error.into());
        loop {
            match self.runtime.block_on(download.next()) {
                Ok(Some(bytes)) => file.write_all(&bytes).map_err(unwritten)?,
                Ok(None) => return Ok(()),
                Err(DownloadError::Upstream(FetchError::Rebuilt)) => {
                    file.set_len(0).map_err(unwritten)?;
                    file.rewind().map_err(unwritten)?;
                    download.restart().map_err(|cause| failed(cause.into()))?;
                }
                Err(error) => return Err(failed(error)),
            }
        }
    }
}
