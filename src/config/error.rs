//! Why the settings cannot be used.

use std::path::PathBuf;

use crate::approval::PolicyError;
use crate::input::InputError;
use crate::model::yaml::YamlError;
use crate::model::{BaseUrlError, NameError, RegistryError, text};
use crate::seed::SpecError;
use crate::upstream::SharedUrlError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConfigError {
    #[error("cannot use the configuration file {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: InputError },
    #[error("cannot use the configuration file {}: {cause}", path.display())]
    Malformed { path: PathBuf, cause: YamlError },
    #[error("{flag}: {cause}")]
    Flag { flag: String, cause: ValueError },
    #[error("{flag} is empty; give it a value, or leave it out")]
    EmptyFlag { flag: String },
    #[error(transparent)]
    Seed(#[from] SpecError),
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error("--trusted-root checks nothing without --verify-images; give the rules")]
    RootWithoutRules,
    #[error("HTTPS needs all of --tls-listen, --tls-cert and --tls-key")]
    PartialTls,
    #[error("there is no home directory to keep the store in; give --data-dir")]
    NoHome,
}

/// What is wrong with one value of a setting.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ValueError {
    #[error("{} is not {expected}", text::quoted(given))]
    Unexpected { given: String, expected: &'static str },
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    Url(#[from] BaseUrlError),
    #[error(transparent)]
    Registry(#[from] RegistryError),
    #[error(transparent)]
    SharedStore(#[from] SharedUrlError),
}
