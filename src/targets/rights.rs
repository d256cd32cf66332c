//! What a workload may do to webhook configurations and CRDs, through the ClusterRoleBindings in the stream.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::Value;

use crate::contract::spec::ConfigurationKind;
use crate::k8s::admission::selector_matches;
use crate::k8s::manifest::{Manifest, Needs, Object, View};

const RBAC: &str = "rbac.authorization.k8s.io";

/// [`Bindings`] reads each role that could grant something on a configuration, or gathers others.
pub(super) const NEEDS: Needs = Needs {
    kinds: &["ClusterRoleBinding"],
    kinds_with_word: &[
        ("ClusterRole", "webhookconfigurations"),
        ("ClusterRole", "apiservices"),
        ("ClusterRole", "customresourcedefinitions"),
        ("ClusterRole", "*"),
        ("ClusterRole", "aggregationRule"),
    ],
    ..Needs::NOTHING
};

/// The rights of one ServiceAccount that bear on configurations.
#[derive(Clone, Debug, Default)]
pub(super) struct Rights<'m> {
    /// It may create admission configurations, by a rule that names their group.
    pub creates: bool,
    /// It may do so through a wildcard group, or as cluster-admin.
    pub could_create: bool,
    /// It may write CRDs, by a rule that names their group.
    pub writes_definitions: bool,
    pub updates: BTreeSet<ConfigurationKind>,
    /// Those that it may update by a rule which names them or their group.
    pub is_meant_to_update: BTreeSet<ConfigurationKind>,
    /// The admission configurations that a rule names, and that the stream lacks.
    pub named: BTreeSet<(ConfigurationKind, &'m str)>,
}

impl<'m> Rights<'m> {
    fn everything() -> Self {
        Self {
            could_create: true,
            updates: ConfigurationKind::ALL.into(),
            ..Self::default()
        }
    }

    fn add(&mut self, other: &Self) {
        self.creates |= other.creates;
        self.could_create |= other.could_create;
        self.writes_definitions |= other.writes_definitions;
        self.updates.extend(&other.updates);
        self.is_meant_to_update.extend(&other.is_meant_to_update);
        self.named.extend(&other.named);
    }

    fn add_rule(&mut self, rule: &'m Value, manifest: &Manifest) {
        let has = |list: &str, word: &str| rule[list].has_item(word) || rule[list].has_item("*");
        let creates = has("verbs", "create");
        let updates = has("verbs", "update") || has("verbs", "patch");
        let names = rule["resourceNames"].items();

        for kind in ConfigurationKind::ALL {
            if !has("apiGroups", kind.group()) || !has("resources", kind.plural()) {
                continue;
            }

            let names_group = rule["apiGroups"].has_item(kind.group());
            let is_about_these = names_group || rule["resources"].has_item(kind.plural());
            if updates {
                self.updates.insert(kind);
            }
            if updates && is_about_these {
                self.is_meant_to_update.insert(kind);
            }
            if kind == ConfigurationKind::CustomResourceDefinition {
                self.writes_definitions |= names_group && (creates || updates);
            }
            if !kind.is_admission() {
                continue;
            }

            // A right to create only what the stream already holds registers nothing new.
            let absent: Vec<_> = names
                .iter()
                .map(View::text)
                .filter(|name| !has_admission_configuration(manifest, name))
                .collect();
            let creates_new = creates && (names.is_empty() || !absent.is_empty());
            self.creates |= creates_new && names_group;
            self.could_create |= creates_new && !names_group;

            // If both the group and the resource are wildcards, a name is as likely a Lease's or a Secret's.
            if is_about_these {
                self.named
                    .extend(absent.into_iter().map(|name| (kind, name)));
            }
        }
    }
}

fn has_admission_configuration(manifest: &Manifest, name: &str) -> bool {
    ConfigurationKind::ALL
        .into_iter()
        .filter(|kind| kind.is_admission())
        .any(|kind| !manifest.named(kind.group(), kind.kind(), name).is_empty())
}

/// The rights of each ServiceAccount, by its name and then its namespace.
pub(super) struct Bindings<'m>(HashMap<&'m str, HashMap<&'m str, Rights<'m>>>);

