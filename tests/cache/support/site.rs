//! One test's world: a scratch folder, a data directory in it, and a stand-in factory.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use super::content::sha256;
use super::program::Outcome;
use super::{Authority, Origin, Program, Server, eventually};

pub(crate) struct Site {
    pub(crate) factory: Origin,
    pub(crate) data: String,
    folder: TempDir,
}

impl Site {
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { factory: Origin::new(), data: format!("{}/data", folder.path().display()), folder }
    }

    pub(crate) fn offering(path: &str, body: impl AsRef<[u8]>) -> Self {
        let site = Self::new();
        site.factory.offer(path, body);
        site
    }

    /// Store commands must not care whether a server runs, so their tests run both ways.
    pub(crate) fn with_and_without_a_server(check: impl Fn(&Site) + Sync) {
        super::side_by_side([("without a server", false), ("with a server", true)], |served| {
            let site = Self::new();
            let _server = served.then(|| site.serve(&[]));
            check(&site);
        });
    }

    pub(crate) fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder.path().display())
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Adds the data directory, port 0 and the stand-in as upstream, where the command takes them and names none.
    pub(crate) fn complete<'a>(&'a self, args: &[&'a str]) -> Vec<&'a str> {
        let mut defaults = vec![["--data-dir", &self.data]];
        if matches!(args[0], "serve" | "seed") {
            defaults.push(["--upstream", &self.factory.url]);
        }
        if args[0] == "serve" {
            defaults.push(["--listen", "127.0.0.1:0"]);
        }
        let missing = defaults.into_iter().filter(|[flag, _]| !args.contains(flag));
        args.iter().copied().chain(missing.flatten()).collect()
    }

    pub(crate) fn program(&self, args: &[&str]) -> Program {
        Program::new(&self.complete(args))
    }

    #[track_caller]
    pub(crate) fn run(&self, args: &[&str]) -> Outcome {
        self.program(args).run()
    }

    #[track_caller]
    pub(crate) fn serve(&self, flags: &[&str]) -> Server {
        Server::start(self.program(&[&["serve"], flags].concat()))
    }

    /// Serves HTTPS too, from `cert.pem` and `key.pem`.
    #[track_caller]
    pub(crate) fn serve_tls(&self, authority: &Authority, flags: &[&str]) -> Server {
        let (cert, key) = (self.write("cert.pem", &authority.cert), self.write("key.pem", &authority.key));
        self.serve(&[&["--tls-listen", "127.0.0.1:0", "--tls-cert", &cert, "--tls-key", &key], flags].concat())
    }

    /// Has the cache fetch `body` as `path`.
    #[track_caller]
    pub(crate) fn warm(&self, cache: &Server, path: &str, body: &[u8]) {
        self.factory.offer(path, body);
        cache.get(path).assert_whole(body);
    }

    #[track_caller]
    pub(crate) fn seed(&self, path: &str, body: &[u8]) {
        self.factory.offer(path, body);
        self.run(&["seed", path]).succeeds();
    }

    /// `list --json`, by name.
    #[track_caller]
    pub(crate) fn entries(&self) -> BTreeMap<String, Value> {
        let entries: Vec<Value> = serde_json::from_value(self.run(&["list", "--json"]).json()).unwrap();
        entries.into_iter().map(|entry| (entry["name"].as_str().unwrap().to_owned(), entry)).collect()
    }

    #[track_caller]
    pub(crate) fn assert_stores(&self, names: &[&str]) {
        let mut names = names.to_vec();
        names.sort_unstable();
        assert_eq!(self.entries().into_keys().collect::<Vec<_>>(), names);
    }

    #[track_caller]
    pub(crate) fn is_pinned(&self, name: &str) -> bool {
        self.entries()[name]["pinned"].as_bool().unwrap()
    }

    pub(crate) fn blob(&self, body: &[u8]) -> PathBuf {
        format!("{}/blobs/sha256/{}", self.data, sha256(body)).into()
    }

    pub(crate) fn flip_a_bit_of(&self, body: &[u8]) {
        let middle = body.len() / 2;
        self.open_blob(body).write_all_at(&[body[middle] ^ 1], middle as u64).unwrap();
    }

    pub(crate) fn shorten(&self, body: &[u8]) {
        self.open_blob(body).set_len(body.len() as u64 / 2).unwrap();
    }

    /// Flips a bit of one of the store's two journals, shortens it or deletes it.
    pub(crate) fn damage_journal(&self, name: &str, rng: &mut fastrand::Rng) {
        let path = format!("{}/{name}", self.data);
        let mut bytes = fs::read(&path).unwrap();
        let at = rng.usize(..bytes.len());
        match rng.u8(..4) {
            0 => bytes[at] ^= 1 << rng.u8(..8),
            1 => bytes.truncate(at),
            2 => bytes.truncate(bytes[..at].iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1)),
            _ => return fs::remove_file(path).unwrap(),
        }
        fs::write(path, bytes).unwrap();
    }

    /// The files under `partial/` that end in `.data` or `.state`.
    pub(crate) fn kept(&self, extension: &str) -> Vec<PathBuf> {
        self.files("partial").into_iter().filter(|file| file.extension().is_some_and(|end| end == extension)).collect()
    }

    /// Flips a bit of some of the files under `partial/`, shortens them or deletes them.
    pub(crate) fn damage_kept(&self, rng: &mut fastrand::Rng) {
        for path in self.files("partial") {
            let mut bytes = fs::read(&path).unwrap();
            let at = rng.usize(..bytes.len().max(1));
            let is_data = path.extension().is_some_and(|end| end == "data");
            match rng.u8(..if is_data { 6 } else { 16 }) {
                0 => fs::remove_file(path).unwrap(),
                1 => fs::write(path, &bytes[..at]).unwrap(),
                2..=4 if !bytes.is_empty() => {
                    bytes[at] ^= 1 << rng.u8(..8);
                    fs::write(path, bytes).unwrap();
                }
                _ => {}
            }
        }
    }

    fn open_blob(&self, body: &[u8]) -> fs::File {
        fs::set_permissions(self.blob(body), fs::Permissions::from_mode(0o644)).unwrap();
        fs::File::options().write(true).open(self.blob(body)).unwrap()
    }

    /// The regular files under one part of the data directory; `""` is all of it.
    pub(crate) fn files(&self, part: &str) -> Vec<PathBuf> {
        let (mut folders, mut files) = (vec![Path::new(&self.data).join(part)], Vec::new());
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
                if path.is_dir() {
                    folders.push(path);
                } else if path.is_file() {
                    files.push(path);
                }
            }
        }
        files.sort();
        files
    }

    /// What `find -name '*.raw.xz'` finds, as request paths.
    pub(crate) fn findable(&self) -> Vec<String> {
        let paths = self.files("").into_iter().map(|file| file.to_str().unwrap()[self.data.len()..].to_owned());
        paths.filter(|path| path.ends_with(".raw.xz")).collect()
    }

    pub(crate) fn has_set_aside(&self, body: &[u8]) -> bool {
        self.files("set-aside").iter().any(|file| fs::read(file).is_ok_and(|kept| kept == body))
    }

    /// Counts hard links once.
    pub(crate) fn disk_use(&self) -> usize {
        let files = self.files("").into_iter().filter_map(|file| fs::metadata(file).ok());
        let sizes: HashMap<_, _> = files.map(|file| (file.ino(), file.len())).collect();
        usize::try_from(sizes.values().sum::<u64>()).unwrap()
    }

    #[track_caller]
    pub(crate) fn await_empty_staging(&self) {
        eventually("staging to be empty", || self.files("staging").is_empty());
    }

    #[track_caller]
    pub(crate) fn assert_holds_nothing(&self) {
        self.assert_stores(&[]);
        self.await_empty_staging();
        assert_eq!([self.files("blobs"), self.files("image")].concat(), [] as [PathBuf; 0]);
    }
}
