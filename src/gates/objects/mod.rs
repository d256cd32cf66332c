//! Builds a planned gate's objects, as typed values.

mod annotations;
mod pod;
mod rbac;
mod script;

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy};
use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyEgressRule, NetworkPolicyPort, NetworkPolicySpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use serde_json::{Value, json};

use crate::contract::canary;
use crate::contract::names;
use crate::gates::plan::Gate;
use crate::k8s::manifest::GATE_LABEL;
use crate::settings::{Config, Delivery};
use annotations::Role;

/// Time for scheduling and the image pull. The probe should end first: a Job that runs out of time
/// loses its pod, and the log with it.
const START_ALLOWANCE_SECONDS: u64 = 600;

/// In the order of their creation.
pub fn objects(gate: &Gate, config: &Config) -> Vec<Value> {
    objects_for(gate, config, false)
}

/// Only the Helm program itself may be asked to print a hook's log: helm-controller crashes on it.
pub(crate) fn objects_for(gate: &Gate, config: &Config, prints_hook_log: bool) -> Vec<Value> {
    let builder = Builder { gate, config, prints_hook_log };
    let mut objects = rbac::objects(&builder);
    if !config.proxy_only {
        let username = format!("system:serviceaccount:{}:{}", gate.namespace, gate.name);
        objects.push(json!(canary::configuration(builder.cluster_metadata(&gate.name), &username, &gate.spec.targets)));
    }
    if config.network_policy {
        objects.push(json!(builder.network_policy()));
    }
    objects.push(match gate.delivery {
        Delivery::Sentinel => json!(builder.sentinel()),
        Delivery::Hook | Delivery::Job => json!(builder.job()),
    });
    objects
}

struct Builder<'a> {
    gate: &'a Gate<'a>,
    config: &'a Config,
    prints_hook_log: bool,
}

impl Builder<'_> {
    fn metadata(&self, name: &str, role: Role) -> ObjectMeta {
        ObjectMeta {
            name: Some(name.to_owned()),
            namespace: Some(self.gate.namespace.clone()),
            labels: Some(self.gate.labels(self.config)),
            annotations: Some(annotations::of(self, role)).filter(|map| !map.is_empty()),
            ..Default::default()
        }
    }

    fn support_metadata(&self) -> ObjectMeta {
        self.metadata(&self.gate.name, Role::Support)
    }

    fn cluster_metadata(&self, name: &str) -> ObjectMeta {
        ObjectMeta { namespace: None, ..self.metadata(name, Role::Support) }
    }

    fn selector(&self) -> LabelSelector {
        LabelSelector {
            match_labels: Some([(GATE_LABEL.to_owned(), self.gate.name.clone())].into()),
            ..Default::default()
        }
    }

    fn deadline_seconds(&self) -> u64 {
        self.config.timeout.seconds + START_ALLOWANCE_SECONDS
    }

    fn job(&self) -> Job {
        let spec = JobSpec {
            // The probe retries by itself, within its limit.
            backoff_limit: Some(0),
            active_deadline_seconds: Some(self.deadline_seconds() as i64),
            ttl_seconds_after_finished: self.gate.job_lifetime_seconds,
            template: pod::template(self),
            ..Default::default()
        };
        let mut name = self.gate.position.name.clone();
        if self.gate.delivery == Delivery::Job {
            // A Job is immutable, so the options are in its name along with the release.
            name = format!("{name}-{}", names::short(names::digest(&json!(spec).to_string())));
        }
        Job { metadata: self.metadata(&name, Role::Runner), spec: Some(spec), status: None }
    }

    fn sentinel(&self) -> Deployment {
        let spec = DeploymentSpec {
            replicas: Some(1),
            revision_history_limit: Some(0),
            progress_deadline_seconds: Some(self.deadline_seconds() as i32),
            // A rolling update keeps the old pod, whose old pass a rollback would take for a new one.
            strategy: Some(DeploymentStrategy { type_: Some("Recreate".to_owned()), rolling_update: None }),
            selector: self.selector(),
            template: pod::template(self),
            ..Default::default()
        };
        Deployment { metadata: self.metadata(&self.gate.name, Role::Runner), spec: Some(spec), status: None }
    }

    /// Any TCP: neither the apiserver's address nor its port is known when rendering.
    fn network_policy(&self) -> NetworkPolicy {
        let tcp = NetworkPolicyPort { protocol: Some("TCP".to_owned()), ..Default::default() };
        let spec = NetworkPolicySpec {
            pod_selector: Some(self.selector()),
            policy_types: Some(vec!["Egress".to_owned()]),
            egress: Some(vec![NetworkPolicyEgressRule { ports: Some(vec![tcp]), to: None }]),
            ingress: None,
        };
        NetworkPolicy { metadata: self.support_metadata(), spec: Some(spec) }
    }
}
