//! Custom resources and namespaces whose deletion cannot end, because their operator or its webhook
//! is gone.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap};

use k8s_openapi::jiff::Timestamp;

use super::snapshot::Cluster;
use crate::check::writers::{Right, Writer, Writers, operator_finalizers};
use crate::k8s::admission::{self, Catalog, Match};
use crate::k8s::manifest::{Dial, Object, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};

const RULE: RuleId = RuleId::StuckTerminating;

/// A younger deletion is under way, whoever handles it.
const GRACE_SECONDS: i64 = 5;
/// A workload that may write everything could be the operator, so it gets this long to act.
const BLANKET_GRACE_SECONDS: i64 = 5 * 60;

/// Why a resource's finalizers stay.
enum Obstacle<'m> {
    /// The apiserver has to call this conversion or webhook for the update that lifts them.
    Broken(&'m Object<'m>),
    /// No workload with a ready pod may write the resource. One without a ready pod is named here.
    NoOperator { stopped: Option<String> },
}

/// `broken` holds the entries that fail closed, and that no call gets through.
pub(super) fn find<'m>(cluster: &Cluster<'_, 'm>, broken: &[Dial<'m>]) -> Vec<Finding<'m>> {
    let manifest = cluster.manifest;
    let catalog = Catalog::new(manifest.objects());
    let all_writers = cluster.operators.map(Writers::new);

    let mut findings = Vec::new();
    let mut stuck_kinds: HashMap<&str, BTreeSet<&str>> = HashMap::new();
    for definition in manifest.objects() {
        let Some((group, kind)) = definition.defined_kind() else {
            continue;
        };
        let writers = LazyCell::new(|| all_writers.as_ref().map(|all| all.of(definition)));

        for resource in manifest.of_kind(group, kind) {
            let age = seconds_terminating(resource, cluster.now);
            if age < GRACE_SECONDS || operator_finalizers(resource).is_empty() {
                continue;
            }

            let obstacle = broken_call(resource, definition, broken, &catalog)
                .or_else(|| missing_operator(resource, writers.as_deref()?, age));
            if let Some(obstacle) = obstacle {
                findings.push(stuck_resource(cluster, resource, definition, &obstacle));
                let namespace = resource.namespace().unwrap_or_default();
                let kinds = stuck_kinds.entry(namespace).or_default();
                kinds.insert(definition.name());
            }
        }
    }

    for namespace in manifest.of_kind("", "Namespace") {
        if seconds_terminating(namespace, cluster.now) >= GRACE_SECONDS {
            let kinds = stuck_kinds.remove(namespace.name()).unwrap_or_default();
            findings.extend(stuck_namespace(namespace, kinds, broken));
        }
    }
    findings
}

/// How long ago the object's deletion began. This is 0 if it has not.
fn seconds_terminating(object: &Object, now: i64) -> i64 {
    let since = object.value["metadata"]["deletionTimestamp"].text();
    let since = since.parse::<Timestamp>();
    since.map_or(0, |since| now - since.as_second())
}

fn broken_call<'m>(
    resource: &Object,
    definition: &Object,
    broken: &[Dial<'m>],
    catalog: &Catalog,
) -> Option<Obstacle<'m>> {
    let mut update = catalog.creation(&resource.value, None);
    update.operation = "UPDATE";

    let is_in_the_way = |dial: &&Dial| {
        if dial.kind.is_admission() {
            admission::intercepts(dial.entry, &update) == Match::Yes
        } else {
            dial.object.defined_kind() == definition.defined_kind()
        }
    };
    let dial = broken.iter().find(is_in_the_way)?;
    Some(Obstacle::Broken(dial.object))
}

fn missing_operator<'m>(resource: &Object, writers: &[Writer], age: i64) -> Option<Obstacle<'m>> {
    let able = writers
        .iter()
        .filter(|writer| writer.reaches(resource, resource.namespace()));

    let mut stopped = None;
    for writer in able {
        let workload = writer.workload;
        match (has_ready_pod(workload), writer.right) {
            (true, Right::Named) => return None,
            (true, Right::Blanket) if age < BLANKET_GRACE_SECONDS => return None,
            (false, Right::Named) => {
                let namespace = workload.namespace().unwrap_or_default();
                stopped = Some(format!("{workload} in {namespace}"));
            }
            (_, Right::Blanket) => {}
        }
    }
    Some(Obstacle::NoOperator { stopped })
}

