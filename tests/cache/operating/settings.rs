//! Flags, variables, the configuration file, and start-ups that cannot work.

use std::fs;

use crate::support::content::kernel;
use crate::support::{ClosedPort, KERNEL, Program, Server, Site};

fn quota(program: Program) -> usize {
    Server::start(program).metric("store_limit_bytes", &[])
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let site = Site::new();
    let file = site.write("config.yaml", "\u{feff}# saved on Windows\r\nmax_size: 500MB\r\n");
    let serve = || site.program(&["serve"]).env("TALOS_IMAGE_CACHE_PORT", "tcp://127.0.0.1:80");
    let with_variable = || serve().args(&["--config", &file]).env("TALOS_IMAGE_CACHE_MAX_SIZE", "2GiB");
    assert_eq!(quota(serve().env("TALOS_IMAGE_CACHE_CONFIG", &file)), 500_000_000);
    assert_eq!(quota(with_variable()), 2 << 30);
    assert_eq!(quota(with_variable().args(&["--max-size", "3Gi"])), 3 << 30);
    assert!((1..=50 << 30).contains(&quota(serve())));
}

#[test]
fn repeatable_settings_are_lists_in_the_file_and_commas_in_a_variable() {
    let (site, dead) = (Site::offering(KERNEL, kernel(1)), ClosedPort::new());
    let both = format!("{},{}", dead.url, site.factory.url);
    let file = site.write("config.yaml", format!("listen: 127.0.0.1:0\nupstream: [{both}]\n"));
    let serve = |data| Program::new(&["serve", "--config", &file]).env("TALOS_IMAGE_CACHE_DATA_DIR", &site.path(data));
    Server::start(serve("first")).get(KERNEL).assert_whole(kernel(1));
    site.write("config.yaml", format!("listen: 127.0.0.1:0\nupstream: [{}]\n", dead.url));
    Server::start(serve("second").env("TALOS_IMAGE_CACHE_UPSTREAM", &both)).get(KERNEL).assert_whole(kernel(1));
    assert_eq!(site.factory.fetches(KERNEL), 2);
}

#[test]
fn the_example_configuration_loads() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/config/example.yaml");
    let site = Site::new();
    site.run(&["list", "--config", example]).succeeds();
    site.serve(&["--offline", "--config", example]).get("/healthz").assert_status(200);
}

#[test]
fn the_data_directory_defaults_to_the_users_own() {
    let site = Site::new();
    let serve = Program::new(&["serve", "--offline", "--listen", "127.0.0.1:0"]);
    let _cache = Server::start(serve.env("XDG_DATA_HOME", &site.path("share")));
    assert!(fs::exists(site.path("share/talos-image-cache/format")).unwrap());
}

#[test]
fn a_fault_in_the_file_is_named_with_its_line() {
    let site = Site::new();
    for (text, cause) in [("max_sise: 1GiB", "max_sise"), ("max_size: plenty", "plenty"), ("max_fills: [1]", "")] {
        let file = site.write("config.yaml", format!("# settings\noffline: true\n{text}\n"));
        site.run(&["serve", "--config", &file]).fails(2).says(cause).says("line 3").says("config.yaml");
    }
    site.run(&["serve", "--config", &site.path("absent.yaml")]).fails(2).says("absent.yaml");
}

#[test]
fn a_malformed_setting_is_named_before_anything_starts() {
    let site = Site::new();
    let absent = site.path("absent");
    for (flag, value, named) in [
        ("--max-size", "lots", "max-size"),
        ("--stall-timeout", "soon", "stall-timeout"),
        ("--listen", "127.0.0.1:99999", "listen"),
        ("--log-format", "xml", "log-format"),
        ("--upstream", "file:///nowhere", "upstream"),
        ("--public-url", "no url", "public-url"),
        ("--registry", "=", "registry"),
        ("--allow-schematic", "abc", "schematic"),
        ("--seed", "/image/abc", "/image/abc"),
        ("--max-fills", "0", "max-fills"),
        ("--tls-listen", "127.0.0.1:0", "tls-cert"),
        ("--auth-file", &absent, &absent),
        ("--no-such-flag", "1", "no-such-flag"),
    ] {
        site.run(&["serve", "--offline", flag, value]).fails(2).says(named);
    }
    for flag in ["--upstream-auth-file", "--upstream-ca-file", "--registry-auth-file"] {
        site.run(&["serve", flag, &absent]).fails(2).says(&absent);
    }
    site.program(&["serve"]).env("TALOS_IMAGE_CACHE_MAX_SIZE", "lots").run().fails(2).says("lots");
}

#[test]
fn a_port_in_use_or_an_unusable_directory_is_named() {
    let site = Site::new();
    let taken = site.factory.address().to_string();
    site.run(&["serve", "--listen", &taken]).fails(1).says(&taken).says("in use");
    let below_a_file = format!("{}/data", site.write("file", ""));
    site.run(&["serve", "--data-dir", &below_a_file]).fails(1).says(&below_a_file);
}

#[test]
fn help_version_and_completions_go_to_stdout() {
    assert!(Program::new(&["--version"]).run().succeeds().text().contains(env!("CARGO_PKG_VERSION")));
    assert!(Program::new(&["serve", "--help"]).run().succeeds().text().contains("TALOS_IMAGE_CACHE_DATA_DIR"));
    assert!(Program::new(&["completions", "bash"]).run().succeeds().text().contains("--data-dir"));
    Program::new(&[]).run().fails(2);
}
