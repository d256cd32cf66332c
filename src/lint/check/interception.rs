//! Webhooks that stand in the way of their own release.

use super::Release;
use crate::k8s::admission::{self, Match, Request, RuleIndex};
use crate::k8s::manifest::{Dial, Object};
use crate::lint::finding::Finding;
use crate::settings::rule::{Rule, Severity};
use crate::syntax::yaml::path;
use crate::targets::Target;

/// The kinds that Helm creates before webhook configurations.
const CREATED_EARLIER: &str = "PriorityClass Namespace NetworkPolicy ResourceQuota LimitRange PodDisruptionBudget ServiceAccount \
    Secret ConfigMap StorageClass PersistentVolume PersistentVolumeClaim CustomResourceDefinition ClusterRole ClusterRoleBinding \
    Role RoleBinding Service DaemonSet Pod ReplicationController ReplicaSet Deployment HorizontalPodAutoscaler StatefulSet Job \
    CronJob IngressClass Ingress APIService";

fn blocking<'t, 'm>(target: &'t Target<'m>) -> impl Iterator<Item = &'t Dial<'m>> {
    target.dials.iter().map(|(dial, _)| dial).filter(|dial| dial.kind.is_admission() && dial.fails_closed())
}

/// The first of the surest.
fn surest<'t, 'm>(dials: impl Iterator<Item = &'t Dial<'m>>, request: &Request) -> Option<(&'t Dial<'m>, Match)> {
    let answers =
        dials.map(|dial| (dial, admission::intercepts(dial.entry, request))).filter(|(_, answer)| *answer != Match::No);
    answers.min_by_key(|(_, answer)| std::cmp::Reverse(*answer))
}

fn verb(answer: Match) -> &'static str {
    if answer == Match::Yes { "intercepts" } else { "may intercept" }
}

fn rules_path(dial: &Dial) -> Vec<crate::syntax::yaml::Step<'static>> {
    [&dial.client_path[..2], &path!["rules"]].concat()
}

pub(super) fn intercepts_own_object<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let dials = release.detection.targets.iter().flat_map(blocking).filter(|dial| !dial.object.comes_late());
    let index = RuleIndex::new(dials.map(|dial| (dial.entry, dial)));
    let findings = release.manifest.objects().filter(|object| !object.is_any_hook()).filter_map(|object| {
        let request = release.catalog.creation(&object.value, release.manifest.namespace_of(object));
        let (dial, answer) = surest(index.candidates(&request).copied(), &request)?;
        let comes_first = dial.object.hook().is_none() && CREATED_EARLIER.split(' ').any(|kind| kind == object.kind());
        let (severity, effect) = match (answer, comes_first) {
            (Match::Yes, false) => (Severity::Error, "The first install creates it before the webhook can answer"),
            (_, false) => (Severity::Warning, "The first install creates it before the webhook can answer"),
            (Match::Yes, true) => (
                Severity::Warning,
                "Helm's first install creates it earlier, but nothing can create it while the webhook is down",
            ),
            (_, true) => (Severity::Note, "Helm's first install creates it earlier"),
        };
        let message = format!("the fail-closed {dial} {} {object} of the same release. {effect}", verb(answer));
        Some(Finding::new(Rule::InterceptsOwnObject, severity, object, path!["kind"], message).see(
            dial.object,
            rules_path(dial),
            "the rules",
        ))
    });
    findings.collect()
}

pub(super) fn self_deadlock<'m>(target: &Target<'m>, release: &Release<'m>) -> Vec<Finding<'m>> {
    let finding = |workload: &&'m Object<'m>| {
        let (dial, answer) =
            surest(blocking(target), &release.catalog.pod_creation(workload, Some(&target.address.namespace))?)?;
        let severity = if answer == Match::Yes { Severity::Error } else { Severity::Warning };
        let message = format!(
            "the fail-closed {dial} {} the pods of {workload}, which serve it: with none running, none can start",
            verb(answer)
        );
        Some(Finding::new(Rule::SelfDeadlock, severity, dial.object, rules_path(dial), message).see(
            workload,
            path!["metadata", "name"],
            "its own pods",
        ))
    };
    target.workloads.iter().filter_map(finding).collect()
}
