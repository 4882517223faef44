//! The rules and Sigstore's root, from their files to a verdict.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sigstore_verify::Verifier;
use sigstore_verify::trust_root::TrustedRoot;

use super::backend;
use super::evidence::{self, Evidence};
use super::rules::{self, Action, Rule, RulesError};
use super::signer::Signer;
use super::verdict::{Rejection, Verdict};
use crate::input::{self, InputError};
use crate::model::{Digest, FACTORY_HOST, Repository, text};

const LARGEST_FILE: u64 = 4 * input::MIB;

#[derive(Debug, thiserror::Error)]
pub(crate) enum PolicyError {
    #[error("cannot read {}: {cause}; check {flag}", path.display())]
    Unreadable { flag: &'static str, path: PathBuf, cause: InputError },
    #[error("cannot use the rules in {}: {cause}", path.display())]
    Rules { path: PathBuf, cause: RulesError },
    #[error("cannot use the root {}: {cause}; give --trusted-root Sigstore's trusted_root.json", path.display())]
    Root { path: PathBuf, cause: String },
}

/// Holds the files' contents, since a server may not be able to read the command's files.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PolicyFiles {
    rules: TextFile,
    root: Option<TextFile>,
}

#[derive(Clone, Serialize, Deserialize)]
struct TextFile {
    /// For messages only.
    path: String,
    text: String,
}

pub(crate) struct Policy {
    rules: Vec<Rule>,
    /// The hosts that a rule may know the factory by, beside its usual one.
    factory_names: Vec<String>,
}

impl TextFile {
    fn read(flag: &'static str, path: &Path) -> Result<Self, PolicyError> {
        match input::read_text(path, LARGEST_FILE) {
            Ok(text) => Ok(Self { path: path.display().to_string(), text }),
            Err(cause) => Err(PolicyError::Unreadable { flag, path: path.to_owned(), cause }),
        }
    }
}

impl PolicyFiles {
    pub(crate) fn read(rules: &Path, root: Option<&Path>) -> Result<Self, PolicyError> {
        Ok(Self {
            rules: TextFile::read("--verify-images", rules)?,
            root: root.map(|root| TextFile::read("--trusted-root", root)).transpose()?,
        })
    }

    pub(crate) fn parse(&self, factory_names: Vec<String>) -> Result<Policy, PolicyError> {
        backend::install();
        let root = self.root.as_ref().map(parse_root).transpose()?;
        let rules = rules::parse(&self.rules.text, root.as_ref());
        let rules = rules.map_err(|cause| PolicyError::Rules { path: self.rules.path.clone().into(), cause })?;
        Ok(Policy { rules, factory_names })
    }
}

fn parse_root(file: &TextFile) -> Result<Arc<Verifier>, PolicyError> {
    let unusable = |cause: &dyn ToString| PolicyError::Root {
        path: file.path.clone().into(),
        cause: text::one_line(&cause.to_string(), 200),
    };
    let root = TrustedRoot::from_json(&file.text).map_err(|cause| unusable(&cause))?;
    if root.certificate_authorities.is_empty() {
        return Err(unusable(&"it names no certificate authority"));
    }
    Verifier::new(&root).map(Arc::new).map_err(|cause| unusable(&cause))
}

impl Policy {
    /// A line for each rule that no image can match.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        self.rules.iter().filter_map(|rule| {
            let advice = rule.why_it_matches_nothing()?;
            Some(format!("the rule for {} matches no image: {advice}", text::quoted(&rule.image)))
        })
    }

    fn rule_for(&self, repository: &Repository) -> Option<&Rule> {
        let hosts: Vec<&str> = match repository.registry.as_deref() {
            None => self.factory_names.iter().map(String::as_str).chain([FACTORY_HOST]).collect(),
            // People write the first, and Talos compares with the second.
            Some("docker.io") => vec!["docker.io", "index.docker.io"],
            Some(registry) => vec![registry],
        };
        let spellings: Vec<String> = hosts.iter().map(|host| format!("{host}/{}", repository.name)).collect();
        self.rules.iter().find(|rule| spellings.iter().any(|spelling| rule.matches(spelling)))
    }

    /// Fails if nothing of `repository` may be taken, whatever its signatures.
    pub(crate) fn check_not_denied(&self, repository: &Repository) -> Result<(), Rejection> {
        match self.rule_for(repository) {
            Some(Rule { action: Action::Deny, image, .. }) => Err(Rejection::Denied { rule: image.clone() }),
            _ => Ok(()),
        }
    }

    /// `image` is the digest that a node resolves the name to, which is usually an index's. Blocks if `evidence` does.
    pub(crate) fn judge(&self, repository: &Repository, image: Digest, evidence: &dyn Evidence) -> Verdict {
        let Some(rule) = self.rule_for(repository) else { return Verdict::NoRule };
        match &rule.action {
            Action::Skip => Verdict::Skipped { rule: rule.image.clone() },
            Action::Deny => Verdict::Rejected(Rejection::Denied { rule: rule.image.clone() }),
            Action::Verify(signer) => match verify(signer, repository, image, evidence) {
                Ok(signer) => Verdict::Verified { signer },
                Err(rejection) => Verdict::Rejected(rejection),
            },
        }
    }
}

/// One good signature is enough. If there is none, the cause is that of the first.
fn verify(
    signer: &Signer,
    repository: &Repository,
    image: Digest,
    evidence: &dyn Evidence,
) -> Result<String, Rejection> {
    let mut first_rejection = None;
    for candidate in evidence::find(evidence, repository, image)? {
        match candidate.read(evidence).and_then(|signature| signer.check(&signature, image)) {
            Ok(name) => return Ok(name),
            Err(rejection) => first_rejection = first_rejection.or(Some(rejection)),
        }
    }
    Err(first_rejection.unwrap_or(Rejection::Unsigned))
}
