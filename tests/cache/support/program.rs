//! Runs the binary under test, in an environment that holds only what the test put there.

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, fmt, fs, thread};

use rustix::process::{Pid, Signal};
use tempfile::TempDir;

use super::wait_for;

pub(crate) struct Program {
    command: Command,
    folder: TempDir,
    input: Vec<u8>,
}

impl Program {
    pub(crate) fn new(args: &[&str]) -> Self {
        Self::from(Command::new(binary())).args(args)
    }

    /// A write past a limit on file size then fails, as on a full disk, and does not end the process.
    pub(crate) fn ignoring_sigxfsz(args: &[&str]) -> Self {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", r#"trap '' XFSZ; exec "$0" "$@""#]).arg(binary());
        Self::from(shell).args(args)
    }

    fn from(mut command: Command) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let capture = |name| fs::File::create(folder.path().join(name)).unwrap();
        command.env_clear().env("HOME", folder.path()).current_dir(&folder);
        // The machine may have a file of settings of its own.
        command.env("TALOS_IMAGE_CACHE_CONFIG", "/dev/null");
        command.stdin(Stdio::piped()).stdout(capture("stdout")).stderr(capture("stderr"));
        Self { command, folder, input: Vec::new() }
    }

    pub(crate) fn args(mut self, args: &[&str]) -> Self {
        self.command.args(args);
        self
    }

    pub(crate) fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    pub(crate) fn within(mut self, directory: impl AsRef<Path>) -> Self {
        self.command.current_dir(directory);
        self
    }

    pub(crate) fn input(self, input: &[u8]) -> Self {
        Self { input: input.to_vec(), ..self }
    }

    pub(crate) fn stdout_to(mut self, stdout: impl Into<Stdio>) -> Self {
        self.command.stdout(stdout);
        self
    }

    pub(crate) fn stderr_to(mut self, stderr: impl Into<Stdio>) -> Self {
        self.command.stderr(stderr);
        self
    }

    /// Leaves stdin open.
    pub(crate) fn spawn(mut self) -> Running {
        Running { child: self.command.spawn().unwrap(), folder: self.folder }
    }

    #[track_caller]
    pub(crate) fn run(mut self) -> Outcome {
        let input = std::mem::take(&mut self.input);
        let mut running = self.spawn();
        let mut stdin = running.child.stdin.take().unwrap();
        // A command that refuses its input need not read all of it.
        thread::spawn(move || stdin.write_all(&input));
        running.wait()
    }
}

fn binary() -> OsString {
    let chosen = env::var_os("CACHE_UNDER_TEST").map(|path| fs::canonicalize(path).unwrap().into());
    chosen.unwrap_or_else(|| env!("CARGO_BIN_EXE_talos-image-cache").into())
}

/// Killed when dropped. Its output is shown if the test is failing, and fails the test if it tells of a panic.
pub(crate) struct Running {
    child: Child,
    folder: TempDir,
}

impl Running {
    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub(crate) fn feed(&mut self, input: &[u8]) {
        self.child.stdin.as_mut().unwrap().write_all(input).unwrap();
    }

    pub(crate) fn close_input(&mut self) {
        self.child.stdin.take();
    }

    pub(crate) fn terminate(&self) {
        rustix::process::kill_process(self.pid(), Signal::TERM).unwrap();
    }

    /// As Ctrl-C does.
    pub(crate) fn interrupt(&self) {
        rustix::process::kill_process(self.pid(), Signal::INT).unwrap();
    }

    /// Its connections stay open and silent, as when its machine hangs.
    pub(crate) fn freeze(&self) {
        rustix::process::kill_process(self.pid(), Signal::STOP).unwrap();
    }

    pub(crate) fn thaw(&self) {
        rustix::process::kill_process(self.pid(), Signal::CONT).unwrap();
    }

    pub(crate) fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub(crate) fn stdout(&self) -> String {
        self.whole_lines("stdout")
    }

    pub(crate) fn stderr(&self) -> String {
        self.whole_lines("stderr")
    }

    fn whole_lines(&self, name: &str) -> String {
        let bytes = fs::read(self.folder.path().join(name)).unwrap();
        let end = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        String::from_utf8_lossy(&bytes[..end]).into_owned()
    }

    #[track_caller]
    pub(crate) fn wait(&mut self) -> Outcome {
        let code = wait_for("the process to end", || self.child.try_wait().unwrap()).code();
        Outcome { code, stdout: fs::read(self.folder.path().join("stdout")).unwrap(), stderr: self.stderr() }
    }
}

impl Drop for Running {
    #[expect(clippy::print_stderr, reason = "the test harness shows it beside the failure")]
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.stdout();
            let tail: Vec<_> = log.lines().skip(log.lines().count().saturating_sub(40)).collect();
            eprintln!("--- the cache's stdout\n{}\n--- its stderr\n{}", tail.join("\n"), self.stderr());
        } else {
            assert!(!self.stderr().contains("panicked"), "{}", self.stderr());
        }
    }
}

pub(crate) struct Outcome {
    code: Option<i32>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Outcome {
    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    #[track_caller]
    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.succeeds().stdout).unwrap()
    }

    pub(crate) fn is_success(&self) -> bool {
        self.code == Some(0)
    }

    #[track_caller]
    pub(crate) fn succeeds(&self) -> &Self {
        assert_eq!(self.code, Some(0), "{self}");
        self
    }

    #[track_caller]
    pub(crate) fn fails(&self, code: i32) -> &Self {
        assert!(self.code == Some(code) && !self.stderr.is_empty(), "wanted status {code} and a message: {self}");
        self
    }

    /// For bad input that is as much wrong usage as failure.
    #[track_caller]
    pub(crate) fn is_refused(&self) -> &Self {
        self.fails(if self.code == Some(2) { 2 } else { 1 })
    }

    /// On either stream, in any letter case.
    #[track_caller]
    pub(crate) fn says(&self, words: &str) -> &Self {
        let said = (self.text() + &self.stderr).to_lowercase();
        assert!(said.contains(&words.to_lowercase()), "wanted {words:?}: {self}");
        self
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "status {:?}\n--- stdout\n{:.2000}\n--- stderr\n{}", self.code, self.text(), self.stderr)
    }
}
