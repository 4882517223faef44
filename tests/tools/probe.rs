//! `probe` tells each kind of failure from the others.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::net::{AddressFamily, SocketType};

use crate::peer::{Peer, Then};
use crate::{Run, command, finish, run};

const FIRST_BYTE: &str =
    "HTTP/1.1 206 OK\r\nContent-Range: bytes 0-0/4453302272\r\nContent-Length: 1\r\nX-Cache: HIT\r\n\r\nx";
const NOT_READY: &str = "HTTP/1.1 503 No\r\nContent-Length: 0\r\n\r\n";

fn probe(answer: &str, then: Then) -> Run {
    run(&["probe", &Peer::answering(&[answer], then).url()])
}

fn plain_error(status: u16, text: &str) -> String {
    format!("HTTP/1.1 {status} No\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\r\n{text}", text.len())
}

/// A port that no other test can take and on which nothing listens.
fn closed_port() -> (OwnedFd, String) {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    rustix::net::bind(&socket, &SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let address = SocketAddr::try_from(rustix::net::getsockname(&socket).unwrap()).unwrap();
    (socket, format!("http://{address}/"))
}

#[test]
fn a_correct_206_passes_with_its_times() {
    let peer = Peer::answering(&[FIRST_BYTE; 2], Then::Hang);
    let line = run(&["probe", &peer.url()]).exits(0).prints("code=206 dns=").prints(" connect=").prints(" first_byte=");
    line.prints("size=4453302272 cache=HIT").hides("failed");
    let request = &peer.requests()[0];
    assert!(request.starts_with("GET /image/disk.raw.xz HTTP/1.1\r\n") && request.contains("Range: bytes=0-0\r\n"));

    let result = run(&["probe", "--json", &peer.url()]).exits(0).json();
    assert_eq!((&result["code"], &result["ok"]), (&206.into(), &true.into()));
    assert!(["dns", "connect", "first_byte"].iter().all(|step| result[step].is_f64()), "{result}");
}

#[test]
fn a_name_that_does_not_resolve_is_a_dns_failure() {
    // A label of over 63 bytes does not fit in a DNS query, so the resolver fails without sending one.
    let url = format!("http://{}.invalid/", "a".repeat(70));
    run(&["probe", &url]).exits(1).prints("code=000 failed=dns").says("check the name");
}

#[test]
fn a_refusal_is_named() {
    let (_held, url) = closed_port();
    run(&["probe", &url]).exits(1).prints("code=000 failed=connect reason=refused").says("--listen").hides("proxy");
    finish(command(&["probe", &url]).env("HTTP_PROXY", &url), b"").exits(1).says("does not use the proxy");
}

#[test]
fn dropped_packets_point_to_a_network_policy() {
    // Linux drops the packets of a connection for which the listener's queue has no room.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    rustix::net::listen(&listener, 0).unwrap();
    let address = listener.local_addr().unwrap();
    let connect = || TcpStream::connect_timeout(&address, Duration::from_millis(300)).ok();
    let _queue: Vec<_> = std::iter::from_fn(connect).collect();
    let dropped = run(&["probe", "--timeout", "1", &format!("http://{address}/")]).exits(1);
    dropped.prints("code=000 failed=connect reason=dropped").says("network policy");
}

#[test]
fn silence_a_hang_up_and_another_protocol_differ() {
    let silent = Peer::answering(&[""], Then::Hang);
    run(&["probe", "--timeout", "1s", &silent.url()]).exits(1).prints("code=000 failed=response reason=timeout");
    probe("", Then::Close).exits(1).prints("code=000 failed=response reason=closed");
    probe("SSH-2.0-OpenSSH\r\n", Then::Hang).exits(1).prints("code=000 failed=response reason=not-http");
}

#[test]
fn tls_needs_a_trusted_certificate_for_the_name() {
    let ca = tempfile::NamedTempFile::new().unwrap();
    let trusting = |url: &str| run(&["probe", "--ca-file", ca.path().to_str().unwrap(), url]);
    let https = |peer: &Peer| peer.url().replace("http:", "https:");

    let (peer, certificate) = Peer::answering_by_tls("127.0.0.1", &[FIRST_BYTE; 2]);
    trusting(&https(&peer)).exits(2).says("holds no certificate");
    run(&["probe", &https(&peer)]).exits(1).prints("code=000 failed=tls reason=certificate").says("--ca-file");
    std::fs::write(&ca, format!("\u{feff}{certificate}")).unwrap();
    trusting(&https(&peer)).exits(0).prints("code=206").prints(" tls=");

    let (other, certificate) = Peer::answering_by_tls("other.invalid", &[FIRST_BYTE]);
    std::fs::write(&ca, certificate).unwrap();
    trusting(&https(&other)).exits(1).prints("failed=tls reason=certificate");

    let plain = Peer::answering(&[NOT_READY], Then::Hang);
    trusting(&https(&plain)).exits(1).prints("failed=tls reason=handshake").says("use http://");
}

#[test]
fn a_redirect_is_shown_without_its_secrets_and_not_followed() {
    let cdn = Peer::answering(&[FIRST_BYTE], Then::Hang);
    let location = format!("http://me:sesame@{}/signed?signature=abcdef", cdn.address);
    let result = probe(&format!("HTTP/1.1 302 Found\r\nLocation: {location}\r\n\r\n"), Then::Hang).exits(1);
    let result = result.prints("code=302").says(&format!("redirect to http://{}/signed;", cdn.address));
    result.hides("sesame").hides("abcdef");
    assert!(cdn.requests().is_empty());
}

#[test]
fn a_200_fails_without_waiting_for_its_body() {
    let endless = "HTTP/1.1 200 OK\r\nContent-Length: 200278016\r\n\r\nxx";
    probe(endless, Then::Hang).exits(1).prints("code=200 failed=response reason=range-ignored").says("Range");
}

#[test]
fn a_wrong_206_fails() {
    for (rest, cause) in [
        ("Content-Length: 1\r\n\r\nx", "no Content-Range"),
        ("Content-Range: bytes 1-1/9\r\nContent-Length: 1\r\n\r\nx", "bytes 1-1/9"),
        ("Content-Range: bytes 0-8/9\r\nContent-Length: 1\r\n\r\nx", "bytes 0-8/9"),
        ("Content-Range: bytes 0-0/0\r\nContent-Length: 1\r\n\r\nx", "bytes 0-0/0"),
        ("Content-Range: bytes 0-0/9\r\nContent-Length: 2\r\n\r\nxx", "longer"),
        ("Content-Range: bytes 0-0/9\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n1\r\nx\r\n0\r\n\r\n", "longer"),
        ("Content-Range: bytes 0-0/9\r\nContent-Length: 0\r\n\r\n", "empty"),
        ("Content-Range: bytes 0-0/9\r\nContent-Length: 1\r\n\r\n", "cut"),
    ] {
        probe(&format!("HTTP/1.1 206 OK\r\n{rest}"), Then::Close).exits(1).prints("reason=wrong-range").says(cause);
    }
}

#[test]
fn an_error_quotes_the_server_without_its_control_characters() {
    let result = probe(&plain_error(404, "offline: run seed\u{1b}[2J first\n"), Then::Hang).exits(1);
    result.prints("code=404").says("offline: run seed").hides("\u{1b}");
}

#[test]
fn credentials_and_the_query_reach_only_the_server() {
    let echoes = ["no user me with ses/ame", "bad token abcdef", "got Basic bWU6c2VzL2FtZQ=="];
    for (echo, format) in echoes.into_iter().zip(["--json", "--retry=0", "--json"]) {
        let peer = Peer::answering(&[&plain_error(401, echo)], Then::Hang);
        let url = format!("http://me:ses%2Fame@{}/a?token=abcdef", peer.address);
        let result = run(&["probe", format, &url]).exits(1).says("credentials");
        result.hides("ses%2Fame").hides("ses/ame").hides("abcdef").hides("bWU6");
        let request = &peer.requests()[0];
        assert!(
            request.contains("GET /a?token=abcdef ") && request.contains("Basic bWU6c2VzL2FtZQ==\r\n"),
            "{request}"
        );
    }
}

#[test]
fn a_malformed_url_is_wrong_usage_and_is_not_repeated() {
    for url in [
        "",
        "me:sesame@127.0.0.1",
        "ftp://me:sesame@127.0.0.1",
        "http://me:sesame@",
        "http://localhost:1/sesame@127.0.0.1/",
    ] {
        run(&["probe", url]).exits(2).says("http://cache.lan/image/").hides("sesame");
    }
    run(&["probe", "--timeout", "0s", &closed_port().1]).exits(2).says("above zero");
}

#[test]
fn retries_stop_at_the_first_success_or_when_used_up() {
    let peer = Peer::answering(&[NOT_READY, FIRST_BYTE, NOT_READY, NOT_READY, FIRST_BYTE], Then::Close);
    assert_eq!(run(&["probe", "--json", "--retry", "5", &peer.url()]).exits(0).json()["attempts"], 2);
    run(&["probe", "--retry", "1", &peer.url()]).exits(1).prints("code=503");
    assert_eq!(peer.requests().len(), 4);
}

#[test]
fn a_closed_stdout_does_not_turn_a_failure_into_a_pass() {
    let (_held, url) = closed_port();
    let (_, writer) = std::io::pipe().unwrap();
    finish(command(&["probe", &url]).stdout(writer), b"").exits(1);
}
