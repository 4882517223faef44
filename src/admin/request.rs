//! What a command asks for and gets back, in the form that also crosses the socket.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::listed::Listed;
use super::selection::Selection;
use crate::approval::PolicyFiles;
use crate::bundle::{ImportOptions, Inventory};
use crate::model::{Digest, Platforms, Reference, RegistrySpec};
use crate::seed::SeedSpec;
use crate::store::Misses;
use crate::upstream;

#[derive(Serialize, Deserialize)]
pub(crate) enum Command {
    List(Selection),
    Lock(Selection),
    ListMissed,
    Inventory,
    Pin(Selection),
    Unpin(Selection),
    Remove {
        selection: Selection,
        dry_run: bool,
    },
    /// Without lists, it removes what is retired.
    Prune {
        listed: Option<Vec<SeedSpec>>,
        dry_run: bool,
    },
    Verify {
        deep: bool,
    },
    Seed(Box<Seed>),
    /// Reads the file.
    Add {
        name: Reference,
        options: ImportOptions,
    },
    /// Reads the file. An empty selection means all of it. `advice` goes with a message about damage.
    // A server that knows it under its first name would ignore the selection.
    #[serde(rename = "ImportSelection")]
    Import {
        options: ImportOptions,
        selection: Selection,
        advice: Option<String>,
    },
    /// Writes the file. An empty selection means the whole store.
    Export {
        selection: Selection,
        platforms: Platforms,
        /// A flag asked for them. A site file's are for a mixed list, in which an image may be for only some.
        #[serde(default)]
        requires_platforms: bool,
        known: BTreeSet<Digest>,
    },
}

impl Command {
    pub(crate) fn changes_or_checks_the_store(&self) -> bool {
        !matches!(self, Self::List(_) | Self::Lock(_) | Self::ListMissed | Self::Export { .. })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Seed {
    pub(crate) specs: Vec<SeedSpec>,
    pub(crate) platforms: Platforms,
    /// From the lists. Any other setting for the same registry comes first.
    pub(crate) listed_registries: Vec<RegistrySpec>,
    pub(crate) dry_run: bool,
    pub(crate) policy: Option<PolicyFiles>,
    /// What the command was given, which goes on top of a server's own settings.
    pub(crate) upstream: upstream::UpstreamSettings,
    pub(crate) give_up_after: Option<Duration>,
    pub(crate) tag_ttl: Option<Duration>,
    pub(crate) fill_connections: Option<usize>,
    pub(crate) max_upstream_rate: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Output {
    Nothing,
    Listed(Vec<Listed>),
    Lock(Vec<String>),
    Missed(Misses),
    Inventory(Inventory),
    Exported { digest: Digest, size: u64 },
}
