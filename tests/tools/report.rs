//! What `report` concludes from a log.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::{Run, command, finish};

pub(crate) const DISK: &str = "/image/ce4c9805/v1.13.6/openstack-amd64.raw.xz";
const BOOT: &str = include_str!("boot.log");

pub(crate) fn report(log: impl AsRef<[u8]>, flags: &[&str]) -> Run {
    finish(&mut command(&[&["report"], flags].concat()), log.as_ref())
}

pub(crate) fn json_of(log: impl AsRef<[u8]>) -> Value {
    report(log, &["--json"]).exits(0).json()
}

pub(crate) fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

/// A transfer of a 1,000-byte disk, in which the client was the slow side.
pub(crate) fn transfer(end: &str, status: &str, range: &str, sent: u64, seconds: u32) -> String {
    format!(
        "{end} 10.0.0.1 transfer-finished status={status} path={DISK} range={range} requested=1000 sent={sent} \
         duration={seconds}.000s cache=HIT upstream_wait=0.000s client_wait={seconds}.000s id=1\n"
    )
}

/// Restarts, resumes, repeats and bytes sent twice.
fn retries(lines: &[String]) -> Value {
    let client = &json_of(lines.concat())["clients"][0];
    json!([client["restarts"], client["resumes"], client["repeats"], client["sent_twice"]])
}

#[test]
fn a_boot_is_drawn_as_the_manual_shows_it() {
    let drawn = report(BOOT, &[]).exits(0).stdout;
    assert!(
        include_str!("../../docs/reference/report.md").contains(&format!("```\n{drawn}```")),
        "docs/reference/report.md lacks:\n{drawn}"
    );
}

#[test]
fn a_boot_has_its_steps_gaps_and_slow_sides() {
    let result = json_of(BOOT);
    let node = &result["clients"][1];
    assert_eq!(node["client"], "10.244.1.47");
    let kinds = json!(["probe", "disk image", "manifest", "installer layer", "manifest", "kubelet layer"]);
    assert_eq!(column(&node["timeline"], "kind"), kinds);
    let slow = json!(["unknown", "client", "unknown", "client", "unknown", "upstream"]);
    assert_eq!(column(&node["timeline"], "bottleneck"), slow);
    assert_eq!(column(&node["gaps"], "duration"), json!([4.0, 45.999, 9.6]));
    assert_eq!(result["summary"]["fill_retries"], json!({"stall": 1}));
}

#[test]
fn the_largest_share_of_a_transfer_is_its_bottleneck() {
    let line = |waits: &str| {
        format!("08:00:00 ::1 transfer-finished status=complete path=/a sent=1 duration=9.000s {waits}\n")
    };
    let waits = ["upstream_wait=8.000s client_wait=0.500s", "upstream_wait=0.500s client_wait=8.000s"];
    let log = [waits[0], waits[1], "upstream_wait=1.000s client_wait=1.000s", ""].map(line).concat();
    assert_eq!(column(&json_of(log)["transfers"], "bottleneck"), json!(["upstream", "client", "cache", "unknown"]));
}

#[test]
fn restarts_resumes_and_repeats_differ() {
    let broken = || transfer("08:00:10", "interrupted", "full", 400, 10);
    let whole = |end| transfer(end, "complete", "full", 1000, 5);
    assert_eq!(retries(&[broken(), whole("08:00:20")]), json!([1, 0, 0, 400]));
    assert_eq!(retries(&[broken(), transfer("08:00:20", "complete", "0-999/1000", 1000, 5)]), json!([1, 0, 0, 400]));
    assert_eq!(retries(&[broken(), transfer("08:00:20", "complete", "400-999/1000", 600, 5)]), json!([0, 1, 0, 0]));
    // What the socket took is more than what the client kept.
    assert_eq!(retries(&[broken(), transfer("08:00:20", "complete", "300-999/1000", 700, 5)]), json!([0, 1, 0, 100]));
    assert_eq!(retries(&[whole("08:00:10"), whole("08:00:20")]), json!([0, 0, 1, 1000]));
    assert_eq!(retries(&[vec![broken(); 20], vec![whole("08:00:20")]].concat()), json!([20, 0, 0, 8000]));
}

#[test]
fn probes_and_range_reads_are_neither_restarts_nor_resumes() {
    let read = |range, sent| transfer("08:00:12", "complete", range, sent, 1);
    let broken = transfer("08:00:10", "interrupted", "full", 400, 10);
    let log = [read("0-0/1000", 1), broken, read("0-0/1000", 1), read("500-599/1000", 100), read("988-999/1000", 12)];
    assert_eq!(retries(&log), json!([0, 0, 0, 0]));
}

