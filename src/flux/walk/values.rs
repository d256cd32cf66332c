//! The values of a HelmRelease, as far as Git holds them.

use anyhow::{Context, Result};
use serde_json::Value;

use super::known::{Known, Reading, SEALED};
use crate::flux::model::key::Key;
use crate::flux::model::substitute::UNKNOWN;
use crate::syntax::json::View;
use crate::syntax::yaml;

/// What Helm is given, which merges it as helm-controller does.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Values {
    files: Vec<ValuesFile>,
    assignments: Vec<Assignment>,
    /// Words for each value that the render goes without.
    pub lacking: Vec<String>,
    reading: Reading,
}

#[derive(Clone, Debug, PartialEq)]
struct ValuesFile {
    text: String,
    is_secret: bool,
}

/// A value that `targetPath` puts in its place.
#[derive(Clone, Debug, PartialEq)]
struct Assignment {
    path: String,
    text: String,
    is_literal: bool,
    is_secret: bool,
}

impl Values {
    pub(super) fn of(release: &Value, known: &Known, reading: Reading) -> Result<Self> {
        let spec = &known.read(release, reading)["spec"];
        let mut values = Self {
            files: Vec::new(),
            assignments: Vec::new(),
            lacking: Vec::new(),
            reading,
        };

        for reference in spec["valuesFrom"].items() {
            let key = Key::named_by(reference, release);
            let entry = reference["valuesKey"].nonempty().unwrap_or("values.yaml");
            let name = format!("{entry} of {key}");
            let data = known.data(key, reading);

            match data.as_ref().and_then(|data| data.get(entry)) {
                None if data.is_some() && reference["optional"].is_true() => {}
                None => values.go_without(reference, format!("{name}, which is not in Git")),
                Some(text) if text == UNKNOWN => {
                    values.go_without(
                        reference,
                        format!("{name}, which is encrypted or not in Git"),
                    );
                }
                Some(text) => values.take(reference, text).context(name)?,
            }
        }

        // helm-controller merges the inline values last. Below the top level, a `targetPath` has changed them already.
        values
            .assignments
            .retain(|assignment| spec["values"].get(&assignment.path).is_none());
        values.add_parsed(spec["values"].clone(), false);
        Ok(values)
    }

    pub(super) fn files(&self) -> Vec<&str> {
        self.files.iter().map(|file| file.text.as_str()).collect()
    }

    pub(super) fn flags(&self) -> Vec<String> {
        self.assignments.iter().map(Assignment::flag).collect()
    }

    /// These values with a mark for all that is from a Secret or holds one of `secrets`. It is `None` where nothing is.
    pub(super) fn without_secrets(&self, secrets: &[String]) -> Option<Self> {
        let holds_secret = |text: &str| secrets.iter().any(|secret| text.contains(secret));

        let mut masked = self.clone();
        for file in &mut masked.files {
            let original = yaml::parse(&file.text).unwrap_or_default();
            let mut parsed = original.clone();
            mask(&mut parsed, &|text| file.is_secret || holds_secret(text));
            if file.is_secret || parsed != original {
                file.text = if parsed.is_object() {
                    yaml::to_string(&parsed)
                } else {
                    String::new()
                };
            }
        }
        for assignment in &mut masked.assignments {
            if assignment.is_secret || holds_secret(&assignment.text) {
                UNKNOWN.clone_into(&mut assignment.text);
            }
        }
        (masked != *self).then_some(masked)
    }

