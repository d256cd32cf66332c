//! The List patch: one JSON patch that turns a Service into a List of itself and the gate.

use serde_json::{Value, json};

use super::{detect_as_released, read_render, stable_digest, substitution_proof};
use crate::flux::helm_release::{self, HelmRelease, PATCH_MARK};
use crate::gates::forms::{HostError, gate_objects};
use crate::gates::plan::{Gate, Planner};
use crate::k8s::manifest::{Change, Manifest, Object, View, edited};
use crate::settings::{Config, Delivery, Host};
use crate::syntax::stream::Source;
use crate::syntax::yaml::path;
use crate::targets::Detection;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Controller {
    /// Flux 2.7 and earlier: the gate is an ordinary Job
    #[value(name = "1.4")]
    OrdinaryObjects,
    /// Flux 2.8 and later: the gate is a real hook
    #[value(name = "1.5", alias = "1.6")]
    RealHooks,
}

#[derive(Debug)]
pub struct Patched {
    /// The HelmRelease's whole file.
    pub text: String,
    /// The patch that the file held, and the one that fits the chart.
    pub stored: Option<Value>,
    pub fitting: Option<Value>,
    pub notes: Vec<String>,
}

pub fn patch(
    render: &Source,
    release: HelmRelease,
    config: &Config,
    controller: Controller,
) -> Result<Patched, HostError> {
    let manifest = read_render(render, release, config)?;
    let detection = detect_as_released(&manifest, config)?;
    let (host, delivery) = match (controller, config.delivery) {
        (Controller::RealHooks, delivery) => (Host::Helm4, delivery.unwrap_or(Delivery::Hook)),
        (Controller::OrdinaryObjects, Some(Delivery::Hook)) => {
            return Err(HostError::Refused("helm-controller 1.4 runs no added hook: use --delivery job".to_owned()));
        }
        (Controller::OrdinaryObjects, delivery) => (Host::Helm3, delivery.unwrap_or(Delivery::Job)),
    };
    let config = &Config { delivery: Some(delivery), ..config.clone() };
    let mut plan =
        Planner { manifest: &manifest, config, host, content: stable_digest(&detection) }.plan(&detection)?;
    if controller == Controller::OrdinaryObjects {
        // An upgrade creates a Job that is gone, so it runs even where the patch has not changed.
        // It has to outlast Helm's wait, to which a missing Job is an error.
        let lifetime = release
            .timeouts_seconds()
            .into_iter()
            .max()
            .and_then(|longest| longest.saturating_add(600).try_into().ok());
        plan.gates.iter_mut().for_each(|gate| gate.job_lifetime_seconds = lifetime);
    }
    let source = release.0.document.source;
    let stored = release.gate_patch();
    let mut patched = Patched {
        text: source.text.clone(),
        stored: stored.clone().map(|(_, patch)| patch.clone()),
        fitting: None,
        notes: Vec::new(),
    };
    if !plan.gates.is_empty() {
        plan.notes.extend(check_settings(release, &plan.gates, config)?);
        let fitting = list_patch(carrier(&manifest, &detection)?, gate_objects(&plan, config));
        let change = match stored {
            Some((path, _)) => Change::Set(path, fitting.clone()),
            None => Change::Append(path!["spec", "postRenderers"], vec![json!({"kustomize": {"patches": [fitting]}})]),
        };
        if patched.stored.as_ref() != Some(&fitting) {
            patched.text = edited(source, &[(release.0, change)])?;
        }
        patched.fitting = Some(fitting);
    }
    Ok(Patched { notes: plan.notes, ..patched })
}

/// Refuses settings that turn the gate off, and returns notes on those that only weaken it.
fn check_settings(release: HelmRelease, gates: &[Gate], config: &Config) -> Result<Vec<String>, HostError> {
    let mut notes = Vec::new();
    for gate in gates {
        let awaited_as =
            if gate.host == Host::Helm4 && gate.delivery == Delivery::Job { Delivery::Hook } else { gate.delivery };
        for &switch in helm_release::switches_against(awaited_as) {
            let cause =
                |action| format!("spec.{action}.{switch} is true, so Flux would not wait for the gate on {action}");
            if let Some(action) = release.switch(switch) {
                let cause = format!("{}. Remove it, or use --standalone", cause(action));
                return Err(release.0.error(&path!["spec", action, switch], cause).into());
            }
            notes.extend(release.0.spec()["rollback"][switch].is_true().then(|| cause("rollback")));
        }
    }
    if release.timeouts_seconds().iter().any(|&seconds| seconds <= config.timeout.seconds) {
        notes.push(format!(
            "spec.timeout ends before the gate's own limit of {}s: raise it, or lower --timeout",
            config.timeout.seconds
        ));
    }
    notes.dedup();
    Ok(notes)
}

/// The Service to patch. Some controllers hide hooks from patches, and a name that two Services
/// share would add the gate twice.
fn carrier<'m>(manifest: &'m Manifest<'m>, detection: &Detection<'m>) -> Result<&'m Object<'m>, HostError> {
    let mut services =
        detection.targets.iter().filter_map(|target| target.service).chain(manifest.of_kind("", "Service"));
    let is_unique =
        |service: &Object| service.namespace().is_some() || manifest.named("", "Service", service.name()).len() == 1;
    let carrier = services.find(|service| service.hook().is_none() && is_unique(service));
    carrier.ok_or_else(|| {
        HostError::Refused("the chart has no ordinary Service to carry the patch: use --standalone".to_owned())
    })
}

fn list_patch(service: &Object, gate: Vec<Value>) -> Value {
    let items: Vec<_> = std::iter::once(json!({"apiVersion": "v1", "kind": "Service"})).chain(gate).collect();
    let mut operations = vec![
        json!({"op": "add", "path": "/items", "value": items}),
        json!({"op": "copy", "from": "/metadata", "path": "/items/0/metadata"}),
    ];
    for field in ["spec", "status"].into_iter().filter(|field| !service.value[field].is_null()) {
        operations.push(json!({"op": "move", "from": format!("/{field}"), "path": format!("/items/0/{field}")}));
    }
    // kustomize writes these just before it patches, and does not strip them from inside a List.
    for what in ["Kinds", "Names", "Namespaces"] {
        operations.push(json!({"op": "remove", "path": format!("/items/0/metadata/annotations/internal.config.kubernetes.io~1previous{what}")}));
    }
    operations.push(json!({"op": "replace", "path": "/kind", "value": "List"}));
    // A group left out would match any, and Knative has a Service too.
    let mut target =
        json!({"group": "^$", "version": "v1", "kind": "Service", "name": literal_pattern(service.name())});
    if let Some(namespace) = service.namespace() {
        target["namespace"] = literal_pattern(namespace).into();
    }
    let header = format!("{PATCH_MARK}v1: written by `webhook-gate flux`, which replaces it on each run.");
    json!({"target": target, "patch": format!("{header}\n{}", substitution_proof(&json!(operations)))})
}

/// kustomize reads a target's name as a regular expression.
fn literal_pattern(name: &str) -> String {
    name.chars()
        .map(
            |c| {
                if c.is_ascii_alphanumeric() || c == '-' { c.to_string() } else { format!("\\x{{{:x}}}", u32::from(c)) }
            },
        )
        .collect()
}
