//! `--log-level`, and what a message on stderr says about its request.

use crate::support::{Site, eventually};

#[test]
fn a_message_ends_with_its_request_and_debug_is_off_by_default() {
    let site = Site::new();
    let cache = site.serve(&["--log-level", "debug"]);
    let ending = format!(" (request path=/teapot id={})", cache.get("/teapot?token=1").header("X-Request-Id"));
    eventually("the message", || {
        cache.process.stderr().lines().any(|line| line.starts_with("debug: answered 404: ") && line.ends_with(&ending))
    });
    cache.stop();

    let mut cache = site.serve(&[]);
    cache.get("/teapot").assert_status(404);
    cache.process.terminate();
    assert!(!cache.process.wait().stderr.contains("debug: "));
}

#[test]
fn the_level_is_a_flag_a_variable_and_a_key() {
    let site = Site::new();
    let file = site.write("config.yaml", "log_level: error\n");
    let list = |directory| site.program(&["list", "--data-dir", &site.path(directory)]);
    list("a").run().succeeds().says("warning: there was no store");
    list("b").args(&["--config", &file, "--log-level", "warn"]).run().succeeds().says("warning: there was no store");
    for quiet in [
        list("c").args(&["--log-level", "error"]),
        list("d").env("TALOS_IMAGE_CACHE_LOG_LEVEL", "ERROR"),
        list("e").args(&["--config", &file]),
    ] {
        assert!(!quiet.run().succeeds().stderr.contains("warning"));
    }
    list("f").args(&["--log-level", "loud"]).run().fails(2).says("error, warn, info or debug");
}