impl<'m> Bindings<'m> {
    /// A hook's binding is left out, since it is gone when the release is installed.
    pub(super) fn new(manifest: &'m Manifest<'m>) -> Self {
        let mut roles: HashMap<&str, Rights> = HashMap::new();
        let mut accounts: HashMap<_, HashMap<_, Rights>> = HashMap::new();
        let labelled = roles_by_label(manifest);

        for binding in manifest.of_kind(RBAC, "ClusterRoleBinding") {
            if binding.is_any_hook() {
                continue;
            }

            let name = binding.value["roleRef"]["name"].text();
            let rights = roles
                .entry(name)
                .or_insert_with(|| of_role(name, manifest, &labelled));
            let subjects = binding.value["subjects"].items();
            for (namespace, name) in subjects.iter().filter_map(account_in) {
                let by_namespace = accounts.entry(name).or_default();
                by_namespace.entry(namespace).or_default().add(rights);
            }
        }
        Self(accounts)
    }

    /// The rights of the workload's account in `namespace`, or in any where that is not known.
    pub(super) fn of(&self, workload: &Object, namespace: Option<&str>) -> Rights<'m> {
        let spec = workload.pod().map_or(&Value::Null, |pod| &pod["spec"]);
        let account = spec["serviceAccountName"]
            .nonempty()
            .or(spec["serviceAccount"].nonempty())
            .unwrap_or("default");

        let mut rights = Rights::default();
        for name in [account, EVERY_ACCOUNT] {
            let Some(by_namespace) = self.0.get(name) else {
                continue;
            };
            if let Some(namespace) = namespace {
                if let Some(granted) = by_namespace.get(namespace) {
                    rights.add(granted);
                }
            } else {
                for granted in by_namespace.values() {
                    rights.add(granted);
                }
            }
        }
        rights
    }
}

/// This stands for all the accounts of a namespace, and is no valid name of one.
const EVERY_ACCOUNT: &str = "*";

/// The namespace and the name of the ServiceAccount that a binding's subject means.
fn account_in(subject: &Value) -> Option<(&str, &str)> {
    let name = subject["name"].text();
    match subject["kind"].text() {
        "User" => name.strip_prefix("system:serviceaccount:")?.split_once(':'),
        "Group" => Some((name.strip_prefix("system:serviceaccounts:")?, EVERY_ACCOUNT)),
        _ => Some((subject["namespace"].text(), name)),
    }
}

/// An index of ClusterRoles, so that an aggregation rule need not be tried on each one.
///
/// A role is listed under each label's key and value, under the key alone, and under the empty key.
type RolesByLabel<'m> = HashMap<(String, Option<String>), Vec<&'m Object<'m>>>;

fn roles_by_label<'m>(manifest: &'m Manifest<'m>) -> RolesByLabel<'m> {
    let mut labelled = RolesByLabel::new();
    for role in manifest.of_kind(RBAC, "ClusterRole") {
        for (key, value) in role.labels() {
            labelled.entry((key.clone(), None)).or_default().push(role);
            labelled.entry((key, Some(value))).or_default().push(role);
        }
        labelled
            .entry((String::new(), None))
            .or_default()
            .push(role);
    }
    labelled
}

/// The shortest list that holds every role which `selector` matches.
fn may_be_selected<'l, 'm>(
    selector: &Value,
    labelled: &'l RolesByLabel<'m>,
) -> &'l [&'m Object<'m>] {
    let demanding = selector["matchExpressions"]
        .items()
        .iter()
        .filter(|requirement| {
            requirement["operator"] == "In" || requirement["operator"] == "Exists"
        });
    let keys = demanding
        .map(|requirement| requirement["key"].text())
        .chain([""])
        .map(|key| (key.to_owned(), None));
    let labels = selector["matchLabels"]
        .labels()
        .into_iter()
        .map(|(key, value)| (key, Some(value)))
        .chain(keys);

    labels
        .map(|label| labelled.get(&label).map_or(&[][..], Vec::as_slice))
        .min_by_key(|roles| roles.len())
        .unwrap_or_default()
}

/// The rights that a ClusterRole grants, with those of all the roles that it aggregates.
fn of_role<'m>(name: &str, manifest: &'m Manifest<'m>, labelled: &RolesByLabel<'m>) -> Rights<'m> {
    if name == "cluster-admin" {
        return Rights::everything();
    }

    let mut rights = Rights::default();
    let mut seen = HashSet::new();
    let mut followed = HashSet::new();
    let mut queue = manifest.named(RBAC, "ClusterRole", name);
    while let Some(role) = queue.pop() {
        if !seen.insert(std::ptr::from_ref(role)) {
            continue;
        }

        for rule in role.value["rules"].items() {
            rights.add_rule(rule, manifest);
        }
        for selector in role.value["aggregationRule"]["clusterRoleSelectors"].items() {
            if followed.insert(selector.to_string()) {
                queue.extend(
                    may_be_selected(selector, labelled)
                        .iter()
                        .filter(|gathered| selector_matches(selector, &gathered.labels())),
                );
            }
        }
    }
    rights
}
