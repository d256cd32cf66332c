//! Keeps a stored gate the same from one render to the next, and through Flux's substitution.

use serde_json::{Value, json};

use crate::contract::names;
use crate::targets::Detection;

/// A digest that changes when the webhook's pods would roll, and is the same for two renders of one chart.
/// So it leaves out generated certificates and passwords, and the annotations that hold their checksums.
pub(super) fn stable_digest(detection: &Detection) -> u64 {
    let workloads = detection
        .targets
        .iter()
        .flat_map(|target| &target.workloads);
    let parts: Vec<_> = workloads
        .filter_map(|workload| workload.pod())
        .map(|pod| json!([pod["metadata"]["labels"], without_secrets(&pod["spec"])]))
        .collect();

    let mut parts = json!(parts);
    parts.sort_all_objects();
    names::digest(&parts.to_string())
}

/// A copy of `value` in which each variable or `--flag=value` that looks secret keeps only its name.
pub(super) fn without_secrets(value: &Value) -> Value {
    const SECRET_WORDS: [&str; 6] = ["pass", "secret", "token", "key", "cert", "anchor"];
    let sounds_secret = |name: &str| {
        SECRET_WORDS
            .iter()
            .any(|word| name.to_lowercase().contains(word))
    };
    let is_secret = |variable: &Value| {
        let name = variable["name"].as_str().unwrap_or_default();
        variable["value"]
            .as_str()
            .is_some_and(|text| text.contains("-----BEGIN") || sounds_secret(name))
    };

    match value {
        _ if is_secret(value) => value["name"].clone(),
        Value::Object(map) => Value::Object(
            map.iter()
                .map(|(key, value)| (key.clone(), without_secrets(value)))
                .collect(),
        ),
        Value::Array(items) => items.iter().map(without_secrets).collect(),
        Value::String(argument) => match argument.split_once('=') {
            Some((flag, _)) if sounds_secret(flag) => flag.into(),
            _ => value.clone(),
        },
        other => other.clone(),
    }
}

/// Writes YAML that a Kustomization's `postBuild` leaves alone: it would expand `${name}` and `$$`. It is
/// also ASCII, so that it fits a block scalar: `flux envsubst` drops a very long line.
pub(super) fn substitution_proof(value: &Value) -> String {
    let yaml = crate::syntax::yaml::to_string(value);
    if yaml.is_ascii() && !yaml.contains("${") && !yaml.contains("$$") {
        return yaml;
    }

    let escaped = |c: char| {
        if c == '$' || c > '~' {
            format!("\\U{:08x}", u32::from(c))
        } else {
            c.to_string()
        }
    };
    format!("{value:#}\n").chars().map(escaped).collect()
}
