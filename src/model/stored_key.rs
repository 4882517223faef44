//! A key read back from the journal, a bundle or the control socket.

use std::str::FromStr;

use super::{Key, NameError, path};

impl FromStr for Key {
    type Err = NameError;

    /// Reads back what `Display` wrote.
    fn from_str(name: &str) -> Result<Self, NameError> {
        match name.strip_prefix("/view/") {
            Some(source) => source.parse().map(Self::view),
            None => path::parse_key(name),
        }
    }
}
