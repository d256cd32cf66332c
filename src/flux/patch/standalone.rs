//! The gate as a Flux Kustomization of its own, made of documented features alone.

use serde_json::{Value, json};

use super::release::{detect_as_released, informed, is_variable, read_render};
use super::stable::{stable_digest, substitution_proof};
use crate::contract::names;
use crate::flux::model::helm_release::HelmRelease;
use crate::gates::forms::{FormError, gate_objects};
use crate::gates::plan::{Form, Planner};
use crate::settings::{NamespacedName, Settings, hosts};
use crate::syntax::stream::Source;

pub(crate) const STANDALONE_HEADER: &str =
    "# Written by `webhook-gate flux --standalone`, which replaces it on each run.\n";

/// Where Flux finds the files.
pub(crate) struct Placement<'a> {
    /// The path is given from the repository's root, with `/` between folders.
    pub folder: &'a str,
    pub source_kind: &'a str,
    pub source: &'a NamespacedName,
}

pub(crate) struct Folder {
    /// Each file's path below the folder, and its text.
    pub files: Vec<(&'static str, String)>,
    pub notes: Vec<String>,
}

pub(crate) fn standalone(
    render: &Source,
    release: HelmRelease,
    settings: &Settings,
    placement: &Placement,
) -> Result<Folder, FormError> {
    let manifest = &read_render(render, release, &settings.targets)?;
    let detection = detect_as_released(manifest, settings)?;

    // Any change to the HelmRelease is an upgrade, which the gate has to probe anew.
    let mut declared = release.0.spec().clone();
    declared.sort_all_objects();
    let content = names::digest(&format!("{} {declared}", stable_digest(&detection)));
    let planner = Planner {
        form: Form::Stored,
        release: awaited(release),
        informed: informed(release),
        ..Planner::new(manifest, settings, hosts::for_standalone(), content)
    };
    let plan = planner.plan(&detection)?;
    let first = plan.gates.first().ok_or(FormError::NothingToGate)?;
    let limit = first.spec.total_seconds();

    let sync = json!({
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
        "kind": "Kustomization",
        "metadata": {
            "name": format!("{}-gate", release.0.name()),
            "namespace": placement.source.namespace.as_deref().unwrap_or("flux-system"),
        },
        "spec": {
            "sourceRef": {"kind": placement.source_kind, "name": placement.source.name},
            "path": format!("./{}/gate", placement.folder),
            "interval": "10m",
            "retryInterval": "15s",
            "timeout": format!("{}s", limit + 60),
            "wait": true,
            "prune": true,
            "force": true,
        },
    });

    // This keeps a parent Kustomization from applying the gate's objects itself.
    let index = json!({"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": ["sync.yaml"]});
    let stream = |objects: &[Value]| {
        let mut text = STANDALONE_HEADER.to_owned();
        for object in objects {
            text += "---\n";
            text += &substitution_proof(object);
        }
        text
    };

    let files = vec![
        ("kustomization.yaml", stream(&[index])),
        ("sync.yaml", stream(&[sync])),
        ("gate/gate.yaml", stream(&gate_objects(&plan))),
    ];
    Ok(Folder {
        files,
        notes: plan.notes,
    })
}

/// The HelmRelease that the gate waits for. There is none where Flux fills in its name later.
fn awaited(release: HelmRelease) -> Option<NamespacedName> {
    let name = release.0.name();
    if is_variable(name) {
        return None;
    }

    let namespace = release.0.namespace().filter(|own| !is_variable(own));
    Some(NamespacedName {
        namespace: namespace.map(str::to_owned),
        name: name.to_owned(),
    })
}
