//! Whether the release's own NetworkPolicies would cut a gate's pod off from the apiserver.

use super::Gate;
use crate::k8s::admission::selector_matches;
use crate::k8s::manifest::{Manifest, Needs, Object, View};

pub(super) const NEEDS: Needs = Needs {
    kinds: &["NetworkPolicy"],
    ..Needs::NOTHING
};

/// The policies that restrict egress.
pub(super) struct EgressPolicies<'m>(&'m Manifest<'m>, Vec<&'m Object<'m>>);

impl<'m> EgressPolicies<'m> {
    pub(super) fn new(manifest: &'m Manifest<'m>) -> Self {
        let restricts_egress = |policy: &&Object| match policy.spec()["policyTypes"].items() {
            [] => !policy.spec()["egress"].items().is_empty(),
            _ => policy.spec()["policyTypes"].has_item("Egress"),
        };
        Self(
            manifest,
            manifest
                .of_kind("networking.k8s.io", "NetworkPolicy")
                .filter(restricts_egress)
                .collect(),
        )
    }

    /// The apiserver's address is not known here, so only a rule that allows everything surely lets it through.
    pub(super) fn shut_in(&self, gate: &Gate) -> bool {
        let Self(manifest, policies) = self;
        let mut labels = gate.inherited_labels.clone();
        labels.extend(gate.pod_labels.clone());
        let applies = |policy: &&&Object| {
            manifest.may_be_in(policy, &gate.namespace)
                && selector_matches(&policy.spec()["podSelector"], &labels)
        };
        let applying: Vec<_> = policies.iter().filter(applies).collect();
        let mut rules = applying
            .iter()
            .flat_map(|policy| policy.spec()["egress"].items());
        !applying.is_empty()
            && !rules.any(|rule| rule["to"].items().is_empty() && rule["ports"].items().is_empty())
    }
}
