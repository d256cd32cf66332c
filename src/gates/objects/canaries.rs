//! The gate's own webhook configurations, which hold its canaries and twins.

use indexmap::IndexMap;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhook;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::annotations::{self, Part};
use crate::contract::canary::{self, RESERVED_PATH};
use crate::gates::plan::{Gate, TwinCa};
use crate::k8s::manifest::Labels;

#[derive(Default)]
struct Contents {
    entries: Vec<ValidatingWebhook>,
    /// What asks an injector for the entries' CA.
    annotations: Labels,
}

pub(super) fn configurations(gate: &Gate) -> Vec<Value> {
    let mut canaries = Vec::new();
    let mut by_name: IndexMap<String, Contents> = IndexMap::new();
    for target in &gate.spec.targets {
        let canary = target.canary.iter();
        canaries.extend(canary.map(|canary| canary.entry(target, RESERVED_PATH, None)));

        for twin in &target.twins {
            let (name, ca) = &gate.twin_sources[&twin.call.webhook];
            let contents = by_name.entry(name.clone()).or_default();
            let pem = match ca {
                TwinCa::Inline(pem) => Some(pem.clone()),
                TwinCa::Injected(annotations) => {
                    contents.annotations = annotations.clone();
                    None
                }
            };
            let path = twin.handler.as_deref().unwrap_or(RESERVED_PATH);
            contents.entries.push(twin.call.entry(target, path, pem));
        }
    }

    // The canaries come last, so an apiserver that calls one has loaded the twins too.
    let with_canaries = by_name.shift_remove(&gate.canary_name());
    let mut with_canaries = with_canaries.unwrap_or_default();
    with_canaries.entries.splice(..0, canaries);
    by_name.insert(gate.canary_name(), with_canaries);

    let objects = by_name.into_iter();
    objects
        .map(|(name, contents)| configuration(gate, name, contents))
        .collect()
}

fn configuration(gate: &Gate, name: String, contents: Contents) -> Value {
    let mut annotations = annotations::of(gate, Part::Canary);
    annotations.extend(contents.annotations);
    let metadata = ObjectMeta {
        name: Some(name),
        // No webhook sees a configuration, so it needs no exemption. That may be the operator's own
        // label, and an operator may manage the configurations that have it.
        labels: Some(gate.labels.clone()),
        annotations: Some(annotations),
        ..Default::default()
    };
    json!(canary::configuration(metadata, contents.entries))
}
