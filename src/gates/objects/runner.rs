//! The object that runs the probe: a Job, or a sentinel that turns Ready when the probe passes.

use k8s_openapi::Resource;
use k8s_openapi::api::apps::v1::{
    Deployment, DeploymentSpec, DeploymentStrategy, ReplicaSet, ReplicaSetSpec, StatefulSet,
    StatefulSetSpec,
};
use k8s_openapi::api::batch::v1::{
    Job, JobSpec, PodFailurePolicy, PodFailurePolicyOnExitCodesRequirement,
    PodFailurePolicyOnPodConditionsPattern, PodFailurePolicyRule,
};
use serde_json::{Value, json};

use super::annotations::Part;
use super::container::deadline_seconds;
use super::metadata::{metadata, selector};
use super::pod;
use crate::contract::marks::REVISION_ANNOTATION;
use crate::contract::{names, patch};
use crate::gates::plan::{Gate, Runner};
use crate::settings::Delivery;
use crate::syntax::url::url_segment;

/// A Job that is kept for its log is no part of the release, so no uninstall removes it.
const JOB_LIFETIME_SECONDS: i32 = 24 * 60 * 60;

/// A container exits with these after SIGKILL and SIGTERM.
const STOPPED_FROM_OUTSIDE: [i32; 2] = [137, 143];

pub(super) fn object(gate: &Gate) -> Value {
    match gate.runner {
        Runner::Job => json!(job(gate)),
        Runner::Deployment => json!(deployment(gate)),
        Runner::StatefulSet => json!(stateful_set(gate)),
        Runner::ReplicaSet => json!(replica_set(gate)),
    }
}

/// A copy of the gate whose spec holds two URLs for its pod: that of its HelmRelease, and that of
/// the `scale` subresource through which a sentinel scales itself to zero.
pub(super) fn with_own_urls<'m>(gate: &Gate<'m>) -> Gate<'m> {
    let mut gate = gate.clone();
    if let Some(release) = &gate.release {
        let namespace = url_segment(release.namespace.as_ref().unwrap_or(&gate.namespace));
        let name = url_segment(&release.name);
        gate.spec.release = Some(format!(
            "/apis/{}/v2/namespaces/{namespace}/helmreleases/{name}",
            patch::GROUP
        ));
    }

    if let Some((plural, name)) = scaled(&gate) {
        let namespace = url_segment(&gate.namespace);
        gate.spec.scale = Some(format!(
            "/apis/apps/v1/namespaces/{namespace}/{plural}/{name}/scale"
        ));
    }
    gate
}

/// The resource and the name of a sentinel that scales itself to zero.
pub(super) fn scaled(gate: &Gate) -> Option<(&'static str, String)> {
    if !gate.scales_down() {
        return None;
    }

    match gate.runner {
        Runner::Job => None,
        Runner::Deployment => Some((Deployment::URL_PATH_SEGMENT, gate.name.clone())),
        Runner::StatefulSet => Some((StatefulSet::URL_PATH_SEGMENT, gate.name.clone())),
        Runner::ReplicaSet => {
            let name = format!("{}-{}", gate.name, replica_set_version(gate));
            Some((ReplicaSet::URL_PATH_SEGMENT, name))
        }
    }
}

/// A digest of the pod, for the ReplicaSet's name. The scale URL is left out, because it holds that name.
fn replica_set_version(gate: &Gate) -> String {
    let mut unscaled = gate.clone();
    unscaled.spec.scale = None;
    version_of(json!(pod::template(&unscaled)))
}

/// A short digest of `spec`, for the name of an object that cannot be changed in place.
fn version_of(spec: Value) -> String {
    names::short(names::digest(&spec.to_string()))
}

