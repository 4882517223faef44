//! Commands that run beside the clients, and are killed at random moments.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::Tally;
use super::node::Node;
use super::sources::{Object, Sources};
use crate::support::content::starting_with;
use crate::support::{KIB, numbered};

/// Settings that would harm the clients if they outlived the seed.
const SEED_SETTINGS: [&[&str]; 4] =
    [&[], &["--max-upstream-rate", "1KiB"], &["--give-up-after", "1h"], &["--fill-connections", "1"]];

struct Addition {
    path: String,
    body: Vec<u8>,
    succeeded: bool,
}

pub(super) struct Operator<'a> {
    node: &'a Node,
    sources: &'a Sources,
    /// Every seed is of this one, since more pins would leave the quota nothing to evict.
    seeded: &'a Object,
    additions: Vec<Addition>,
    rng: Rng,
}

impl<'a> Operator<'a> {
    pub(super) fn new(node: &'a Node, sources: &'a Sources, mut rng: Rng) -> Self {
        let seeded = rng.choice(sources.kernels()).unwrap();
        Self { node, sources, seeded, additions: Vec::new(), rng }
    }

    pub(super) fn run_a_command(&mut self, tally: &Tally) {
        let sources = self.sources;
        match self.rng.u8(..8) {
            0 | 1 => self.seed(&sources.factory.url, tally),
            2..=4 => self.seed(&sources.troubled.origin.url, tally),
            5 | 6 => self.add(tally),
            _ => {
                let args: &[&str] = if self.rng.bool() { &["prune"] } else { &["verify", "--deep"] };
                self.run_briefly(args, tally);
            }
        }
    }

    fn seed(&mut self, upstream: &str, tally: &Tally) {
        let (seeded, settings) = (self.seeded, self.rng.choice(SEED_SETTINGS).unwrap());
        self.run_briefly(&[&["seed", &seeded.path, "--upstream", upstream], settings].concat(), tally);
    }

    fn add(&mut self, tally: &Tally) {
        let path = numbered(100 + self.additions.len());
        let body = starting_with(b"MZ", self.rng.u64(..), 4 * KIB);
        let file = self.node.site.write("addition", &body);
        let args = ["add", &file, "--as", &path];
        // On a busy machine few would end in time, and only those have a pin to lose.
        let is_spared = self.rng.u8(..3) == 0;
        let succeeded = if is_spared {
            self.node.with_command(&args, |mut command| command.wait().is_success())
        } else {
            self.run_briefly(&args, tally)
        };
        self.additions.push(Addition { path, body, succeeded });
    }

    /// Kills the command if it outlives its time. Returns whether it succeeded before that.
    fn run_briefly(&mut self, args: &[&str], tally: &Tally) -> bool {
        // Spread over powers of two, so that both an `add` of milliseconds and a seed in its backoff are hit.
        let longest = 8 << self.rng.u8(..8);
        let lifetime = Duration::from_millis(self.rng.u64(longest / 2..longest));
        self.node.with_command(args, |mut command| {
            let began = Instant::now();
            while !command.has_ended() {
                if began.elapsed() > lifetime {
                    command.kill();
                    tally.killed_commands.fetch_add(1, SeqCst);
                }
                thread::sleep(Duration::from_millis(2));
            }
            command.wait().is_success()
        })
    }

    /// An `add` that succeeded is served and pinned. Any other left the whole file or nothing.
    pub(super) fn assert_additions_hold(&self) {
        for Addition { path, body, succeeded } in &self.additions {
            let reply = self.node.server().get(path);
            if *succeeded || reply.status != 404 {
                reply.assert_whole(body);
            }
            assert!(!succeeded || self.node.site.is_pinned(path), "{path} lost its pin");
        }
    }
}
