//! The only way for a name and its bytes to enter the store: begin, write blobs, name them, commit. Dropping an
//! [`Ingest`] aborts it.
//!
//! All of it blocks. What a person provides also waits for the decoder, and so needs a thread of its own.

mod commit;
mod describe;
mod outlines;
mod records;
mod staging;
mod terms;
mod writer;

pub(crate) use commit::{Committed, Incomplete};
pub(crate) use describe::{describe, describe_file};
pub(crate) use outlines::add_missing_outlines;
pub(crate) use records::Records;
pub(crate) use staging::{Ingest, Ingester};
pub(crate) use terms::{Breakage, Conflict, Route, Sender};
