//! The access log, in its three formats.

use serde_json::{Value, json};

use crate::support::content::{kernel, large};
use crate::support::lines::{count, field, fits};
use crate::support::{KERNEL, KIB, MIB, Server, Site, eventually};

/// A miss, then a probe, then a `HEAD`, among requests that are not logged.
fn log_in(format: &str) -> Vec<String> {
    let site = Site::offering(KERNEL, kernel(1));
    let cache = site.serve(&["--log-format", format]);
    for page in ["/", "/healthz", "/readyz", "/metrics", "/status.json"] {
        cache.get(page).assert_status(200);
    }
    cache.get(&format!("{KERNEL}?token=secret")).assert_status(200);
    cache.line(&["transfer-finished"]);
    cache.range(KERNEL, 0..1).assert_status(206);
    cache.lines(2, &["transfer-finished"]);
    cache.head(KERNEL).assert_status(200);
    cache.stop().lines().map(str::to_owned).collect()
}

#[track_caller]
fn assert_lines(log: &[String], patterns: &[String]) {
    for pattern in patterns {
        assert!(log.iter().any(|line| fits(line, pattern)), "no {pattern} in {log:#?}");
    }
    assert_eq!(log.len(), patterns.len(), "{log:#?}");
}

#[test]
fn text_lines_are_as_documented() {
    let (start, s) = ("##:##:## 127.0.0.1", "*.###s");
    let transfer = format!("{start} transfer-finished status=complete path={KERNEL}");
    let waits = format!("upstream_wait={s} client_wait={s} id=*");
    let patterns = [
        format!(r#"{start} "GET {KERNEL} HTTP/1.1" 200 cache=MISS ttfb={s} id=*"#),
        format!(r#"{start} "GET {KERNEL} HTTP/1.1" 206 cache=HIT ttfb={s} id=*"#),
        format!(r#"{start} "HEAD {KERNEL} HTTP/1.1" 200 cache=HIT ttfb={s} id=*"#),
        format!("{transfer} range=full requested={MIB} sent={MIB} duration={s} cache=MISS {waits}"),
        format!("{transfer} range=0-0/{MIB} requested=1 sent=1 duration={s} cache=HIT {waits}"),
        format!("{start} fill-started path={KERNEL} id=*"),
        format!("{start} fill-finished path={KERNEL} result=stored received={MIB} duration={s} id=*"),
    ];
    assert_lines(&log_in("text"), &patterns);
}

#[test]
fn legacy_lines_are_the_previous_servers_and_nothing_else() {
    let start = "127.0.0.1 - - [##/*/#### ##:##:##]";
    let transfer = format!("{start} transfer-finished status=complete path={KERNEL}");
    let patterns = [
        format!(r#"{start} "GET {KERNEL} HTTP/1.1" 200 -"#),
        format!(r#"{start} "GET {KERNEL} HTTP/1.1" 206 -"#),
        format!(r#"{start} "HEAD {KERNEL} HTTP/1.1" 200 -"#),
        format!("{transfer} range=full requested={MIB} sent={MIB} duration=*.###s"),
        format!("{transfer} range=0-0/{MIB} requested=1 sent=1 duration=*.###s"),
    ];
    assert_lines(&log_in("legacy"), &patterns);
}

#[test]
fn json_lines_carry_numbers_as_numbers() {
    let events: Vec<Value> = log_in("json").iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    let pick = |name: &str, keys: &[&str]| -> Value {
        let named = events.iter().filter(|event| event["event"] == name);
        named.map(|event| keys.iter().map(|key| event[key].clone()).collect::<Value>()).collect()
    };
    let requests = json!([["GET", 200, "MISS"], ["GET", 206, "HIT"], ["HEAD", 200, "HIT"]]);
    assert_eq!(pick("request", &["method", "status", "cache"]), requests);
    let transfers = json!([["complete", "full", MIB, MIB], ["complete", "0-0/1048576", 1, 1]]);
    assert_eq!(pick("transfer-finished", &["status", "range", "requested", "sent"]), transfers);
    let times = pick("transfer-finished", &["duration", "upstream_wait", "client_wait"]);
    assert!(times[0].as_array().unwrap().iter().all(Value::is_number), "{times}");
    for event in &events {
        assert_eq!((&event["client"], &event["path"]), (&json!("127.0.0.1"), &json!(KERNEL)));
        event["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    }
}

#[test]
fn sent_is_what_the_socket_took_from_a_client_that_left() {
    let site = Site::new();
    let cache = site.serve(&[]);
    site.warm(&cache, KERNEL, large());
    let mut download = cache.start(KERNEL);
    download.receive(large(), MIB);
    let id = download.headers().header("X-Request-Id").to_owned();
    drop(download);
    let line = cache.line(&["transfer-finished", &id]);
    assert_eq!((field(&line, "status"), count(&line, "requested")), ("interrupted", large().len()));
    assert!((MIB..large().len() - MIB).contains(&count(&line, "sent")), "{line}");
}

#[test]
fn a_client_cannot_write_lines_of_its_own() {
    for format in ["text", "legacy", "json"] {
        let site = Site::new();
        let cache = site.serve(&["--log-format", format]);
        for path in ["/a%0d%0aforged", "/a%1b[2J", "/a\"b\\", "/a\u{85}\u{9b}forged"] {
            assert!(matches!(cache.get(path).status, 400 | 404));
        }
        let log = cache.stop();
        assert!(log.lines().count() >= 2 && log.lines().all(|line| line.contains("127.0.0.1")), "{log}");
        assert!(!log.chars().any(|c| c.is_control() && c != '\n'), "{log:?}");
        assert!(format != "json" || log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{log}");
    }
}

#[test]
fn a_blocked_or_closed_stdout_never_stalls_a_transfer() {
    let (site, body) = (Site::new(), kernel(1));
    let (unread, stdout) = std::io::pipe().unwrap();
    let cache = Server::start(site.program(&["serve"]).stdout_to(stdout));
    site.warm(&cache, KERNEL, &body);
    let padded = format!("{}{KERNEL}", "/".repeat(KIB));
    let mut connection = Some(cache.start(KERNEL));
    eventually("lines to be dropped", || {
        for _ in 0..2000 {
            let mut earlier = connection.take().unwrap();
            assert!(earlier.read_up_to(usize::MAX).succeeded());
            connection = Some(cache.request("GET", &padded).range(0..1).reusing(earlier));
        }
        cache.metric("log_lines_dropped_total", &[]) > 0
    });
    cache.get(KERNEL).assert_whole(&body);
    drop(unread);
    cache.get(KERNEL).assert_whole(&body);
    cache.stop();
}
