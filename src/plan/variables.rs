//! The variables in talhelper's files, which it takes from the environment and from `talenv.yaml`.

use std::collections::HashMap;
use std::path::Path;
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use super::error::{FileError, PlanError};
use super::input;
use crate::model::text::pattern;
use crate::model::yaml::{self, Field, template};

/// talhelper's default `--env-file`. A later one overrides an earlier one, and each overrides the environment.
const FILES: [&str; 4] = ["talenv.yaml", "talenv.sops.yaml", "talenv.yml", "talenv.sops.yml"];

/// `$$`, `$NAME`, `${NAME}`, or `${NAME:-word}` and its kin.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"\$\$|\$(?<bare>[A-Za-z_]\w*)|\$\{(?<braced>[A-Za-z_]\w*)(?::?(?<operator>[-=+])(?<word>[^}]*))?\}")
});
/// talhelper reads these files as dotenv files, so `NAME=value` is as good as YAML's `NAME: value`.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^(?:export +)?(\w+) *[=:]"));

enum Variable {
    Set(String),
    /// The cause completes "it holds an unexpanded ${NAME}, which".
    Unknown {
        cause: String,
    },
}

pub(super) struct Variables(HashMap<String, Variable>);

impl Variables {
    /// The files are looked for beside the talconfig, and else where talhelper would look: in the working directory.
    pub(super) fn load(directory: &Path) -> Result<Self, PlanError> {
        let environment = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, Variable::Set(value.into_string().ok()?))));
        let mut variables = Self(environment.collect());
        let has_files = FILES.iter().any(|name| directory.join(name).exists());
        let directory = if has_files { directory } else { Path::new(".") };
        for path in FILES.map(|name| directory.join(name)) {
            if path.exists() {
                variables.read(&path).map_err(|cause| input::refusal(&path, cause))?;
            }
        }
        Ok(variables)
    }

    fn read(&mut self, path: &Path) -> Result<(), FileError> {
        let text = input::read(path)?;
        let text = template::reveal_values(&text);
        for document in yaml::documents(&ASSIGNMENT.replace_all(&text, "${1}: ")) {
            let document = document?;
            if !document.is_mapping() {
                return Err(FileError::NotVariables);
            }
            for (name, value) in document.entries()? {
                let variable = self.variable(&name, &value, &input::name(path));
                self.0.insert(name, variable);
            }
        }
        Ok(())
    }

    fn variable(&self, name: &str, value: &Field, file: &str) -> Variable {
        match value.scalar() {
            // `sops exec-env` puts the same value in the environment.
            Some(text) if text.starts_with(input::SOPS_VALUE) => match std::env::var(name) {
                Ok(decrypted) => Variable::Set(decrypted),
                Err(_) => Variable::Unknown {
                    cause: format!("is encrypted in {file}; run plan within `sops exec-env {file} 'COMMAND'`"),
                },
            },
            Some(text) => Variable::Set(self.fill_text(text).text),
            None if !value.exists() => Variable::Set(String::new()),
            None => Variable::Unknown { cause: format!("is a template, list or mapping in {file}; write one value") },
        }
    }

    /// The field with each variable in it, at any depth, replaced. One with no value is an error only where it is used.
    pub(super) fn fill(&self, field: &Field) -> Field {
        if field.is_list() {
            return field.with_items(field.children().iter().map(|item| self.fill(item)).collect());
        }
        if field.is_mapping()
            && let Ok(entries) = field.entries()
        {
            let filled = entries.iter().map(|(key, value)| (self.fill_text(key).text, self.fill(value)));
            return field.with_entries(filled.collect());
        }
        match field.scalar().filter(|text| text.contains('$')).map(|text| self.fill_text(text)) {
            Some(Filled { text, unknown: Some(cause) }) => field.with_unfilled_text(&text, &cause),
            Some(Filled { text, unknown: None }) => field.with_text(&text),
            None => field.clone(),
        }
    }

    fn fill_text(&self, text: &str) -> Filled {
        let mut unknown = None;
        let text = REFERENCE.replace_all(text, |reference: &Captures<'_>| {
            self.resolve(reference).unwrap_or_else(|cause| {
                unknown.get_or_insert(cause);
                reference[0].to_owned()
            })
        });
        Filled { text: text.into_owned(), unknown }
    }

    /// As in talhelper, an empty variable is as bad as one that is not set.
    fn resolve(&self, reference: &Captures<'_>) -> Result<String, String> {
        let part = |group| reference.name(group).map(|found| found.as_str());
        let Some(name) = part("bare").or_else(|| part("braced")) else { return Ok("$".to_owned()) };
        let unexpanded = |cause: &str| format!("it holds an unexpanded ${{{name}}}, which {cause}");
        let value = match self.0.get(name) {
            Some(Variable::Unknown { cause }) => return Err(unexpanded(cause)),
            Some(Variable::Set(value)) if !value.is_empty() => Some(value),
            _ => None,
        };
        let word = || match self.fill_text(part("word").unwrap_or_default()) {
            Filled { unknown: Some(cause), .. } => Err(cause),
            Filled { text, .. } => Ok(text),
        };
        match (part("operator"), value) {
            (Some("+"), Some(_)) | (Some("-" | "="), None) => word(),
            (Some("+"), None) => Ok(String::new()),
            (_, Some(value)) => Ok(value.clone()),
            (_, None) => Err(unexpanded("is empty or not set; set it in talenv.yaml or in the environment")),
        }
    }
}

struct Filled {
    /// A variable with no value stays as it was written.
    text: String,
    /// What is wrong with the first of those.
    unknown: Option<String>,
}
