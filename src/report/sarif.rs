//! SARIF 2.1.0, for code scanning.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Entry, Location};
use crate::syntax::url::url_segment;

pub(crate) fn sarif(entries: &[Entry]) -> Value {
    let ids: BTreeSet<_> = entries.iter().map(|entry| entry.id).collect();
    let rules = ids.iter().map(|rule| {
        json!({"id": rule.id(), "shortDescription": {"text": rule.summary()}, "help": {"text": rule.remedy(), "markdown": rule.page()}})
    });
    let results = entries.iter().map(|entry| {
        let related = entry.related.iter().enumerate().map(|(id, location)| {
            json!({"id": id, "physicalLocation": physical(location), "message": {"text": plain(&location.label)}})
        });
        json!({
            "ruleId": entry.id,
            "level": entry.severity,
            "message": {"text": plain(&format!("{}\n{}", entry.message, entry.remedy))},
            "locations": [{"physicalLocation": physical(&entry.location)}],
            "relatedLocations": related.collect::<Vec<_>>(),
            "partialFingerprints": entry.fingerprint.iter().map(|it| ("webhookGate/v1", it.as_str())).collect::<Value>(),
            "properties": {"template": entry.location.template, "object": entry.location.object},
        })
    });
    let driver = json!({"name": "webhook-gate", "version": env!("CARGO_PKG_VERSION"), "rules": rules.collect::<Vec<_>>()});
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "results": results.collect::<Vec<_>>()}],
    })
}

/// In a SARIF message, `[text](target)` is a link.
fn plain(text: &str) -> String {
    text.replace('[', "\\[").replace(']', "\\]")
}

fn physical(location: &Location) -> Value {
    let segments = location.file.trim_start_matches("./").split(['/', '\\']);
    let encoded = segments.map(|segment| {
        if segment == ".." {
            segment.to_owned()
        } else {
            url_segment(segment).replace(':', "%3A")
        }
    });
    json!({"artifactLocation": {"uri": encoded.collect::<Vec<_>>().join("/")}, "region": {"startLine": location.line}})
}
