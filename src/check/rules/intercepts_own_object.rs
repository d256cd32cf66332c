//! The release holds an object that its own fail-closed webhook intercepts.

use serde_json::json;

use crate::check::Release;
use crate::check::interception::{blocking, rules_path, surest, verb};
use crate::k8s::admission::{self, Match, Request, RuleIndex};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::Target;

/// The kinds that Helm creates before webhook configurations.
const CREATED_EARLIER: &str = "PriorityClass Namespace NetworkPolicy ResourceQuota LimitRange PodDisruptionBudget ServiceAccount \
    Secret ConfigMap StorageClass PersistentVolume PersistentVolumeClaim CustomResourceDefinition ClusterRole ClusterRoleBinding \
    Role RoleBinding Service DaemonSet Pod ReplicationController ReplicaSet Deployment HorizontalPodAutoscaler StatefulSet Job \
    CronJob IngressClass Ingress APIService";

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let dials = release
        .detection
        .targets
        .iter()
        .flat_map(blocking)
        .filter(|dial| !dial.object.comes_late());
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
        Some(
            Finding::new(RuleId::InterceptsOwnObject, severity, object, path!["kind"], message)
                .see(dial.object, rules_path(dial), "the rules")
                .because(format!("{} {}", dial.object, if comes_first { "earlier" } else { "later" })),
        )
    });
    findings
        .chain(release.per_target(|target| in_helms_record(target, release)))
        .collect()
}

/// Helm notes how a release has ended by an update of a Secret.
fn in_helms_record<'m>(target: &Target<'m>, release: &Release<'m>) -> Vec<Finding<'m>> {
    let record =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"labels": {"owner": "helm"}}});
    let namespace = release
        .manifest
        .namespace
        .as_deref()
        .unwrap_or(&target.address.namespace);
    let shown = Request {
        operation: "UPDATE",
        ..release.catalog.creation(&record, Some(namespace))
    };
    // A namespace that the stream does not show most likely has no labels of its own.
    let likely = Request {
        namespace_labels: Some(shown.namespace_labels.clone().unwrap_or_default()),
        ..shown.clone()
    };
    let dials: Vec<_> = blocking(target)
        .filter(|it| !it.object.comes_late() && it.object.document.template().is_some())
        .collect();
    let by_configuration = dials.chunk_by(|a, b| std::ptr::eq(a.object, b.object));
    let findings = by_configuration.filter_map(|dials| surest(dials.iter().copied(), &likely)).map(|(dial, answer)| {
        let message = format!(
            "the fail-closed {dial} {} the Secret in which Helm records this release. While the webhook is down, a failed \
             install stays at pending-install",
            verb(admission::intercepts(dial.entry, &shown))
        );
        let severity = if answer == Match::Yes { Severity::Warning } else { Severity::Note };
        let finding = Finding::new(RuleId::InterceptsOwnObject, severity, dial.object, rules_path(dial), message);
        finding.remedy("Exempt the label `owner: helm` in its objectSelector, by a value of the chart or by a patch.")
    });
    findings.collect()
}
