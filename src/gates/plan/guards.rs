//! Keeps a gate's objects out of the way of the release's own fail-closed webhooks.
//!
//! While such a webhook is broken it refuses every write that it guards. A write to one of our objects
//! would then block the upgrade that mends it, a rollback, or an uninstall.

use k8s_openapi::Resource;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, ServiceAccount};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use serde_json::json;

use super::sequence::is_among;
use super::{Gate, Runner};
use crate::contract::spec::Target;
use crate::k8s::admission::{self, Catalog, Match, Request, RuleIndex};
use crate::k8s::manifest::{Address, Dial, Labels, Manifest, Needs, Object, View};
use crate::syntax::json::selects;

/// [`Guards`] compares our bindings with the chart's, and our pod's labels with its Services.
pub(super) const NEEDS: Needs = Needs {
    kinds: &["ClusterRoleBinding", "Service"],
    ..Needs::NOTHING
};

#[derive(Clone, Copy)]
struct Kind {
    api_version: &'static str,
    name: &'static str,
}

const fn kind<R: Resource>() -> Kind {
    Kind {
        api_version: R::API_VERSION,
        name: R::KIND,
    }
}

const WRITES: [&str; 3] = ["CREATE", "UPDATE", "DELETE"];
const CREATION: [&str; 1] = ["CREATE"];
const CHANGES: [&str; 2] = ["UPDATE", "DELETE"];

const OWN_KINDS: [Kind; 12] = [
    kind::<Job>(),
    kind::<Deployment>(),
    kind::<StatefulSet>(),
    kind::<ReplicaSet>(),
    kind::<Pod>(),
    kind::<ServiceAccount>(),
    kind::<ConfigMap>(),
    kind::<Role>(),
    kind::<RoleBinding>(),
    kind::<ClusterRole>(),
    kind::<ClusterRoleBinding>(),
    kind::<NetworkPolicy>(),
];

impl Runner {
    fn kind(self) -> Kind {
        match self {
            Self::Job => kind::<Job>(),
            Self::Deployment => kind::<Deployment>(),
            Self::StatefulSet => kind::<StatefulSet>(),
            Self::ReplicaSet => kind::<ReplicaSet>(),
        }
    }
}

/// The release's webhooks that refuse writes while they are broken.
pub(super) struct Guards<'a, 'm> {
    manifest: &'m Manifest<'m>,
    catalog: &'a Catalog<'m>,
    webhooks: RuleIndex<'m, Dial<'m>>,
}

impl<'a, 'm> Guards<'a, 'm> {
    pub(super) fn new(manifest: &'m Manifest<'m>, catalog: &'a Catalog<'m>) -> Self {
        let dials = manifest
            .objects()
            .filter(|object| object.is_installed())
            .flat_map(Object::dials);
        let blocking = dials.filter(Dial::blocks_when_broken);
        Self {
            manifest,
            catalog,
            webhooks: RuleIndex::new(blocking.map(|dial| (dial.entry, dial))),
        }
    }

    /// Builds `gate` from kinds of object that the webhooks do not intercept, as far as there is a choice.
    /// Returns notes for the user on what that costs, and on what is still intercepted.
    pub(super) fn evade(&self, gate: &mut Gate<'m>) -> Vec<String> {
        let labels = gate.exempt_labels();
        let namespace = gate.namespace.clone();
        let guards =
            |kind: Kind, operations: &[&str]| self.guards(kind, operations, &namespace, &labels);
        let is_free = |kind: Kind| guards(kind, &WRITES).is_empty();

        if gate.runner != Runner::Job {
            gate.runner = sentinel_kinds(gate)
                .into_iter()
                .find(|runner| is_free(runner.kind()))
                .unwrap_or(Runner::Deployment);
        }

        let mut notes = Vec::new();
        gate.has_local_role = !is_free(kind::<ClusterRole>()) && is_free(kind::<Role>());
        if gate.has_local_role && !gate.spec.strict && !self.guards_the_charts_bindings(&namespace)
        {
            // Without a ClusterRole the gate can read no configuration. It then relies on its twins alone.
            for target in &mut gate.spec.targets {
                target.configurations.clear();
                target.listed = None;
                target.registers = false;
            }
            notes.push(format!(
                "a webhook guards ClusterRoles, so the gate in {namespace} has none, and tests only a CA that the \
                 chart holds or asks an injector for: --strict has it read the live one"
            ));
        }

        // A hook is made and removed only once the release's own objects are in place.
        let mut kinds = Vec::new();
        if !gate.runs_as_hook() {
            kinds.push(gate.runner.kind());
        }
        kinds.extend(support_kinds(gate));

        gate.intercepted_by = kinds
            .iter()
            .flat_map(|&kind| guards(kind, &CREATION))
            .filter(|(_, answer)| *answer == Match::Yes)
            .map(|(dial, _)| dial.object)
            .min_by_key(|configuration| configuration.document.span.start);

        let first_guarded = kinds.iter().find_map(|&kind| {
            let (dial, _) = *guards(kind, &CHANGES).first()?;
            Some((kind.name, dial))
        });
        if let Some((kind, dial)) = first_guarded {
            notes.push(format!(
                "while the {dial} is broken, it may refuse changes to the gate's {kind}: \
                 exempt objects with the label webhook-gate/gate from it"
            ));
        }
        notes
    }

