//! The List patch: one JSON patch that turns a Service into a List of itself and the gate.

use serde_json::{Value, json};

use super::release::{detect_as_released, informed, read_render};
use super::stable::{stable_digest, substitution_proof};
use crate::contract::patch::PATCH_MARK;
use crate::flux::model::helm_release::{self, HelmRelease};
use crate::gates::forms::{FormError, gate_objects};
use crate::gates::plan::{Deploy, Form, Gate, Planner};
use crate::k8s::manifest::{Change, Manifest, Object, View, edited};
use crate::settings::hosts::{self, Controller};
use crate::settings::{Delivery, Settings};
use crate::syntax::stream::Source;
use crate::syntax::yaml::path;
use crate::targets::Detection;

#[derive(Debug)]
pub(crate) struct Patched {
    /// The HelmRelease's whole file.
    pub text: String,
    /// The patch that the file held, and the one that fits the chart.
    pub stored: Option<Value>,
    pub fitting: Option<Value>,
    pub notes: Vec<String>,
}

/// The patch that gates a render, which is `None` where there is nothing to gate.
pub(crate) struct Fitting {
    pub patch: Option<Value>,
    pub notes: Vec<String>,
}

pub(crate) fn fitting(
    manifest: &Manifest,
    release: HelmRelease,
    settings: &Settings,
    controller: Controller,
) -> Result<Fitting, FormError> {
    let detection = detect_as_released(manifest, settings)?;
    let host = hosts::for_patch(controller);
    if !host.runs_added_hooks && settings.delivery.mode == Some(Delivery::Hook) {
        return Err(FormError::HookWouldNotRun { host: host.title });
    }

    // Where the Job is no hook, it deletes itself. The next upgrade then creates it again, so the gate runs
    // even if the patch has not changed. It has to outlast Helm's wait, to which a missing Job is an error.
    let timeouts = release.timeouts_seconds();
    let may_be_ordinary = !host.runs_added_hooks || host.may_be_helm3;
    let job_lifetime_seconds = match timeouts.into_iter().max() {
        Some(longest) if may_be_ordinary => longest.saturating_add(600).try_into().ok(),
        _ => None,
    };

    let planner = Planner {
        form: Form::Stored,
        informed: informed(release),
        job_lifetime_seconds,
        deploy: Deploy {
            timeout_seconds: timeouts.into_iter().min(),
            ..Deploy::default()
        },
        ..Planner::new(manifest, settings, host, stable_digest(&detection))
    };
    let mut plan = planner.plan(&detection)?;
    if plan.gates.is_empty() {
        return Ok(Fitting {
            patch: None,
            notes: plan.notes,
        });
    }

    plan.notes.extend(check_settings(release, &plan.gates)?);
    let service = carrier(manifest, &detection)?;
    Ok(Fitting {
        patch: Some(list_patch(service, gate_objects(&plan))),
        notes: plan.notes,
    })
}

/// Puts the fitting patch into the HelmRelease's own text.
pub(crate) fn patch(
    render: &Source,
    release: HelmRelease,
    settings: &Settings,
    controller: Controller,
) -> Result<Patched, FormError> {
    let manifest = read_render(render, release, &settings.targets)?;
    let Fitting {
        patch: fitting,
        notes,
    } = fitting(&manifest, release, settings, controller)?;

    let source = release.0.document.source;
    let stored = release.gate_patch().map(|(_, patch)| patch.clone());
    let text = match &fitting {
        Some(patch) if fitting != stored => {
            edited(source, &[(release.0, storing(release, patch))])?
        }
        _ => source.text.clone(),
    };

    Ok(Patched {
        text,
        stored,
        fitting,
        notes,
    })
}

/// The change that puts `patch` in place of the one that `release` has, or else after its post-renderers.
pub(crate) fn storing(release: HelmRelease, patch: &Value) -> Change {
    match release.gate_patch() {
        Some((path, _)) => Change::Set(path, patch.clone()),
        None => Change::Append(
            path!["spec", "postRenderers"],
            vec![json!({"kustomize": {"patches": [patch]}})],
        ),
    }
}

