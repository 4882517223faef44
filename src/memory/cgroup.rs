//! The container's limit on memory.

use std::path::Path;

/// The lowest limit of this process's cgroup and those above it, in either version.
pub(crate) fn container_limit() -> Option<u64> {
    lowest_limit(&std::fs::read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))
}

fn lowest_limit(memberships: &str, root: &Path) -> Option<u64> {
    /// Version 1 spells "none" as a number far above this.
    const NONE: u64 = 1 << 60;
    let limits = memberships.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group: &Path| std::fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(read).min()
    });
    limits.min().filter(|limit| *limit < NONE)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_limit_is_the_lowest_on_the_way_to_the_root() {
        let root = tempfile::tempdir().expect("a directory");
        let files = [
            ("pod/memory.max", "1000\n"),
            ("pod/app/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/old/memory.limit_in_bytes", "2000\n"),
        ];
        for (path, limit) in files.map(|(path, limit)| (root.path().join(path), limit)) {
            std::fs::create_dir_all(path.parent().expect("a parent"))
                .and_then(|()| std::fs::write(path, limit))
                .expect("a file");
        }
        let found =
            ["0::/pod/app", "4:memory:/old\n0::/", "4:memory:/\n0::/"].map(|own| super::lowest_limit(own, root.path()));
        assert_eq!(found, [Some(1000), Some(2000), None]);
    }
}
