//! Pulling container images through the cache.

mod distribution_spec;
mod harbor_and_proxies;
mod logins;
mod pulls;
mod self_hosted_factories;
mod signatures;