/// Refuses settings that turn the gate off, and returns notes on those that only weaken it.
fn check_settings(release: HelmRelease, gates: &[Gate]) -> Result<Vec<String>, FormError> {
    let mut notes = Vec::new();
    for gate in gates {
        let awaited_as = if gate.runs_as_hook() {
            Delivery::Hook
        } else {
            gate.delivery
        };
        for &switch in helm_release::switches_against(awaited_as) {
            let cause = |action| {
                format!(
                    "spec.{action}.{switch} is true, so Flux would not wait for the gate on {action}"
                )
            };
            if let Some(action) = release.switch(switch) {
                let cause = format!("{}. Remove it, or use --standalone", cause(action));
                return Err(release
                    .0
                    .error(&path!["spec", action, switch], cause)
                    .into());
            }
            if release.0.spec()["rollback"][switch].is_true() {
                notes.push(cause("rollback"));
            }
        }
    }

    let limit = gates.iter().map(|gate| gate.spec.timeout_seconds).max();
    let shortest = release.timeouts_seconds().into_iter().min();
    if let Some(limit) = limit
        && shortest <= Some(limit)
    {
        notes.push(format!(
            "spec.timeout ends before the gate's own limit of {limit}s, so Flux may stop a fault's wait \
             before the gate names it: raise it, or lower --timeout"
        ));
    }
    notes.dedup();
    Ok(notes)
}

/// The Service to patch. Some controllers hide hooks from patches, and a name that two Services
/// share would add the gate twice.
fn carrier<'m>(
    manifest: &'m Manifest<'m>,
    detection: &Detection<'m>,
) -> Result<&'m Object<'m>, FormError> {
    let mut services = detection
        .targets
        .iter()
        .filter_map(|target| target.service)
        .chain(manifest.of_kind("", "Service"));
    let is_unique = |service: &Object| {
        service.namespace().is_some() || manifest.named("", "Service", service.name()).len() == 1
    };
    let carrier = services.find(|service| service.hook().is_none() && is_unique(service));
    carrier.ok_or(FormError::NoCarrier)
}

/// A patch cannot add an object. So this one moves the Service into a List, beside the gate's objects.
fn list_patch(service: &Object, gate: Vec<Value>) -> Value {
    let items: Vec<_> = std::iter::once(json!({"apiVersion": "v1", "kind": "Service"}))
        .chain(gate)
        .collect();
    let mut operations = vec![
        json!({"op": "add", "path": "/items", "value": items}),
        json!({"op": "copy", "from": "/metadata", "path": "/items/0/metadata"}),
    ];
    for field in ["spec", "status"] {
        if !service.value[field].is_null() {
            let (from, path) = (format!("/{field}"), format!("/items/0/{field}"));
            operations.push(json!({"op": "move", "from": from, "path": path}));
        }
    }

    // kustomize writes these just before it patches, and does not strip them from inside a List.
    for what in ["Kinds", "Names", "Namespaces"] {
        operations.push(json!({"op": "remove", "path": format!("/items/0/metadata/annotations/internal.config.kubernetes.io~1previous{what}")}));
    }
    operations.push(json!({"op": "replace", "path": "/kind", "value": "List"}));

    // A group left out would match any, and Knative has a Service too.
    let mut target = json!({"group": "^$", "version": "v1", "kind": "Service", "name": literal_pattern(service.name())});
    if let Some(namespace) = service.namespace() {
        target["namespace"] = literal_pattern(namespace).into();
    }

    let header =
        format!("{PATCH_MARK}v1: written by `webhook-gate flux`, which replaces it on each run.");
    json!({"target": target, "patch": format!("{header}\n{}", substitution_proof(&json!(operations)))})
}

/// kustomize reads a target's name as a regular expression.
pub(crate) fn literal_pattern(name: &str) -> String {
    name.chars()
        .map(|c| {
            if c.is_ascii_alphanumeric() || c == '-' {
                c.to_string()
            } else {
                format!("\\x{{{:x}}}", u32::from(c))
            }
        })
        .collect()
}
