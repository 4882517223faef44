//! `image/S/V/A`: every stored asset as a plain file, for harnesses that look for one with `find`.

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use super::{Entry, Store, layout};
use crate::model::Key;

/// What an interrupted download or its checksum leaves beside an image.
const NOT_ASSETS: [&str; 6] = ["tmp", "part", "partial", "download", "sha256", "sha512"];

impl Store {
    /// A failure is only reported: the asset is still served, and the next start tries again.
    pub(crate) fn link(&self, entry: &Entry) {
        if let Err(error) = self.try_link(entry) {
            tracing::warn!("{} is stored, but not shown under image/: {error}", entry.name);
        }
    }

    fn try_link(&self, entry: &Entry) -> io::Result<()> {
        let link = self.layout.link(&entry.name);
        let blob = self.layout.blob(entry.digest);
        match std::fs::symlink_metadata(&link) {
            Ok(_) if self.is_linked(entry) => return Ok(()),
            Ok(found) if found.is_symlink() => fs_err::remove_file(&link)?,
            Ok(_) => drop(self.set_aside_untracked(&link)?),
            Err(_) => self.layout.create_directory(link.parent().unwrap_or(&link))?,
        }
        // A hard link passes `find -type f`, but not every file system has them.
        std::fs::hard_link(blob, &link)
            .or_else(|_| fs_err::os::unix::fs::symlink(format!("../../../blobs/sha256/{}", entry.digest.hex()), &link))
    }

    pub(super) fn is_linked(&self, entry: &Entry) -> bool {
        let [link, blob] = [self.layout.link(&entry.name), self.layout.blob(entry.digest)].map(std::fs::metadata);
        link.is_ok_and(|link| blob.is_ok_and(|blob| layout::same_file(&link, &blob)))
    }

    pub(super) fn unlink(&self, entry: &Entry) {
        let link = self.layout.link(&entry.name);
        if std::fs::remove_file(&link).is_ok() {
            // The version's and the schematic's directories are removed only if they are empty.
            let _ = link.ancestors().skip(1).take(2).try_for_each(std::fs::remove_dir);
        }
    }

    /// Moves away a file that the store did not put there. Returns where it is now.
    pub(crate) fn set_aside_untracked(&self, path: &Path) -> io::Result<PathBuf> {
        let name: String = path.file_name().unwrap_or_default().to_string_lossy().chars().take(50).collect();
        self.layout.set_aside(path, &format!("{name}.{:08x}", fastrand::u32(..)))
    }

    /// Restores missing links, and returns the files under `image/` that the store did not put there, each with the
    /// name that its place gives it.
    pub(crate) fn find_untracked(&self) -> Vec<(PathBuf, Option<Key>)> {
        // Keeps a commit from being seen half done.
        let graph = self.graph.lock();
        let mut untracked = Vec::new();
        let mut present = HashSet::with_capacity(graph.entries().len());
        for (path, inode) in files_under(self.layout.tree()) {
            let name = path.strip_prefix(self.layout.root()).ok().and_then(Path::to_str);
            let key = name.and_then(|name| name.parse::<Key>().ok());
            let entry =
                key.as_ref().filter(|key| key.to_string().strip_prefix('/') == name).and_then(|key| graph.get(key));
            if let Some(entry) = entry.filter(|entry| entry.inode_at_start() == Some(inode) || self.is_linked(entry)) {
                present.insert(&entry.name);
            } else if path.is_symlink() {
                // Never adopted, since it could lead to any file that this user may read.
                if !path.exists() {
                    let _ = std::fs::remove_file(path);
                }
            } else if !path.extension().is_some_and(|extension| NOT_ASSETS.iter().any(|other| extension == *other)) {
                present.extend(entry.map(|entry| &entry.name));
                untracked.push((path, key));
            }
        }
        let assets = graph.entries().filter(|entry| entry.name.kind().is_linked());
        for entry in assets.filter(|entry| !present.contains(&entry.name)) {
            self.link(entry);
        }
        untracked.sort();
        untracked
    }

    /// Removes an untracked file whose bytes are now stored as `entry`.
    pub(crate) fn replace_untracked(&self, path: &Path, entry: &Entry) {
        if path != self.layout.link(&entry.name) || !self.is_linked(entry) {
            let _ = std::fs::remove_file(path);
        }
        self.link(entry);
    }
}

/// Each with its inode, which the listing gives for free.
fn files_under(root: PathBuf) -> impl Iterator<Item = (PathBuf, u64)> {
    let mut listings = std::fs::read_dir(root).into_iter().collect::<Vec<_>>();
    std::iter::from_fn(move || {
        loop {
            let Some(Ok(item)) = listings.last_mut()?.next() else {
                listings.pop();
                continue;
            };
            match item.file_type() {
                Ok(kind) if kind.is_dir() => listings.extend(std::fs::read_dir(item.path())),
                Ok(kind) if kind.is_file() || kind.is_symlink() => return Some((item.path(), item.ino())),
                _ => {}
            }
        }
    })
}
