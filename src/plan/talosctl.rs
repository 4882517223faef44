//! Asking a talosctl which images its Talos uses. Nothing else in this program runs another.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use super::error::{PlanError, TalosctlError};
use super::factory::Factory;
use super::image::{Component, Image};
use super::input;
use super::versions::Version;
use crate::model::{asset, parse_reference};

const PATIENCE: Duration = Duration::from_secs(60);
const MOST_OUTPUT: u64 = 1 << 20;
/// The first minor version of Talos whose talosctl the factory has.
const FIRST_OFFERED: u32 = 11;

/// What is compiled into one Talos.
pub(super) struct Defaults {
    pub(super) images: Vec<Image>,
    pub(super) kubernetes: String,
}

pub(super) struct Talosctl {
    pub(super) version: String,
    program: PathBuf,
    _download: Option<Temporary>,
}

struct Temporary(PathBuf);

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Talosctl {
    pub(super) fn installed(given: Option<&Path>, wanted: Option<&str>) -> Result<Self, PlanError> {
        // A bare name that is a file here means that file, not one on the PATH.
        let here = |path: &Path| if path.is_file() { Path::new(".").join(path) } else { path.to_owned() };
        let program = given.map_or_else(|| "talosctl".into(), here);
        let name = given.map_or_else(|| "the talosctl on PATH".to_owned(), input::name);
        let version = version_of(&program).map_err(|cause| PlanError::NoTalosctl {
            program: name.clone(),
            cause,
            wanted: wanted.map_or_else(|| "a talosctl".to_owned(), |version| format!("talosctl {version}")),
            remedy: if wanted.is_some() { "add --fetch-talosctl" } else { "add --talos and --fetch-talosctl" },
        })?;
        match wanted {
            Some(wanted) if wanted != version => {
                Err(PlanError::OtherTalosctl { program: name, found: version, wanted: wanted.to_owned() })
            }
            _ => Ok(Self { version, program, _download: None }),
        }
    }

    /// It stays out of the store, where it would go into the site's bundle.
    pub(super) fn fetch(factory: &Factory, wanted: &str) -> Result<Self, PlanError> {
        let os = env::consts::OS.replace("macos", "darwin");
        let arch = match env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            "arm" => "armv7",
            other => other,
        };
        let key = parse_reference(&path_of(wanted, &format!("{os}-{arch}")))?.key;
        let program = env::temp_dir().join(format!("talosctl-{:016x}", fastrand::u64(..)));
        let file = File::options().write(true).create_new(true).mode(0o700).open(&program);
        let file = file.map_err(|error| PlanError::Downloaded(error.into()))?;
        let download = Temporary(program.clone());
        factory.download(&key, file)?;
        let version = version_of(&program).map_err(PlanError::Downloaded)?;
        if version != wanted {
            return Err(PlanError::Downloaded(TalosctlError::OtherVersion {
                found: version,
                wanted: wanted.to_owned(),
            }));
        }
        Ok(Self { version, program, _download: Some(download) })
    }

    pub(super) fn defaults(&self) -> Result<Defaults, PlanError> {
        let output = run(&self.program, &["image", "default"]).map_err(PlanError::NoImages)?;
        let parse = |line: &str| Image::parse(line).map_err(|_| TalosctlError::NotAnImage { line: line.to_owned() });
        let lines = output.lines().map(str::trim).filter(|line| !line.is_empty());
        let images: Vec<Image> = lines.map(parse).collect::<Result<_, _>>().map_err(PlanError::NoImages)?;
        let own = images.iter().find(|image| image.component() == Some(Component::Kubelet)).and_then(Image::version);
        let kubernetes = own.ok_or(PlanError::NoImages(TalosctlError::NoKubelet))?;
        // Older versions list an installer too, which is not the one that this site uses.
        Ok(Defaults { images: images.into_iter().filter(|image| image.installer().is_none()).collect(), kubernetes })
    }
}

/// The factory's path of that version's talosctl for each `OS-ARCH`.
pub(super) fn offered_files(talos: &Version, systems: &[String]) -> Result<BTreeSet<String>, PlanError> {
    if !systems.is_empty() && talos.minor().is_some_and(|minor| minor < FIRST_OFFERED) {
        return Err(PlanError::TalosctlNotOffered(talos.name.clone()));
    }
    Ok(systems.iter().map(|system| path_of(&talos.name, system)).collect())
}

fn path_of(version: &str, system: &str) -> String {
    let extension = if system.starts_with("windows-") { ".exe" } else { "" };
    format!("/talosctl/{version}/talosctl-{system}{extension}")
}

fn version_of(program: &Path) -> Result<String, TalosctlError> {
    let output = run(program, &["version", "--client", "--short"])?;
    let version = output.split_whitespace().find_map(|word| asset::version(word).ok());
    version.map(Into::into).ok_or(TalosctlError::NoVersion)
}

fn run(program: &Path, arguments: &[&str]) -> Result<String, TalosctlError> {
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // These can hold upstream's and the shared store's passwords.
    for (name, _) in env::vars_os() {
        if ["TALOS_IMAGE_CACHE_", "AWS_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    let mut child = command.spawn()?;
    let stdout = collect(child.stdout.take());
    let stderr = collect(child.stderr.take());
    let deadline = Instant::now() + PATIENCE;
    let status = loop {
        match child.try_wait() {
            Ok(Some(status)) => break status,
            Ok(None) if Instant::now() < deadline => thread::sleep(Duration::from_millis(10)),
            _ => {
                let _ = child.kill().and_then(|()| child.wait());
                return Err(TalosctlError::TimedOut(PATIENCE));
            }
        }
    };
    let text = |pipe: mpsc::Receiver<String>| pipe.recv_timeout(PATIENCE).unwrap_or_default();
    if status.success() { Ok(text(stdout)) } else { Err(TalosctlError::Failed { status, stderr: text(stderr) }) }
}

fn collect(pipe: Option<impl Read + Send + 'static>) -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || {
        let mut bytes = Vec::new();
        pipe?.take(MOST_OUTPUT).read_to_end(&mut bytes).ok()?;
        sender.send(String::from_utf8_lossy(&bytes).into_owned()).ok()
    });
    receiver
}
