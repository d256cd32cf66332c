//! The pod that probes: restricted, easy to evict, and able to run wherever the webhook runs.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, LocalObjectReference, NodeAffinity, PodSecurityContext, PodSpec, PodTemplateSpec,
    SeccompProfile, Toleration,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use super::container::container;
use crate::contract::marks::REVISION_ANNOTATION;
use crate::gates::plan::{Gate, Prober};
use crate::k8s::manifest::View;
use crate::settings::Delivery;

const NON_ROOT_ID: i64 = 65532;

/// Two meshes are told by annotation to add no sidecar. The others read the pod's labels.
const ANNOTATIONS: [(&str, &str); 3] = [
    ("linkerd.io/inject", "disabled"),
    ("consul.hashicorp.com/connect-inject", "false"),
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "true"),
];

pub(super) fn template(gate: &Gate) -> PodTemplateSpec {
    let spec = PodSpec {
        service_account_name: Some(gate.support_name()),
        restart_policy: (!gate.spec.sentinel).then(|| "Never".to_owned()),
        termination_grace_period_seconds: Some(1),
        enable_service_links: Some(false),
        host_network: gate.pod.host_network.then_some(true),
        security_context: Some(security_context(gate)),
        containers: vec![container(gate)],
        ..scheduling(gate)
    };

    let mut labels = gate.inherited_labels.clone();
    labels.extend(gate.pod_labels.clone());
    let metadata = ObjectMeta {
        labels: Some(labels),
        annotations: Some(annotations(gate)),
        ..Default::default()
    };

    PodTemplateSpec {
        metadata: Some(metadata),
        spec: Some(spec),
    }
}

/// The user's annotations replace our defaults, but never the revision.
fn annotations(gate: &Gate) -> BTreeMap<String, String> {
    let mut annotations = BTreeMap::new();
    for (key, value) in ANNOTATIONS {
        annotations.insert(key.to_owned(), value.to_owned());
    }
    annotations.extend(gate.pod.annotations.clone());

    // A hook runs for every release. Any other runner runs again only if its pod changes.
    if gate.delivery != Delivery::Hook {
        annotations.insert(REVISION_ANNOTATION.to_owned(), gate.revision.clone());
    }
    annotations
}

fn security_context(gate: &Gate) -> PodSecurityContext {
    let user = workloads_id(gate, "runAsUser").unwrap_or(NON_ROOT_ID);
    let group = workloads_id(gate, "runAsGroup").unwrap_or(user);
    let id = (!gate.pod.omit_uid).then_some(user);

    // The curl image gives its user by name, and the kubelet cannot verify that a name is not root.
    let is_verifiable = id.is_some() || matches!(gate.prober, Prober::Native(_));
    PodSecurityContext {
        run_as_non_root: is_verifiable.then_some(true),
        run_as_user: id,
        run_as_group: id.and(Some(group)),
        seccomp_profile: Some(SeccompProfile {
            type_: "RuntimeDefault".to_owned(),
            localhost_profile: None,
        }),
        ..Default::default()
    }
}

/// The user or the group that the workload runs as, unless that is root.
/// The gate copies it, because a cluster's policy may allow only a range of ids.
fn workloads_id(gate: &Gate, field: &str) -> Option<i64> {
    let pod = gate.workload_pods.first()?;
    let of_container = pod["containers"][0]["securityContext"][field].as_i64();
    let id = of_container.or(pod["securityContext"][field].as_i64())?;
    (id > 0).then_some(id)
}

/// The nodes to which the workload is bound. What it merely prefers does not matter for a short probe.
fn required_nodes(pod: &Value) -> Option<Affinity> {
    let required =
        &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let nodes = NodeAffinity {
        required_during_scheduling_ignored_during_execution: Some(
            serde_json::from_value(required.clone()).ok()?,
        ),
        ..Default::default()
    };
    Some(Affinity {
        node_affinity: Some(nodes),
        ..Default::default()
    })
}

/// An option replaces what would be inherited, except that pull secrets add up. The priority class
/// is never inherited, since the gate's pod would then evict others from a full node.
fn scheduling(gate: &Gate) -> PodSpec {
    let given = &gate.pod;
    let inherited = |field: &'static str| {
        gate.workload_pods
            .iter()
            .flat_map(move |pod| pod[field].items())
    };

    let tolerations = given.tolerations.clone().unwrap_or_else(|| {
        inherited("tolerations")
            .filter_map(|item| serde_json::from_value::<Toleration>(item.clone()).ok())
            .collect()
    });
    let secrets = inherited("imagePullSecrets")
        .filter_map(|item| item["name"].nonempty())
        .chain(given.image_pull_secrets.iter().map(String::as_str))
        .map(|name| LocalObjectReference {
            name: name.to_owned(),
        });

    // Only the first workload chooses the nodes, since two workloads' selectors together might fit none.
    let first = gate.workload_pods.first().copied().unwrap_or(&Value::Null);
    let node_selector = given
        .node_selector
        .clone()
        .unwrap_or_else(|| first["nodeSelector"].labels());
    let priority_class = given.priority_class_name.clone();

    PodSpec {
        tolerations: distinct(tolerations),
        image_pull_secrets: distinct(secrets),
        node_selector: Some(node_selector).filter(|selector| !selector.is_empty()),
        priority_class_name: priority_class.filter(|name| !name.is_empty()),
        affinity: given.affinity.clone().or_else(|| required_nodes(first)),
        ..Default::default()
    }
}

/// The items without repeats, or `None` if there are none, so that the field is left out.
fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    (!kept.is_empty()).then_some(kept)
}
