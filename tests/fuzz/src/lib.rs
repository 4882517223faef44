//! What must hold of each parser, whatever its input. The parsers are included by path, as the library exports none.

#[path = "../../../src/upstream/challenge.rs"]
mod challenge;
#[allow(dead_code, unused_imports, reason = "the product uses the rest")]
#[path = "../../../src/model/mod.rs"]
mod model;
#[allow(dead_code, reason = "the product uses the rest")]
#[path = "../../../src/codec/xz_index.rs"]
mod xz_index;

mod container;
mod documents;
mod names;

pub use container::{Edit, Stream, xz, xz_built};
pub use documents::{challenge, document};
pub use names::{path, reference};
