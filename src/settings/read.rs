//! Reads a config file. A mistake in it is an error with its line and, where possible, a suggestion.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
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
        let all = source.documents();
        let mut documents = all.iter().filter(|document| !document.is_empty());
        let document = documents.next().unwrap_or(&all[0]);
        if let Some(second) = documents.next() {
            return Err(second.error(1, "a config file holds one document"));
        }
        Self::from_value(&parse_document(document)?, document, &[])
    }

    /// Reads the options in `value`, which stands at `base` in `document`.
    pub(crate) fn from_value(
        value: &Value,
        document: &Document,
        base: &[Step],
    ) -> Result<Self, InputError> {
        let place = Place {
            document,
            base: base.to_vec(),
        };
        match value["apiVersion"].nonempty() {
            Some(API_VERSION) => Self::from_options(&normalised(value), &place),
            Some("v1") if value["kind"] == "ConfigMap" => {
                let defaults = json!(Self::default());
                let mut keys = value.as_object().into_iter().flatten().map(|(key, _)| key);
                if let Some(key) = keys.find(|key| defaults.get(key).is_some()) {
                    return Err(place.error(
                        &[Step::Key(key)],
                        format!("in a ConfigMap, {key} belongs under `data`"),
                    ));
                }
                let place = Place {
                    document,
                    base: [base, &[Step::Key("data")]].concat(),
                };
                Self::from_options(&normalised(&unpacked(&value["data"])), &place)
            }
            Some(other) => {
                let cause = format!("this version reads apiVersion {API_VERSION}, not {other:?}");
                Err(place.error(&[Step::Key("apiVersion")], cause))
            }
            None => Err(place.error(
                &[],
                format!("a config file needs `apiVersion: {API_VERSION}`"),
            )),
        }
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
        let kept = json!(settings);
        let own_keys = || {
            kept.as_object()
                .into_iter()
                .flatten()
                .map(|(key, _)| key.as_str())
        };
        let mut given_keys = options
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, _)| key);
        if let Some(key) = given_keys.find(|key| kept.get(key).is_none()) {
            return Err(place.error(&[Step::Key(key)], unknown("key", key, own_keys())));
        }
        if let Some(path) = dropped_key(options, &kept)
            && let Some(Step::Key(key)) = path.last()
        {
            return Err(place.error(&path, unknown("key", key, KUBERNETES_KEYS.split(' '))));
        }
        settings
            .validate()
            .map_err(|fault| place.error(&[Step::Key(fault.option)], fault.to_string()))?;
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
        self.document.error(
            yaml::line_of(self.document.body(), &[&self.base, path].concat()),
            cause,
        )
    }

    fn group<T: DeserializeOwned>(&self, options: &Value) -> Result<T, InputError> {
        serde_path_to_error::deserialize(options).map_err(|failure| {
            let steps = failure.path().iter().filter_map(|segment| match segment {
                Segment::Map { key } => Some(Step::Key(key)),
                Segment::Seq { index } => Some(Step::Index(*index)),
                _ => None,
            });
            let cause = format!(
                "{}: {}",
                failure.path(),
                explain(&failure.inner().to_string())
            );
            self.error(&steps.collect::<Vec<_>>(), cause)
        })
    }
}

/// A ConfigMap's `data`, with its lists and mappings read out of their strings.
fn unpacked(data: &Value) -> Value {
    let defaults = json!(Settings::default());
    let entries = data.as_object().into_iter().flatten().map(|(key, value)| {
        let is_list = defaults[key].is_array();
        let is_structured =
            is_list || defaults[key].is_object() || STRUCTURED_KEYS.contains(&key.as_str());
        let value = match value.as_str().filter(|_| is_structured).map(yaml::parse) {
            Some(Ok(Value::String(items))) if is_list => items.split(',').map(str::trim).collect(),
            Some(Ok(parsed)) => parsed,
            _ => value.clone(),
        };
        (key.clone(), value)
    });
    Value::Object(entries.collect())
}

/// The options alone, as YAML 1.1 means them. kustomize wants `kind` and `metadata` beside them.
fn normalised(value: &Value) -> Value {
    let defaults = json!(Settings::default());
    let entries = value.as_object().into_iter().flatten();
    let options = entries.filter(|(key, value)| {
        let is_left_empty = value.is_null() && defaults.get(key).is_some();
        !is_left_empty && !["apiVersion", "kind", "metadata"].contains(&key.as_str())
    });
    let options = options.map(|(key, value)| {
        let is_false = ["false", "no", "off", "n"].contains(&&*value.text().to_ascii_lowercase());
        let value = match key.as_str() {
            _ if defaults[key].is_boolean() && (is_false || value.is_true()) => {
                value.is_true().into()
            }
            "syncWave" => value
                .text()
                .parse::<i32>()
                .map_or_else(|_| value.clone(), Value::from),
            "resources" | "variables" => numbers_as_text(value),
            _ => value.clone(),
        };
        (key.clone(), value)
    });
    Value::Object(options.collect())
}

fn numbers_as_text(value: &Value) -> Value {
    match value {
        Value::Object(map) => Value::Object(
            map.iter()
                .map(|(key, value)| (key.clone(), numbers_as_text(value)))
                .collect(),
        ),
        Value::Number(number) => number.to_string().into(),
        other => other.clone(),
    }
}

fn dropped_key<'a>(given: &'a Value, kept: &Value) -> Option<Vec<Step<'a>>> {
    let below = |step, path: Option<Vec<Step<'a>>>| Some([vec![step], path?].concat());
    match given {
        Value::Object(map) => {
            map.iter()
                .filter(|(_, value)| !value.is_null())
                .find_map(|(key, value)| match kept.get(key) {
                    Some(kept) => below(Step::Key(key), dropped_key(value, kept)),
                    None => Some(vec![Step::Key(key)]),
                })
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(index, item)| below(Step::Index(index), dropped_key(item, &kept[index]))),
        _ => None,
    }
}

/// Turns serde's "unknown field `a`, expected one of `b`, `c`" into a suggestion.
fn explain(message: &str) -> String {
    let what = match message {
        _ if message.starts_with("unknown field") => "key",
        _ if message.starts_with("unknown variant") => "value",
        _ if message.ends_with("expected a string") => {
            return format!("{message}: put it in quotes");
        }
        _ => return message.to_owned(),
    };
    let mut quoted = message.split('`').skip(1).step_by(2);
    unknown(what, quoted.next().unwrap_or_default(), quoted)
}

fn unknown<'a>(what: &str, given: &str, known: impl Iterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.collect();
    let likeness = |word: &str| strsim::jaro(&word.to_lowercase(), &given.to_lowercase());
    match known
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
    {
        Some(best) if likeness(best) > 0.7 => {
            format!("unknown {what} {given:?}. Did you mean {best:?}?")
        }
        _ => format!("unknown {what} {given:?}. Known: {}", known.join(", ")),
    }
}
