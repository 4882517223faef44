//! One HTTP request to an origin, through its redirects and challenges.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderValue};
use http::{Method, StatusCode};
use hyper_util::client::proxy::matcher::Matcher;
use url::Url;

use super::answer::header_of;
use super::challenge::Challenge;
use super::credentials::Login;
use super::token::{self, Scope, Tokens};
use super::{
    Answer, AttemptError, Credentials, Hop, LOOP_HEADER, Origin, PEER_HEADER, Part, REGISTRY_HEADER, Request, reach,
};
use crate::model::Kind;
use crate::telemetry::RetryReason;

const MOST_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A token server builds nothing, so it gets none of `--build-timeout`.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(15);
const LARGEST_GRANT: usize = 1 << 20;
/// The same for every client, since all of them share the answer.
const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json, */*";

pub(super) struct Client {
    anywhere: reqwest::Client,
    public_only: reqwest::Client,
    proxies: Matcher,
    tokens: Tokens,
}

/// What stays the same from one hop to the next.
struct OriginRequest<'a> {
    origin: &'a Origin,
    headers: HeaderMap,
    method: Method,
    body: Option<&'a Bytes>,
    repository: Option<String>,
    login: Login,
    /// The bytes will be checked against a digest, whatever the headers say of them.
    has_digest: bool,
    is_referrers: bool,
    /// Where to start, in place of the origin.
    link: Option<&'a Hop>,
}

impl<'a> OriginRequest<'a> {
    fn plain(origin: &'a Origin, via: &str) -> Self {
        Self {
            origin,
            headers: common_headers(origin, via),
            method: Method::GET,
            body: None,
            repository: None,
            login: origin.login(""),
            has_digest: false,
            is_referrers: false,
            link: None,
        }
    }
}

pub(super) fn builder(tls: rustls::ClientConfig) -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("talos-image-cache/", env!("CARGO_PKG_VERSION")))
        .http1_title_case_headers()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        // An idle connection keeps its read buffer, and middleboxes drop it without a word.
        .pool_max_idle_per_host(8)
        .pool_idle_timeout(Duration::from_secs(15))
}

impl Client {
    pub(super) fn new(tls: &rustls::ClientConfig) -> Result<Self, reqwest::Error> {
        Ok(Self {
            anywhere: builder(tls.clone()).build()?,
            public_only: builder(tls.clone()).no_proxy().dns_resolver(reach::PublicOnly).build()?,
            proxies: Matcher::from_env(),
            tokens: Tokens::default(),
        })
    }

    /// A client that reaches `name` at `address`, and never through a proxy.
    pub(super) fn only_for(
        tls: &rustls::ClientConfig,
        name: &str,
        address: SocketAddr,
    ) -> Result<Self, reqwest::Error> {
        Ok(Self {
            anywhere: builder(tls.clone()).no_proxy().resolve(name, address).build()?,
            proxies: Matcher::builder().build(),
            ..Self::new(tls)?
        })
    }

    /// Asks for something that is not an object.
    pub(super) async fn get_path(
        &self,
        origin: &Origin,
        path: &str,
        query: Option<&str>,
        via: &str,
    ) -> Result<Answer, AttemptError> {
        self.run(&OriginRequest::plain(origin, via), path, query).await
    }

    pub(super) async fn get(&self, origin: &Origin, request: &Request<'_>) -> Result<Answer, AttemptError> {
        let mut headers = common_headers(origin, request.via);
        if matches!(request.key.kind(), Kind::Tag | Kind::Manifest | Kind::Referrers) {
            headers.insert(header::ACCEPT, HeaderValue::from_static(MANIFEST_TYPES));
        }
        if let Some(Part { first, last, validator, .. }) = request.part {
            let last = last.map(|last| last.to_string()).unwrap_or_default();
            headers.extend(HeaderValue::try_from(format!("bytes={first}-{last}")).map(|range| (header::RANGE, range)));
            headers.extend(validator.and_then(|tag| tag.parse().ok()).map(|tag: HeaderValue| (header::IF_RANGE, tag)));
        }
        let method = if request.headers_only { Method::HEAD } else { Method::GET };
        let name = request.key.repository().map(|repository| &*repository.name);
        let outgoing = OriginRequest {
            origin,
            headers,
            method,
            body: None,
            repository: name.map(|name| origin.repository(name)),
            login: origin.login(name.unwrap_or_default()),
            has_digest: request.key.digest().is_some(),
            is_referrers: request.key.kind() == Kind::Referrers,
            link: request.part.and_then(|part| part.link),
        };
        let answer = self.run(&outgoing, &origin.path_of(request.key), request.page).await;
        answer.map_err(|error| error.explained(request.key, origin.registry.is_none(), outgoing.login.kept_in))
    }

    pub(super) async fn post(&self, origin: &Origin, body: &Bytes, via: &str) -> Result<Answer, AttemptError> {
        let mut outgoing =
            OriginRequest { method: Method::POST, body: Some(body), ..OriginRequest::plain(origin, via) };
        outgoing.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/yaml"));
        self.run(&outgoing, "/schematics", None).await
    }

    async fn run(&self, outgoing: &OriginRequest<'_>, path: &str, query: Option<&str>) -> Result<Answer, AttemptError> {
        let mut url = Url::parse(&format!("{}{path}", outgoing.origin.base))
            .map_err(|error| AttemptError::fatal(format!("cannot form the upstream's URL: {error}")))?;
        if query.is_some() {
            url.set_query(query);
        }
        let home = url.origin();
        let mut hop = outgoing.link.cloned().unwrap_or(Hop { url, public: false });
        match self.follow_redirects(outgoing, &home, &mut hop).await {
            // Some registries send every path to a store that knows only manifests and blobs.
            Err(AttemptError::Transient { detail, .. }) if outgoing.is_referrers && hop.url.origin() != home => {
                Err(AttemptError::fatal(format!("the registry redirected its referrers API, and {detail}")))
            }
            ended => ended,
        }
    }

    /// Leaves `hop` where the last request went.
    async fn follow_redirects(
        &self,
        outgoing: &OriginRequest<'_>,
        home: &url::Origin,
        hop: &mut Hop,
    ) -> Result<Answer, AttemptError> {
        for redirects in usize::from(outgoing.link.is_some())..=MOST_REDIRECTS {
            let login = Some(&outgoing.login).filter(|_| hop.url.origin() == *home);
            let asked = Instant::now();
            let response = self.send_authorized(outgoing, hop, login).await?;
            // An error may be the page of a gateway in front of it.
            if redirects == 0 && response.status().as_u16() < 400 {
                outgoing.origin.note_server(response.headers());
            }
            match response.status().as_u16() {
                301 | 302 | 303 | 307 | 308 => *hop = self.follow(hop, &response)?,
                200 | 206 => {
                    return Ok(Answer {
                        link: (redirects > 0).then(|| hop.clone()),
                        latency: asked.elapsed(),
                        ..Answer::from_response(response, outgoing.has_digest)?
                    });
                }
                201 if outgoing.method == Method::POST => return Answer::from_response(response, false),
                406 if outgoing.is_referrers => {
                    return Err(AttemptError::refused(response, true).await);
                }
                // These two say nothing about the schematic.
                status @ 400..=499 if outgoing.method == Method::POST && ![408, 429].contains(&status) => {
                    return Err(AttemptError::refused(response, false).await);
                }
                _ => {
                    let challenged = response.headers().contains_key(header::WWW_AUTHENTICATE);
                    return Err(AttemptError::from_status(response, redirects > 0 && !challenged).await);
                }
            }
        }
        Err(AttemptError::fatal(format!("upstream redirected more than {MOST_REDIRECTS} times")))
    }

    /// Sends one request, and once more if it is challenged. `login` is the one given for this very server.
    async fn send_authorized(
        &self,
        outgoing: &OriginRequest<'_>,
        hop: &Hop,
        login: Option<&Login>,
    ) -> Result<reqwest::Response, AttemptError> {
        let base = outgoing.origin.base.clone();
        let credentials = login.and_then(|login| login.credentials.as_ref());
        let scope =
            Scope { base, server: hop.url.origin(), repository: outgoing.repository.clone(), login: login.cloned() };
        // A registry may refuse a password where it wants a token, so it is left to ask.
        let password = credentials.filter(|_| outgoing.origin.registry.is_none());
        let unasked = login.and_then(|login| login.registry_token.as_ref()).or(password);
        let known = self.tokens.get(&scope).or_else(|| unasked.cloned());
        let response = self.send(hop, Some(outgoing), known.as_ref()).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }

        let pull = outgoing.repository.as_ref().map(|name| format!("repository:{name}:pull"));
        let offers =
            response.headers().get_all(header::WWW_AUTHENTICATE).iter().filter_map(|offer| offer.to_str().ok());
        let challenges = offers.filter_map(|offer| Challenge::parse(offer, pull.as_deref()));
        let (answer, life) = match (challenges.min_by_key(|challenge| *challenge == Challenge::Basic), credentials) {
            (Some(Challenge::Bearer(realm)), _) => self.fetch_token(self.step(hop, &response, realm)?, login).await?,
            (Some(Challenge::Basic), Some(credentials)) if known.as_ref() != Some(credentials) => {
                (credentials.clone(), token::LONGEST_LIFE)
            }
            _ => return Ok(response),
        };
        self.tokens.keep(scope, answer.clone(), life);
        self.send(hop, Some(outgoing), Some(&answer)).await
    }

    async fn fetch_token(&self, mut hop: Hop, login: Option<&Login>) -> Result<(Credentials, Duration), AttemptError> {
        let realm = hop.url.origin();
        let grant = async {
            for _ in 0..=MOST_REDIRECTS {
                let login = login.filter(|_| hop.url.origin() == realm);
                let response = match login.and_then(|login| login.identity_token.as_ref()) {
                    Some(token) => self.exchange(&hop, token).await?,
                    None => self.send(&hop, None, login.and_then(|login| login.credentials.as_ref())).await?,
                };
                match response.status() {
                    StatusCode::OK => return Answer::from_response(response, false)?.collect(LARGEST_GRANT).await,
                    status if status.is_redirection() => hop = self.follow(&hop, &response)?,
                    _ => return Err(AttemptError::from_status(response, false).await),
                }
            }
            Err(AttemptError::fatal(format!("the token server redirected more than {MOST_REDIRECTS} times")))
        };
        let late = |_| AttemptError::transient(RetryReason::Timeout, "the registry's token server did not answer");
        match tokio::time::timeout(TOKEN_TIMEOUT, grant).await.map_err(late)? {
            Ok(grant) => {
                token::parse(&grant).ok_or_else(|| AttemptError::fatal("the token server gave no token".to_owned()))
            }
            // That says nothing of whether the image exists.
            Err(AttemptError::Refused { status, .. }) => {
                Err(AttemptError::fatal(format!("the token server answered {status}")))
            }
            Err(error) => Err(error),
        }
    }

    /// Asks for a token by OAuth's `refresh_token` grant, in which the query goes in the body.
    async fn exchange(&self, hop: &Hop, identity_token: &str) -> Result<reqwest::Response, AttemptError> {
        let (scopes, others): (Vec<_>, Vec<_>) = hop.url.query_pairs().partition(|(name, _)| name == "scope");
        let scope = scopes.into_iter().map(|(_, scope)| scope).collect::<Vec<_>>().join(" ");
        let grant = [
            ("grant_type", "refresh_token"),
            ("client_id", "talos-image-cache"),
            ("scope", &scope),
            ("refresh_token", identity_token),
        ];
        let form =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(others).extend_pairs(grant).finish();
        let mut url = hop.url.clone();
        url.set_query(None);
        let request = self.client_for(hop).post(url).header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        request
            .body(form)
            .send()
            .await
            .map_err(|error| AttemptError::from_network(hop.url.host_str().unwrap_or_default(), error))
    }

    fn client_for(&self, hop: &Hop) -> &reqwest::Client {
        if hop.public && !self.is_proxied(&hop.url) { &self.public_only } else { &self.anywhere }
    }

    /// Without `outgoing`, sends a plain `GET`.
    async fn send(
        &self,
        hop: &Hop,
        outgoing: Option<&OriginRequest<'_>>,
        credentials: Option<&Credentials>,
    ) -> Result<reqwest::Response, AttemptError> {
        let mut headers = outgoing.map(|outgoing| outgoing.headers.clone()).unwrap_or_default();
        headers.extend(credentials.map(|credentials| (header::AUTHORIZATION, credentials.header())));
        let mut request =
            self.client_for(hop).request(outgoing.map_or(Method::GET, |it| it.method.clone()), hop.url.clone());
        if let Some(body) = outgoing.and_then(|outgoing| outgoing.body) {
            request = request.body(body.clone());
        }
        let host = hop.url.host_str().unwrap_or_default();
        request.headers(headers).send().await.map_err(|error| AttemptError::from_network(host, error))
    }

    fn follow(&self, from: &Hop, response: &reqwest::Response) -> Result<Hop, AttemptError> {
        let to = header_of(response, header::LOCATION).and_then(|location| from.url.join(location).ok());
        let to = to.ok_or_else(|| AttemptError::fatal("upstream redirected without saying where".to_owned()))?;
        self.step(from, response, to)
    }

    fn step(&self, from: &Hop, response: &reqwest::Response, to: Url) -> Result<Hop, AttemptError> {
        let public = from.public
            || match response.remote_addr().filter(|_| !self.is_proxied(&from.url)) {
                Some(address) => reach::is_public(address.ip()),
                None => reach::looks_public(&from.url),
            };
        reach::check_step(&from.url, public, &to).map_err(|refusal| AttemptError::fatal(refusal.to_string()))?;
        Ok(Hop { url: to, public })
    }

    fn is_proxied(&self, url: &Url) -> bool {
        url.origin().ascii_serialization().parse().is_ok_and(|uri| self.proxies.intercept(&uri).is_some())
    }
}

fn common_headers(origin: &Origin, via: &str) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    if origin.is_peer {
        headers.insert(PEER_HEADER, HeaderValue::from_static("1"));
    }
    for (name, value) in [(LOOP_HEADER, Some(via)), (REGISTRY_HEADER, origin.registry.as_deref())] {
        if let Some(value) = value.and_then(|value| value.parse().ok()) {
            headers.insert(name, value);
        }
    }
    headers
}
