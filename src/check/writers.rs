//! Which workloads may write a custom resource, and so may lift its finalizers.

use std::collections::HashMap;

use serde_json::Value;

use crate::k8s::admission::selector_matches;
use crate::k8s::manifest::{Manifest, Object, View};

pub(super) const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Right {
    /// A rule for every API group grants it, as cluster-admin does.
    Blanket,
    /// A rule names the resource's group, which marks the workload as its operator.
    Named,
}

pub(super) struct Writer<'m> {
    pub workload: &'m Object<'m>,
    pub right: Right,
    /// The one namespace in which it has the right, if a RoleBinding grants it.
    namespace: Option<&'m str>,
    /// The only objects that it may write. If there is none, it may write all.
    names: &'m [Value],
}

impl Writer<'_> {
    /// Whether the right covers `object`, which is in `namespace` if that is known.
    pub(super) fn reaches(&self, object: &Object, namespace: Option<&str>) -> bool {
        let is_named = self.names.iter().any(|name| name == object.name());
        may_be_same(self.namespace, namespace) && (self.names.is_empty() || is_named)
    }
}

/// The rules of one role, with the workloads that one binding gives them to.
struct Grant<'m> {
    rules: Vec<&'m Value>,
    is_cluster_admin: bool,
    namespace: Option<&'m str>,
    workloads: Vec<&'m Object<'m>>,
}

/// What the bindings grant to the long-running workloads. Hooks are left out, since they do not stay.
pub(super) struct Writers<'m>(Vec<Grant<'m>>);

impl<'m> Writers<'m> {
    pub(super) fn new(manifest: &'m Manifest<'m>) -> Self {
        let accounts = Accounts::new(manifest);
        let cluster_bindings = manifest.of_kind(RBAC, "ClusterRoleBinding");
        let bindings = cluster_bindings.chain(manifest.of_kind(RBAC, "RoleBinding"));

        let mut grants = Vec::new();
        for binding in bindings.filter(|binding| !binding.is_any_hook()) {
            let namespace = match binding.kind() {
                "RoleBinding" => manifest.namespace_of(binding),
                _ => None,
            };
            let subjects = binding.value["subjects"].items().iter();
            let workloads: Vec<_> = subjects
                .flat_map(|subject| accounts.running_as(subject, namespace))
                .collect();
            if workloads.is_empty() {
                continue;
            }

            let role = &binding.value["roleRef"];
            grants.push(Grant {
                rules: rules_of(role, namespace, manifest),
                is_cluster_admin: role["name"] == "cluster-admin",
                namespace,
                workloads,
            });
        }
        Self(grants)
    }

    /// The workloads that may update or patch the kind that this CRD defines.
    pub(super) fn of(&self, definition: &Object) -> Vec<Writer<'m>> {
        let group = definition.spec()["group"].text();
        let plural = definition.spec()["names"]["plural"].text();
        let is_cluster_scoped = definition.spec()["scope"] == "Cluster";
        self.of_resource(group, plural, is_cluster_scoped)
    }

    /// The workloads that may change the labels of pods.
    pub(super) fn of_pods(&self) -> Vec<Writer<'m>> {
        self.of_resource("", "pods", false)
    }

    fn of_resource(&self, group: &str, plural: &str, is_cluster_scoped: bool) -> Vec<Writer<'m>> {
        let mut writers = Vec::new();
        for grant in &self.0 {
            if is_cluster_scoped && grant.namespace.is_some() {
                continue;
            }

            let mut add = |right, names| {
                writers.extend(grant.workloads.iter().map(|workload| Writer {
                    workload,
                    right,
                    namespace: grant.namespace,
                    names,
                }));
            };
            if grant.is_cluster_admin {
                add(Right::Blanket, &[]);
            }
            for rule in &grant.rules {
                if let Some(right) = right_in(rule, group, plural) {
                    add(right, rule["resourceNames"].items());
                }
            }
        }
        writers
    }
}

fn right_in(rule: &Value, group: &str, plural: &str) -> Option<Right> {
    let lists = |field: &str, word| rule[field].has_item(word) || rule[field].has_item("*");
    let writes = lists("verbs", "update") || lists("verbs", "patch");
    if !writes || !lists("apiGroups", group) || !lists("resources", plural) {
        return None;
    }

    if rule["apiGroups"].has_item(group) {
        Some(Right::Named)
    } else {
        Some(Right::Blanket)
    }
}

/// The rules of the role that a binding refers to, with those of the roles that it aggregates.
fn rules_of<'m>(
    reference: &Value,
    binding_namespace: Option<&str>,
    manifest: &'m Manifest<'m>,
) -> Vec<&'m Value> {
    let kind = reference["kind"].nonempty().unwrap_or("ClusterRole");
    let mut roles = manifest.named(RBAC, kind, reference["name"].text());
    if kind == "Role" {
        roles.retain(|role| may_be_same(manifest.namespace_of(role), binding_namespace));
    }

    for role in roles.clone() {
        for selector in role.value["aggregationRule"]["clusterRoleSelectors"].items() {
            let others = manifest.of_kind(RBAC, "ClusterRole");
            roles.extend(others.filter(|other| selector_matches(selector, &other.labels())));
        }
    }

    let rules = roles.into_iter().map(|role| role.value["rules"].items());
    rules.flatten().collect()
}

/// Whether two namespaces are the same, or one of them is not known.
fn may_be_same(one: Option<&str>, other: Option<&str>) -> bool {
    one.is_none() || other.is_none() || one == other
}

/// The long-running workloads, by the name of their ServiceAccount.
struct Accounts<'m> {
    manifest: &'m Manifest<'m>,
    workloads: HashMap<&'m str, Vec<&'m Object<'m>>>,
}

impl<'m> Accounts<'m> {
    fn new(manifest: &'m Manifest<'m>) -> Self {
        let mut workloads: HashMap<_, Vec<_>> = HashMap::new();
        for workload in manifest.objects() {
            if workload.is_long_running() && !workload.is_any_hook() {
                let spec = workload.pod_spec();
                let account = spec["serviceAccountName"].nonempty();
                let account = account.or(spec["serviceAccount"].nonempty());
                let account = account.unwrap_or("default");
                workloads.entry(account).or_default().push(workload);
            }
        }

        Self {
            manifest,
            workloads,
        }
    }

    /// The workloads whose account one subject of a binding names.
    fn running_as(&self, subject: &Value, binding_namespace: Option<&str>) -> Vec<&'m Object<'m>> {
        let name = subject["name"].text();
        let (namespace, account) = match subject["kind"].text() {
            "User" => match name.split(':').collect::<Vec<_>>()[..] {
                ["system", "serviceaccount", namespace, account] => (Some(namespace), account),
                _ => return Vec::new(),
            },
            "Group" => return Vec::new(),
            _ => (subject["namespace"].nonempty().or(binding_namespace), name),
        };

        let workloads = self.workloads.get(account).into_iter().flatten().copied();
        workloads
            .filter(|workload| may_be_same(self.manifest.namespace_of(workload), namespace))
            .collect()
    }
}

/// The object's finalizers that an operator has to lift. The garbage collector lifts the others.
pub(super) fn operator_finalizers<'o>(object: &'o Object) -> Vec<&'o str> {
    let finalizers = object.value["metadata"]["finalizers"].items().iter();
    finalizers
        .filter_map(View::nonempty)
        .filter(|name| !matches!(*name, "foregroundDeletion" | "orphan"))
        .collect()
}