fn job(gate: &Gate) -> Job {
    let spec = JobSpec {
        // The probe retries by itself, within its limit.
        backoff_limit: Some(0),
        pod_failure_policy: Some(only_a_verdict_counts()),
        active_deadline_seconds: Some(deadline_seconds(gate).into()),
        ttl_seconds_after_finished: Some(gate.job_lifetime_seconds.unwrap_or(JOB_LIFETIME_SECONDS)),
        template: pod::template(gate),
        ..Default::default()
    };

    // An ordinary Job cannot be changed, so each version of it needs a name of its own.
    let name = if gate.delivery == Delivery::Job || gate.host.may_be_helm3 {
        format!("{}-{}", gate.position.name, version_of(json!(spec)))
    } else {
        gate.position.name.clone()
    };

    Job {
        metadata: metadata(gate, &name, Part::Runner),
        spec: Some(spec),
        status: None,
    }
}

/// A pod that is evicted, preempted or deleted is replaced. The first rule that matches decides.
fn only_a_verdict_counts() -> PodFailurePolicy {
    let count_other_exits = PodFailurePolicyRule {
        action: "Count".to_owned(),
        on_exit_codes: Some(PodFailurePolicyOnExitCodesRequirement {
            container_name: None,
            operator: "NotIn".to_owned(),
            values: STOPPED_FROM_OUTSIDE.into(),
        }),
        on_pod_conditions: None,
    };

    // Every pod has the condition PodScheduled. So the last rule catches all that is left: a pod
    // that was killed or deleted, even before it started.
    let rules = vec![
        ignore_condition("DisruptionTarget", &["True"]),
        count_other_exits,
        ignore_condition("PodScheduled", &["True", "False"]),
    ];
    PodFailurePolicy { rules }
}

/// A rule by which a failed pod does not count if its condition `name` has one of `statuses`.
fn ignore_condition(name: &str, statuses: &[&str]) -> PodFailurePolicyRule {
    let patterns: Vec<PodFailurePolicyOnPodConditionsPattern> = statuses
        .iter()
        .map(|status| json!({"type": name, "status": status}))
        .flat_map(serde_json::from_value)
        .collect();

    PodFailurePolicyRule {
        action: "Ignore".to_owned(),
        on_pod_conditions: Some(patterns),
        on_exit_codes: None,
    }
}

fn deployment(gate: &Gate) -> Deployment {
    let spec = DeploymentSpec {
        replicas: Some(1),
        revision_history_limit: Some(0),
        progress_deadline_seconds: Some(deadline_seconds(gate)),
        // A rolling update keeps the old pod, whose old pass a rollback would take for a new one.
        strategy: Some(DeploymentStrategy {
            type_: Some("Recreate".to_owned()),
            rolling_update: None,
        }),
        selector: selector(gate),
        template: pod::template(gate),
        ..Default::default()
    };

    Deployment {
        metadata: metadata(gate, &gate.name, Part::Runner),
        spec: Some(spec),
        status: None,
    }
}

fn stateful_set(gate: &Gate) -> StatefulSet {
    let spec = StatefulSetSpec {
        replicas: Some(1),
        revision_history_limit: Some(0),
        // Under the default policy, a pod that never turned Ready is never replaced.
        pod_management_policy: Some("Parallel".to_owned()),
        service_name: gate.name.clone().into(),
        selector: selector(gate),
        template: pod::template(gate),
        ..Default::default()
    };

    StatefulSet {
        metadata: metadata(gate, &gate.name, Part::Runner),
        spec: Some(spec),
        status: None,
    }
}

/// A ReplicaSet never replaces its pod, so each version has its own name and selects only its own pod.
fn replica_set(gate: &Gate) -> ReplicaSet {
    let mut template = pod::template(gate);
    let mut selector = selector(gate);
    let version = replica_set_version(gate);
    for labels in [
        &mut template.metadata.get_or_insert_default().labels,
        &mut selector.match_labels,
    ] {
        labels
            .get_or_insert_default()
            .insert(REVISION_ANNOTATION.to_owned(), version.clone());
    }

    let spec = ReplicaSetSpec {
        replicas: Some(1),
        selector,
        template: Some(template),
        min_ready_seconds: None,
    };
    let name = format!("{}-{version}", gate.name);
    ReplicaSet {
        metadata: metadata(gate, &name, Part::Runner),
        spec: Some(spec),
        status: None,
    }
}
