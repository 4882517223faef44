//! A patch for a Talos machine configuration.

use std::io::{self, Write};

use super::mirrors::{CacheUrl, Mirror, MirrorConfig};

const HOW_TO_APPLY: &str = "\
# A new cluster:   talosctl gen config NAME ENDPOINT --config-patch @FILE
# A running node:  talosctl patch machineconfig --patch @FILE";

pub(super) fn write_patch(out: &mut impl Write, config: &MirrorConfig) -> io::Result<()> {
    writeln!(out, "# For Talos 1.12 and later; --legacy prints the older form.\n{HOW_TO_APPLY}")?;
    for (position, mirror) in config.with_own_name().iter().enumerate() {
        if position > 0 {
            writeln!(out, "---")?;
        }
        writeln!(out, "apiVersion: v1alpha1\nkind: RegistryMirrorConfig\nname: {}", mirror.registry)?;
        writeln!(out, "endpoints:\n  - url: {}\nskipFallback: {}", config.url, !mirror.fallback)?;
    }
    Ok(())
}

pub(super) fn write_legacy_patch(out: &mut impl Write, config: &MirrorConfig) -> io::Result<()> {
    writeln!(out, "{HOW_TO_APPLY}\nmachine:\n  registries:\n    mirrors:")?;
    write_mirror_map(out, "      ", &config.url, &config.with_own_name())
}

/// The entries of `machine.registries.mirrors`.
pub(super) fn write_mirror_map(
    out: &mut impl Write,
    indent: &str,
    url: &CacheUrl,
    mirrors: &[Mirror],
) -> io::Result<()> {
    for mirror in mirrors {
        writeln!(out, "{indent}{}:", mirror.registry)?;
        writeln!(out, "{indent}  endpoints:\n{indent}    - {url}")?;
        writeln!(out, "{indent}  skipFallback: {}", !mirror.fallback)?;
    }
    Ok(())
}
