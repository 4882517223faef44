//! gzip for the server's own answers, within the memory budget. Objects are never compressed.

use axum::body::Body;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING};
use http_body_util::BodyExt;
use tower_http::CompressionLevel;
use tower_http::compression::CompressionLayer;

use crate::memory;

/// A compressor's window, tables and buffers, which it holds until its client has read the answer.
const COMPRESSOR_COST: usize = 384 << 10;

/// At the fastest level, because it runs on a thread that also sends files.
pub(super) fn gzip() -> CompressionLayer {
    CompressionLayer::new().quality(CompressionLevel::Fastest)
}

/// A layer to go around [`gzip`]. Without memory to spare, the answer goes out uncompressed.
pub(super) async fn pay_for_compressor(mut request: Request, next: Next) -> Response {
    if !request.headers().contains_key(ACCEPT_ENCODING) {
        return next.run(request).await;
    }
    let Some(lease) = memory::take_spare(COMPRESSOR_COST) else {
        request.headers_mut().remove(ACCEPT_ENCODING);
        return next.run(request).await;
    };
    let response = next.run(request).await;
    if !response.headers().contains_key(CONTENT_ENCODING) {
        return response;
    }
    response.map(|body| {
        Body::new(body.map_frame(move |frame| {
            let _held_as_long_as_the_body = &lease;
            frame
        }))
    })
}
