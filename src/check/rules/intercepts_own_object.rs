//! The release holds an object that its own fail-closed webhook intercepts.

use serde_json::json;

use crate::check::interception::{blocking, rules_path, surest, verb};
use crate::check::release::Release;
use crate::k8s::admission::{self, Match, Request, RuleIndex};
use crate::k8s::manifest::{Dial, Object};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::Target;

const RULE: RuleId = RuleId::InterceptsOwnObject;

/// The kinds that Helm creates before webhook configurations.
const CREATED_EARLIER: &[&str] = &[
    "PriorityClass",
    "Namespace",
    "NetworkPolicy",
    "ResourceQuota",
    "LimitRange",
    "PodDisruptionBudget",
    "ServiceAccount",
    "Secret",
    "ConfigMap",
    "StorageClass",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "CustomResourceDefinition",
    "ClusterRole",
    "ClusterRoleBinding",
    "Role",
    "RoleBinding",
    "Service",
    "DaemonSet",
    "Pod",
    "ReplicationController",
    "ReplicaSet",
    "Deployment",
    "HorizontalPodAutoscaler",
    "StatefulSet",
    "Job",
    "CronJob",
    "IngressClass",
    "Ingress",
    "APIService",
];

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let mut findings = in_objects(release);
    findings.extend(release.per_target(|target| in_helms_record(target, release)));
    findings
}

/// The target's fail-closed webhooks that exist while the release's objects are created.
fn early_webhooks<'t, 'm>(target: &'t Target<'m>) -> impl Iterator<Item = &'t Dial<'m>> {
    blocking(target).filter(|dial| !dial.object.comes_late())
}

fn in_objects<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let webhooks = release.targets().flat_map(early_webhooks);
    let index = RuleIndex::new(webhooks.map(|dial| (dial.entry, dial)));

    let mut findings = Vec::new();
    for object in release.manifest.objects() {
        if object.is_any_hook() {
            continue;
        }

        let namespace = release.manifest.namespace_of(object);
        let request = release.catalog.creation(&object.value, namespace);
        if let Some((dial, answer)) = surest(index.candidates(&request).copied(), &request) {
            findings.push(intercepted(object, dial, answer));
        }
    }
    findings
}

fn intercepted<'m>(object: &'m Object<'m>, dial: &Dial<'m>, answer: Match) -> Finding<'m> {
    const TOO_SOON: &str = "The first install creates it before the webhook can answer";
    const EARLIER: &str = "Helm's first install creates it earlier";
    const ONLY_ONCE: &str = "Helm's first install creates it earlier, but nothing can create it \
                             while the webhook is down";

    let comes_first = dial.object.hook().is_none() && CREATED_EARLIER.contains(&object.kind());
    let (severity, effect) = match answer {
        Match::Yes if comes_first => (Severity::Warning, ONLY_ONCE),
        _ if comes_first => (Severity::Note, EARLIER),
        Match::Yes => (Severity::Error, TOO_SOON),
        _ => (Severity::Warning, TOO_SOON),
    };

    let verb = verb(answer);
    let message = format!("the fail-closed {dial} {verb} {object} of the same release. {effect}");
    let order = if comes_first { "earlier" } else { "later" };
    Finding::new(RULE, severity, object, path!["kind"], message)
        .see(dial.object, rules_path(dial), "the rules")
        .because(format!("{} {order}", dial.object))
}

/// Finds webhooks that intercept the update of the Secret in which Helm notes how a release ended.
fn in_helms_record<'m>(target: &Target<'m>, release: &Release<'m>) -> Vec<Finding<'m>> {
    let record =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"labels": {"owner": "helm"}}});
    let release_namespace = release.manifest.namespace.as_deref();
    let namespace = release_namespace.unwrap_or(&target.address.namespace);

    let mut as_shown = release.catalog.creation(&record, Some(namespace));
    as_shown.operation = "UPDATE";
    // A namespace that the stream does not show most likely has no labels of its own.
    let mut as_likely: Request = as_shown.clone();
    as_likely.namespace_labels.get_or_insert_default();

    let from_helm = |dial: &&Dial| dial.object.document.template().is_some();
    let webhooks: Vec<_> = early_webhooks(target).filter(from_helm).collect();

    let mut findings = Vec::new();
    for of_one_configuration in webhooks.chunk_by(|a, b| std::ptr::eq(a.object, b.object)) {
        let Some((dial, likely)) = surest(of_one_configuration.iter().copied(), &as_likely) else {
            continue;
        };

        let severity = match likely {
            Match::Yes => Severity::Warning,
            _ => Severity::Note,
        };
        let verb = verb(admission::intercepts(dial.entry, &as_shown));
        let message = format!(
            "the fail-closed {dial} {verb} the Secret in which Helm records this release. While \
             the webhook is down, a failed install stays at pending-install"
        );
        let remedy = "Exempt the label `owner: helm` in its objectSelector, by a value of the \
                      chart or by a patch.";

        let finding = Finding::new(RULE, severity, dial.object, rules_path(dial), message);
        findings.push(finding.remedy(remedy));
    }
    findings
}
