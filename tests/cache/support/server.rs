//! A running `serve`, seen from outside: its ports, log, metrics and descriptors.

use std::fs;
use std::net::SocketAddr;
use std::ops::Deref;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use rustix::process::{Resource, Rlimit};

use super::program::Running;
use super::{Authority, Endpoint, Program, eventually, wait_for};

/// Dereferences to its plain HTTP port.
pub(crate) struct Server {
    pub(crate) process: Running,
    http: Endpoint,
}

impl Deref for Server {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.http
    }
}

fn announced(process: &Running, words: &str) -> Option<SocketAddr> {
    process.stderr().split_once(words)?.1.split_whitespace().next()?.parse().ok()
}

impl Server {
    #[track_caller]
    pub(crate) fn start(program: Program) -> Self {
        Self::of(program.spawn())
    }

    /// Waits until `process` listens.
    #[track_caller]
    pub(crate) fn of(mut process: Running) -> Self {
        let address = wait_for("the server to listen", || {
            assert!(!process.has_ended(), "the server ended");
            announced(&process, "listening on http://")
        });
        Self { process, http: Endpoint { address, tls: None } }
    }

    pub(crate) fn ops(&self) -> Endpoint {
        Endpoint { address: wait_for("the ops port", || announced(&self.process, "operations on http://")), tls: None }
    }

    pub(crate) fn https(&self, trusted: &Authority) -> Endpoint {
        trusted.client_of(wait_for("the TLS port", || announced(&self.process, "listening on https://")))
    }

    /// Ends the server in good order, and returns its whole log.
    #[track_caller]
    pub(crate) fn stop(mut self) -> String {
        self.process.terminate();
        self.process.wait().succeeds().text()
    }

    #[track_caller]
    pub(crate) fn await_ready(&self) {
        eventually("readiness", || self.get("/readyz").status == 200);
    }

    /// Waits for the right bytes, and accepts nothing but visible failures until then.
    #[track_caller]
    pub(crate) fn await_whole(&self, path: &str, body: &[u8]) {
        let reply = wait_for("a whole answer", || Some(self.get(path)).filter(super::Reply::succeeded));
        reply.assert_whole(body);
    }

    /// Waits for a log line that holds all of `parts`.
    #[track_caller]
    pub(crate) fn line(&self, parts: &[&str]) -> String {
        self.lines(1, parts).remove(0)
    }

    #[track_caller]
    pub(crate) fn lines(&self, at_least: usize, parts: &[&str]) -> Vec<String> {
        wait_for(&format!("{at_least} log lines with {parts:?}"), || {
            let log = self.process.stdout();
            let found = log.lines().filter(|line| parts.iter().all(|part| line.contains(part)));
            Some(found.map(str::to_owned).collect::<Vec<_>>()).filter(|found| found.len() >= at_least)
        })
    }

    /// The sum, in whole units, of the samples that carry all of `labels`, each given as `name=value`.
    #[track_caller]
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "counts are small and whole")]
    pub(crate) fn metric(&self, name: &str, labels: &[&str]) -> usize {
        let text = self.get("/metrics").assert_status(200).text().replace('"', "");
        let samples = text.lines().filter_map(|line| line.strip_prefix("talos_image_cache_")?.rsplit_once(' '));
        let chosen = samples.filter(|(series, _)| {
            let parts: Vec<_> = series.split(['{', ',', '}']).collect();
            parts[0] == name && labels.iter().all(|label| parts.contains(label))
        });
        chosen.map(|(_, value)| value.parse::<f64>().unwrap()).sum::<f64>() as usize
    }

    #[track_caller]
    pub(crate) fn await_metric(&self, name: &str, labels: &[&str], value: usize) {
        let reached = wait_for(&format!("{name}{labels:?} to be {value}"), || {
            Some(self.metric(name, labels)).filter(|now| *now == value || (*now > value && name.ends_with("_total")))
        });
        assert_eq!(reached, value, "{name}{labels:?}");
    }

    /// One of the lists in `/status.json`.
    #[track_caller]
    pub(crate) fn status_of(&self, list: &str) -> Vec<serde_json::Value> {
        self.get("/status.json").json()[list].as_array().unwrap().clone()
    }

    #[track_caller]
    pub(crate) fn assert_keeps_quiet_about(&self, secret: &str) {
        let pages = ["/", "/status.json", "/metrics", "/readyz"].map(|page| self.get(page).text());
        for text in pages.into_iter().chain([self.process.stdout(), self.process.stderr()]) {
            assert!(!text.contains(secret), "{secret} is shown in:\n{text}");
        }
    }

    pub(crate) fn limit(&self, resource: Resource, value: usize) {
        let limit = Rlimit { current: Some(value as u64), maximum: Some(value as u64) };
        rustix::process::prlimit(Some(self.process.pid()), resource, limit).unwrap();
    }

    pub(crate) fn descriptors(&self) -> Vec<fs::Metadata> {
        let table = fs::read_dir(format!("/proc/{}/fd", self.process.pid().as_raw_nonzero())).unwrap();
        table.flatten().filter_map(|entry| fs::metadata(entry.path()).ok()).collect()
    }

    pub(crate) fn open_sockets(&self) -> usize {
        self.descriptors().iter().filter(|open| open.file_type().is_socket()).count()
    }

    /// Such a file still takes its room on the disk.
    pub(crate) fn holds_a_deleted_file(&self) -> bool {
        self.descriptors().iter().any(|open| open.is_file() && open.nlink() == 0)
    }
}
