//! The variables of a Kustomization and the values of a HelmRelease, as far as Git holds them.

use anyhow::{Context, Result};
use serde_json::Value;

use super::known::{Key, Known, key_of, shown};
use crate::flux::model::substitute::UNKNOWN;
use crate::syntax::json::{self, Labels, View};
use crate::syntax::yaml;

/// SOPS leaves keys readable, and starts each value that it has encrypted with this.
const SEALED: &str = "ENC[";

impl Known<'_> {
    /// The entries of a ConfigMap or a Secret. One that is encrypted has the value [`UNKNOWN`].
    fn data(&self, key: Key) -> Option<Labels> {
        let object = self.get(key)?;
        let read =
            |text: String, is_encoded: bool| match text.starts_with(SEALED) || text == UNKNOWN {
                true => UNKNOWN.to_owned(),
                false if is_encoded => {
                    String::from_utf8_lossy(&json::decode_base64(&text)).into_owned()
                }
                false => text,
            };
        let data = object["data"]
            .labels()
            .into_iter()
            .map(|(name, text)| (name, read(text, key[0] == "Secret")));
        Some(
            data.chain(
                object["stringData"]
                    .labels()
                    .into_iter()
                    .map(|(name, text)| (name, read(text, false))),
            )
            .collect(),
        )
    }

    /// Returns `None` where Flux expands nothing.
    pub(crate) fn variables(&self, kustomization: &Value) -> Option<Labels> {
        let post_build = &kustomization["spec"]["postBuild"];
        let given = post_build.is_object().then_some(&self.settings.variables)?;
        let (mut variables, mut is_active) =
            (Labels::new(), post_build["substituteStrategy"] == "Always");
        for reference in post_build["substituteFrom"].items() {
            match self.data([
                reference["kind"].text(),
                key_of(kustomization)[1],
                reference["name"].text(),
            ]) {
                Some(data) => variables.extend(data),
                None => is_active |= !reference["optional"].is_true() || !given.is_empty(),
            }
        }
        variables.extend(post_build["substitute"].labels());
        is_active |= !variables.is_empty();
        variables.retain(|name, value| value != UNKNOWN || !given.contains_key(name));
        let all = given
            .clone()
            .into_iter()
            .chain(variables)
            .map(|(name, value)| (name, value.replace('\n', "")));
        is_active.then(|| all.collect())
    }

    /// Words for the first source of a Kustomization's variables that Git does not hold.
    pub(crate) fn unseen_variables(&self, kustomization: &Value) -> Option<String> {
        let references = kustomization["spec"]["postBuild"]["substituteFrom"]
            .items()
            .iter();
        let mut keys = references.map(|it| {
            [
                it["kind"].text(),
                key_of(kustomization)[1],
                it["name"].text(),
            ]
        });
        keys.find(|&key| self.get(key).is_none()).map(shown)
    }

    /// With `marks_all`, each single value that Git does not hold is [`UNKNOWN`], and not left out.
    pub(crate) fn values(&self, release: &Value, marks_all: bool) -> Result<Values> {
        let mut values = Values {
            marks_all,
            ..Values::default()
        };
        for reference in release["spec"]["valuesFrom"].items() {
            let key = [
                reference["kind"].text(),
                key_of(release)[1],
                reference["name"].text(),
            ];
            let entry = reference["valuesKey"].nonempty().unwrap_or("values.yaml");
            let data = self.data(key);
            let path = reference["targetPath"].nonempty();
            match (data.as_ref().and_then(|data| data.get(entry)), path) {
                (None, _) if data.is_some() && reference["optional"].is_true() => {}
                (None, _) => values.go_without(
                    path,
                    format!("{entry} of {}, which is not in Git", shown(key)),
                ),
                (Some(text), _) if text == UNKNOWN => {
                    values.go_without(
                        path,
                        format!(
                            "{entry} of {}, which is encrypted or not in Git",
                            shown(key)
                        ),
                    );
                }
                (Some(text), Some(path)) => {
                    values
                        .flags
                        .push(set_flag(path, text, reference["literal"].is_true()))
                }
                (Some(text), None) if text.contains(UNKNOWN) || text.contains(SEALED) => {
                    let mut parsed =
                        yaml::parse(text).with_context(|| format!("{entry} of {}", shown(key)))?;
                    // This is SOPS's own record in a file that it has encrypted.
                    if let Some(fields) = parsed.as_object_mut() {
                        fields.retain(|key, value| key != "sops" || value["mac"].is_null());
                    }
                    values.add(parsed);
                }
                (Some(text), None) => values.files.push(text.clone()),
            }
        }
        values.add(release["spec"]["values"].clone());
        Ok(values)
    }
}

/// What Helm is given, which merges them as helm-controller does.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub(crate) struct Values {
    pub files: Vec<String>,
    pub flags: Vec<String>,
    /// Words for each value that the render goes without.
    #[serde(skip)]
    pub lacking: Vec<String>,
    #[serde(skip)]
    marks_all: bool,
}

impl Values {
    /// `path` is where the value would go, unless it is a whole file.
    fn go_without(&mut self, path: Option<&str>, words: String) {
        self.flags.extend(
            path.filter(|it| self.is_marked(it))
                .map(|path| set_flag(path, UNKNOWN, false)),
        );
        self.lacking.push(words);
    }

    /// An unknown name always stays, marked, so that no gate is ever made for the chart's default in its place.
    fn is_marked(&self, path: &str) -> bool {
        let endings = ["name", "nameoverride", "namespace", "namespaceoverride"];
        self.marks_all || endings.iter().any(|it| path.to_lowercase().ends_with(it))
    }

    fn add(&mut self, mut values: Value) {
        self.drop_unknown(&mut values, "");
        self.files
            .extend(values.is_object().then(|| yaml::to_string(&values)));
    }

    fn drop_unknown(&mut self, value: &mut Value, path: &str) {
        match value {
            Value::Object(map) => map.retain(|key, inner| {
                let path = format!("{path}.{key}");
                let is_unknown = inner
                    .as_str()
                    .is_some_and(|text| text == UNKNOWN || text.starts_with(SEALED));
                if is_unknown {
                    *inner = UNKNOWN.into();
                }
                self.drop_unknown(inner, &path);
                !is_unknown || self.is_marked(key)
            }),
            Value::Array(items) => items
                .iter_mut()
                .for_each(|item| self.drop_unknown(item, path)),
            Value::String(text) if text.contains(UNKNOWN) => {
                self.lacking.push(format!(
                    "the value {}, which is encrypted or not in Git",
                    path.trim_start_matches('.')
                ));
            }
            _ => {}
        }
    }
}

fn set_flag(path: &str, text: &str, is_literal: bool) -> String {
    let is_quoted = ['\'', '"']
        .into_iter()
        .any(|quote| text.starts_with(quote) && text.ends_with(quote));
    match (is_literal, is_quoted) {
        (true, _) => format!("--set-literal={path}={text}"),
        (false, true) => format!("--set-string={path}={}", text.trim_matches(['\'', '"'])),
        (false, false) => format!("--set={path}={text}"),
    }
}
