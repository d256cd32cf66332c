//! The gate of an operator that a Kustomization applies as plain manifests.

use serde_json::Value;

use super::{stable_digest, substitution_proof};
use crate::gates::forms::{FormError, detect, gate_objects};
use crate::gates::plan::{Form, Planner};
use crate::k8s::manifest::Manifest;
use crate::settings::{Settings, hosts};

/// The objects of a sentinel for `manifest`. They change when the operator's pod does.
pub(crate) fn sentinel(manifest: &Manifest, settings: &Settings) -> Result<Vec<Value>, FormError> {
    let detection = detect(manifest, settings)?;
    let planner = Planner {
        form: Form::Stored,
        ..Planner::new(
            manifest,
            settings,
            hosts::for_standalone(),
            stable_digest(&detection),
        )
    };
    Ok(gate_objects(&planner.plan(&detection)?))
}

/// A stream of objects that a Kustomization's `postBuild` leaves alone.
pub(crate) fn as_resources(objects: &[Value]) -> String {
    objects
        .iter()
        .map(|object| format!("---\n{}", substitution_proof(object)))
        .collect()
}
