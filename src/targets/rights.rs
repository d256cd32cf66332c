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
        let names = rule["resourceNames"].items();
        for kind in ConfigurationKind::ALL
            .into_iter()
            .filter(|it| has("apiGroups", it.group()) && has("resources", it.plural()))
        {
            let names_group = rule["apiGroups"].has_item(kind.group());
            let is_about_these = names_group || rule["resources"].has_item(kind.plural());
            let (creates, updates) = (
                has("verbs", "create"),
                has("verbs", "update") || has("verbs", "patch"),
            );
            self.updates.extend(updates.then_some(kind));
            self.is_meant_to_update
                .extend((updates && is_about_these).then_some(kind));
            self.writes_definitions |= kind == ConfigurationKind::CustomResourceDefinition
                && names_group
                && (creates || updates);
            if kind.is_admission() {
                let is_held = |name: &str| {
                    let kinds = ConfigurationKind::ALL
                        .into_iter()
                        .filter(|it| it.is_admission());
                    kinds
                        .into_iter()
                        .any(|it| !manifest.named(it.group(), it.kind(), name).is_empty())
                };
                let absent: Vec<_> = names
                    .iter()
                    .map(View::text)
                    .filter(|name| !is_held(name))
                    .collect();
                let is_open = creates && (names.is_empty() || !absent.is_empty());
                self.creates |= is_open && names_group;
                self.could_create |= is_open && !names_group;
                // Under two wildcards, a name is as likely a Lease's or a Secret's.
                self.named.extend(
                    absent
                        .into_iter()
                        .filter(|_| is_about_these)
                        .map(|name| (kind, name)),
                );
            }
        }
    }
}

/// The rights of each ServiceAccount, by its name and then its namespace.
pub(super) struct Bindings<'m>(HashMap<&'m str, HashMap<&'m str, Rights<'m>>>);

impl<'m> Bindings<'m> {
    /// A hook's binding is left out, since it is gone when the release is installed.
    pub(super) fn new(manifest: &'m Manifest<'m>) -> Self {
        let mut roles: HashMap<&str, Rights> = HashMap::new();
        let mut accounts: HashMap<_, HashMap<_, Rights>> = HashMap::new();
        let mut labelled = RolesByLabel::new();
        for role in manifest.of_kind(RBAC, "ClusterRole") {
            let labels = role
                .labels()
                .into_iter()
                .flat_map(|(key, value)| [(key.clone(), None), (key, Some(value))]);
            labels
                .chain([(String::new(), None)])
                .for_each(|label| labelled.entry(label).or_default().push(role));
        }
        for binding in manifest
            .of_kind(RBAC, "ClusterRoleBinding")
            .filter(|it| !it.is_any_hook())
        {
            let name = binding.value["roleRef"]["name"].text();
            let rights = roles
                .entry(name)
                .or_insert_with(|| of_role(name, manifest, &labelled));
            for (namespace, name) in binding.value["subjects"]
                .items()
                .iter()
                .filter_map(account_in)
            {
                accounts
                    .entry(name)
                    .or_default()
                    .entry(namespace)
                    .or_default()
                    .add(rights);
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
        for own in [account, EVERY_ACCOUNT]
            .into_iter()
            .filter_map(|name| self.0.get(name))
        {
            match namespace {
                Some(namespace) => own.get(namespace).into_iter().for_each(|it| rights.add(it)),
                None => own.values().for_each(|it| rights.add(it)),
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

/// The roles that have a label's key and value, those that have its key, and under the empty key all of them.
type RolesByLabel<'m> = HashMap<(String, Option<String>), Vec<&'m Object<'m>>>;

/// The shortest list that holds every role which `selector` matches.
fn may_be_selected<'l, 'm>(
    selector: &Value,
    labelled: &'l RolesByLabel<'m>,
) -> &'l [&'m Object<'m>] {
    let demanding = selector["matchExpressions"]
        .items()
        .iter()
        .filter(|it| it["operator"] == "In" || it["operator"] == "Exists");
    let keys = demanding
        .map(|it| it["key"].text())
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

fn of_role<'m>(name: &str, manifest: &'m Manifest<'m>, labelled: &RolesByLabel<'m>) -> Rights<'m> {
    if name == "cluster-admin" {
        return Rights::everything();
    }
    let (mut rights, mut seen, mut followed) = (Rights::default(), HashSet::new(), HashSet::new());
    let mut queue = manifest.named(RBAC, "ClusterRole", name);
    while let Some(role) = queue.pop() {
        if !seen.insert(std::ptr::from_ref(role)) {
            continue;
        }
        role.value["rules"]
            .items()
            .iter()
            .for_each(|rule| rights.add_rule(rule, manifest));
        for selector in role.value["aggregationRule"]["clusterRoleSelectors"].items() {
            if followed.insert(selector.to_string()) {
                queue.extend(
                    may_be_selected(selector, labelled)
                        .iter()
                        .filter(|it| selector_matches(selector, &it.labels())),
                );
            }
        }
    }
    rights
}
