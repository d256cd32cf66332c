//! Reads a field of any type as the type that it should have had.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

pub(crate) type Labels = BTreeMap<String, String>;

/// Whether a Service with `selector` selects a pod with `labels`. An empty selector selects none.
pub(crate) fn selects(selector: &Labels, labels: &Labels) -> bool {
    !selector.is_empty()
        && selector
            .iter()
            .all(|(key, value)| labels.get(key) == Some(value))
}

/// Decodes as Go does a `[]byte` field, which may have line breaks. Anything but base64 gives no bytes.
pub(crate) fn decode_base64(text: &str) -> Vec<u8> {
    STANDARD
        .decode(text.replace(['\r', '\n'], ""))
        .unwrap_or_default()
}

/// JSON that holds no `$`, which the kubelet and Flux would each expand.
pub(crate) fn without_dollars(value: &Value) -> String {
    value.to_string().replace('$', "\\u0024")
}

/// Lenient accessors: a value of the wrong type reads as absent.
pub(crate) trait View {
    /// The string, or "".
    fn text(&self) -> &str;
    /// The string, unless it is empty.
    fn nonempty(&self) -> Option<&str>;
    /// A string, number or boolean, as text.
    fn scalar(&self) -> Option<String>;
    /// The list's items, or none.
    fn items(&self) -> &[Value];
    /// Whether this is a list that holds the string `text`.
    fn has_item(&self, text: &str) -> bool;
    /// The mapping, with each value as text.
    fn labels(&self) -> Labels;
    /// A boolean in any of YAML 1.1's spellings.
    fn is_true(&self) -> bool;
    /// A whole number from 1 to 65535, also where it is quoted.
    fn port(&self) -> Option<u16>;
    /// Whether any string at or below this value passes `test`.
    fn any_text(&self, test: &dyn Fn(&str) -> bool) -> bool;
}

impl View for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn nonempty(&self) -> Option<&str> {
        self.as_str().filter(|text| !text.is_empty())
    }

    fn scalar(&self) -> Option<String> {
        match self {
            Value::String(text) => Some(text.clone()),
            Value::Number(_) | Value::Bool(_) => Some(self.to_string()),
            _ => None,
        }
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn has_item(&self, text: &str) -> bool {
        self.items().iter().any(|item| item == text)
    }

    fn labels(&self) -> Labels {
        let entries = self.as_object().into_iter().flatten();
        entries
            .map(|(key, value)| (key.clone(), value.scalar().unwrap_or_default()))
            .collect()
    }

    fn is_true(&self) -> bool {
        let word = self.scalar().unwrap_or_default().to_ascii_lowercase();
        matches!(word.as_str(), "true" | "yes" | "on" | "y")
    }

    fn port(&self) -> Option<u16> {
        // To YAML 1.1, `9_443` and `9443.0` are both 9443.
        let number: f64 = self.scalar()?.replace('_', "").parse().ok()?;
        let is_port = number.fract() == 0.0 && (1.0..=65535.0).contains(&number);
        is_port.then_some(number as u16)
    }

    fn any_text(&self, test: &dyn Fn(&str) -> bool) -> bool {
        match self {
            Value::String(text) => test(text),
            Value::Array(items) => items.iter().any(|item| item.any_text(test)),
            Value::Object(map) => map.values().any(|value| value.any_text(test)),
            _ => false,
        }
    }
}
