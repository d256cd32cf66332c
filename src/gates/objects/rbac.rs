//! The gate's rights. `docs/security.md` gives the reason for each.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::Resource;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::rbac::v1::{
    ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::annotations::Part;
use super::metadata::{cluster_metadata, metadata};
use super::runner;
use crate::contract::spec::ConfigurationKind;
use crate::contract::{names, patch};
use crate::gates::plan::{Gate, Prober};

const CORE: &str = "";

/// The names on which a verb is allowed, by verb, group and resource. With no name, it is allowed on all.
#[derive(Default)]
struct Grants(BTreeMap<(&'static str, &'static str, String), BTreeSet<String>>);

impl Grants {
    fn allow(&mut self, verb: &'static str, group: &'static str, resource: &str, name: &str) {
        let names = self.0.entry((verb, group, resource.to_owned()));
        names.or_default().insert(name.to_owned());
    }

    /// Only `list` and `create` are given so, since neither can be limited by name.
    fn allow_any(&mut self, verb: &'static str, group: &'static str, resource: &str) {
        self.0
            .entry((verb, group, resource.to_owned()))
            .or_default();
    }

    /// The reads by name come first.
    fn rules(self) -> Vec<PolicyRule> {
        let mut rules = Vec::new();
        for ((verb, group, resource), names) in self.0 {
            rules.push(PolicyRule {
                verbs: vec![verb.to_owned()],
                api_groups: Some(vec![group.to_owned()]),
                resources: Some(vec![resource]),
                resource_names: (!names.is_empty()).then(|| names.into_iter().collect()),
                non_resource_urls: None,
            });
        }
        rules.sort_by_key(|rule| rule.verbs != ["get"]);
        rules
    }
}

fn namespaced_rules(gate: &Gate) -> Vec<PolicyRule> {
    let mut grants = Grants::default();
    for target in &gate.spec.targets {
        grants.allow("get", CORE, "services/proxy", &target.proxy_name());
    }
    if gate.spec.proxy_only {
        return grants.rules();
    }

    for target in &gate.spec.targets {
        grants.allow("get", CORE, "services", &target.service);
        match gate.prober {
            // The script finds the replicas here, since this one object can be granted by name.
            Prober::Script(_) => grants.allow("get", CORE, "endpoints", &target.service),
            Prober::Native(_) => grants.allow_any("list", EndpointSlice::GROUP, "endpointslices"),
        }
        for workload in &target.workloads {
            grants.allow(
                "get",
                Deployment::GROUP,
                workload.kind.plural(),
                &workload.name,
            );
        }
    }

    grants.allow("patch", CORE, "configmaps", &gate.support_name());
    grants.allow_any("create", CORE, "events");
    if let Some((plural, name)) = runner::scaled(gate) {
        grants.allow(
            "patch",
            Deployment::GROUP,
            &format!("{plural}/scale"),
            &name,
        );
    }
    if gate.spec.tripwire.is_some() {
        let name = names::tripwire(&gate.name);
        for verb in ["get", "delete"] {
            grants.allow(verb, ReplicaSet::GROUP, ReplicaSet::URL_PATH_SEGMENT, &name);
        }
    }
    grants.rules()
}

fn cluster_rules(gate: &Gate) -> Vec<PolicyRule> {
    if gate.spec.proxy_only {
        return Vec::new();
    }

    let mut grants = Grants::default();
    for target in &gate.spec.targets {
        for named in &target.configurations {
            grants.allow("get", named.kind.group(), named.kind.plural(), &named.name);
        }
        for name in &target.twin_configurations {
            let kind = ConfigurationKind::ValidatingWebhookConfiguration;
            grants.allow("get", kind.group(), kind.plural(), name);
        }
        if target.listed.is_some() {
            for kind in ConfigurationKind::ADMISSION {
                grants.allow_any("list", kind.group(), kind.plural());
            }
        }
    }
    grants.rules()
}

pub(super) fn objects(gate: &Gate) -> Vec<Value> {
    let name = gate.support_name();
    let mut objects = vec![json!(ServiceAccount {
        metadata: metadata(gate, &name, Part::Support),
        ..Default::default()
    })];

    if gate.has_local_role {
        // A binding cannot change its role, so the one for a Role has a name of its own.
        let local = metadata(gate, &format!("{}-local", gate.name), Part::Support);
        objects.extend(bound_role(gate, local, namespaced_rules(gate)));
    } else {
        objects.push(cluster_role(gate, &name, namespaced_rules(gate)));
        objects.push(json!(RoleBinding {
            metadata: metadata(gate, &name, Part::Support),
            role_ref: reference(ClusterRole::KIND, &name),
            subjects: subjects(gate),
        }));
    }

    // This is a second role because a RoleBinding grants nothing cluster-scoped, and a
    // ClusterRoleBinding of the first would grant the proxy in every namespace.
    let rules = cluster_rules(gate);
    if !rules.is_empty() {
        let trust = format!("{name}-trust");
        objects.push(cluster_role(gate, &trust, rules));
        objects.push(json!(ClusterRoleBinding {
            metadata: cluster_metadata(gate, &trust),
            role_ref: reference(ClusterRole::KIND, &trust),
            subjects: subjects(gate),
        }));
    }

    objects.extend(release_role(gate).into_iter().flatten());
    objects
}

/// The rights that concern the gate's HelmRelease, which may be in another namespace.
fn release_role(gate: &Gate) -> Option<[Value; 2]> {
    let mut grants = Grants::default();
    let mut place = metadata(gate, &format!("{}-release", gate.name), Part::Support);

    if let Some(release) = &gate.release {
        grants.allow("get", patch::GROUP, "helmreleases", &release.name);
        place.namespace = release.namespace.clone().or(place.namespace);
    }
    if let Some(informed) = &gate.spec.informed
        && informed.namespace != gate.namespace
    {
        grants.allow_any("create", CORE, "events");
        place.namespace = Some(informed.namespace.clone());
    }

    let rules = grants.rules();
    (!rules.is_empty()).then(|| bound_role(gate, place, rules))
}

fn bound_role(gate: &Gate, metadata: ObjectMeta, rules: Vec<PolicyRule>) -> [Value; 2] {
    let binding = RoleBinding {
        role_ref: reference(Role::KIND, metadata.name.as_deref().unwrap_or_default()),
        metadata: metadata.clone(),
        subjects: subjects(gate),
    };
    let role = Role {
        metadata,
        rules: Some(rules),
    };
    [json!(role), json!(binding)]
}

fn cluster_role(gate: &Gate, name: &str, rules: Vec<PolicyRule>) -> Value {
    json!(ClusterRole {
        metadata: cluster_metadata(gate, name),
        rules: Some(rules),
        aggregation_rule: None,
    })
}

fn reference(kind: &str, name: &str) -> RoleRef {
    RoleRef {
        api_group: Role::GROUP.to_owned(),
        kind: kind.to_owned(),
        name: name.to_owned(),
    }
}

fn subjects(gate: &Gate) -> Option<Vec<Subject>> {
    Some(vec![Subject {
        kind: ServiceAccount::KIND.to_owned(),
        name: gate.support_name(),
        namespace: Some(gate.namespace.clone()),
        api_group: None,
    }])
}
