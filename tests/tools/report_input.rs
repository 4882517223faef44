//! What `report` can read.

use serde_json::{Value, json};

use crate::report::{DISK, column, json_of, report, transfer};
use crate::{command, finish, run};

/// One transfer as `text`, `legacy` and `json`.
fn formats() -> [String; 3] {
    let shared =
        format!("transfer-finished status=complete path={DISK} range=full requested=900 sent=900 duration=1.118s");
    let json = json!({
        "time": "2026-07-31T08:18:24.000Z", "event": "transfer-finished", "client": "fd00::7", "method": "GET",
        "status": "complete", "path": DISK, "range": "full", "requested": null, "sent": 900, "duration": 1.118,
        "cache": "MISS", "upstream_wait": 1, "client_wait": 0.0, "id": "12345678",
    });
    [
        format!("08:18:24 fd00::7 {shared} cache=MISS upstream_wait=1.000s client_wait=0.000s id=12345678"),
        format!("fd00::7 - - [31/Jul/2026 08:18:24] {shared}"),
        json.to_string(),
    ]
}

#[track_caller]
fn assert_holds_the_transfer(log: impl AsRef<[u8]>) {
    let transfers = &json_of(log)["transfers"];
    let found = ["client", "path", "status", "sent", "duration"].map(|key| column(transfers, key));
    assert_eq!(json!(found), json!([["fd00::7"], [DISK], ["complete"], [900], [1.118]]));
}

/// Seconds from the start of the first one-second transfer to the end of the last.
fn elapsed(ends: &[&str]) -> Value {
    let log: String = ends.iter().map(|end| transfer(end, "complete", "full", 1000, 1)).collect();
    json_of(log)["clients"][0]["elapsed"].clone()
}

