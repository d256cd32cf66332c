//! Reads a config file. A mistake in it is an error with its line and, where possible, a suggestion.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use serde_path_to_error::Segment;

use super::Settings;
use crate::contract::spec::API_VERSION;
use crate::k8s::manifest::{View, parse_document};
use crate::syntax::stream::{Document, InputError, Source};
use crate::syntax::yaml::{self, Step};

/// In a ConfigMap every value is a string, so these options are written as YAML inside one.
const STRUCTURED_KEYS: [&str; 4] = ["resources", "nodeSelector", "tolerations", "affinity"];

/// Kubernetes' types drop an unknown key in silence, and do not list the keys that they know.
const KUBERNETES_KEYS: &str = "requests limits key operator value values effect tolerationSeconds nodeAffinity \
    podAffinity podAntiAffinity nodeSelectorTerms matchExpressions matchLabels labelSelector topologyKey weight \
    requiredDuringSchedulingIgnoredDuringExecution preferredDuringSchedulingIgnoredDuringExecution";

impl Settings {
    /// Reads a config file. An unknown key or a bad value is an error that names its line.
    ///
    /// ```
    /// use webhook_gate::{Settings, Source};
    ///
    /// let file = Source::new("gate.yaml", b"apiVersion: webhook-gate/v1\ntimout: 90s\n".to_vec())?;
    /// let error = Settings::read(&file).unwrap_err().to_string();
    /// assert!(error.contains("line 2") && error.contains(r#"Did you mean "timeout"?"#));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn read(source: &Source) -> Result<Self, InputError> {
        let documents = source.documents();
        let mut with_content = documents.iter().filter(|document| !document.is_empty());
        let document = with_content.next().unwrap_or(&documents[0]);
        if let Some(second) = with_content.next() {
            return Err(second.error(1, "a config file holds one document"));
        }

        let mut place = Place {
            document,
            base: Vec::new(),
        };
        let options = options_in(&parse_document(document)?, &mut place)?;
        Self::from_options(&options, &place)
    }

    /// Lays the options in `value` over these settings. `value` stands at `base` in `document`.
    ///
    /// Lists add up, and mappings are merged key by key. Any other option replaces the present one.
    pub(crate) fn merged_with(
        &self,
        value: &Value,
        document: &Document,
        base: &[Step],
    ) -> Result<Self, InputError> {
        let mut place = Place {
            document,
            base: base.to_vec(),
        };
        let options = options_in(value, &mut place)?;
        // They are first read alone, so that an error in a list names the right item.
        Self::from_options(&options, &place)?;

        let mut merged = json!(self);
        for (key, value) in entries(&options) {
            match key.as_str() {
                // Terms from two sources would combine into a rule that neither meant.
                "affinity" => merged[key] = value.clone(),
                _ => merge(&mut merged[key], value),
            }
        }
        Self::from_options(&merged, &place)
    }

    /// The file's keys are flat, so each group picks its own from all of them.
    fn from_options(options: &Value, place: &Place) -> Result<Self, InputError> {
        let settings = Self {
            targets: place.group(options)?,
            probe: place.group(options)?,
            delivery: place.group(options)?,
            pod: place.group(options)?,
            lint: place.group(options)?,
            fleet: place.group(options)?,
        };

        refuse_unknown_keys(options, &json!(settings), place)?;
        if let Err(fault) = settings.validate() {
            return Err(place.error(&[Step::Key(fault.option)], fault.to_string()));
        }
        Ok(settings)
    }
}

/// Where the options stand.
struct Place<'a> {
    document: &'a Document<'a>,
    base: Vec<Step<'a>>,
}

impl Place<'_> {
    fn error(&self, path: &[Step], cause: String) -> InputError {
        let line = yaml::line_of(self.document.body(), &[&self.base, path].concat());
        self.document.error(line, cause)
    }

    /// Reads one group of settings from `options`.
    fn group<T: DeserializeOwned>(&self, options: &Value) -> Result<T, InputError> {
        serde_path_to_error::deserialize(options).map_err(|failure| {
            let steps = failure.path().iter().filter_map(|segment| match segment {
                Segment::Map { key } => Some(Step::Key(key)),
                Segment::Seq { index } => Some(Step::Index(*index)),
                _ => None,
            });
            let path: Vec<_> = steps.collect();

            let explanation = explain(&failure.inner().to_string());
            self.error(&path, format!("{}: {explanation}", failure.path()))
        })
    }
}

/// The options of a config file or a ConfigMap. For the latter, this moves `place` to its `data`.
fn options_in(file: &Value, place: &mut Place) -> Result<Value, InputError> {
    match file["apiVersion"].nonempty() {
        Some(API_VERSION) => Ok(normalised(file)),
        Some("v1") if file["kind"] == "ConfigMap" => {
            refuse_option_beside_data(file, place)?;
            place.base.push(Step::Key("data"));
            Ok(normalised(&unpacked(&file["data"])))
        }
        Some(other) => {
            let cause = format!("this version reads apiVersion {API_VERSION}, not {other:?}");
            Err(place.error(&[Step::Key("apiVersion")], cause))
        }
        None => {
            let cause = format!("a config file needs `apiVersion: {API_VERSION}`");
            Err(place.error(&[], cause))
        }
    }
}

fn merge(present: &mut Value, new: &Value) {
    match (present, new) {
        (Value::Array(items), Value::Array(more)) => items.extend_from_slice(more),
        (Value::Object(map), Value::Object(more)) => {
            for (key, value) in more {
                merge(map.entry(key).or_insert(Value::Null), value);
            }
        }
        (present, new) => *present = new.clone(),
    }
}

