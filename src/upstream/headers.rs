//! The headers that one cache sends to another.

/// Lists the caches that a request has passed through (RFC 8586).
pub(crate) const LOOP_HEADER: &str = "cdn-loop";
/// Names a build to a child cache. Unlike an `ETag`, it is known while the build is still arriving, and stays the same.
pub(crate) const BUILD_HEADER: &str = "x-talos-image-cache-build";
/// Tells a cache that stands in for a registry which one is meant. Real registries ignore it.
pub(crate) const REGISTRY_HEADER: &str = "x-talos-image-cache-registry";

/// A longer `Server` header is not kept.
pub(crate) const LONGEST_SERVER: usize = 255;

/// Marks a request that one peer sends to another, which is then never passed on to a third.
pub(crate) const PEER_HEADER: &str = "x-talos-image-cache-peer";
