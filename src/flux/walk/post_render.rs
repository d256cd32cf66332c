//! Applies a HelmRelease's `postRenderers` as helm-controller does.

use anyhow::Result;
use serde_json::{Value, json};

use crate::contract::marks::GATE_LABEL;
use crate::contract::patch::{gate_patches, is_gate_patch};
use crate::flux::model::kustomization::metadata_patch;
use crate::repo::kustomize;
use crate::repo::tools::Tools;
use crate::syntax::json::View;
use crate::syntax::stream::Source;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum OurPatch {
    Applied,
    LeftOut,
}

/// Says why our patch among the `postRenderers` of a HelmRelease's `spec` adds no gate to `render`.
pub(crate) fn gate_fault(render: &Source, spec: &Value, tools: &Tools) -> Result<Option<String>> {
    let Some((_, ours)) = gate_patches(spec).next() else {
        return Ok(None);
    };

    let gate_objects = |text: &str| text.matches(GATE_LABEL).count();
    let without = gate_objects(&post_rendered(render, spec, OurPatch::LeftOut, tools)?);
    Ok(
        match post_rendered(render, spec, OurPatch::Applied, tools) {
            Ok(text) if gate_objects(&text) > without => None,
            Ok(_) => Some(format!(
                "is dropped in silence, because it finds no Service {}",
                ours["target"]["name"].text()
            )),
            Err(error) => Some(format!("fails the release: {error:#}")),
        },
    )
}

pub(super) fn post_rendered(
    render: &Source,
    spec: &Value,
    ours: OurPatch,
    tools: &Tools,
) -> Result<String> {
    let passes = passes(spec, ours);
    if passes.is_empty() {
        return Ok(render.text.clone());
    }

    let (mut text, untouched) = split(render, spec);
    for fields in passes {
        let (files, index) = kustomize::of_stream(&text, fields);
        text = String::from_utf8(tools.kustomize(&tools.select(&files, "", &index)?)?)?;
    }
    Ok(text + &untouched)
}

/// Each entry is one kustomize build, and `commonMetadata` is the last.
fn passes(spec: &Value, ours: OurPatch) -> Vec<Value> {
    let mut passes = Vec::new();
    for entry in spec["postRenderers"].items() {
        let mut patches = entry["kustomize"]["patches"].items().to_vec();
        patches.retain(|patch| ours == OurPatch::Applied || !is_gate_patch(patch));
        let images = entry["kustomize"]["images"].items();
        if !patches.is_empty() || !images.is_empty() {
            passes.push(json!({"patches": patches, "images": images}));
        }
    }

    if let Some(patch) = metadata_patch(&spec["commonMetadata"]) {
        passes.push(json!({"patches": [patch]}));
    }
    passes
}

/// Returns the documents that go through the post-renderers, and those that do not: the chart's `crds/`, and its hooks
/// under some strategies. These may share a name with another object, which one build would refuse.
fn split(render: &Source, spec: &Value) -> (String, String) {
    let are_hooks_apart = ["nohooks", "separate"].contains(&spec["postRenderStrategy"].text());

    let (mut rendered, mut untouched) = (String::new(), String::new());
    let mut is_in_crds = false;
    for document in render.documents() {
        // Helm names a file of `crds/` only once, above all of its documents.
        if let Some(file) = document.template() {
            is_in_crds =
                !file.contains("/templates/") && file.split('/').any(|part| part == "crds");
        }

        if is_in_crds || are_hooks_apart && document.text().contains("helm.sh/hook") {
            untouched += document.text();
        } else {
            rendered += document.text();
        }
    }
    (rendered, untouched)
}
