//! Writes a gate in the form that a host takes: a stream, a `ResourceList`, a template or a parent's hook.

pub(crate) mod chart;
mod error;
pub(crate) mod krm;
pub(crate) mod parent;
pub(crate) mod stream;

use serde_json::Value;

pub(crate) use error::FormError;

use super::objects::objects;
use super::plan::Plan;
use crate::k8s::manifest::Manifest;
use crate::settings::Settings;
use crate::targets::{self, DetectError, Detection, Hints};

/// Manifests with a gate in them, and what the user should hear about it.
#[derive(Clone, Debug)]
pub struct Output {
    pub(crate) text: String,
    pub(crate) notes: Vec<String>,
}

impl Output {
    /// The input, byte for byte, with the gates added.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// One line on what is gated. Then one for each webhook that is not, and each thing that weakens a gate.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}

/// Finds the targets of a release.
pub(crate) fn detect<'m>(
    manifest: &'m Manifest<'m>,
    settings: &Settings,
) -> Result<Detection<'m>, FormError> {
    detect_with(manifest, settings, FOR_RELEASE)
}

/// Under `--strict`, a webhook that is dialled by the wrong name, or whose namespace is unknown,
/// is refused before anything is installed.
fn detect_with<'m>(
    manifest: &'m Manifest<'m>,
    settings: &Settings,
    hints: Hints,
) -> Result<Detection<'m>, FormError> {
    let detection = targets::detect_with(manifest, &settings.targets, hints)?;
    if !settings.probe.strict {
        return Ok(detection);
    }

    if let Some(service) = detection.homeless().next() {
        return Err(DetectError::UnknownNamespace(service.to_owned()).into());
    }
    if let Some(misnamed) = detection.misnamed.first() {
        let place = misnamed.dial.path_to(&["service"]);
        let cause = format!("--strict refuses this: {misnamed}");
        return Err(misnamed.dial.object.error(&place, cause).into());
    }
    Ok(detection)
}

/// The hints for a gate that goes into a release. A chart's own template cannot name a Service that it lacks.
const FOR_RELEASE: Hints = Hints {
    namespace: None,
    hooks_are_hidden: false,
    gates_misnamed: true,
};

pub(crate) fn gate_objects(plan: &Plan) -> Vec<Value> {
    plan.gates.iter().flat_map(objects).collect()
}

/// Writes a YAML stream in which every document starts with `---`.
fn yaml_stream(objects: &[Value]) -> String {
    objects
        .iter()
        .map(|object| format!("---\n{}", crate::syntax::yaml::to_string(object)))
        .collect()
}
