//! `/v2/…`: the read-only half of OCI distribution.

use http::header::{self, HeaderName, HeaderValue};
use serde_json::{Value, json};

use super::{Exchange, Reply};
use crate::cache::{Complete, Identity, Need, Served};
use crate::model::{Key, Kind};
use crate::server::error::Refusal;
use crate::server::respond::{new_headers, set};
use crate::telemetry::Outcome;

pub(super) const API_VERSION: HeaderName = HeaderName::from_static("docker-distribution-api-version");
const CONTENT_DIGEST: HeaderName = HeaderName::from_static("docker-content-digest");

pub(super) async fn get(exchange: &Exchange<'_>, key: &Key) -> Result<Reply, Refusal> {
    if key.kind() == Kind::Tags {
        return Box::pin(tags(exchange, key)).await;
    }
    let served = exchange.get(key, &exchange.caller()).await?;
    let mut headers = new_headers();
    if key.kind() == Kind::Blob {
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"));
        set(&mut headers, CONTENT_DIGEST, key.last_segment().to_owned());
        return exchange.send_file(served, headers).await;
    }
    if let Identity::Digest(digest) = served.as_complete()?.identity {
        set(&mut headers, CONTENT_DIGEST, digest.to_string());
    }
    exchange.send_document(served, headers).await
}

/// Serves a page of the whole list, as `n` and `last` ask.
async fn tags(exchange: &Exchange<'_>, key: &Key) -> Result<Reply, Refusal> {
    let (mut tags, outcome) = all_tags(exchange, key).await?;
    let mut headers = new_headers();
    let (last, most) = (exchange.query("last"), exchange.query("n").and_then(|count| count.parse::<usize>().ok()));
    if last.is_some() || most.is_some() {
        tags.sort_unstable();
        tags.retain(|tag| last.as_deref().is_none_or(|last| tag.as_str() > last));
    }
    if let Some(most) = most.filter(|most| *most < tags.len()) {
        tags.truncate(most);
        if let Some(last) = tags.last() {
            let mut query = url::form_urlencoded::Serializer::new(String::new());
            query.append_pair("last", last).append_pair("n", &most.to_string());
            query.extend_pairs(exchange.query("ns").map(|namespace| ("ns", namespace)));
            let path = exchange.head.uri.path().trim_start_matches('/');
            set(&mut headers, header::LINK, format!("</{path}?{}>; rel=\"next\"", query.finish()));
        }
    }
    let page = json!({"name": key.repository().map(|repository| repository.name), "tags": tags}).to_string();
    exchange
        .send_document(Served::complete(Complete::in_memory(page, Some("application/json".into())), outcome), headers)
        .await
}

async fn all_tags(exchange: &Exchange<'_>, key: &Key) -> Result<(Vec<String>, Outcome), Refusal> {
    let (cache, caller) = (exchange.cache(), exchange.caller());
    cache.admit(key, &caller)?;
    if cache.upstreams().is_offline() && cache.store().get(key).is_none() {
        let repository = key.repository();
        let stored =
            cache.store().entries(|entry| entry.name.kind() == Kind::Tag && entry.name.repository() == repository);
        let mut tags: Vec<String> = stored.iter().map(|entry| entry.name.last_segment().to_owned()).collect();
        tags.sort_unstable();
        if !tags.is_empty() {
            return Ok((tags, Outcome::Hit));
        }
    }
    let served = cache.get(key, &caller, Need::Stored).await?;
    let list: Value = serde_json::from_slice(&served.as_complete()?.bytes().await?).unwrap_or_default();
    let tags = list.get("tags").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    Ok((tags.map(str::to_owned).collect(), served.outcome))
}
