//! Whether the release's own NetworkPolicies would cut a gate's pod off from the apiserver.

use super::Gate;
use crate::k8s::admission::selector_matches;
use crate::k8s::manifest::{Manifest, Needs, Object, View};

pub(super) const NEEDS: Needs = Needs {
    kinds: &["NetworkPolicy"],
    ..Needs::NOTHING
};

/// The policies that restrict egress.
pub(super) struct EgressPolicies<'m> {
    manifest: &'m Manifest<'m>,
    policies: Vec<&'m Object<'m>>,
}

impl<'m> EgressPolicies<'m> {
    pub(super) fn new(manifest: &'m Manifest<'m>) -> Self {
        let policies = manifest
            .of_kind("networking.k8s.io", "NetworkPolicy")
            .filter(|policy| restricts_egress(policy))
            .collect();
        Self { manifest, policies }
    }

    /// Whether the policies select the gate's pod, and may keep it from the apiserver.
    ///
    /// The apiserver's address is not known here, so only a rule that allows everything surely lets the pod through.
    pub(super) fn shut_in(&self, gate: &Gate) -> bool {
        let mut labels = gate.inherited_labels.clone();
        labels.extend(gate.pod_labels.clone());

        let mut is_selected = false;
        for policy in &self.policies {
            let applies = self.manifest.may_be_in(policy, &gate.namespace)
                && selector_matches(&policy.spec()["podSelector"], &labels);
            if !applies {
                continue;
            }
            if policy.spec()["egress"]
                .items()
                .iter()
                .any(allows_everything)
            {
                return false;
            }
            is_selected = true;
        }
        is_selected
    }
}

/// Without `policyTypes`, Kubernetes restricts egress only if the policy has egress rules.
fn restricts_egress(policy: &Object) -> bool {
    let types = &policy.spec()["policyTypes"];
    if types.items().is_empty() {
        !policy.spec()["egress"].items().is_empty()
    } else {
        types.has_item("Egress")
    }
}

fn allows_everything(rule: &serde_json::Value) -> bool {
    rule["to"].items().is_empty() && rule["ports"].items().is_empty()
}
