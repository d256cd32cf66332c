//! Our patch, as a HelmRelease stores it.

use serde_json::Value;

use crate::syntax::json::View;
use crate::syntax::yaml::{self, Step};

pub(crate) const GROUP: &str = "helm.toolkit.fluxcd.io";
pub(crate) const KIND: &str = "HelmRelease";

/// Starts the first line of our patch. A later format will change what follows it.
pub(crate) const PATCH_MARK: &str = "# webhook-gate/";

/// Our patches in a HelmRelease's `spec`, each with its path from the top of the HelmRelease.
pub(crate) fn gate_patches(spec: &Value) -> impl Iterator<Item = (Vec<Step<'static>>, &Value)> {
    let mut found = Vec::new();
    for (entry, renderer) in spec["postRenderers"].items().iter().enumerate() {
        let patches = renderer["kustomize"]["patches"].items();
        for (index, patch) in patches.iter().enumerate() {
            if is_gate_patch(patch) {
                let path = yaml::path![
                    "spec",
                    "postRenderers",
                    entry,
                    "kustomize",
                    "patches",
                    index
                ];
                found.push((path, patch));
            }
        }
    }
    found.into_iter()
}

pub(crate) fn is_gate_patch(patch: &Value) -> bool {
    patch["patch"].text().starts_with(PATCH_MARK)
}

/// The objects that one of our patches adds.
pub(crate) fn objects_in(patch: &Value) -> Vec<Value> {
    yaml::parse(patch["patch"].text())
        .map(|operations| operations[0]["value"].items().to_vec())
        .unwrap_or_default()
}
