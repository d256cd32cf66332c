//! The ways in which a gate makes a failure known, beside its log and the event on the Service.

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};

use super::gate::{Gate, Runner};
use super::guards::Guards;
use crate::contract::names;
use crate::contract::spec::{Informed, Tripwire};
use crate::syntax::url::url_segment;

/// Each takes an object and a right. So it is left out where a webhook of the release could refuse that object.
pub(super) fn add(gate: &mut Gate, informed: Option<&Informed>, guards: &Guards) {
    gate.spec.quiet = gate.host.prints_hook_log && gate.runs_as_hook();
    if gate.spec.proxy_only {
        return;
    }

    if let Some(informed) = informed
        && may_inform(gate, &informed.namespace, guards)
    {
        gate.spec.informed = Some(informed.clone());
    }

    if wants_tripwire(gate) && guards.lets_pass::<ReplicaSet>(gate, &gate.namespace) {
        let (namespace, name) = (url_segment(&gate.namespace), names::tripwire(&gate.name));
        gate.spec.tripwire = Some(Tripwire {
            url: format!("/apis/apps/v1/namespaces/{namespace}/replicasets/{name}"),
            revision: gate.revision.clone(),
        });
    }
}

fn may_inform(gate: &Gate, namespace: &str, guards: &Guards) -> bool {
    namespace == gate.namespace
        || guards.lets_pass::<Role>(gate, namespace)
            && guards.lets_pass::<RoleBinding>(gate, namespace)
}

fn wants_tripwire(gate: &Gate) -> bool {
    // The operator's Deployment could adopt a ReplicaSet that has the operator's own label as its exemption.
    let may_be_adopted = !gate.exemption.is_empty();

    gate.host.stops_at_missing_workload
        && gate.runner != Runner::Job
        && !gate.spec.warn_only
        && !may_be_adopted
}
