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

/// An `apiVersion` and a `kind`.
type Kind = (&'static str, &'static str);

const fn kind<R: Resource>() -> Kind {
    (R::API_VERSION, R::KIND)
}

const WRITES: [&str; 3] = ["CREATE", "UPDATE", "DELETE"];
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

    /// Gives `gate` the kinds of object that the webhooks pass over. Returns notes on what is left.
    pub(super) fn evade(&self, gate: &mut Gate<'m>) -> Vec<String> {
        let labels = gate.exempt_labels();
        let namespace = gate.namespace.clone();
        let guards =
            |kind: Kind, operations: &[&str]| self.guards(kind, operations, &namespace, &labels);
        let is_free = |kind: Kind| guards(kind, &WRITES).is_empty();
        if gate.runner != Runner::Job {
            gate.runner = sentinel_kinds(gate)
                .find(|it| is_free(it.kind()))
                .unwrap_or(Runner::Deployment);
        }
        gate.has_local_role = !is_free(kind::<ClusterRole>()) && is_free(kind::<Role>());
        let mut notes = Vec::new();
        if gate.has_local_role && !gate.spec.strict && !self.guards_the_charts_bindings(&namespace)
        {
            // Without a ClusterRole the gate can read no configuration. Its twins then stand alone.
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
        let runner = (!gate.runs_as_hook()).then_some(gate.runner.kind());
        let kinds: Vec<_> = runner.into_iter().chain(support_kinds(gate)).collect();
        let surely_creating = kinds
            .iter()
            .flat_map(|&kind| guards(kind, &WRITES[..1]))
            .filter(|it| it.1 == Match::Yes);
        gate.intercepted_by = surely_creating
            .map(|(dial, _)| dial.object)
            .min_by_key(|it| it.document.span.start);
        if let Some((kind, dial)) = kinds
            .iter()
            .find_map(|&it| Some((it.1, guards(it, &WRITES[1..]).first()?.0)))
        {
            notes.push(format!(
                "while the {dial} is broken, it may refuse changes to the gate's {kind}: \
                 exempt objects with the label webhook-gate/gate from it"
            ));
        }
        notes
    }

    /// The Services of the webhooks that surely intercept the creation of one of the gate's hooks.
    pub(super) fn in_the_way_of_hooks(&self, gate: &Gate) -> Vec<Address> {
        let labels = gate.exempt_labels();
        let support = support_kinds(gate)
            .into_iter()
            .filter(|_| gate.support_is_hook);
        let guards = support
            .chain([kind::<Job>()])
            .flat_map(|kind| self.guards(kind, &WRITES[..1], &gate.namespace, &labels));
        guards
            .filter(|(dial, answer)| {
                *answer == Match::Yes && !is_among(dial.object, &gate.runs_before)
            })
            .filter_map(|(dial, _)| dial.address())
            .collect()
    }

    /// Whether no webhook of the release would stand in the way of the gate's NetworkPolicy.
    pub(super) fn lets_policy_pass(&self, gate: &Gate) -> bool {
        let labels = gate.exempt_labels();
        self.guards(kind::<NetworkPolicy>(), &WRITES, &gate.namespace, &labels)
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
        let object = json!({"apiVersion": kind.0, "kind": kind.1, "metadata": {"labels": labels}});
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

    /// Takes the way out that a webhook's own `objectSelector` offers.
    pub(super) fn exempt(&self, gate: &mut Gate) {
        for kind in OWN_KINDS {
            for (dial, _) in self.guards(kind, &WRITES, &gate.namespace, &gate.exempt_labels()) {
                let requirements = dial.entry["objectSelector"]["matchExpressions"]
                    .items()
                    .iter();
                let mut ways_out = requirements.filter_map(|requirement| {
                    let value = match requirement["operator"].text() {
                        "DoesNotExist" => "true".to_owned(),
                        "NotIn" => requirement["values"][0].scalar()?,
                        _ => return None,
                    };
                    Some((requirement["key"].nonempty()?.to_owned(), value))
                });
                gate.exemption
                    .extend(ways_out.find(|(key, _)| !gate.labels.contains_key(key)));
            }
        }
        // The label may be the operator's own, and a pod that has it would pass for one of the operator's.
        let pod_labels: Labels = gate
            .exemption
            .clone()
            .into_iter()
            .chain(gate.pod_labels.clone())
            .collect();
        let claims_pod = |object: &Object| {
            let selector = &object.spec()["selector"];
            let selector = if object.pod().is_some() {
                &selector["matchLabels"]
            } else {
                selector
            };
            (object.pod().is_some() || object.is("", "Service"))
                && selects(&selector.labels(), &pod_labels)
        };
        if !gate.exemption.is_empty() && !self.manifest.objects().any(claims_pod) {
            gate.pod_labels = pod_labels;
        }
    }

    /// Where it does, our ClusterRoleBinding blocks nothing that the chart's own does not.
    fn guards_the_charts_bindings(&self, namespace: &str) -> bool {
        let kind = kind::<ClusterRoleBinding>();
        let mut bindings = self.manifest.of_kind(ClusterRoleBinding::GROUP, kind.1);
        bindings.any(|binding| {
            !self
                .guards(kind, &WRITES, namespace, &binding.labels())
                .is_empty()
        })
    }
}

/// The kinds of the gate's objects, without its runner and its canary.
fn support_kinds(gate: &Gate) -> Vec<Kind> {
    let spec = &gate.spec;
    let reads_configurations =
        !spec.proxy_only && spec.targets.iter().any(Target::reads_configurations);
    let optional = [
        (!spec.proxy_only, kind::<ConfigMap>()),
        (gate.has_local_role, kind::<Role>()),
        (
            !gate.has_local_role || reads_configurations,
            kind::<ClusterRole>(),
        ),
        (reads_configurations, kind::<ClusterRoleBinding>()),
        (gate.pod.network_policy, kind::<NetworkPolicy>()),
    ];
    let present = optional
        .into_iter()
        .filter_map(|(is_present, kind)| is_present.then_some(kind));
    [kind::<ServiceAccount>(), kind::<RoleBinding>()]
        .into_iter()
        .chain(present)
        .collect()
}

/// The kinds that can be a sentinel, the best first.
fn sentinel_kinds(gate: &Gate) -> impl Iterator<Item = Runner> + use<> {
    // The operator's Deployment could adopt a ReplicaSet that has the operator's own label as its exemption.
    let replica_set = gate.exemption.is_empty().then_some(Runner::ReplicaSet);
    // Some hosts pass a ReplicaSet whose pod is refused, which is right with `--warn-only` alone.
    let is_lenient = gate.host.passes_empty_replica_set;
    let first = replica_set.filter(|_| is_lenient && gate.spec.warn_only);
    first
        .into_iter()
        .chain([Runner::Deployment, Runner::StatefulSet])
        .chain(replica_set.filter(|_| !is_lenient))
}
