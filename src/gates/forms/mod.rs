//! Writes a gate in the form that a host takes: a stream, a `ResourceList` or a template.

pub(crate) mod chart;
mod error;
pub(crate) mod krm;
pub(crate) mod stream;

use serde_json::Value;

pub(crate) use error::FormError;

use super::objects::objects;
use super::plan::Plan;
use crate::k8s::manifest::Manifest;
use crate::settings::Settings;
use crate::targets::{self, DetectError, Detection};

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

    /// One line for each webhook that was not gated, and for each thing that weakens a gate.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}

/// Finds the targets. Under `--strict`, a webhook that is dialled by the wrong name, or whose namespace is unknown,
/// is not let through ungated.
pub(crate) fn detect<'m>(
    manifest: &'m Manifest<'m>,
    settings: &Settings,
) -> Result<Detection<'m>, FormError> {
    let detection = targets::detect(manifest, &settings.targets)?;
    if let Some(service) = detection
        .homeless()
        .next()
        .filter(|_| settings.probe.strict)
    {
        return Err(DetectError::UnknownNamespace(service.to_owned()).into());
    }
    match detection.misnamed.first().filter(|_| settings.probe.strict) {
        Some(it) => Err(it
            .dial
            .object
            .error(
                &it.dial.path_to(&["service"]),
                format!("--strict refuses this: {it}"),
            )
            .into()),
        None => Ok(detection),
    }
}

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
