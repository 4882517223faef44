//! `/peers/lookup`: whether this cache has an object, for a peer that is about to fetch it.

use axum::response::Response;
use http::StatusCode;

use crate::model::Key;
use crate::server::context::RequestContext;
use crate::server::error::{HttpError, response};

pub(super) async fn look_up(request: RequestContext) -> Result<Response, HttpError> {
    let no_name = || HttpError::new(StatusCode::BAD_REQUEST, "expected ?name=PATH, with the path of an object");
    let key: Key = request.query("name").and_then(|name| name.parse().ok()).ok_or_else(no_name)?;
    let mut lookup = request.cache().look_up(&key, &request.caller().via);
    // A fill would not outlive the drain.
    lookup.would_fetch &= !*request.server().draining.borrow();
    Ok(response(StatusCode::OK, "application/json", serde_json::json!(lookup).to_string()))
}
