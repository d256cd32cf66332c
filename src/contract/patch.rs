//! Our patch, as a HelmRelease stores it.

use serde_json::Value;

use crate::syntax::json::View;
use crate::syntax::yaml::{self, Step};

pub(crate) const GROUP: &str = "helm.toolkit.fluxcd.io";
pub(crate) const KIND: &str = "HelmRelease";

/// Starts the first line of our patch. A later format will change what follows it.
pub(crate) const PATCH_MARK: &str = "# webhook-gate/";

/// Our patches in a HelmRelease's `spec`, each with the way to it.
pub(crate) fn gate_patches(spec: &Value) -> impl Iterator<Item = (Vec<Step<'static>>, &Value)> {
    spec["postRenderers"]
        .items()
        .iter()
        .enumerate()
        .flat_map(|(entry, renderer)| {
            let patches = renderer["kustomize"]["patches"].items().iter().enumerate();
            let way = move |index| {
                yaml::path![
                    "spec",
                    "postRenderers",
                    entry,
                    "kustomize",
                    "patches",
                    index
                ]
            };
            patches
                .filter(|(_, patch)| is_gate_patch(patch))
                .map(move |(index, patch)| (way(index), patch))
        })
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