fn has_ready_pod(workload: &Object) -> bool {
    let status = &workload.value["status"];
    ["readyReplicas", "numberReady"]
        .iter()
        .any(|count| status[count].as_u64() > Some(0))
}

fn stuck_resource<'m>(
    cluster: &Cluster,
    resource: &'m Object<'m>,
    definition: &Object,
    obstacle: &Obstacle,
) -> Finding<'m> {
    let (severity, reason, first_step) = match obstacle {
        Obstacle::Broken(configuration) => (
            Severity::Error,
            format!("{configuration} dials a webhook that does not work"),
            format!("Mend {configuration} first, as its own finding says"),
        ),
        Obstacle::NoOperator {
            stopped: Some(operator),
        } => (
            Severity::Warning,
            format!("its operator, {operator}, has no ready pod"),
            format!("Get {operator} running, and it finishes the deletion"),
        ),
        Obstacle::NoOperator { stopped: None } => (
            Severity::Warning,
            "no workload in the cluster has a role that names its API group".to_owned(),
            "Install its operator again, and it finishes the deletion".to_owned(),
        ),
    };

    let place = match resource.namespace() {
        Some(namespace) => format!(" in {namespace}"),
        None => String::new(),
    };
    let finalizers = operator_finalizers(resource).join(", ");
    let message =
        format!("{resource}{place} is stuck Terminating on the finalizer {finalizers}: {reason}");
    let remedy = format!(
        "{first_step}. If the operator is gone for good, this lets the object go, and leaves \
         behind whatever the operator would have cleaned up:\n{}",
        cluster.kubectl.lift_finalizers(resource, definition)
    );

    // The command names one object, so each is a finding of its own.
    Finding::new(RULE, severity, resource, Vec::new(), message).remedy(remedy)
}

/// `stuck_kinds` holds the names of the CRDs of the resources that are stuck in the namespace.
fn stuck_namespace<'m>(
    namespace: &'m Object<'m>,
    stuck_kinds: BTreeSet<&str>,
    broken: &[Dial],
) -> Option<Finding<'m>> {
    let complaints = complaints(namespace);
    let blamed: BTreeSet<_> = broken
        .iter()
        .filter(|dial| complaints.iter().any(|complaint| blames(complaint, dial)))
        .map(|dial| dial.object.to_string())
        .collect();

    let (severity, reason) = if !blamed.is_empty() {
        let blamed = Vec::from_iter(blamed).join(", ");
        let reason = format!("it cannot be emptied while the calls of {blamed} fail");
        (Severity::Error, reason)
    } else if !stuck_kinds.is_empty() {
        let kinds = Vec::from_iter(stuck_kinds).join(", ");
        (Severity::Warning, format!("it holds stuck {kinds}"))
    } else {
        return None;
    };

    let message = format!("{namespace} is stuck Terminating: {reason}");
    let remedy = "Mend those, as their own findings say, and the namespace goes by itself. Leave \
                  its own finalizer alone: without it, the objects stay in etcd.";
    Some(Finding::new(RULE, severity, namespace, Vec::new(), message).remedy(remedy))
}

/// The errors that the namespace controller has met while it emptied the namespace.
fn complaints<'o>(namespace: &'o Object) -> Vec<&'o str> {
    let conditions = namespace.value["status"]["conditions"].items().iter();
    conditions
        .filter(|condition| condition["status"] == "True")
        .filter(|condition| condition["type"].text().ends_with("Failure"))
        .map(|condition| condition["message"].text())
        .collect()
}

/// Whether an error of the apiserver is about the call of `dial`.
fn blames(error: &str, dial: &Dial) -> bool {
    let entry = dial.entry;
    if dial.kind.is_admission() {
        return error.contains(&format!(
            "failed calling webhook \"{}\"",
            entry["name"].text()
        ));
    }

    let group = entry["group"].text();
    match dial.object.defined_kind() {
        Some((_, kind)) => {
            error.contains(&format!("conversion webhook for {group}/"))
                && error.contains(&format!("Kind={kind} "))
        }
        None => error.contains(&format!(" {group}/{}:", entry["version"].text())),
    }
}
