//! Header maps for responses. hyper parses a request into the last response's map, so using the request's map for the
//! next response closes the circle, and a busy connection allocates none.

use std::cell::Cell;

use http::HeaderMap;

/// Room for all the headers of an asset.
const USUAL_HEADERS: usize = 12;

thread_local!(static SPARE: Cell<Option<HeaderMap>> = const { Cell::new(None) });

pub(super) fn new_headers() -> HeaderMap {
    SPARE.take().unwrap_or_else(|| HeaderMap::with_capacity(USUAL_HEADERS))
}

/// Keeps only a map of the usual size, since a client can make one as large as it likes.
pub(super) fn recycle(mut headers: HeaderMap) {
    if headers.capacity() == USUAL_HEADERS {
        headers.clear();
        SPARE.set(Some(headers));
    }
}