    /// The Services of the webhooks that surely intercept the creation of one of the gate's hooks.
    pub(super) fn in_the_way_of_hooks(&self, gate: &Gate) -> Vec<Address> {
        let mut hooks = Vec::new();
        if gate.support_is_hook {
            hooks.extend(support_kinds(gate));
        }
        hooks.push(kind::<Job>());

        let labels = gate.exempt_labels();
        hooks
            .into_iter()
            .flat_map(|kind| self.guards(kind, &CREATION, &gate.namespace, &labels))
            .filter(|(dial, answer)| {
                *answer == Match::Yes && !is_among(dial.object, &gate.runs_before)
            })
            .filter_map(|(dial, _)| dial.address())
            .collect()
    }

    /// Whether no webhook of the release would stand in the way of such an object of the gate's.
    pub(super) fn lets_pass<R: Resource>(&self, gate: &Gate, namespace: &str) -> bool {
        self.guards(kind::<R>(), &WRITES, namespace, &gate.exempt_labels())
            .is_empty()
    }

    /// The webhooks that may intercept one of `operations` on such an object.
    fn guards(
        &self,
        kind: Kind,
        operations: &[&str],
        namespace: &str,
        labels: &Labels,
    ) -> Vec<(&Dial<'m>, Match)> {
        let object = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"labels": labels}});
        let mut creation = self.catalog.creation(&object, Some(namespace));
        // A namespace that the stream does not show most likely has no labels of its own.
        creation.namespace_labels.get_or_insert_default();

        let answer = |dial: &Dial| {
            let requests = operations.iter().map(|&operation| Request {
                operation,
                ..creation.clone()
            });
            requests
                .map(|request| admission::intercepts(dial.entry, &request))
                .max()
                .unwrap_or(Match::No)
        };

        let answers = self
            .webhooks
            .candidates(&creation)
            .map(|dial| (dial, answer(dial)));
        answers.filter(|(_, answer)| *answer != Match::No).collect()
    }

    /// Gives the gate's objects the labels that a webhook's own `objectSelector` exempts.
    pub(super) fn exempt(&self, gate: &mut Gate) {
        for kind in OWN_KINDS {
            for (dial, _) in self.guards(kind, &WRITES, &gate.namespace, &gate.exempt_labels()) {
                let requirements = dial.entry["objectSelector"]["matchExpressions"].items();
                let label = requirements
                    .iter()
                    .filter_map(exempting_label)
                    .find(|(key, _)| !gate.labels.contains_key(key));
                gate.exemption.extend(label);
            }
        }

        // The pod gets these labels only if no Service or workload of the chart would then select it.
        let pod_labels: Labels = gate
            .exemption
            .clone()
            .into_iter()
            .chain(gate.pod_labels.clone())
            .collect();
        let claims_pod = |object: &Object| selects_pod(object, &pod_labels);
        if !gate.exemption.is_empty() && !self.manifest.objects().any(claims_pod) {
            gate.pod_labels = pod_labels;
        }
    }

    /// Whether a webhook guards one of the chart's own ClusterRoleBindings. If so, ours adds no new risk.
    fn guards_the_charts_bindings(&self, namespace: &str) -> bool {
        let kind = kind::<ClusterRoleBinding>();
        let mut bindings = self.manifest.of_kind(ClusterRoleBinding::GROUP, kind.name);
        bindings.any(|binding| {
            !self
                .guards(kind, &WRITES, namespace, &binding.labels())
                .is_empty()
        })
    }
}

/// The label that makes an object fail this requirement of a selector, if a label can.
fn exempting_label(requirement: &serde_json::Value) -> Option<(String, String)> {
    let value = match requirement["operator"].text() {
        "DoesNotExist" => "true".to_owned(),
        "NotIn" => requirement["values"][0].scalar()?,
        _ => return None,
    };
    Some((requirement["key"].nonempty()?.to_owned(), value))
}

/// Whether `object` is a workload or a Service that selects a pod with these labels.
fn selects_pod(object: &Object, pod_labels: &Labels) -> bool {
    let selector = if object.pod().is_some() {
        &object.spec()["selector"]["matchLabels"]
    } else if object.is("", "Service") {
        &object.spec()["selector"]
    } else {
        return false;
    };
    selects(&selector.labels(), pod_labels)
}

/// The kinds of the gate's objects, without its runner and its canary.
fn support_kinds(gate: &Gate) -> Vec<Kind> {
    let spec = &gate.spec;
    let reads_configurations =
        !spec.proxy_only && spec.targets.iter().any(Target::reads_configurations);

    let mut kinds = vec![kind::<ServiceAccount>(), kind::<RoleBinding>()];
    if !spec.proxy_only {
        kinds.push(kind::<ConfigMap>());
    }
    if gate.has_local_role {
        kinds.push(kind::<Role>());
    }
    if !gate.has_local_role || reads_configurations {
        kinds.push(kind::<ClusterRole>());
    }
    if reads_configurations {
        kinds.push(kind::<ClusterRoleBinding>());
    }
    if gate.pod.network_policy {
        kinds.push(kind::<NetworkPolicy>());
    }
    kinds
}

/// The kinds that can be a sentinel, the best first.
fn sentinel_kinds(gate: &Gate) -> Vec<Runner> {
    let mut kinds = vec![Runner::Deployment, Runner::StatefulSet];
    // The operator's Deployment could adopt a ReplicaSet that has the operator's own label as its exemption.
    if !gate.exemption.is_empty() {
        return kinds;
    }

    if !gate.host.passes_empty_replica_set {
        kinds.push(Runner::ReplicaSet);
    } else if gate.spec.warn_only {
        // This host passes a ReplicaSet even if its pod is refused. Only `--warn-only` wants that.
        kinds.insert(0, Runner::ReplicaSet);
    }
    kinds
}
