//! What a person sees on a terminal of 80 columns.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::support::content::kernel;
use crate::support::{Answer, Gate, KERNEL, MIB, Site, eventually};

/// Returns the program's side of a new terminal, and a view of the lines drawn on it so far.
pub(crate) fn terminal() -> (File, impl Fn() -> Vec<String>) {
    let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    pty::unlockpt(&master).unwrap();
    tcsetwinsize(&master, Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    let side = pty::ioctl_tiocgptpeer(&master, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    let drawn = Arc::new(Mutex::new(Vec::new()));
    let (mut master, mut buffer, sink) = (File::from(master), [0; 4096], Arc::clone(&drawn));
    std::thread::spawn(move || {
        while let Ok(count @ 1..) = master.read(&mut buffer) {
            sink.lock().extend_from_slice(&buffer[..count]);
        }
    });
    let lines = move || {
        let text = String::from_utf8_lossy(&drawn.lock()).into_owned();
        console::strip_ansi_codes(&text).split(['\r', '\n']).map(|line| line.trim_end().to_owned()).collect()
    };
    (side.into(), lines)
}

#[test]
fn a_seed_shows_what_it_fetches_the_total_and_a_link_that_is_down() {
    let (site, gate, (screen, lines)) = (Site::new(), Gate::new(), terminal());
    let half = Answer::ok(kernel(1)).held_at(MIB / 2, &gate).reset_at(MIB / 2 + 1);
    site.factory.script(KERNEL, [half, Answer::status(503)]);
    let _seed = site.program(&["seed", KERNEL]).env("TERM", "xterm").stderr_to(screen).spawn();
    let shows = |parts: &[&str]| lines().iter().any(|line| parts.iter().all(|part| line.contains(part)));
    eventually("the bars", || shows(&["kernel-amd64 v1.13.6", "50% of 1.00 MiB", "left"]) && shows(&["total", "left"]));
    gate.open();
    eventually("the outage", || shows(&["link down", "503"]));
}

#[test]
fn a_list_fits_the_terminal_and_ends_with_a_total() {
    let (site, (screen, lines)) = (Site::new(), terminal());
    site.seed(KERNEL, &kernel(1));
    site.program(&["list"]).stdout_to(screen).run().succeeds();
    eventually("the total", || lines().iter().any(|line| line.contains("1.0 MiB") && line.contains("total of 1")));
    assert!(lines().iter().all(|line| line.chars().count() <= 80));
    assert!(lines().iter().any(|line| line.contains("kernel-amd64 v1.13.6")));
    site.run(&["list"]).succeeds().says(KERNEL);
}
