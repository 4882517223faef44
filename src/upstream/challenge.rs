//! A registry's `WWW-Authenticate` header.

use url::Url;

#[derive(Debug, PartialEq)]
pub(super) enum Challenge {
    Basic,
    /// The URL that gives out the token.
    Bearer(Url),
}

impl Challenge {
    /// Prefers a token, which keeps the password off later requests. `scope` is asked for if the header names none.
    pub(super) fn parse(header: &str, scope: Option<&str>) -> Option<Self> {
        let challenges = http_auth::parse_challenges(header).ok()?;
        let of_scheme =
            |scheme: &str| challenges.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case(scheme));
        let Some(bearer) = of_scheme("Bearer") else { return of_scheme("Basic").map(|_| Self::Basic) };
        let parameter = |wanted: &str| {
            let (_, value) = bearer.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
            Some(value.to_unescaped())
        };
        let mut url = Url::parse(&parameter("realm")?).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        if let Some(service) = parameter("service") {
            url.query_pairs_mut().append_pair("service", &service);
        }
        for scope in parameter("scope").as_deref().or(scope).unwrap_or_default().split_whitespace() {
            url.query_pairs_mut().append_pair("scope", scope);
        }
        Some(Self::Bearer(url))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comma_in_a_scope_does_not_end_it() {
        let header = r#"Basic realm="x", bearer realm="https://auth.test/t",service=s,scope="repository:a:pull,push""#;
        let url = Url::parse("https://auth.test/t?service=s&scope=repository%3Aa%3Apull%2Cpush").expect("a URL");
        assert_eq!(Challenge::parse(header, Some("unused")), Some(Challenge::Bearer(url)));
    }

    #[test]
    fn a_realm_must_be_a_web_address() {
        assert_eq!(Challenge::parse(r#"Bearer realm="file:///etc/passwd""#, None), None);
    }
}
