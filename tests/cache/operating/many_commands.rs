//! Crowds of commands, and commands that are stuck.

use std::fs::File;
use std::io::Write;

use liblzma::stream::Check;
use rustix::fs::{CWD, Mode, mkfifoat};

use crate::support::content::{kernel, noise, xz};
use crate::support::{KERNEL, KIB, SCHEMATIC, Site, eventually, numbered};

/// With it, the runtime's pool has fewer threads than these tests have commands.
const SMALL_POOL: &[&str] = &["--max-fills", "1"];
const CROWD: usize = 80;

#[test]
fn a_crowd_of_adds_that_all_need_the_decoder_ends() {
    let site = Site::new();
    let cache = site.serve(SMALL_POOL);
    let add = |number: usize| {
        let file = site.write(&format!("{number}.xz"), xz(&noise(number as u64, 4 * KIB), 4 * KIB, Check::Crc32));
        let name = format!("/image/{SCHEMATIC}/v1.12.{number}/openstack-amd64.raw.xz");
        site.program(&["add", &file, "--as", &name]).spawn()
    };
    for mut add in (0..CROWD).map(add).collect::<Vec<_>>() {
        add.wait().succeeds();
    }
    cache.await_metric("store_objects", &[], CROWD);
}

#[test]
fn commands_on_silent_pipes_hold_up_no_miss_and_no_command_with_a_file() {
    let site = Site::new();
    let cache = site.serve(SMALL_POOL);
    let add = |number| {
        let mut add = site.program(&["add", "-", "--as", &numbered(number)]).spawn();
        add.feed(&kernel(1)[..KIB]);
        add
    };
    let stuck: Vec<_> = (0..CROWD).map(add).collect();
    eventually("every turn for pipes to be taken", || site.files("staging").len() >= 32);

    cache.get("/healthz").assert_status(200);
    site.warm(&cache, KERNEL, &kernel(2));
    site.run(&["add", &site.write("file", kernel(3)), "--as", &numbered(CROWD)]).succeeds();
    site.assert_stores(&[KERNEL, &numbered(CROWD)]);
    drop(stuck);
    site.await_empty_staging();
}

#[test]
fn a_pipe_that_has_yet_to_send_a_byte_takes_no_turn() {
    let site = Site::new();
    let cache = site.serve(SMALL_POOL);
    let sockets = cache.open_sockets();
    let _silent: Vec<_> = (0..CROWD).map(|n| site.program(&["add", "-", "--as", &numbered(n)]).spawn()).collect();
    eventually("the commands to connect", || cache.open_sockets() >= sockets + CROWD);
    site.program(&["add", "-", "--as", KERNEL]).input(&kernel(1)).run().succeeds();
}

#[test]
fn a_killed_command_lets_go_of_a_pipe_whose_writer_lives_on() {
    let site = Site::new();
    let _cache = site.serve(&[]);
    let pipe = site.path("pipe");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    let mut writer = File::options().read(true).write(true).open(&pipe).unwrap();
    writer.write_all(&kernel(1)[..KIB]).unwrap();
    let mut add = site.program(&["add", &pipe, "--as", KERNEL]).spawn();
    eventually("the add to begin", || !site.files("staging").is_empty());
    add.kill();
    site.assert_holds_nothing();
}
