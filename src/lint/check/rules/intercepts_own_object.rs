//! The release holds an object that its own fail-closed webhook intercepts.

use crate::k8s::admission::{Match, RuleIndex};
use crate::lint::check::Release;
use crate::lint::check::interception::{blocking, rules_path, surest, verb};
use crate::lint::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

/// The kinds that Helm creates before webhook configurations.
const CREATED_EARLIER: &str = "PriorityClass Namespace NetworkPolicy ResourceQuota LimitRange PodDisruptionBudget ServiceAccount \
    Secret ConfigMap StorageClass PersistentVolume PersistentVolumeClaim CustomResourceDefinition ClusterRole ClusterRoleBinding \
    Role RoleBinding Service DaemonSet Pod ReplicationController ReplicaSet Deployment HorizontalPodAutoscaler StatefulSet Job \
    CronJob IngressClass Ingress APIService";

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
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
        Some(Finding::new(RuleId::InterceptsOwnObject, severity, object, path!["kind"], message).see(
            dial.object,
            rules_path(dial),
            "the rules",
        ))
    });
    findings.collect()
}
