//! Whether the service account that installs a release may also install its gate.

use std::collections::BTreeSet;

use serde_json::Value;

use super::key::group_of;
use crate::k8s::admission::selector_matches;
use crate::k8s::manifest::{Object, View};

const RBAC: &str = "rbac.authorization.k8s.io";

/// What Helm does to an object over the life of a release.
const HELM_VERBS: [&str; 3] = ["get", "create", "delete"];

/// The roles and the bindings that Git holds, each with its namespace.
pub(crate) struct Rbac<'m>(Vec<(&'m str, &'m Object<'m>)>);

/// What one binding gives.
struct Grant<'m> {
    /// This is `None` for the whole cluster.
    namespace: Option<&'m str>,
    role: &'m str,
    /// This is `None` where Git does not hold the role.
    rules: Option<Vec<&'m Value>>,
}

#[derive(Clone, Copy)]
struct Right<'a> {
    verb: &'a str,
    group: &'a str,
    resource: &'a str,
    name: Option<&'a str>,
    namespace: Option<&'a str>,
}

impl<'m> Rbac<'m> {
    pub(crate) fn among(objects: impl Iterator<Item = (&'m str, &'m Object<'m>)>) -> Self {
        Self(
            objects
                .filter(|(_, object)| object.group() == RBAC)
                .collect(),
        )
    }

    /// The rights that an account lacks for installing `objects`, in words.
    ///
    /// An account without any binding in Git gets its rights elsewhere, so nothing is known to be lacking.
    pub(crate) fn lacking(
        &self,
        namespace: &str,
        account: &str,
        objects: &[Value],
    ) -> BTreeSet<String> {
        let bindings = self.0.iter().filter(|(own, binding)| {
            binding.value["subjects"]
                .items()
                .iter()
                .any(|subject| is_account(subject, own, namespace, account))
        });
        let grants: Vec<_> = bindings
            .map(|&(own, binding)| self.grant(own, binding))
            .collect();
        if grants.is_empty() {
            return BTreeSet::new();
        }

        let has = |right: &Right| grants.iter().any(|grant| grant.allows(right));
        let mut lacking = BTreeSet::new();
        for object in objects {
            let resource = plural(object["kind"].text());
            let right = |verb| Right {
                verb,
                group: group_of(object),
                resource: &resource,
                name: None,
                namespace: object["metadata"]["namespace"].nonempty(),
            };
            lacking.extend(
                HELM_VERBS
                    .map(right)
                    .iter()
                    .find(|right| !has(right))
                    .map(ToString::to_string),
            );

            // Nobody may hand out a right that they do not have, unless they may escalate and bind.
            if !has(&right("escalate")) || !has(&right("bind")) {
                let place = object["metadata"]["namespace"].nonempty();
                let granted = object["rules"]
                    .items()
                    .iter()
                    .flat_map(|rule| rights_in(rule, place));
                lacking.extend(
                    granted
                        .filter(|right| !has(right))
                        .map(|right| right.to_string()),
                );
            }
        }
        lacking
    }

    fn grant(&self, namespace: &'m str, binding: &'m Object<'m>) -> Grant<'m> {
        let reference = &binding.value["roleRef"];
        let role = self.0.iter().find(|(own, role)| {
            role.kind() == reference["kind"].text()
                && role.name() == reference["name"].text()
                && (role.kind() == "ClusterRole" || *own == namespace)
        });

        Grant {
            namespace: (binding.kind() == "RoleBinding").then_some(namespace),
            role: reference["name"].text(),
            rules: role.map(|(_, role)| self.rules_of(role)),
        }
    }

    fn rules_of(&self, role: &'m Object<'m>) -> Vec<&'m Value> {
        let selectors = role.value["aggregationRule"]["clusterRoleSelectors"].items();
        let gathered = self.0.iter().map(|(_, other)| *other).filter(|other| {
            other.kind() == "ClusterRole"
                && selectors
                    .iter()
                    .any(|selector| selector_matches(selector, &other.labels()))
        });
        gathered
            .chain([role])
            .flat_map(|role| role.value["rules"].items())
            .collect()
    }
}

impl Grant<'_> {
    fn allows(&self, right: &Right) -> bool {
        if self.namespace.is_some() && self.namespace != right.namespace {
            return false;
        }

        // Of the built-in roles, only cluster-admin reaches objects of the cluster's own.
        let is_cluster_object =
            right.resource.starts_with("cluster") || right.resource.ends_with("configurations");
        match (&self.rules, self.role) {
            (Some(rules), _) => rules.iter().any(|rule| rule_allows(rule, right)),
            (None, "admin") => !is_cluster_object,
            (None, "edit") => !is_cluster_object && right.group != RBAC,
            (None, "view") => false,
            (None, _) => true,
        }
    }
}

