//! Builds a planned gate's objects, as typed values.

mod annotations;
mod canaries;
mod container;
mod metadata;
mod pod;
mod rbac;
mod runner;
pub(crate) mod script;
mod size;
mod tripwire;

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::networking::v1::{
    NetworkPolicy, NetworkPolicyEgressRule, NetworkPolicyPort, NetworkPolicySpec,
};
use serde_json::{Value, json};

use super::plan::Gate;
use annotations::Part;
use metadata::{metadata, selector};

/// Returns the objects in the order of their creation. The last one runs the probe.
pub(crate) fn objects(gate: &Gate) -> Vec<Value> {
    let gate = &runner::with_own_urls(gate);
    let mut objects = rbac::objects(gate);
    if !gate.spec.proxy_only {
        // It stays empty. A dry run on it is what makes the apiserver call a canary or a twin.
        objects.push(json!(ConfigMap {
            metadata: metadata(gate, &gate.support_name(), Part::Support),
            ..Default::default()
        }));
        objects.extend(canaries::configurations(gate));
    }
    if gate.pod.network_policy {
        objects.push(json!(network_policy(gate)));
    }
    // Helm looks no further than the first workload that is not ready, so this goes before the sentinel.
    if gate.spec.tripwire.is_some() {
        objects.push(json!(tripwire::object(gate)));
    }
    objects.push(runner::object(gate));
    objects
}

/// The policy allows any TCP, because the apiserver's address and port are not known when rendering.
fn network_policy(gate: &Gate) -> NetworkPolicy {
    let tcp = NetworkPolicyPort {
        protocol: Some("TCP".to_owned()),
        ..Default::default()
    };
    let spec = NetworkPolicySpec {
        pod_selector: Some(selector(gate)),
        policy_types: Some(vec!["Egress".to_owned()]),
        egress: Some(vec![NetworkPolicyEgressRule {
            ports: Some(vec![tcp]),
            to: None,
        }]),
        ingress: None,
    };
    NetworkPolicy {
        metadata: metadata(gate, &gate.support_name(), Part::Support),
        spec: Some(spec),
    }
}
