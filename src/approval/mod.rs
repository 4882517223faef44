//! Whether an image is signed as the rules of Talos's `ImageVerificationConfig` demand. It uses no network.

mod backend;
mod evidence;
mod policy;
mod rules;
mod signer;
mod verdict;

pub(crate) use evidence::{Evidence, LARGEST_EVIDENCE, Piece, needed_to_verify};
pub(crate) use policy::{Policy, PolicyError, PolicyFiles};
pub(crate) use verdict::{Rejection, Verdict};
