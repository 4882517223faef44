//! What all of a server's connections share.

use std::sync::Arc;

use tokio::sync::watch;

use super::admission::Pool;
use super::pacing::Pacing;
use super::secrets::Secrets;
use super::settings::ServerSettings;
use super::workers::Workers;
use crate::cache::Cache;
use crate::seed::PendingSeeds;

pub(crate) struct Server {
    pub(super) settings: ServerSettings,
    pub(super) secrets: Secrets,
    pub(super) cache: Arc<Cache>,
    pub(super) seeds: Arc<PendingSeeds>,
    pub(super) workers: Workers,
    pub(super) connections: Arc<Pool>,
    /// Apart, so that scrapes get through when the main ports are full.
    pub(super) operations_connections: Arc<Pool>,
    /// Those past the limits, which get one short answer.
    pub(super) refused_connections: Arc<Pool>,
    pub(super) pacing: Option<Pacing>,
    /// Each open connection holds a receiver.
    pub(super) draining: watch::Sender<bool>,
}

impl Server {
    /// Returns why `/readyz` fails. The list is empty when the server is ready.
    pub(super) fn not_ready_reasons(&self) -> Vec<String> {
        let mut reasons = Vec::new();
        if *self.draining.borrow() {
            reasons.push("draining".to_owned());
        }
        if self.cache.adoption() == crate::cache::Adoption::Running {
            reasons.push("adopting the files under image/".to_owned());
        }
        reasons.extend(self.seeds.describe(self.cache.telemetry()));
        reasons
    }
}
