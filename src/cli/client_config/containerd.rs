//! A `hosts.toml`. containerd names the registry in `?ns=`, so one file does for all of them.

use std::io::{self, Write};

use super::mirrors::MirrorConfig;

pub(super) fn write_hosts(out: &mut impl Write, config: &MirrorConfig) -> io::Result<()> {
    let url = &config.url;
    let has_server = config.mirrors.iter().any(|mirror| !mirror.fallback);
    writeln!(out, "# With containerd's config_path set to /etc/containerd/certs.d, save this as:")?;
    for mirror in config.with_own_name() {
        let change =
            if has_server && mirror.fallback { ", without the `server` line (only a part is mirrored)" } else { "" };
        writeln!(out, "#   /etc/containerd/certs.d/{}/hosts.toml{change}", mirror.registry)?;
    }
    if has_server {
        writeln!(out, "\n# The last resort, which is otherwise the registry itself.\nserver = \"{url}\"")?;
    }
    writeln!(out, "\n[host.\"{url}\"]\n  capabilities = [\"pull\", \"resolve\"]")
}
