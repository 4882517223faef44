//! What one peer asks another before it asks for an object: `GET /peers/lookup?name=PATH`.

use serde::{Deserialize, Serialize};

pub(crate) const LOOKUP_PATH: &str = "/peers/lookup";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Lookup {
    /// The asker has reached itself.
    pub(crate) is_you: bool,
    pub(crate) holding: Holding,
    /// Whether a pin covers it, and so whether it came with all that goes with it.
    #[serde(default)]
    pub(crate) is_pinned: bool,
    /// Whether it would fetch the object for the asker.
    pub(crate) would_fetch: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Holding {
    Stored,
    /// From upstream or the bucket. One that is itself streaming from a peer says `Nothing`, so that no chain forms.
    Filling,
    #[serde(other)]
    Nothing,
}
