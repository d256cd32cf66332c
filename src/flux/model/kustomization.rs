//! Flux's Kustomization: what it waits for, and what it adds to the kustomize file at its path.

use serde_json::{Value, json};

use crate::syntax::json::View;

pub(crate) const GROUP: &str = "kustomize.toolkit.fluxcd.io";
pub(crate) const KIND: &str = "Kustomization";

/// kustomize writes here the file that each object came from.
pub(crate) const ORIGIN_ANNOTATION: &str = "config.kubernetes.io/origin";

/// The fields of `spec` that [`adapt`] reads.
pub(crate) const BUILD_FIELDS: [&str; 7] = [
    "targetNamespace",
    "namePrefix",
    "nameSuffix",
    "patches",
    "components",
    "images",
    "commonMetadata",
];

/// The health checks that count. `wait` turns them off.
pub(crate) fn health_checks(spec: &Value) -> &[Value] {
    if spec["wait"].is_true() {
        &[]
    } else {
        spec["healthChecks"].items()
    }
}

/// How long Flux lets a failed Kustomization rest.
pub(crate) fn retry_interval(spec: &Value) -> Option<&str> {
    spec["retryInterval"]
        .nonempty()
        .or(spec["interval"].nonempty())
}

/// Changes the kustomize `file` at a Kustomization's path as kustomize-controller does before it builds.
pub(crate) fn adapt(file: &mut Value, spec: &Value) {
    for (field, key) in [
        ("targetNamespace", "namespace"),
        ("namePrefix", "namePrefix"),
        ("nameSuffix", "nameSuffix"),
    ] {
        if let Some(value) = spec[field].nonempty() {
            file[key] = value.into();
        }
    }

    let mut append =
        |key: &str, items: &[Value]| file[key] = [file[key].items(), items].concat().into();
    for key in ["patches", "components", "images"] {
        append(key, spec[key].items());
    }
    append(
        "patches",
        metadata_patch(&spec["commonMetadata"]).as_slice(),
    );

    file["buildMetadata"] = json!(["originAnnotations"]);
}

/// A kustomize patch that does what `commonMetadata` does: it reaches no selector and no pod.
pub(crate) fn metadata_patch(common: &Value) -> Option<Value> {
    let mut metadata = common.as_object()?.clone();
    metadata.retain(|_, entries| entries.is_object());
    metadata.insert("name".to_owned(), "any".into());

    let patch = json!({"apiVersion": "v1", "kind": "Any", "metadata": metadata});
    Some(json!({"target": {"name": ".*"}, "patch": patch.to_string()}))
}
