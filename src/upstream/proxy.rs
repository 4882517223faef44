//! The proxy variables. The HTTP library passes over one that it cannot read, and would then dial out directly.

use std::env;

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

/// Of each pair, the library reads the first that is set.
const VARIABLES: [[&str; 2]; 3] =
    [["HTTPS_PROXY", "https_proxy"], ["HTTP_PROXY", "http_proxy"], ["ALL_PROXY", "all_proxy"]];

/// It never repeats the value, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[error(
    "{variable} cannot be used as it is written; give [http|https|socks5|socks5h]://[USER:PASSWORD@]HOST:PORT, \
     and percent-encode any space, @, #, ? or / in the user and password"
)]
pub(crate) struct UnusableProxy {
    variable: &'static str,
}

pub(super) fn check_environment() -> Result<(), UnusableProxy> {
    for spellings in VARIABLES {
        let set = spellings.into_iter().find_map(|variable| Some((variable, env::var_os(variable)?)));
        if let Some((variable, value)) = set
            && !value.is_empty()
            && !value.to_str().is_some_and(is_usable)
        {
            return Err(UnusableProxy { variable });
        }
    }
    Ok(())
}

fn is_usable(value: &str) -> bool {
    let matcher = Matcher::builder().all(value).build();
    let Some(proxy) = matcher.intercept(&Uri::from_static("https://example.invalid")) else { return false };
    // The library ends a password at its first `@`, `/`, `?` or `#`, and takes some of it for the address.
    let written_address = value.rsplit('@').next().and_then(|rest| rest.rsplit("://").next()).unwrap_or_default();
    let address = proxy.uri().authority().map_or("", http::uri::Authority::as_str);
    written_address.split('/').next() == Some(address) && url::Url::parse(&proxy.uri().to_string()).is_ok()
}