#[test]
fn every_format_is_read_behind_every_prefix() {
    for line in formats() {
        for prefix in [
            "",
            "\u{feff}",
            "2026-07-31T08:18:24.123456789Z ",
            "[pod/talos-image-cache-5d9f/serve] ",
            "[pod/talos-image-cache-5d9f/serve] 2026-07-31T10:18:24.123456789+02:00 ",
            "2026-07-31T08:18:24.1Z stdout F ",
            "Jul 31 10:18:24 edge talos-image-cache[812]: ",
            "2026-07-31T10:18:24+0200 edge talos-image-cache[812]: ",
            "Fri 2026-07-31 10:18:24 CEST edge talos-image-cache[812]: ",
            "[  812.000000] edge talos-image-cache[812]: ",
            "\u{1b}[36mcache-1  | \u{1b}[0m",
        ] {
            assert_holds_the_transfer(format!("{prefix}{line}\r\n"));
        }
        assert_holds_the_transfer(json!({"MESSAGE": line, "_PID": "812"}).to_string());
        assert_holds_the_transfer(json!({"log": format!("{line}\n"), "time": "2026-07-31T08:18:24Z"}).to_string());
        assert_holds_the_transfer(
            format!("\u{feff}{line}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
        );
    }
}

#[test]
fn lines_may_end_in_a_bare_cr() {
    let [text, ..] = formats();
    for end in ["\r", "\r\r\n"] {
        report(format!("{text}{end}{text}{end}"), &[])
            .exits(0)
            .prints("Transfers: 2 ")
            .prints("Lines:     2, 0 passed");
    }
}

#[test]
fn another_servers_log_of_the_same_form_is_not_passed_off_as_a_quiet_cache() {
    let log = "10.0.0.1 - - [31/Jul/2026 08:18:01] \"GET /index.html HTTP/1.1\" 200 -\n";
    report(log, &[]).exits(0).prints("No line tells of a download");
}

#[test]
fn a_copytruncate_hole_is_passed_over() {
    for line in formats() {
        assert_holds_the_transfer("\0".repeat(200_000) + &line);
    }
}

#[test]
fn utf16_without_a_mark_is_refused_with_advice() {
    let log: Vec<_> = (formats().join("\n") + "\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    report(log, &[]).exits(1).says("save it as UTF-8");
}

#[test]
fn legacy_lines_cannot_tell_the_bottleneck() {
    let result = json_of(formats().join("\n"));
    assert_eq!(column(&result["transfers"], "bottleneck"), json!(["upstream", "unknown", "upstream"]));
    assert_eq!(column(&result["transfers"], "cache"), json!(["MISS", "unknown", "MISS"]));
    assert_eq!(result["clients"][0]["elapsed"], 1.118);
    report(&formats()[1], &[]).prints("bottleneck: unknown");
}

#[test]
fn foreign_and_damaged_lines_are_passed_over() {
    let [text, legacy, json] = formats();
    let foreign = [
        "-- Boot 1c9f --".to_owned(),
        "10.0.0.1 - - [31/Jul/2026:08:18:01 +0000] \"GET / HTTP/1.1\" 200 612".to_owned(),
        r#"{"level":"info","event":"transfer-finished","time":5}"#.to_owned(),
        "{\"a\":".repeat(5000) + "}",
        "x".repeat(200_000) + " " + &text,
        text[..text.find("8s").unwrap()].to_owned(),
        text.replace("sent=900", "sent=-1"),
        text.replace("1.118s", "NaNs"),
        text.replace("1.118s", "1e300s"),
        text.replace("08:18:24", "25:18:24"),
        legacy.replace("31/Jul", "31/Feb"),
        json[..json.len() / 2].to_owned(),
    ];
    let log = [foreign.join("\n").as_bytes(), b"\n\xff\xfe\x80 binary\n\n\xc3 ", text.as_bytes()].concat();
    assert_holds_the_transfer(&log);
    assert_eq!(json_of(&log)["summary"]["skipped_lines"], foreign.len() + 2);
}

#[test]
fn extreme_numbers_and_dates_do_not_overflow() {
    let most = u64::MAX;
    let mut log = transfer("00:00:00", "complete", &format!("{most}-{most}/0"), most, 1_000_000_000).repeat(2);
    log += &transfer("00:00:00", "interrupted", "full", most / 2, 0).repeat(3);
    log += &["9999", "-9998"].map(|year| formats()[1].replace("2026", year)).join("\n");
    assert_eq!(json_of(&log)["summary"]["sent"], most);
    report(&log, &[]).exits(0).prints("Transfers: 7 ");
}

#[test]
fn midnight_is_crossed_without_dates() {
    assert_eq!(elapsed(&["23:59:50", "00:00:10"]), 21.0);
    assert_eq!(elapsed(&["00:00:01", "23:59:59", "00:00:02"]), 4.0);
    assert_eq!(elapsed(&["20:00:00", "09:00:00", "08:59:59", "21:00:00"]), 25.0 * 3600.0 + 1.0);
    let across = json_of(transfer("00:00:10", "complete", "full", 1000, 30));
    assert_eq!(across["clients"][0]["start"], "23:59:40");
}

#[test]
fn a_prefix_tells_the_day() {
    let two_days = 2.0 * 86_400.0 + 1.0;
    assert_eq!(elapsed(&["2026-07-30T00:00:00.2Z 23:59:59", "2026-07-31T23:59:59.9Z 23:59:59"]), two_days);
    assert_eq!(
        elapsed(&["Dec 31 10:00:00 edge cache[1]: 08:00:00", "Jan  2 10:00:00 edge cache[1]: 08:00:00"]),
        two_days
    );
    assert_eq!(elapsed(&["[pod/a/serve] 12:00:00", "[pod/b/serve] 09:00:00"]), 3.0 * 3600.0 + 1.0);
}

#[test]
fn control_characters_and_queries_never_reach_the_terminal() {
    let nasty = "\u{1b}]0;title\u{7}\u{9b}2J\u{7f}\u{202e}\r";
    let [text, legacy, json] = formats();
    let mut json: Value = serde_json::from_str(&json).unwrap();
    json["path"] = format!("/image/a\n{nasty}").into();
    let text = text.replace("fd00::7", &format!("a{}b", nasty.trim_end())).replace("MISS", nasty);
    let legacy = legacy.replace(DISK, "http://me:sesame@cache.lan/image/a?token=sesame");
    for flags in [&[][..], &["--json"]] {
        let shown = report(format!("{text}\n{legacy}\n{json}"), flags).exits(0).hides("sesame").prints("u{1b}]0;title");
        assert!(
            !shown.stdout.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'),
            "{:?}",
            shown.stdout
        );
    }
}

#[test]
fn a_log_with_no_usable_line_says_what_was_expected() {
    for log in [&b""[..], b"listening on http://127.0.0.1:8080\n", b"\x1f\x8b\x08\x00\xff"] {
        assert_eq!(report(log, &["--json"]).exits(1).says("text, legacy or json").says("transfer-finished").stdout, "");
    }
}

#[test]
fn a_file_is_read_and_an_unreadable_one_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("access.log");
    let name = file.to_str().unwrap();
    run(&["report", name]).exits(1).says(name);
    run(&["report", folder.path().to_str().unwrap()]).exits(1).says("cannot read");
    std::fs::write(&file, &formats()[0]).unwrap();
    assert_eq!(run(&["report", name]).exits(0).stdout, report(&formats()[0], &["-"]).stdout);
}

#[test]
fn a_reader_that_leaves_is_no_error() {
    let (_, writer) = std::io::pipe().unwrap();
    let log = (formats()[0].clone() + "\n").repeat(1000);
    assert_eq!(finish(command(&["report", "--json"]).stdout(writer), log.as_bytes()).exits(0).stderr, "");
}