#[test]
fn a_dead_connection_that_is_logged_late_still_comes_first() {
    let log =
        [transfer("08:01:00", "complete", "full", 1000, 30), transfer("08:10:00", "interrupted", "full", 400, 600)];
    assert_eq!(retries(&log), json!([1, 0, 0, 400]));
    assert_eq!(json_of(log.concat())["clients"][0]["timeline"][0]["status"], "complete");
}

#[test]
fn another_client_or_a_later_boot_is_no_restart() {
    let broken = transfer("08:00:10", "interrupted", "full", 400, 10);
    let later = [broken.clone(), transfer("14:00:00", "complete", "full", 1000, 5)];
    assert_eq!(retries(&later), json!([0, 0, 0, 0]));
    report(later.concat(), &[]).prints("again at 13:59:55");
    let two = broken.clone() + &broken.replace("10.0.0.1", "10.0.0.2");
    assert_eq!(column(&json_of(two)["clients"], "restarts"), json!([0, 0]));
}

#[test]
fn scattered_reads_leave_bytes_sent_twice_unknown() {
    let reads: Vec<_> = (1..60).map(|n| transfer("08:00:00", "complete", &format!("{n}0-{n}1/1000"), 2, 1)).collect();
    assert_eq!(retries(&reads), json!([0, 0, 0, null]));
}

#[test]
fn parallel_transfers_share_their_time() {
    let halves = ["0-499/1000", "500-999/1000"].map(|range| transfer("08:00:10", "complete", range, 500, 10));
    let client = &json_of(halves.concat())["clients"][0];
    assert_eq!((&client["busy"], &client["rate"]), (&json!(10.0), &json!(100)));
}

#[test]
fn progress_counts_only_until_the_transfer_ends() {
    let end = transfer("08:00:40", "complete", "full", 1000, 40);
    let progress =
        |time, sent, seconds| transfer(time, "x", "full", sent, seconds).replace("finished status=x", "progress");
    let running = progress("08:00:15", 100, 15) + &progress("08:00:30", 200, 30);
    let result = json_of(&running);
    assert_eq!(result["transfers"], json!([]));
    let row = &result["clients"][0]["timeline"][0];
    assert_eq!((&row["status"], &row["sent"]), (&json!("unfinished"), &json!(200)));
    assert_eq!(json_of(running + &end)["clients"], json_of(&end)["clients"]);
}

#[test]
fn samples_hold_only_whole_complete_downloads() {
    let log = [
        transfer("08:00:10", "complete", "full", 1000, 2),
        transfer("08:00:20", "complete", "full", 1000, 4),
        transfer("08:00:30", "interrupted", "full", 10, 9),
        transfer("08:00:40", "complete", "5-9/1000", 5, 9),
        transfer("08:01:00", "complete", "full", 1000, 20).replace("HIT", "MISS"),
    ];
    let summary = &json_of(log.concat())["summary"];
    assert_eq!(summary["cache"], json!({"HIT": 4, "MISS": 1}));
    let samples = ["cache", "count", "mean"].map(|key| column(&summary["samples"], key));
    assert_eq!(samples, [json!(["HIT", "MISS"]), json!([2, 1]), json!([3.0, 20.0])]);
}

#[test]
fn a_client_that_only_got_errors_is_shown() {
    let log = format!("08:00:00 10.0.0.9 \"GET {DISK} HTTP/1.1\" 404 cache=NONE ttfb=0.001s id=1\n").repeat(3);
    report(log, &[]).exits(0).prints("10.0.0.9").prints("HTTP 404").prints("3 errors");
}

#[test]
fn past_the_limit_on_clients_the_totals_stay_exact_and_any_client_can_be_named() {
    let line = transfer("08:00:10", "complete", "full", 1000, 2);
    let mut log = String::new();
    for client in 0..10_050 {
        write!(log, "{}", line.replace("10.0.0.1", &format!("fd00::{client:x}"))).unwrap();
    }
    let drawn = report(&log, &["--top", "2"]).exits(0).prints("Transfers: 10050 ").prints("leave out 50 lines");
    assert_eq!(drawn.prints("the 2 of 10000 clients").stdout.matches("bottleneck:").count(), 2);
    let last = report(&log, &["--json", "--client", "fd00::2741"]).exits(0).json();
    assert_eq!(column(&last["clients"], "client"), json!(["fd00::2741"]));
    report(&line, &["--client", "10.9.9.9"]).exits(1).says("10.9.9.9");
}
