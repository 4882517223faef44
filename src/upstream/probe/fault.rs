//! The ways a probe fails, each with its cause and the next step.

use std::io::{self, ErrorKind};
use std::time::Duration;

use http::StatusCode;
use humantime::format_duration;

use super::probe_url::ProbeUrl;

#[derive(Clone, Copy, Default, strum::IntoStaticStr)]
#[strum(const_into_str, serialize_all = "lowercase")]
pub(crate) enum Step {
    #[default]
    Dns,
    Connect,
    Tls,
    Response,
    Body,
}

/// `into_str` gives the `reason` that scripts match, so renaming a variant changes the output.
#[derive(strum::IntoStaticStr)]
#[strum(const_into_str, serialize_all = "kebab-case")]
pub(crate) enum Fault {
    Unresolved(io::Error),
    /// Nothing at all came back from the attempt to connect.
    Dropped,
    Refused,
    Unreachable(io::Error),
    Certificate(String),
    Handshake(String),
    /// The server took the request but sent no headers within this time.
    Timeout(Duration),
    Closed,
    NotHttp,
    Redirect(Option<String>),
    RangeIgnored,
    WrongRange(String),
    Status(StatusCode, Option<String>),
}

impl Fault {
    pub(super) fn timed_out(step: Step, limit: Duration) -> Self {
        let within = format_duration(limit);
        match step {
            Step::Dns => Self::Unresolved(io::Error::other(format!("no answer within {within}"))),
            Step::Connect => Self::Dropped,
            Step::Tls => Self::Handshake(format!("no answer within {within}")),
            Step::Response => Self::Timeout(limit),
            Step::Body => Self::WrongRange(format!("its body did not end within {within}")),
        }
    }

    pub(super) fn not_connected(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::ConnectionRefused => Self::Refused,
            ErrorKind::TimedOut => Self::Dropped,
            ErrorKind::ConnectionReset => Self::Closed,
            _ => Self::Unreachable(error),
        }
    }

    pub(super) fn no_handshake(error: &io::Error) -> Self {
        // The message may quote names from the certificate.
        let cause = error.to_string().replace(char::is_control, "?");
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => Self::Certificate(cause),
            _ => Self::Handshake(cause),
        }
    }

    pub(super) fn no_response(error: &hyper::Error) -> Self {
        if error.is_parse() { Self::NotHttp } else { Self::Closed }
    }

    pub(crate) fn cause(&self, url: &ProbeUrl) -> String {
        let host = url.host();
        let peer = format!("{host} port {}", url.port());
        match self {
            Self::Unresolved(why) => format!("DNS did not resolve {host}: {why}"),
            Self::Dropped => format!("connecting to {peer} timed out: the packets are being dropped"),
            Self::Refused => format!("{peer} refused the connection"),
            Self::Unreachable(why) => format!("{peer} cannot be reached: {why}"),
            Self::Certificate(why) => format!("the TLS certificate of {peer} is not accepted: {why}"),
            Self::Handshake(why) => format!("the TLS handshake with {peer} failed: {why}"),
            Self::Timeout(limit) => {
                format!("{peer} took the request but sent no answer within {}", format_duration(*limit))
            }
            Self::Closed => format!("{peer} closed the connection without an answer"),
            Self::NotHttp => format!("{peer} answered with something that is not HTTP"),
            Self::Redirect(Some(location)) => format!("{url} is a redirect to {location}"),
            Self::Redirect(None) => format!("{url} is a redirect"),
            Self::RangeIgnored => format!("{url} ignored the Range header and answered with the whole body"),
            Self::WrongRange(how) => format!("the partial answer from {url} is wrong: {how}"),
            Self::Status(status, Some(text)) => format!("{url} answered {status}: \"{text}\""),
            Self::Status(status, None) => format!("{url} answered {status}"),
        }
    }

    pub(crate) fn next_step(&self, url: &ProbeUrl) -> String {
        let advice = match self {
            Self::Unresolved(_) => {
                "check the name (in a cluster, SERVICE.NAMESPACE.svc) and that egress to the DNS server is open"
            }
            Self::Dropped => {
                "look for a network policy or firewall; in a cluster, allow egress to the cache's pods on their own \
                 port (8080), not the Service's"
            }
            Self::Refused => "check the port and --listen, and that the cache is running and, behind a Service, ready",
            Self::Unreachable(_) => "check the address, this host's routes and its firewall",
            Self::Certificate(_) => {
                "use a name that the certificate holds, check its dates, and give its CA with --ca-file"
            }
            Self::Handshake(_) => "check that this is the --tls-listen port, or use http://",
            Self::Timeout(_) => {
                "the factory may be building the image, which takes up to 20 minutes: use --retry or a longer --timeout"
            }
            Self::Closed | Self::NotHttp => "check that the port is the cache's, and whether it wants https://",
            Self::Redirect(_) => {
                "the cache never redirects, so this is the factory or a proxy: use the cache's own address"
            }
            Self::RangeIgnored => {
                "this is the factory, a proxy that strips Range, or not an image's path: use an /image/ URL on the cache"
            }
            Self::WrongRange(_) => "look for a proxy that alters answers, and at the cache's log for a failed fill",
            Self::Status(status, _) => status_advice(*status),
        };
        let may_need_proxy = matches!(self, Self::Unresolved(_) | Self::Dropped | Self::Refused | Self::Unreachable(_));
        if may_need_proxy && url.has_proxy() {
            return format!("{advice} (the probe goes direct, and does not use the proxy set in its environment)");
        }
        advice.to_owned()
    }
}

fn status_advice(status: StatusCode) -> &'static str {
    match status.as_u16() {
        400 => "check the path, which is /image/SCHEMATIC/VERSION/ASSET",
        401 => "give valid credentials in the URL, before the host",
        403 => "check that --allow-schematic on the cache includes this schematic",
        404 => "check the schematic, version and asset name; an offline cache needs the image seeded or imported",
        429 | 503 => "the server is busy or not ready: use --retry",
        502 | 504 => "the server cannot get the image from its upstream: read its log, or seed the image",
        _ => "check that the URL is an image on the cache, and read the cache's log",
    }
}