    fn take(&mut self, reference: &Value, text: &str) -> Result<()> {
        let is_secret = reference["kind"] == "Secret";
        if let Some(path) = reference["targetPath"].nonempty() {
            let is_literal = reference["literal"].is_true();
            self.assignments.push(Assignment {
                path: path.to_owned(),
                text: text.to_owned(),
                is_literal,
                is_secret,
            });
            return Ok(());
        }

        // Helm lets a flag win over every file, but in Flux a later file wins.
        if !self.assignments.is_empty() {
            let later = yaml::parse(text).unwrap_or_default();
            let is_set_later = |path: &str| {
                later
                    .pointer(&format!("/{}", path.replace('.', "/")))
                    .is_some()
            };
            self.assignments
                .retain(|assignment| !is_set_later(&assignment.path));
        }

        if !text.contains(UNKNOWN) && !text.contains(SEALED) {
            self.files.push(ValuesFile {
                text: text.to_owned(),
                is_secret,
            });
            return Ok(());
        }

        // The parser's own message could quote a Secret.
        let mut parsed = yaml::parse(text).ok().context("it is not valid YAML")?;
        if let Some(fields) = parsed.as_object_mut() {
            // This is SOPS's own record in a file that it has encrypted.
            fields.retain(|key, value| key != "sops" || value["mac"].is_null());
        }
        self.add_parsed(parsed, is_secret);
        Ok(())
    }

    fn go_without(&mut self, reference: &Value, words: String) {
        if let Some(path) = reference["targetPath"].nonempty()
            && self.keeps_mark_at(path)
        {
            self.assignments.push(Assignment {
                path: path.to_owned(),
                text: UNKNOWN.to_owned(),
                is_literal: false,
                is_secret: false,
            });
        }
        self.lacking.push(words);
    }

    /// An unknown name always keeps its mark, so that no gate is ever made for the chart's default in its place.
    fn keeps_mark_at(&self, path: &str) -> bool {
        let endings = ["name", "nameoverride", "namespace", "namespaceoverride"];
        self.reading == Reading::Marked
            || endings
                .iter()
                .any(|ending| path.to_lowercase().ends_with(ending))
    }

    fn add_parsed(&mut self, mut values: Value, is_secret: bool) {
        self.drop_unknown(&mut values, "");
        if values.is_object() {
            self.files.push(ValuesFile {
                text: yaml::to_string(&values),
                is_secret,
            });
        }
    }

    /// Leaves the chart's default for each value that is wholly unknown, and notes all that are unknown in part.
    fn drop_unknown(&mut self, value: &mut Value, path: &str) {
        match value {
            Value::Object(fields) => fields.retain(|key, inner| {
                let is_unknown = inner.text() == UNKNOWN || inner.text().starts_with(SEALED);
                if is_unknown {
                    *inner = UNKNOWN.into();
                }
                self.drop_unknown(inner, &format!("{path}.{key}"));
                !is_unknown || self.keeps_mark_at(key)
            }),
            Value::Array(items) => {
                for item in items {
                    self.drop_unknown(item, path);
                }
            }
            Value::String(text) if text.contains(UNKNOWN) => {
                let path = path.trim_start_matches('.');
                self.lacking.push(format!(
                    "the value {path}, which is encrypted or not in Git"
                ));
            }
            _ => {}
        }
    }
}

impl Assignment {
    fn flag(&self) -> String {
        const QUOTES: [char; 2] = ['\'', '"'];

        let Self { path, text, .. } = self;
        if self.is_literal {
            format!("--set-literal={path}={text}")
        } else if QUOTES
            .iter()
            .any(|&quote| text.starts_with(quote) && text.ends_with(quote))
        {
            format!("--set-string={path}={}", text.trim_matches(QUOTES))
        } else {
            format!("--set={path}={text}")
        }
    }
}

/// Puts a mark in place of each string and number that `is_secret`.
fn mask(value: &mut Value, is_secret: &dyn Fn(&str) -> bool) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|inner| mask(inner, is_secret)),
        Value::Array(items) => items.iter_mut().for_each(|inner| mask(inner, is_secret)),
        Value::String(text) if is_secret(text) => *value = UNKNOWN.into(),
        Value::Number(number) if is_secret(&number.to_string()) => *value = 1.into(),
        _ => {}
    }
}