impl std::fmt::Display for Right<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)
    }
}

fn rule_allows(rule: &Value, right: &Right) -> bool {
    let has = |list: &str, word: &str| rule[list].has_item(word) || rule[list].has_item("*");
    let names = &rule["resourceNames"];
    has("verbs", right.verb)
        && has("apiGroups", right.group)
        && has("resources", right.resource)
        && (names.items().is_empty() || right.name.is_some_and(|name| names.has_item(name)))
}

fn rights_in<'a>(rule: &'a Value, namespace: Option<&'a str>) -> Vec<Right<'a>> {
    let words = |list: &str| rule[list].items().iter().map(View::text);
    let mut names: Vec<_> = words("resourceNames").map(Some).collect();
    if names.is_empty() {
        names.push(None);
    }

    let mut rights = Vec::new();
    for verb in words("verbs") {
        for group in words("apiGroups") {
            for resource in words("resources") {
                rights.extend(names.iter().map(|&name| Right {
                    verb,
                    group,
                    resource,
                    name,
                    namespace,
                }));
            }
        }
    }
    rights
}

fn is_account(subject: &Value, binding_namespace: &str, namespace: &str, account: &str) -> bool {
    let name = subject["name"].text();
    match subject["kind"].text() {
        "User" => name == format!("system:serviceaccount:{namespace}:{account}"),
        "Group" => name == format!("system:serviceaccounts:{namespace}"),
        _ => {
            name == account
                && subject["namespace"].nonempty().unwrap_or(binding_namespace) == namespace
        }
    }
}

fn plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None => format!("{kind}s"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::manifest::Manifest;
    use crate::syntax::stream::Source;

    fn rbac(kind: &str, name: &str, mut fields: Value) -> Value {
        fields["apiVersion"] = json!(format!("{RBAC}/v1"));
        fields["kind"] = json!(kind);
        fields["metadata"] = json!({"name": name});
        fields
    }

    fn binding(kind: &str, role: &str) -> Value {
        let subjects = json!([{"kind": "ServiceAccount", "name": "deployer", "namespace": "ops"}]);
        rbac(
            kind,
            role,
            json!({"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": subjects}),
        )
    }

    fn role(group: &str, resource: &str, verbs: &[&str]) -> Value {
        rbac(
            "ClusterRole",
            "own",
            json!({"rules": [{"apiGroups": [group], "resources": [resource], "verbs": verbs}]}),
        )
    }

    fn lacking(in_git: Vec<Value>) -> Vec<String> {
        let source = Source {
            name: String::new(),
            text: String::new(),
        };
        let manifest = Manifest::of_values(in_git, &source);
        let gate = [
            role("", "services/proxy", &["get"]),
            json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"namespace": "ops"}}),
        ];
        let rbac = Rbac::among(manifest.all().iter().map(|object| ("ops", object)));
        rbac.lacking("ops", "deployer", &gate).into_iter().collect()
    }

    #[test]
    fn an_account_lacks_only_what_git_shows_it_to_lack() {
        let tenant = || binding("RoleBinding", "cluster-admin");
        let with_own = |role| vec![tenant(), binding("ClusterRoleBinding", "own"), role];

        assert_eq!(
            lacking(vec![tenant()]),
            ["get clusterroles", "get services/proxy"]
        );
        assert_eq!(
            lacking(with_own(role(RBAC, "clusterroles", &HELM_VERBS))),
            ["get services/proxy"]
        );
        assert_eq!(
            lacking(vec![binding("ClusterRoleBinding", "admin")]),
            ["get clusterroles"]
        );

        assert!(lacking(with_own(role(RBAC, "clusterroles", &["*"]))).is_empty());
        assert!(lacking(vec![binding("ClusterRoleBinding", "cluster-admin")]).is_empty());
        assert!(lacking(vec![binding("ClusterRoleBinding", "not-in-git")]).is_empty());
        assert!(lacking(Vec::new()).is_empty());
    }
}
