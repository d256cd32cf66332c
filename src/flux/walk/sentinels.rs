//! Judges the gate of each provider that is plain manifests. That gate is a sentinel among them.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value, json};

use crate::contract::marks::{REVISION_ANNOTATION, TARGETS_ANNOTATION};
use crate::flux::model::fleet::{Home, Unit};
use crate::flux::model::key::Key;
use crate::flux::model::substitute::has_unknown;
use crate::flux::model::unit_id::Kind;
use crate::flux::order::{Analysis, about};
use crate::flux::patch;
use crate::k8s::manifest::{Manifest, Object, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::settings::{GateOptions, Settings};
use crate::syntax::json::{selects, without_dollars};

/// This marks the sentinel that `--fix` has generated, and records its options. The user's own has none.
const OPTIONS_ANNOTATION: &str = "webhook-gate/options";

#[derive(Debug, PartialEq)]
pub(crate) enum SentinelStatus {
    Absent,
    Fits,
    /// It lacks a new option.
    Outdated,
    /// It was made for another version of the operator's pod, or for other webhooks.
    Stale,
    /// It would be gone or have another name, which a health check may name. So only the user can remove it.
    Obsolete,
}

pub(crate) struct Sentinel {
    pub unit: usize,
    pub status: SentinelStatus,
    /// The objects that it should have, or why none can be made.
    pub fitting: Result<Vec<Value>, String>,
}

pub(super) fn judge_all(analysis: &Analysis, settings: &Settings) -> Vec<Sentinel> {
    let ungated = analysis.ungated_providers().into_iter();
    let awaited: HashSet<_> = ungated
        .filter(|(_, finding)| finding.severity > Severity::Note)
        .map(|(unit, _)| unit)
        .collect();

    let mut sentinels = Vec::new();
    for (place, unit) in analysis.units().iter().enumerate() {
        let (Kind::Kustomization, Some(render)) = (unit.id.kind, unit.render) else {
            continue;
        };

        // A gate that the user has put among the manifests is theirs to keep up.
        let stored: Vec<_> = render
            .all()
            .iter()
            .filter(|object| object.gate().is_some())
            .collect();
        let recorded = stored
            .iter()
            .find_map(|object| object.annotation(OPTIONS_ANNOTATION));
        if recorded.is_some() || stored.is_empty() && awaited.contains(&place) {
            let recorded = recorded
                .and_then(|text| serde_json::from_str(&text).ok())
                .unwrap_or_default();
            let options = settings.fleet.gate_options.over(&recorded);
            let fitting = fitting(render, &options);

            let mut status = status(&stored, fitting.as_deref().ok(), render);
            if status == SentinelStatus::Fits && options != recorded && fitting.is_ok() {
                status = SentinelStatus::Outdated;
            }
            tracing::debug!("the sentinel of {unit}: {status:?}");
            sentinels.push(Sentinel {
                unit: place,
                status,
                fitting,
            });
        }
    }
    sentinels
}

fn fitting(render: &Manifest, options: &GateOptions) -> Result<Vec<Value>, String> {
    let mut settings = options.settings().map_err(|error| error.cause)?;
    settings.delivery = Default::default();
    settings
        .targets
        .services
        .retain(|wanted| !render.named("", "Service", &wanted.service.name).is_empty());

    // The sentinel that is there already must not count as the gate of its own targets.
    let copies = render.objects().map(|object| Object {
        value: object.value.clone(),
        document: object.document.clone(),
        path: object.path.clone(),
    });
    let without_gate = Manifest::new(copies.collect(), render.namespace.as_deref());

    let mut objects =
        patch::sentinel(&without_gate, &settings).map_err(|error| error.to_string())?;
    if objects.iter().any(has_unknown) {
        return Err("a name in it comes from a variable that is not in Git".to_owned());
    }
    for runner in objects
        .iter_mut()
        .filter(|object| object["spec"]["template"].is_object())
    {
        runner["metadata"]["annotations"][OPTIONS_ANNOTATION] =
            without_dollars(&json!(options)).into();
    }
    Ok(objects)
}

fn status(stored: &[&Object], fitting: Option<&[Value]>, render: &Manifest) -> SentinelStatus {
    let Some(fitting) = fitting.filter(|_| !stored.is_empty()) else {
        return if stored.is_empty() {
            SentinelStatus::Absent
        } else {
            SentinelStatus::Fits
        };
    };

    // The kustomize file can rename the sentinel, or give its pod the labels that a Service selects.
    let is_selected = |pod: &Value| {
        let labels = pod["metadata"]["labels"].labels();
        render
            .of_kind("", "Service")
            .any(|service| selects(&service.spec()["selector"].labels(), &labels))
    };
    let (old, new) = (
        runners(stored.iter().map(|object| &object.value)),
        runners(fitting.iter()),
    );
    let names = |runners: &[&Value]| {
        BTreeSet::from_iter(runners.iter().map(|runner| Key::of(runner).to_string()))
    };
    if !names(&old).is_subset(&names(&new))
        || stored
            .iter()
            .filter_map(|object| object.pod())
            .any(is_selected)
    {
        return SentinelStatus::Obsolete;
    }

    let versions = |runners: &[&Value]| {
        let version = |runner: &&Value| {
            let revision =
                &runner["spec"]["template"]["metadata"]["annotations"][REVISION_ANNOTATION];
            format!(
                "{} {revision}",
                runner["metadata"]["annotations"][TARGETS_ANNOTATION]
            )
        };
        BTreeSet::from_iter(runners.iter().map(version))
    };
    if versions(&old) == versions(&new) {
        SentinelStatus::Fits
    } else {
        SentinelStatus::Stale
    }
}

fn runners<'v>(gate: impl Iterator<Item = &'v Value>) -> Vec<&'v Value> {
    gate.filter(|object| object["spec"]["template"].is_object())
        .collect()
}

/// Adds the fault of a generated sentinel to the findings of the analysis, or offers `--fix` for a missing one.
pub(super) fn merge_into<'m>(
    findings: &mut Vec<Finding<'m>>,
    sentinel: &Sentinel,
    unit: &Unit<'m>,
) {
    let is_its = |finding: &Finding| {
        finding.rule == RuleId::ProviderNotGated && finding.group == Some(unit.to_string())
    };
    let (fault, remedy) = match sentinel.status {
        SentinelStatus::Stale => (
            "is stale: it would not probe this version of the operator",
            "Run with --fix.",
        ),
        SentinelStatus::Obsolete => (
            "does not fit its manifests any more",
            "Take its folder out of spec.components, and its Deployment out of spec.healthChecks. Then --fix can make a new one.",
        ),
        SentinelStatus::Absent if sentinel.fitting.is_ok() && unit.home == Home::File => {
            for finding in findings.iter_mut().filter(|finding| is_its(finding)) {
                finding.remedy =
                    Some("Run with --fix, which adds a sentinel to its manifests.".to_owned());
            }
            return;
        }
        SentinelStatus::Absent | SentinelStatus::Fits | SentinelStatus::Outdated => return,
    };

    findings.retain(|finding| !is_its(finding));
    let message = format!("the gate of {unit} {fault}");
    findings.push(
        about(unit, RuleId::GateMissing, Severity::Error, message)
            .remedy(remedy)
            .concerning(unit),
    );
}
