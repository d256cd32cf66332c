//! SARIF 2.1.0, for code scanning.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::entry::Entry;
use super::location::Location;
use crate::settings::rule::RuleId;
use crate::syntax::url::url_segment;

pub(crate) fn sarif(entries: &[Entry]) -> Value {
    let ids: BTreeSet<_> = entries.iter().map(|entry| entry.id).collect();
    let driver = json!({
        "name": "webhook-gate",
        "version": env!("CARGO_PKG_VERSION"),
        "rules": ids.into_iter().map(rule).collect::<Value>(),
    });
    let results: Value = entries.iter().map(result).collect();

    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "results": results}],
    })
}

fn rule(id: RuleId) -> Value {
    json!({
        "id": id,
        "shortDescription": {"text": id.summary()},
        "help": {"text": id.remedy(), "markdown": id.page()},
    })
}

fn result(entry: &Entry) -> Value {
    let related = entry.related.iter().enumerate().map(|(id, location)| {
        json!({
            "id": id,
            "physicalLocation": physical(location),
            "message": message(&location.label),
        })
    });
    let fingerprints = match &entry.fingerprint {
        Some(fingerprint) => json!({"webhookGate/v1": fingerprint}),
        None => json!({}),
    };

    json!({
        "ruleId": entry.id,
        "level": entry.severity,
        "message": message(&format!("{}\n{}", entry.message, entry.remedy)),
        "locations": [{"physicalLocation": physical(&entry.location)}],
        "relatedLocations": related.collect::<Value>(),
        "partialFingerprints": fingerprints,
        "properties": {"template": entry.location.template, "object": entry.location.object},
    })
}

/// Brackets are escaped, because in a SARIF message `[text](target)` is a link.
fn message(text: &str) -> Value {
    json!({"text": text.replace('[', "\\[").replace(']', "\\]")})
}

fn physical(location: &Location) -> Value {
    json!({
        "artifactLocation": {"uri": uri(&location.file)},
        "region": {"startLine": location.line},
    })
}

/// A file's path as a relative URI. A colon in it would start a scheme.
fn uri(file: &str) -> String {
    let segments = file.trim_start_matches("./").split(['/', '\\']);
    let encoded = segments.map(|segment| match segment {
        ".." => segment.to_owned(),
        _ => url_segment(segment).replace(':', "%3A"),
    });
    encoded.collect::<Vec<_>>().join("/")
}
