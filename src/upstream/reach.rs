//! Where an upstream may send the cache next.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

/// Why a name was not resolved. It is found again among a request's errors by its type.
#[derive(Debug, thiserror::Error)]
#[error("an upstream on a public address pointed to the private address of {0}")]
pub(super) struct Private(String);

/// Why a redirect or a token realm is not followed.
#[derive(Debug, thiserror::Error)]
pub(super) enum StepError {
    #[error("upstream pointed from HTTPS down to HTTP, at {host}")]
    Downgrade { host: String },
    #[error(transparent)]
    Private(Private),
    #[error("upstream pointed to a URL that is not HTTP")]
    NotHttp,
}

pub(super) fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let [first, second, ..] = v4.octets();
            let carrier_grade = first == 100 && (64..128).contains(&second);
            !(v4.is_private() || v4.is_loopback() || v4.is_link_local() || carrier_grade || first == 0 || first >= 224)
        }
        IpAddr::V6(v6) => match v6.segments() {
            // NAT64 and the old compatible form carry an IPv4 address. So do `::` and `::1`, in effect.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0, 0, 0, 0, 0, 0, high, low] => {
                is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            }
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

/// What can be told of a host without resolving it, which is all there is behind a proxy.
pub(super) fn looks_public(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => is_public(address.into()),
        Some(Host::Ipv6(address)) => is_public(address.into()),
        Some(Host::Domain(name)) => name
            .trim_end_matches('.')
            .rsplit_once('.')
            .is_some_and(|(_, last)| !["localhost", "local", "internal", "svc", "lan"].contains(&last)),
        None => false,
    }
}

/// Checks a redirect, or a token realm, that `from` named.
pub(super) fn check_step(from: &Url, from_public: bool, to: &Url) -> Result<(), StepError> {
    let host = to.host_str().unwrap_or_default();
    match (from.scheme(), to.scheme()) {
        ("https", "http") => Err(StepError::Downgrade { host: host.to_owned() }),
        (_, "http" | "https") if from_public && !looks_public(to) => Err(StepError::Private(Private(host.to_owned()))),
        (_, "http" | "https") => Ok(()),
        _ => Err(StepError::NotHttp),
    }
}

/// Resolves to public addresses only. Checking here, and not before, leaves a name no time to change its answer.
pub(super) struct PublicOnly;

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            Ok(Box::new(public_among(name.as_str(), found)?.into_iter()) as Addrs)
        })
    }
}

fn public_among(name: &str, found: impl Iterator<Item = SocketAddr>) -> Result<Vec<SocketAddr>, Private> {
    let public: Vec<SocketAddr> = found.filter(|address| is_public(address.ip())).collect();
    if public.is_empty() { Err(Private(name.to_owned())) } else { Ok(public) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed(from: &str, from_public: bool, to: &str) -> bool {
        check_step(&Url::parse(from).expect(from), from_public, &Url::parse(to).expect(to)).is_ok()
    }

    #[test]
    fn a_public_upstream_cannot_point_inwards() {
        let hosts = "127.0.0.1 2130706433 0.0.0.0 10.1.2.3 172.16.0.1 192.168.0.1 169.254.1.1 100.64.0.1 localhost \
                     a.localhost. [::1] [::] [fe80::1] [fd00::1] [::ffff:10.0.0.1] [64:ff9b::a00:1]";
        for host in hosts.split_whitespace() {
            let to = format!("https://{host}/blob");
            assert!(!allowed("https://factory.example", true, &to), "{host}");
            assert!(allowed("https://factory.example", false, &to), "{host}");
        }
        assert!(allowed("https://factory.example", true, "https://cdn.example/blob"));
    }

    #[test]
    fn https_is_never_given_up() {
        assert!(!allowed("https://factory.example", false, "http://cdn.example"));
        assert!(!allowed("http://factory.example", false, "file:///etc/passwd"));
    }

    #[test]
    fn a_name_resolves_to_its_public_addresses_only() {
        let [private, public] = ["10.0.0.1:0", "203.0.113.1:0"].map(|address| address.parse().expect(address));
        assert_eq!(public_among("cdn.example", [private, public].into_iter()).ok(), Some(vec![public]));
        assert!(public_among("cdn.example", [private].into_iter()).is_err());
    }
}
