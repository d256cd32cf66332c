//! Hands a gate to each kind of host, in the form that it takes.

pub mod chart;
pub mod flux;
pub mod krm;
pub mod render;

use serde_json::Value;

use crate::gates::objects::objects as objects_of;
use crate::gates::plan::{Plan, PlanError, Planner};
use crate::k8s::manifest::Manifest;
use crate::settings::{Config, Host};
use crate::syntax::stream::InputError;
use crate::targets::{self, DetectError};

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Detect(#[from] DetectError),
    #[error(transparent)]
    Plan(#[from] PlanError),
    #[error("the chart has nothing to gate: `webhook-gate list` shows what was skipped")]
    NothingToGate,
    #[error("{0}")]
    Refused(String),
}

fn plan<'m>(manifest: &'m Manifest<'m>, config: &Config, host: Host, content: u64) -> Result<Plan<'m>, HostError> {
    let detection = targets::detect(manifest, config)?;
    Ok(Planner { manifest, config, host, content }.plan(&detection)?)
}

fn gate_objects(plan: &Plan, config: &Config) -> Vec<Value> {
    plan.gates.iter().flat_map(|gate| objects_of(gate, config)).collect()
}

/// A YAML stream in which every document starts with `---`.
fn yaml_stream(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{}", crate::syntax::yaml::to_string(object))).collect()
}
