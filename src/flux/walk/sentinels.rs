//! Judges the gate of each provider that is plain manifests. That gate is a sentinel among them.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value, json};

use super::walker::Walk;
use crate::contract::marks::TARGETS_ANNOTATION;
use crate::flux::model::fleet::{Home, Unit};
use crate::flux::model::key::Key;
use crate::flux::model::substitute::has_unknown;
use crate::flux::model::unit_id::Kind;
use crate::flux::order::{Analysis, about};
use crate::flux::patch::{self, GateStatus, SENTINEL_SUFFIX, SentinelParts, operator_version};
use crate::k8s::manifest::{Manifest, Object, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::settings::{GateOptions, Settings};
use crate::syntax::json::{selects, without_dollars};

/// This marks the sentinel that `--fix` has generated, and records its options. The user's own has none.
const OPTIONS_ANNOTATION: &str = "webhook-gate/options";

pub(crate) struct Sentinel {
    pub unit: usize,
    pub status: GateStatus,
    /// What it should be, or why none can be made.
    pub fitting: Result<SentinelParts, String>,
    /// Whether the Kustomization builds files of the checkout, and not of another source.
    is_in_checkout: bool,
}

pub(super) fn judge_all(analysis: &Analysis, walk: &Walk, settings: &Settings) -> Vec<Sentinel> {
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

            let wanted = fitting.as_ref().ok().map(|parts| &parts.objects[..]);
            let mut status = status(&stored, wanted, render);
            if status == GateStatus::Fits && options != recorded && fitting.is_ok() {
                status = GateStatus::Outdated;
            }
            tracing::debug!("the sentinel of {unit}: {status:?}");
            sentinels.push(Sentinel {
                unit: place,
                status,
                fitting,
                is_in_checkout: walk.nodes[&unit.id]
                    .applied()
                    .is_some_and(|applied| !applied.files_read.is_empty()),
            });
        }
    }
    sentinels
}

fn fitting(render: &Manifest, options: &GateOptions) -> Result<SentinelParts, String> {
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

    let mut parts = patch::sentinel(&without_gate, &settings).map_err(|error| error.to_string())?;
    if parts.objects.iter().any(has_unknown) {
        return Err("a name in it comes from a variable that is not in Git".to_owned());
    }
    for runner in parts
        .objects
        .iter_mut()
        .filter(|object| object["spec"]["template"].is_object())
    {
        runner["metadata"]["annotations"][OPTIONS_ANNOTATION] =
            without_dollars(&json!(options)).into();
    }
    Ok(parts)
}

fn status(stored: &[&Object], fitting: Option<&[Value]>, render: &Manifest) -> GateStatus {
    let Some(fitting) = fitting.filter(|_| !stored.is_empty()) else {
        return if stored.is_empty() {
            GateStatus::Absent
        } else {
            GateStatus::Fits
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
        return GateStatus::Obsolete;
    }

    let versions = |runners: &[&Value]| {
        let version = |runner: &&Value| {
            let targets = runner["metadata"]["annotations"][TARGETS_ANNOTATION].text();
            (targets.to_owned(), operator_version(runner))
        };
        BTreeSet::from_iter(runners.iter().map(version))
    };
    if versions(&old) == versions(&new) {
        GateStatus::Fits
    } else {
        GateStatus::Faulty("is stale: it would not probe this version of the operator".to_owned())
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
    let (fault, remedy) = match &sentinel.status {
        GateStatus::Faulty(fault) => (fault.as_str(), "Run with --fix."),
        GateStatus::Obsolete => (
            "does not fit its manifests any more",
            "Take its folder out of spec.components, and its Deployment out of spec.healthChecks. Then --fix can make a new one.",
        ),
        GateStatus::Absent => {
            if let Some(finding) = findings.iter_mut().find(|finding| is_its(finding))
                && let Some(remedy) = remedy_for_absence(sentinel, unit)
            {
                finding.remedy = Some(remedy.to_owned());
            }
            return;
        }
        GateStatus::Fits | GateStatus::Outdated | GateStatus::Undecided => return,
    };

    findings.retain(|finding| !is_its(finding));
    let message = format!("the gate of {unit} {fault}");
    findings.push(
        about(unit, RuleId::GateMissing, Severity::Error, message)
            .remedy(remedy)
            .concerning(unit),
    );
}

/// Returns `None` where the user has to add a sentinel to the manifests by hand.
fn remedy_for_absence(sentinel: &Sentinel, unit: &Unit) -> Option<&'static str> {
    if !sentinel.is_in_checkout {
        return Some(
            "Its manifests are in another source. Pipe them through `webhook-gate --host plain --delivery sentinel`, \
             commit the objects that this adds to a new Kustomization with `wait: true` that depends on this one, and \
             let the consumers depend on that.",
        );
    }

    let can_be_written =
        sentinel.fitting.is_ok() && unit.home == Home::File && unit.parent.is_some();
    can_be_written.then_some("Run with --fix, which adds a sentinel to its manifests.")
}

/// The finding about a build that fails because its sentinel copies an image from what is gone. `cause` is kustomize's.
pub(super) fn lost_source<'m>(unit: &Unit<'m>, cause: &str) -> Option<Finding<'m>> {
    let mut components = unit.spec()["components"].items().iter().map(View::text);
    let component = components.find(|way| way.ends_with(SENTINEL_SUFFIX))?;
    let is_of_replacement = [
        "nothing selected by",
        "multiple matches for selector",
        "replacement source",
    ]
    .iter()
    .any(|words| cause.contains(words));
    if !is_of_replacement || !cause.contains("component") {
        return None;
    }

    let message = format!(
        "the gate of {unit} fails the build, because it copies the image of a workload or a container that is gone: {cause}"
    );
    let remedy =
        format!("Delete `replacements` from {component}/kustomization.yaml, and run with --fix.");
    Some(
        about(unit, RuleId::GateMissing, Severity::Error, message)
            .remedy(remedy)
            .concerning(unit),
    )
}
