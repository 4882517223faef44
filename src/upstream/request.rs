//! What a source is asked for.

use url::Url;

use crate::model::Key;

#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) key: &'a Key,
    pub(crate) part: Option<Part<'a>>,
    /// The query of a list's next page.
    pub(crate) page: Option<&'a str>,
    /// The value of [`super::LOOP_HEADER`].
    pub(crate) via: &'a str,
    pub(crate) headers_only: bool,
}

/// A range, to be sent if the object still has this validator.
#[derive(Clone, Copy)]
pub(crate) struct Part<'a> {
    pub(crate) first: u64,
    /// `None` is the end.
    pub(crate) last: Option<u64>,
    pub(crate) validator: Option<&'a str>,
    pub(crate) link: Option<&'a Hop>,
}

/// Where a request is going, and whether a public server sent it there.
#[derive(Clone)]
pub(crate) struct Hop {
    pub(super) url: Url,
    pub(super) public: bool,
}
