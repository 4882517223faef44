//! Redirects, credentials, extra roots and proxies.

use crate::support::content::kernel;
use crate::support::{
    Answer, Authority, ClosedPort, IMPATIENT, KERNEL, Origin, Seen, Server, Site, Tunnel, basic, numbered,
};

#[test]
fn ten_redirects_are_followed_and_no_more() {
    let site = Site::offering("/hop/0", kernel(1));
    for (hop, status) in (1..=10).zip([301, 302, 303, 307, 308].into_iter().cycle()) {
        site.factory.on(&format!("/hop/{hop}"), Answer::redirect(status, &(hop - 1).to_string()));
    }
    site.factory.on(&numbered(10), Answer::redirect(302, "/hop/9"));
    site.factory.on(&numbered(11), Answer::redirect(302, "/hop/10"));
    let cache = site.serve(IMPATIENT);
    cache.get(&numbered(10)).assert_whole(kernel(1));
    assert_eq!(cache.get(&numbered(11)).assert_error(502, "redirect").headers.get("Location"), None);
}

#[test]
fn a_redirect_that_leads_nowhere_usable_is_a_502() {
    let site = Site::new();
    let file = format!("file://{}", site.write("kernel", kernel(1)));
    site.factory.on(&numbered(0), Answer::status(302));
    site.factory.on(&numbered(1), Answer::redirect(302, "http://["));
    site.factory.on(&numbered(2), Answer::redirect(302, &file));
    let cache = site.serve(IMPATIENT);
    for download in [0, 1, 2].map(|patch| cache.start(&numbered(patch))) {
        download.finish().assert_error(502, "");
    }
}

#[test]
fn credentials_go_only_to_the_origin_they_were_given_for() {
    for (file, header) in [
        ("robot:upstream-secret:x\r\n", basic("robot:upstream-secret:x")),
        ("upstream-secret\n", "Bearer upstream-secret".to_owned()),
    ] {
        let (site, cdn) = (Site::new(), Origin::new());
        site.factory.on(KERNEL, Answer::redirect(307, "/moved"));
        site.factory.offer_through(&cdn, "/moved");
        cdn.offer("/object", kernel(1));
        let cache = site.serve(&["--upstream-auth-file", &site.write("credentials", file)]);
        let private = [("Authorization", "Bearer client-secret"), ("Cookie", "session=client-secret")];
        cache.get_with(&format!("{KERNEL}?token=client-secret"), &private).assert_whole(kernel(1));

        assert!(site.factory.seen().iter().all(|seen| seen.header("Authorization") == Some(&header)));
        assert!(cdn.seen().iter().all(|seen| seen.header("Authorization").is_none()));
        assert!(!format!("{:?}", [site.factory.seen(), cdn.seen()]).contains("client-secret"));
        cache.line(&["transfer-finished"]);
        cache.assert_keeps_quiet_about("-secret");
    }
}

#[test]
fn failures_show_no_password_and_no_signed_query() {
    let (site, dead, cdn) = (Site::new(), ClosedPort::new(), Origin::new());
    site.factory.on(&numbered(0), Answer::redirect(302, &format!("{}/object?signature=link-secret", dead.url)));
    site.factory.offer_through(&cdn, &numbered(1));
    cdn.route("/object", |seen: &Seen| Answer::status(403).body(format!("{} has expired", seen.target)));
    let credentials = site.write("credentials", "robot:upstream-secret");
    let cache = site.serve(&[IMPATIENT, &["--upstream-auth-file", &credentials]].concat());
    for download in [0, 1].map(|patch| cache.start(&numbered(patch))) {
        let reply = download.finish();
        assert!(!reply.assert_error(502, "").text().contains("-secret"), "{reply:?}");
    }
    cache.lines(2, &["fill-finished"]);
    cache.assert_keeps_quiet_about("-secret");
}

