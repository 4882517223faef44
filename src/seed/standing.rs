//! The seeds of `serve --seed`: fetched in the background until they are present, and fetched again if they go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;

use super::{Seeder, Wish};
use crate::cache::{Cache, Caller};
use crate::events::{Event, Reporter};

use crate::telemetry::Telemetry;

const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const RECHECK_INTERVAL: Duration = Duration::from_secs(60);

/// The seeds that have yet to be stored once, each with its last failure.
pub(crate) struct Outstanding(Mutex<BTreeMap<usize, (String, Option<String>)>>);

impl Outstanding {
    pub(crate) fn describe(&self, telemetry: &Telemetry) -> Vec<String> {
        // A fill retries for minutes before it reports a failure.
        let fills = telemetry.fills();
        let retrying = |wish: &str| fills.iter().find(|fill| fill.path.as_str() == wish)?.last_failure.as_ref();
        let describe = |(wish, failure): &(String, Option<String>)| match retrying(wish).or(failure.as_ref()) {
            Some(cause) => format!("missing {wish}: {cause}"),
            None => format!("missing {wish}"),
        };
        self.0.lock().values().map(describe).collect()
    }

    /// Returns whether the cause is news.
    fn note_failure(&self, number: usize, cause: &str) -> bool {
        let mut outstanding = self.0.lock();
        outstanding.get_mut(&number).is_none_or(|(_, last)| last.replace(cause.to_owned()).as_deref() != Some(cause))
    }
}

pub(crate) fn keep_seeded(cache: &Arc<Cache>, wishes: Vec<Wish>) -> Arc<Outstanding> {
    let described = wishes.iter().map(|wish| (wish.to_string(), None)).enumerate();
    let outstanding = Arc::new(Outstanding(Mutex::new(described.collect())));
    let (reporter, mut events) = Reporter::new();
    tokio::spawn(async move {
        let mut warned = BTreeSet::new();
        while let Some(event) = events.recv().await {
            match event {
                Event::Result(line) => tracing::info!("{line}"),
                // Many seeds share one version's lists.
                Event::Warning(line) if warned.len() < 1_000 && warned.insert(line.clone()) => tracing::warn!("{line}"),
                _ => {}
            }
        }
    });
    for (number, wish) in wishes.into_iter().enumerate() {
        let seeder = Seeder::new(Arc::clone(cache), Caller::command(None), reporter.clone());
        tokio::spawn(seeder.keep(number, wish, Arc::clone(&outstanding)));
    }
    outstanding
}

impl Seeder {
    async fn keep(self, number: usize, wish: Wish, outstanding: Arc<Outstanding>) {
        self.cache.adoption().await;
        // A restart is ready at once, whatever state upstream is in.
        if self.is_in_place(&wish).await {
            outstanding.0.lock().remove(&number);
        }
        loop {
            let mut pauses = ExponentialBuilder::new().with_max_delay(LONGEST_PAUSE).without_max_times().build();
            while let Err(cause) = self.seed_wish(&wish).await {
                if outstanding.note_failure(number, &cause) {
                    tracing::warn!("cannot seed {wish} yet: {cause}");
                }
                // Offline it can only arrive by `import` or `add`, and looking costs nothing.
                let pause = pauses.next().filter(|_| !self.cache.upstreams().is_offline());
                tokio::time::sleep(pause.unwrap_or(Duration::from_secs(1))).await;
            }
            outstanding.0.lock().remove(&number);
            loop {
                tokio::time::sleep(RECHECK_INTERVAL).await;
                if !self.is_in_place(&wish).await {
                    break;
                }
            }
        }
    }

    async fn seed_wish(&self, wish: &Wish) -> Result<(), String> {
        let keys: BTreeSet<_> = self.resolve(wish).await?.into_iter().collect();
        let seeded = futures_util::future::join_all(keys.iter().map(|key| self.seed_one(key))).await;
        seeded.into_iter().collect::<Result<(), _>>().map_err(|error| error.to_string())?;
        self.seed_companions(&keys.iter().map(|key| key.root().clone()).collect()).await;
        Ok(())
    }

    async fn is_in_place(&self, wish: &Wish) -> bool {
        let Ok(Some(keys)) = self.recognise(wish).await else { return false };
        for key in &keys {
            let pinned = self.cache.store().get(key.root()).is_some_and(|entry| entry.pinned);
            if !pinned || self.cache.admit(&key.key, &self.caller).is_err() || !self.missing(key).await.is_empty() {
                return false;
            }
        }
        true
    }
}
