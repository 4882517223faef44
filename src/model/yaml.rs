//! YAML within bounds, so that a small document cannot expand into a large one.
//!
//! This program's own files are read into types by [`parse`]. Other programs' files are read as a tree, by [`documents`].

mod documents;
pub(crate) mod emit;
mod field;
pub(crate) mod template;
pub(super) mod tree;
mod typed;

pub(crate) use documents::{check_for_template_control, documents, unchecked_documents};
pub(crate) use field::{Field, FieldError};
pub(crate) use typed::{YamlError, one_or_many, outline, parse};