#[test]
fn an_https_upstream_needs_a_trusted_root() {
    let (site, authority) = (Site::new(), Authority::new());
    let upstream = authority.origin();
    upstream.offer(KERNEL, kernel(1));

    let wrong = site.write("wrong.pem", Authority::new().root);
    let wary = site.serve(&[IMPATIENT, &["--upstream", &upstream.url, "--upstream-ca-file", &wrong]].concat());
    wary.get(KERNEL).assert_error(502, "certificate");
    assert!(upstream.seen().is_empty());
    wary.stop();

    let roots = site.write("roots.pem", [Authority::new().root, authority.root].concat());
    site.serve(&["--upstream", &upstream.url, "--upstream-ca-file", &roots]).get(KERNEL).assert_whole(kernel(1));
}

#[test]
fn a_redirect_from_https_down_to_http_is_not_followed() {
    let (site, authority, plain) = (Site::new(), Authority::new(), Origin::new());
    let upstream = authority.origin();
    upstream.offer_through(&plain, KERNEL);
    plain.offer("/object", kernel(1));
    let roots = site.write("roots.pem", &authority.root);
    let cache = site.serve(&[IMPATIENT, &["--upstream", &upstream.url, "--upstream-ca-file", &roots]].concat());
    cache.get(KERNEL).assert_error(502, "http");
    plain.assert_never_dialled();
}

#[test]
fn https_proxy_is_used_unless_no_proxy_names_the_host() {
    for (no_proxy, tunnels) in [("other.invalid", 1), ("other.invalid,127.0.0.1", 0)] {
        let (site, authority) = (Site::new(), Authority::new());
        let upstream = authority.origin();
        upstream.offer(KERNEL, kernel(1));
        let (proxy, roots) = (Tunnel::proxy_to(upstream.address()), site.write("roots.pem", &authority.root));
        let serve = site.program(&["serve", "--upstream", &upstream.url, "--upstream-ca-file", &roots]);
        let with_password = proxy.url.replace("://", "://robot:proxy-secret@");
        let cache = Server::start(serve.env("HTTPS_PROXY", &with_password).env("NO_PROXY", no_proxy));
        cache.get(KERNEL).assert_whole(kernel(1));
        assert_eq!(proxy.connections(), tunnels, "NO_PROXY={no_proxy}");
        cache.assert_keeps_quiet_about("proxy-secret");
    }
}

#[test]
fn a_password_in_the_upstreams_url_is_never_shown() {
    let (site, dead) = (Site::new(), ClosedPort::new());
    let url = dead.url.replace("://", "://robot:upstream-secret@");
    let outcome = site.run(&[&["seed", KERNEL, "--upstream", &url], IMPATIENT].concat());
    assert!(!outcome.is_refused().to_string().contains("-secret"), "{outcome}");
}

#[test]
fn a_socks_proxy_is_used() {
    let site = Site::offering(KERNEL, kernel(1));
    let proxy = Tunnel::socks_to(site.factory.address());
    site.program(&["seed", KERNEL]).env("ALL_PROXY", &proxy.url).run().succeeds();
    assert!(proxy.connections() > 0);
}

#[test]
fn a_proxy_variable_that_cannot_be_used_as_written_stops_the_start() {
    let site = Site::new();
    for (variable, value) in [
        ("HTTP_PROXY", "http://ann:two secret@127.0.0.1:1"),
        ("https_proxy", "http://ann:at@secret@127.0.0.1:1"),
        ("HTTPS_PROXY", "http://ann:12/secret@127.0.0.1:1"),
        ("HTTP_PROXY", "http://ann:1#secret@127.0.0.1:1"),
        ("ALL_PROXY", "ftp://127.0.0.1:1"),
        ("HTTP_PROXY", "http://127.0.0.1:99999"),
    ] {
        for command in [&["seed", KERNEL][..], &["serve"], &["plan"]] {
            let refused = site.program(command).env(variable, value).run();
            assert!(!refused.fails(2).says(variable).to_string().contains("secret"), "{refused}");
        }
    }
    site.factory.assert_never_dialled();
    site.program(&["list"]).env("HTTP_PROXY", "not a proxy").run().succeeds();
    site.factory.offer(KERNEL, kernel(1));
    let unused =
        site.program(&["seed", KERNEL]).env("HTTP_PROXY", "").env("HTTPS_PROXY", "http://a:b%40c@127.0.0.1:1/");
    unused.run().succeeds();
}
