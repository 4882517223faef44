//! Which images are Talos's installer.

use super::asset;
use super::repository::is_component;

const LONGEST_NAME: usize = 100;

/// An image whose tags are versions of Talos.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Installer<'a> {
    /// `NAME/SCHEMATIC`, which a factory builds.
    Built { name: &'a str, schematic: &'a str },
    /// Sidero's own, which has no schematic.
    Stock,
}

#[derive(Debug, thiserror::Error)]
#[error("expected [PLATFORM-]installer[-secureboot], such as metal-installer")]
pub(crate) struct NotAnInstaller;

impl<'a> Installer<'a> {
    /// Only the end of `repository` counts, since a mirror may put its own project before it.
    pub(crate) fn of(repository: &'a str) -> Option<Self> {
        let mut segments = repository.rsplit('/');
        let last = segments.next()?;
        match (segments.next()?, last) {
            ("siderolabs", "installer") => Some(Self::Stock),
            (name, schematic) if is_name(name) && asset::schematic_id(schematic).is_ok() => {
                Some(Self::Built { name, schematic })
            }
            _ => None,
        }
    }

    pub(crate) fn schematic(self) -> Option<&'a str> {
        match self {
            Self::Built { schematic, .. } => Some(schematic),
            Self::Stock => None,
        }
    }
}

/// Whether one segment of a path, such as `metal-installer` or `installer-amd64.tar`, names an installer.
pub(crate) fn is_name(segment: &str) -> bool {
    segment.split('-').any(|word| word == "installer")
}

/// Checks a name that a person gave.
pub(crate) fn parse_name(given: &str) -> Result<String, NotAnInstaller> {
    if given.len() <= LONGEST_NAME && is_component(given) && is_name(given) {
        Ok(given.to_owned())
    } else {
        Err(NotAnInstaller)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_installer_is_known_under_any_project() {
        let id = &"ab".repeat(32);
        for project in ["", "mirror/", "a/b/"] {
            for name in ["installer", "installer-secureboot", "digital-ocean-installer-secureboot"] {
                assert_eq!(
                    Installer::of(&format!("{project}{name}/{id}")),
                    Some(Installer::Built { name, schematic: id })
                );
            }
            assert_eq!(Installer::of(&format!("{project}siderolabs/installer")), Some(Installer::Stock));
        }
        for other in ["installer", "installer/latest", "acme/installer", &format!("uninstaller/{id}")] {
            assert_eq!(Installer::of(other), None, "{other}");
        }
    }
}
