//! Reading Talos's `ImageVerificationConfig`. What Talos refuses is refused, since a misread rule would let an image by.

use std::sync::Arc;

use regex_lite::Regex;
use sigstore_verify::Verifier;
use sigstore_verify::crypto::{KeyAlgorithm, VerificationKey};
use sigstore_verify::types::{DerPublicKey, HashAlgorithm};

use super::signer::{Identity, Signer};
use crate::model::text;
use crate::model::yaml::{self, Field, FieldError};

const KIND: &str = "ImageVerificationConfig";

#[derive(Debug, thiserror::Error)]
pub(crate) enum RulesError {
    #[error(transparent)]
    Field(#[from] FieldError),
    #[error("it has no document of the kind {KIND}; give it one, or a machine configuration that has one")]
    NoDocument,
    #[error("it has more than one {KIND}; join their rules in one")]
    SeveralDocuments,
}

pub(super) struct Rule {
    /// As it is written.
    pub(super) image: String,
    pattern: Regex,
    pub(super) action: Action,
}

pub(super) enum Action {
    Skip,
    Deny,
    Verify(Signer),
}

impl Rule {
    /// `repository` has its registry, and no tag.
    pub(super) fn matches(&self, repository: &str) -> bool {
        self.pattern.is_match(repository)
    }

    /// Talos takes such a rule too, with a warning.
    pub(super) fn why_it_matches_nothing(&self) -> Option<&'static str> {
        let (registry, path) = self.image.split_once('/').unwrap_or((&self.image, ""));
        if self.image.contains('@') || path.contains(':') {
            Some("a rule matches repositories, so leave out the tag or digest")
        } else if !registry.contains(['*', '.', ':']) && registry != "localhost" {
            Some("begin it with the registry, such as docker.io/library/")
        } else if path.is_empty() && !registry.contains('*') {
            Some("end it with /* to match all of a registry")
        } else {
            None
        }
    }
}

/// `root` is what keyless rules are checked under.
pub(super) fn parse(text: &str, root: Option<&Arc<Verifier>>) -> Result<Vec<Rule>, RulesError> {
    let mut documents = yaml::documents(text).collect::<Result<Vec<_>, _>>()?;
    documents.retain(|document| document.says("kind", KIND));
    let document = match &documents[..] {
        [] => return Err(RulesError::NoDocument),
        [document] => document,
        _ => return Err(RulesError::SeveralDocuments),
    };
    allow_only(document, &["apiVersion", "kind", "rules"])?;
    let listed = document.at("rules")?;
    let rules = listed.items()?.iter().map(|rule| parse_rule(rule, root)).collect::<Result<Vec<_>, _>>()?;
    if rules.is_empty() {
        return Err(listed.error("there is no rule, so nothing would be verified; add one").into());
    }
    Ok(rules)
}

fn allow_only(mapping: &Field, keys: &[&str]) -> Result<(), FieldError> {
    match mapping.entries()?.into_iter().find(|(key, _)| !keys.contains(&key.as_str())) {
        Some((_, unknown)) => Err(unknown.error(format!("there is no such key; expected {}", keys.join(", ")))),
        None => Ok(()),
    }
}

fn required(field: &Field) -> Result<&str, FieldError> {
    field.word()?.ok_or_else(|| field.error("it is missing; add it"))
}

fn parse_rule(rule: &Field, root: Option<&Arc<Verifier>>) -> Result<Rule, FieldError> {
    allow_only(rule, &["image", "skip", "deny", "keyless", "publicKey"])?;
    let image_field = rule.at("image")?;
    let image = required(&image_field)?;
    // Only `*` is special, and it crosses slashes.
    let pieces: Vec<String> = image.split('*').map(regex_lite::escape).collect();
    let pattern = Regex::new(&format!("^{}$", pieces.join(".*"))).map_err(|_| image_field.error("it is too long"))?;

    let mut actions = Vec::new();
    if rule.at("skip")?.switch()? == Some(true) {
        actions.push(Action::Skip);
    }
    if rule.at("deny")?.switch()? == Some(true) {
        actions.push(Action::Deny);
    }
    if rule.has("publicKey") {
        actions.push(Action::Verify(parse_key(&rule.at("publicKey")?)?));
    }
    if rule.has("keyless") {
        actions.push(Action::Verify(parse_keyless(&rule.at("keyless")?, root)?));
    }
    match <[Action; 1]>::try_from(actions) {
        Ok([action]) => Ok(Rule { image: image.to_owned(), pattern, action }),
        Err(_) => Err(rule.error("give it exactly one of skip: true, deny: true, keyless and publicKey")),
    }
}

fn parse_key(public_key: &Field) -> Result<Signer, FieldError> {
    allow_only(public_key, &["certificate"])?;
    let field = public_key.at("certificate")?;
    let expected = "expected the text of a PEM public key, such as cosign.pub; Talos takes no certificate or path here";
    let der = DerPublicKey::from_pem(required(&field)?).map_err(|_| field.error(expected))?;
    let unusable = |cause| field.error(format!("the key cannot be used: {cause}"));
    let algorithm = KeyAlgorithm::from_spki(&der).map_err(unusable)?;
    // Talos hashes with SHA-256 wherever the key leaves a choice.
    let scheme =
        algorithm.resolve_signing_scheme(HashAlgorithm::Sha2256).unwrap_or_else(|_| algorithm.default_signing_scheme());
    VerificationKey::from_spki_with_scheme(&der, scheme).map(Signer::Key).map_err(unusable)
}

fn parse_keyless(keyless: &Field, root: Option<&Arc<Verifier>>) -> Result<Signer, FieldError> {
    allow_only(keyless, &["issuer", "subject", "subjectRegex"])?;
    let issuer = required(&keyless.at("issuer")?)?.to_owned();
    let subject = keyless.at("subject")?.word()?.map(str::to_owned);
    let subject_regex = parse_regex(&keyless.at("subjectRegex")?)?;
    if subject.is_none() && subject_regex.is_none() {
        return Err(keyless.error("give it a subject or a subjectRegex"));
    }
    let Some(root) = root else {
        return Err(keyless.error("a keyless rule needs Sigstore's trusted_root.json; give it with --trusted-root"));
    };
    Ok(Signer::Keyless { identity: Identity { issuer, subject, subject_regex }, root: Arc::clone(root) })
}

fn parse_regex(field: &Field) -> Result<Option<Regex>, FieldError> {
    let pattern = match field.scalar() {
        Some("") => return Ok(None),
        Some(pattern) => pattern,
        None if field.exists() => return Err(field.error("expected a single value; put it in single quotes")),
        None => return Ok(None),
    };
    let malformed = |cause: regex_lite::Error| {
        field.error(format!("it is not a regular expression ({})", text::one_line(&cause.to_string(), 100)))
    };
    Regex::new(pattern).map(Some).map_err(malformed)
}
