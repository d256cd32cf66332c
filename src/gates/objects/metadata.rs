//! The name, labels and annotations of a gate's objects, and the selector of its pod.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};

use super::annotations::{self, Part};
use crate::contract::marks::GATE_LABEL;
use crate::gates::plan::Gate;
use crate::k8s::manifest::Labels;

pub(super) fn metadata(gate: &Gate, name: &str, part: Part) -> ObjectMeta {
    let mut labels = Labels::new();
    if matches!(part, Part::Runner | Part::Tripwire) {
        labels.extend(gate.inherited_labels.clone());
    }
    labels.extend(gate.exempt_labels());

    ObjectMeta {
        name: Some(name.to_owned()),
        namespace: Some(gate.namespace.clone()),
        labels: Some(labels),
        annotations: Some(annotations::of(gate, part)).filter(|map| !map.is_empty()),
        ..Default::default()
    }
}

pub(super) fn cluster_metadata(gate: &Gate, name: &str) -> ObjectMeta {
    ObjectMeta {
        namespace: None,
        ..metadata(gate, name, Part::Support)
    }
}

pub(super) fn selector(gate: &Gate) -> LabelSelector {
    LabelSelector {
        match_labels: Some([(GATE_LABEL.to_owned(), gate.name.clone())].into()),
        match_expressions: None,
    }
}
