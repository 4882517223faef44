//! What the tests share: stand-ins for everything around the cache, and handles on the real binary.

mod answer;
pub(crate) mod bundle;
mod client;
pub(crate) mod content;
mod factory;
mod gate;
pub(crate) mod lines;
pub(crate) mod mirror;
mod oci;
mod origin;
mod peers;
mod program;
mod registry;
mod server;
mod site;
mod tls;
mod tunnel;
mod wire;

use std::thread;
use std::time::{Duration, Instant};

pub(crate) use answer::Answer;
pub(crate) use client::{Download, Endpoint, Reply};
pub(crate) use factory::{GUEST_AGENT, VANILLA, VANILLA_ID, pxe_script};
pub(crate) use gate::Gate;
pub(crate) use oci::{INDEX_TYPE, Image, Tokens};
pub(crate) use origin::{ClosedPort, Origin, Seen};
pub(crate) use peers::{Peers, Trio};
pub(crate) use program::{Outcome, Program, Running};
pub(crate) use registry::Registry;
pub(crate) use server::Server;
pub(crate) use site::Site;
pub(crate) use tls::Authority;
pub(crate) use tunnel::Tunnel;

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;

/// The ID of [`GUEST_AGENT`].
pub(crate) const SCHEMATIC: &str = "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515";
pub(crate) const DISK: &str =
    "/image/ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515/v1.13.6/openstack-amd64.raw.xz";
/// A kernel has no structure to check, so only the cache's care with transfers keeps its bytes right.
pub(crate) const KERNEL: &str =
    "/image/ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515/v1.13.6/kernel-amd64";
pub(crate) const INSTALLER: &str = "installer/ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515";

/// For tests that wait for a fill to give up.
pub(crate) const IMPATIENT: &[&str] = &["--give-up-after", "500ms"];

/// How long anything may take before it counts as hung. Only failing tests wait this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// How long something may take that nothing should hold up. It leaves room for a busy machine.
pub(crate) const SOON: Duration = Duration::from_secs(10);

pub(crate) fn asset(name: &str) -> String {
    format!("/image/{SCHEMATIC}/v1.13.6/{name}")
}

/// One of as many distinct assets as a test needs.
pub(crate) fn numbered(patch: usize) -> String {
    format!("/image/{SCHEMATIC}/v1.12.{patch}/kernel-amd64")
}

pub(crate) fn basic(credentials: &str) -> String {
    use base64::Engine;
    format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(credentials))
}

#[track_caller]
pub(crate) fn wait_for<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    wait_at_most(PATIENCE, what, look)
}

#[track_caller]
fn wait_at_most<T>(limit: Duration, what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < limit, "gave up waiting for {what}");
        thread::sleep((began.elapsed() / 5).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
}

#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// As [`eventually`], within [`SOON`].
#[track_caller]
pub(crate) fn soon(what: &str, mut holds: impl FnMut() -> bool) {
    wait_at_most(SOON, what, || holds().then_some(()));
}

/// Runs cases that mostly wait side by side, each on a thread that bears its name.
pub(crate) fn side_by_side<T: Send>(cases: impl IntoIterator<Item = (&'static str, T)>, check: impl Fn(T) + Sync) {
    thread::scope(|scope| {
        for (name, case) in cases {
            let check = &check;
            thread::Builder::new().name(name.to_owned()).spawn_scoped(scope, move || check(case)).unwrap();
        }
    });
}

/// A number from the environment, for widening a seeded test.
pub(crate) fn knob(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{variable} is no number")))
}
