//! `/v2/…`: the read-only half of OCI distribution.

use std::borrow::Cow;
use std::time::Duration;

use axum::response::Response;
use http::header::{self, HeaderName, HeaderValue};

use crate::cache::{CacheError, Complete, Identity, Need, Served, blocking};
use crate::fetch::Retries;
use crate::model::{Key, Kind, RawList};
use crate::server::context::RequestContext;
use crate::server::error::{HttpError, response};
use crate::server::header_maps::new_headers;
use crate::server::respond::set;
use crate::telemetry::Outcome;

/// How long upstream's tag list is waited for when the stored tags could stand in for it.
const LIST_PATIENCE: Duration = Duration::from_secs(5);
const CONTENT_DIGEST: HeaderName = HeaderName::from_static("docker-content-digest");

pub(super) async fn ping() -> Response {
    response(http::StatusCode::OK, "application/json", "{}")
}

pub(super) async fn get(request: RequestContext) -> Result<Response, HttpError> {
    let key = request.object()?;
    if key.kind() == Kind::Tags {
        return request.slow_path(tags(&request, key)).await;
    }
    let mut served = request.get(key, &request.caller()).await?;
    let mut headers = new_headers();
    if key.kind() == Kind::Referrers
        && let Some(wanted) = request.query("artifactType")
    {
        let whole = served.as_complete()?;
        let index = whole.bytes().await?;
        let wanted = wanted.into_owned();
        if let Some(filtered) = blocking(move || referrers_of_type(&index, &wanted)).await? {
            headers.insert("oci-filters-applied", HeaderValue::from_static("artifactType"));
            served = served.turned_into(Complete::in_memory(filtered, whole.media_type.clone())?);
        }
    }
    if key.kind() == Kind::Blob {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"));
        set(&mut headers, CONTENT_DIGEST, key.last_segment().into_owned());
        return request.send_file(served, headers).await;
    }
    if let Identity::Digest(digest) = served.as_complete()?.identity {
        set(&mut headers, CONTENT_DIGEST, digest.to_string());
    }
    request.send_document(served, headers).await
}

/// Serves the whole list as it is stored, or a page of it as `n` and `last` ask.
async fn tags(request: &RequestContext, key: &Key) -> Result<Response, HttpError> {
    let whole = all_tags(request, key).await?;
    let mut headers = new_headers();
    let last = request.query("last");
    let most = request.query("n").and_then(|count| count.parse::<usize>().ok());
    if last.is_none() && most.is_none() {
        return request.send_document(whole, headers).await;
    }

    let body = whole.as_complete()?.bytes().await?;
    let last = last.map(Cow::into_owned).unwrap_or_default();
    // The body's lease pays for the tags too.
    let (mut tags, body) = blocking(move || (tags_after(&body, &last), body)).await?;
    if let Some(most) = most.filter(|most| *most < tags.len()) {
        tags.truncate(most);
        if let Some(last) = tags.last() {
            let mut query = url::form_urlencoded::Serializer::new(String::new());
            query.append_pair("last", last).append_pair("n", &most.to_string());
            query.extend_pairs(request.query("ns").map(|namespace| ("ns", namespace)));
            let path = request.path.given.trim_start_matches('/');
            set(&mut headers, header::LINK, format!("</{path}?{}>; rel=\"next\"", query.finish()));
        }
    }
    drop(body);
    request.send_document(whole.turned_into(tag_list(key, tags)?), headers).await
}

fn referrers_of_type(index: &[u8], wanted: &str) -> Option<Vec<u8>> {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Referrer {
        artifact_type: String,
    }
    let mut index = RawList::parse(index, "manifests")?;
    index.items.retain(|item| {
        serde_json::from_str(item.get()).is_ok_and(|Referrer { artifact_type }| artifact_type == wanted)
    });
    Some(index.to_vec())
}

fn tags_after(body: &[u8], last: &str) -> Vec<String> {
    #[derive(serde::Deserialize)]
    struct List {
        tags: Vec<String>,
    }
    let mut tags = serde_json::from_slice::<List>(body).map(|list| list.tags).unwrap_or_default();
    tags.retain(|tag| tag.as_str() > last);
    tags.sort_unstable();
    tags
}

fn tag_list(key: &Key, tags: Vec<String>) -> Result<Complete, CacheError> {
    #[derive(serde::Serialize)]
    struct List<N> {
        name: N,
        tags: Vec<String>,
    }
    let list = List { name: key.repository().map(|repository| &repository.name), tags };
    Complete::in_memory(serde_json::to_vec(&list).unwrap_or_default(), Some("application/json".into()))
}

/// Returns upstream's tag list. Without one, offline or while upstream fails, the stored tags stand in for it.
async fn all_tags(request: &RequestContext, key: &Key) -> Result<Served, HttpError> {
    let cache = request.cache();
    let caller = request.caller();
    let own_tags = if cache.store().get(key).is_none() { stored_tags(request, key) } else { Vec::new() };
    if own_tags.is_empty() {
        return Ok(cache.get(key, &caller, Need::Stored).await?);
    }
    if cache.upstreams().is_offline() {
        return Ok(Served::complete(tag_list(key, own_tags)?, Outcome::Hit));
    }
    let impatient = caller.with_retries(Retries::None);
    match tokio::time::timeout(LIST_PATIENCE, cache.get(key, &impatient, Need::Stored)).await {
        Ok(Ok(served)) => Ok(served),
        Ok(Err(error)) if !error.is_passing() => Err(error.into()),
        Ok(Err(_)) | Err(_) => Ok(Served::complete(tag_list(key, own_tags)?, Outcome::Stale)),
    }
}

fn stored_tags(request: &RequestContext, list: &Key) -> Vec<String> {
    let cache = request.cache();
    let caller = request.caller();
    let repository = list.repository();
    let stored = cache.store().entries(|entry| entry.name.kind() == Kind::Tag && entry.name.repository() == repository);
    let admitted = stored.iter().filter(|entry| cache.admit(&entry.name, &caller).is_ok());
    let mut tags: Vec<String> = admitted.map(|entry| entry.name.last_segment().into_owned()).collect();
    tags.sort_unstable();
    tags
}
