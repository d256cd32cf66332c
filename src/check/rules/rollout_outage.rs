//! An upgrade leaves a fail-closed webhook with no pod that can answer.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::check::interception::blocking;
use crate::check::release::Release;
use crate::check::workloads::backends;
use crate::k8s::manifest::{Dial, Manifest, Object, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::json::selects;
use crate::syntax::yaml::path;
use crate::targets::Target;

const RULE: RuleId = RuleId::RolloutOutage;

/// The labels in which charts put their own version, or that of their program.
const VERSION_LABELS: [&str; 4] = [
    "version",
    "chart",
    "app.kubernetes.io/version",
    "helm.sh/chart",
];

const EFFECT: &str =
    "until a new pod is Ready, the fail-closed webhook refuses all that it matches";

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let old_targets = release.previous.as_deref().map(Release::targets_by_host);
    let old_targets = old_targets.unwrap_or_default();

    release.per_target(|target| {
        let mut findings = Vec::new();
        if !blocking(target).any(Dial::is_called) {
            return findings;
        }
        let old = old_targets.get(&target.address.dns_name());

        findings.extend(stops_before_it_starts(target, release.manifest));
        let changed = old.and_then(|old| changed_selector(target, old));
        findings.extend(changed.or_else(|| versioned_selector(target)));
        if let Some(old) = old {
            findings.extend(new_paths(target, old));
        }
        findings
    })
}

/// Finds a lone workload whose rollout stops every old pod before it starts a new one.
fn stops_before_it_starts<'m>(target: &Target<'m>, manifest: &Manifest) -> Option<Finding<'m>> {
    let [workload] = backends(target).collect::<Vec<_>>()[..] else {
        return None;
    };
    let strategy = &workload.spec()["strategy"];
    let has_no_surge = is_zero(&strategy["rollingUpdate"]["maxSurge"]);

    let (fault, place, remedy) = if strategy["type"] == "Recreate" {
        let remedy = "Set `strategy.type` to `RollingUpdate`, by a value of the chart or by a \
                      patch. If only one pod may run at a time, upgrade when nothing else writes.";
        ("has the Recreate strategy", "strategy", remedy)
    } else if has_no_surge && has_one_replica(workload, manifest) {
        let remedy = "Set `maxSurge: 1` and `maxUnavailable: 0`, or run two replicas, by a value \
                      of the chart or by a patch.";
        ("has one replica and no surge", "strategy", remedy)
    } else if workload.kind() == "StatefulSet" && has_one_replica(workload, manifest) {
        let remedy = "Run two replicas, by a value of the chart or by a patch.";
        ("has one replica", "replicas", remedy)
    } else {
        return None;
    };

    let message = format!("{workload} {fault}, so each rollout leaves no pod running: {EFFECT}");
    let finding = Finding::new(
        RULE,
        Severity::Warning,
        workload,
        path!["spec", place],
        message,
    )
    .remedy(remedy)
    .because(format!("{}/{workload}", target.address.namespace));
    Some(finding)
}

/// Whether an amount of pods is `0` or `0%`.
fn is_zero(amount: &Value) -> bool {
    let text = amount.scalar().unwrap_or_default();
    text.trim_end_matches('%').parse() == Ok(0.0)
}

fn has_one_replica(workload: &Object, manifest: &Manifest) -> bool {
    if let Some(replicas) = workload.spec()["replicas"].scalar() {
        return replicas.parse() == Ok(1.0);
    }

    // A chart leaves `replicas` out where an autoscaler sets it.
    let keeps_several = |scaler: &Object| {
        let scaled = &scaler.spec()["scaleTargetRef"];
        scaled["kind"] == workload.kind()
            && scaled["name"] == workload.name()
            && scaler.spec()["minReplicas"].as_u64() > Some(1)
    };
    let mut scalers = manifest.of_kind("autoscaling", "HorizontalPodAutoscaler");
    !scalers.any(keeps_several)
}

fn versioned_selector<'m>(target: &Target<'m>) -> Option<Finding<'m>> {
    let service = target.service?;
    let selector = service.spec()["selector"].labels();
    let key = VERSION_LABELS
        .into_iter()
        .find(|key| selector.get(*key).is_some_and(|value| has_version(value)))?;

    let message = format!(
        "{service} selects by the label {key}, so each new version drops the old pods from it: \
         {EFFECT}"
    );
    let place = path!["spec", "selector", key];
    let finding = Finding::new(RULE, Severity::Warning, service, place, message)
        .remedy(format!(
            "Remove `{key}` from the Service's selector with a patch."
        ))
        .because(format!("{}/{service}", target.address.namespace));
    Some(finding)
}

/// Whether `text` has digits on both sides of a dot.
fn has_version(text: &str) -> bool {
    let mut triples = text.as_bytes().windows(3);
    triples.any(|triple| matches!(triple, [b'0'..=b'9', b'.', b'0'..=b'9']))
}

fn changed_selector<'m>(target: &Target<'m>, old: &Target<'m>) -> Option<Finding<'m>> {
    let (service, old_service) = (target.service?, old.service?);
    let selector = service.spec()["selector"].labels();

    let is_still_selected = |workload: &Object| {
        // Some operators give their pods the selected labels only at run time.
        let mut labels = workload.pod_labels();
        labels.extend(old_service.spec()["selector"].labels());
        selects(&selector, &labels)
    };
    if old.workloads.is_empty() || backends(old).any(is_still_selected) {
        return None;
    }

    let message =
        format!("the new selector of {service} misses the pods that are running: {EFFECT}");
    let remedy = "Keep the old selector for this upgrade with a patch, or one that both the old \
                  and the new pods match. Change it in a later upgrade.";
    let place = path!["spec", "selector"];
    let finding = Finding::new(RULE, Severity::Warning, service, place.clone(), message)
        .see(old_service, place, "the previous selector")
        .remedy(remedy)
        .because(format!("{}/{service}", target.address.namespace));
    Some(finding)
}

/// Finds fail-closed paths that are registered while pods of an older image still get the calls.
fn new_paths<'m>(target: &Target<'m>, old: &Target) -> Vec<Finding<'m>> {
    if old.workloads.is_empty() || images(target) == images(old) {
        return Vec::new();
    }
    let old_paths: BTreeSet<_> = old.dials.iter().map(|(dial, _)| path_of(dial)).collect();

    let mut findings = Vec::new();
    for dial in blocking(target).filter(|dial| dial.is_called()) {
        let path = path_of(dial);
        if old_paths.contains(path) {
            continue;
        }

        let message = format!(
            "the fail-closed {dial} has the new path {path}, which the old image may not serve: \
             until the last old pod is gone, it may refuse what it matches"
        );
        let remedy = "Upgrade with `webhook-gate helm`, which registers a path once the new pods \
                      serve it. Or set its `failurePolicy` to `Ignore` for this one upgrade.";
        let place = dial.path_to(&["service", "path"]);
        let finding = Finding::new(RULE, Severity::Warning, dial.object, place, message)
            .remedy(remedy)
            .because(format!("{} path", target.address));
        findings.push(finding);
    }
    findings
}

fn path_of<'m>(dial: &Dial<'m>) -> &'m str {
    dial.client["service"]["path"].nonempty().unwrap_or("/")
}

fn images<'m>(target: &Target<'m>) -> BTreeSet<&'m str> {
    backends(target)
        .flat_map(Object::containers)
        .map(|container| container["image"].text())
        .collect()
}
