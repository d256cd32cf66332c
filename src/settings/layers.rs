//! Options that come from several places, laid over each other key by key.

use serde_json::{Value, json};

use super::Settings;
use super::gate_options::{GateOptions, Options};
use crate::contract::spec::API_VERSION;
use crate::k8s::manifest::parse_document;
use crate::syntax::stream::{InputError, Source};

impl Settings {
    pub(crate) fn options(&self) -> Options {
        json!(self).as_object().cloned().unwrap_or_default()
    }

    /// The options that differ from those of `base`.
    pub(crate) fn changes_from(&self, base: &Self) -> Options {
        let base = base.options();
        let mut options = self.options();
        // Flags leave an empty mapping where the default is none.
        options.retain(|key, value| base.get(key) != Some(value) && *value != json!({}));
        options
    }

    /// The options that a config file names, even where it gives their defaults.
    pub(crate) fn options_in(file: &Source) -> Result<Options, InputError> {
        let mut options = Self::read(file)?.options();

        let documents = file.documents();
        let written = documents
            .iter()
            .find(|document| !document.is_empty())
            .map(parse_document)
            .transpose()?;
        let written = written.unwrap_or_default();
        options.retain(|key, _| !written[key].is_null() || !written["data"][key].is_null());
        Ok(options)
    }

    pub(crate) fn of_options(mut options: Options) -> Result<Self, InputError> {
        options.insert("apiVersion".to_owned(), API_VERSION.into());
        Self::read(&Source {
            name: "the options".to_owned(),
            text: Value::Object(options).to_string(),
        })
    }
}

impl GateOptions {
    /// Keeps the options that shape a gate. The others, such as variables, must not end up in one.
    pub(crate) fn new(mut file: Option<Options>, mut flags: Options) -> Self {
        let defaults = Settings::default();
        let (lint, fleet) = (json!(defaults.lint), json!(defaults.fleet));
        for options in file.iter_mut().chain([&mut flags]) {
            options.retain(|key, _| {
                key == "helmController" || lint.get(key).or(fleet.get(key)).is_none()
            });
        }
        Self { file, flags }
    }

    pub(crate) fn settings(&self) -> Result<Settings, InputError> {
        let mut options = self.file.clone().unwrap_or_default();
        options.extend(self.flags.clone());
        Settings::of_options(options)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(file: Value, flags: Value) -> GateOptions {
        GateOptions::new(
            file.as_object().cloned(),
            flags.as_object().cloned().unwrap(),
        )
    }

    #[test]
    fn a_recorded_option_stays_until_it_is_given_anew() {
        let recorded = options(
            json!({"strict": true, "timeout": "60s"}),
            json!({"timeout": "90s"}),
        );
        let later = |file, flags| options(file, flags).over(&recorded);

        assert_eq!(later(Value::Null, json!({})), recorded);
        assert_eq!(
            later(json!({"strict": true, "timeout": "60s"}), json!({})),
            recorded
        );
        assert_eq!(
            later(Value::Null, json!({"timeout": "30s"})).flags["timeout"],
            "30s"
        );
        assert_eq!(
            later(json!({"timeout": "45s"}), json!({})),
            options(json!({"timeout": "45s"}), json!({}))
        );
        assert_eq!(
            later(json!({}), json!({})),
            options(Value::Null, json!({"timeout": "90s"}))
        );
    }

    #[test]
    fn a_gate_records_no_variable() {
        let given = json!({"variables": {"PASSWORD": "x"}, "ignore": [], "helmController": "1.4"});
        assert_eq!(
            json!(options(Value::Null, given)),
            json!({"flags": {"helmController": "1.4"}})
        );
    }
}