/// The entries of a mapping. Any other value has none.
fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn refuse_option_beside_data(config_map: &Value, place: &Place) -> Result<(), InputError> {
    let defaults = json!(Settings::default());
    for (key, _) in entries(config_map) {
        if defaults.get(key).is_some() {
            let cause = format!("in a ConfigMap, {key} belongs under `data`");
            return Err(place.error(&[Step::Key(key)], cause));
        }
    }
    Ok(())
}

/// A key is unknown if it was `given`, and is missing from what the settings have `kept`.
fn refuse_unknown_keys(given: &Value, kept: &Value, place: &Place) -> Result<(), InputError> {
    for (key, _) in entries(given) {
        if kept.get(key).is_none() {
            let options = entries(kept).map(|(option, _)| option.as_str());
            return Err(place.error(&[Step::Key(key)], unknown("key", key, options)));
        }
    }

    if let Some(path) = dropped_key(given, kept)
        && let Some(Step::Key(key)) = path.last()
    {
        return Err(place.error(&path, unknown("key", key, KUBERNETES_KEYS.split(' '))));
    }
    Ok(())
}

/// The path of the first key, at any depth, that has a value in `given` and is not in `kept`.
fn dropped_key<'a>(given: &'a Value, kept: &Value) -> Option<Vec<Step<'a>>> {
    for (key, value) in entries(given).filter(|(_, value)| !value.is_null()) {
        let Some(kept) = kept.get(key) else {
            return Some(vec![Step::Key(key)]);
        };
        if let Some(below) = dropped_key(value, kept) {
            return Some([vec![Step::Key(key)], below].concat());
        }
    }

    for (index, item) in given.items().iter().enumerate() {
        if let Some(below) = dropped_key(item, &kept[index]) {
            return Some([vec![Step::Index(index)], below].concat());
        }
    }
    None
}

/// A ConfigMap's `data`, with its lists and mappings read out of their strings.
fn unpacked(data: &Value) -> Value {
    let defaults = json!(Settings::default());

    let mut options = Map::new();
    for (key, value) in entries(data) {
        let is_list = defaults[key].is_array();
        let is_structured =
            is_list || defaults[key].is_object() || STRUCTURED_KEYS.contains(&key.as_str());

        let value = match value.as_str() {
            Some(text) if is_structured => match yaml::parse(text) {
                // A list may also be written with only commas between its items.
                Ok(Value::String(items)) if is_list => items.split(',').map(str::trim).collect(),
                Ok(parsed) => parsed,
                Err(_) => value.clone(),
            },
            _ => value.clone(),
        };
        options.insert(key.clone(), value);
    }
    options.into()
}

/// The options alone, each in the type that it has under YAML 1.1.
fn normalised(file: &Value) -> Value {
    let defaults = json!(Settings::default());

    let mut options = Map::new();
    for (key, value) in entries(file) {
        // kustomize wants `kind` and `metadata` beside the options.
        let is_header = matches!(key.as_str(), "apiVersion" | "kind" | "metadata");
        let is_left_empty = value.is_null() && defaults.get(key).is_some();
        if is_header || is_left_empty {
            continue;
        }

        let converted = match key.as_str() {
            "syncWave" => value.text().parse::<i32>().ok().map(Value::from),
            "resources" | "variables" => Some(numbers_as_text(value)),
            _ if defaults[key].is_boolean() => boolean(value).map(Value::from),
            _ => None,
        };
        options.insert(key.clone(), converted.unwrap_or_else(|| value.clone()));
    }
    options.into()
}

fn boolean(value: &Value) -> Option<bool> {
    match value.text().to_ascii_lowercase().as_str() {
        "false" | "no" | "off" | "n" => Some(false),
        _ => value.is_true().then_some(true),
    }
}

fn numbers_as_text(value: &Value) -> Value {
    match value {
        Value::Object(map) => map
            .iter()
            .map(|(key, value)| (key.clone(), numbers_as_text(value)))
            .collect(),
        Value::Number(number) => number.to_string().into(),
        other => other.clone(),
    }
}

/// Turns serde's "unknown field `a`, expected one of `b`, `c`" into a suggestion.
fn explain(message: &str) -> String {
    let noun = if message.starts_with("unknown field") {
        "key"
    } else if message.starts_with("unknown variant") {
        "value"
    } else if message.ends_with("expected a string") {
        return format!("{message}: put it in quotes");
    } else {
        return message.to_owned();
    };

    let mut quoted = message.split('`').skip(1).step_by(2);
    let given = quoted.next().unwrap_or_default();
    unknown(noun, given, quoted)
}

/// Names the `known` word that is most like the `given` one, or all of them if none is close.
fn unknown<'a>(noun: &str, given: &str, known: impl Iterator<Item = &'a str>) -> String {
    const CLOSE_ENOUGH: f64 = 0.7;

    let known: Vec<_> = known.collect();
    let likeness = |word: &str| strsim::jaro(&word.to_lowercase(), &given.to_lowercase());
    let closest = known
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));

    match closest {
        Some(word) if likeness(word) > CLOSE_ENOUGH => {
            format!("unknown {noun} {given:?}. Did you mean {word:?}?")
        }
        _ => format!("unknown {noun} {given:?}. Known: {}", known.join(", ")),
    }
}
