//! The object by which a sentinel tells Helm 3 of a failure.
//!
//! Helm 3 waits until its timeout for a workload that is not ready, but stops at once for one that is
//! gone. So the release gets a ReplicaSet without pods, which the sentinel deletes when it gives up.
//! The sentinel itself stays, with its log.

use k8s_openapi::api::apps::v1::{ReplicaSet, ReplicaSetSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};

use super::annotations::Part;
use super::metadata::metadata;
use super::pod;
use crate::contract::marks::GATE_LABEL;
use crate::contract::names;
use crate::gates::plan::Gate;

pub(super) fn object(gate: &Gate) -> ReplicaSet {
    // With the gate's own label, the sentinel's Deployment would adopt it and then delete it.
    let label = (GATE_LABEL.to_owned(), format!("{}-t", gate.name));
    let relabel = |metadata: &mut ObjectMeta| {
        let labels = metadata.labels.get_or_insert_default();
        labels.extend([label.clone()]);
    };

    let mut metadata = metadata(gate, &names::tripwire(&gate.name), Part::Tripwire);
    relabel(&mut metadata);

    // No pod is ever made of it. It is the sentinel's, so that it passes the same policies.
    let mut template = pod::template(gate);
    relabel(template.metadata.get_or_insert_default());
    for container in &mut template.spec.get_or_insert_default().containers {
        (container.command, container.args, container.env) = (None, None, None);
    }

    let spec = ReplicaSetSpec {
        replicas: Some(0),
        selector: LabelSelector {
            match_labels: Some([label].into()),
            match_expressions: None,
        },
        template: Some(template),
        min_ready_seconds: None,
    };
    ReplicaSet {
        metadata,
        spec: Some(spec),
        status: None,
    }
}
