//! The gate's rights: `get`, by name, on exactly what it probes.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::Resource;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Endpoints, Service, ServiceAccount};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::rbac::v1::{
    ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject,
};
use serde_json::{Value, json};

use super::annotations::Part;
use super::{cluster_metadata, metadata};
use crate::gates::plan::{Gate, Prober};

/// The names that may be read, by group and resource.
#[derive(Default)]
struct Grants(BTreeMap<(&'static str, &'static str), BTreeSet<String>>);

impl Grants {
    fn add(&mut self, group: &'static str, resource: &'static str, name: &str) {
        self.0
            .entry((group, resource))
            .or_default()
            .insert(name.to_owned());
    }

    fn rules(self) -> Vec<PolicyRule> {
        let named = |((group, resource), names): (_, BTreeSet<_>)| PolicyRule {
            resource_names: Some(names.into_iter().collect()),
            ..rule("get", group, resource)
        };
        self.0.into_iter().map(named).collect()
    }
}

fn rule(verb: &str, group: &str, resource: &str) -> PolicyRule {
    PolicyRule {
        verbs: vec![verb.to_owned()],
        api_groups: Some(vec![group.to_owned()]),
        resources: Some(vec![resource.to_owned()]),
        ..Default::default()
    }
}

/// The rules for the gate's namespace, and those for the whole cluster.
fn rules(gate: &Gate) -> (Vec<PolicyRule>, Vec<PolicyRule>) {
    let spec = &gate.brief.spec;
    let is_native = matches!(gate.prober, Prober::Native(_));
    let (mut namespaced, mut cluster_wide) = (Grants::default(), Grants::default());
    for target in &spec.targets {
        namespaced.add(Service::GROUP, "services/proxy", &target.proxy_name());
        if spec.proxy_only {
            continue;
        }
        namespaced.add(Service::GROUP, Service::URL_PATH_SEGMENT, &target.service);
        if !is_native {
            // The script finds the replicas here, since this one object can be granted by name.
            namespaced.add(
                Endpoints::GROUP,
                Endpoints::URL_PATH_SEGMENT,
                &target.service,
            );
        }
        for workload in &target.workloads {
            namespaced.add(Deployment::GROUP, workload.kind.plural(), &workload.name);
        }
        for configuration in &target.configurations {
            cluster_wide.add(
                configuration.kind.group(),
                configuration.kind.plural(),
                &configuration.name,
            );
        }
    }
    let mut rules = namespaced.rules();
    if is_native && !spec.proxy_only {
        // EndpointSlices have generated names, so they cannot be granted by name.
        rules.push(rule(
            "list",
            EndpointSlice::GROUP,
            EndpointSlice::URL_PATH_SEGMENT,
        ));
    }
    (rules, cluster_wide.rules())
}

pub(super) fn objects(gate: &Gate) -> Vec<Value> {
    let name = gate.support_name();
    let (namespaced, cluster_wide) = rules(gate);
    let subjects = Some(vec![Subject {
        kind: ServiceAccount::KIND.to_owned(),
        name: name.clone(),
        namespace: Some(gate.namespace.clone()),
        api_group: None,
    }]);
    let in_namespace = |name| metadata(gate, name, Part::Support);
    let cluster_role = |name, rules| {
        json!(ClusterRole {
            metadata: cluster_metadata(gate, name),
            rules: Some(rules),
            aggregation_rule: None
        })
    };
    let reference = |kind: &str, name: &str| RoleRef {
        api_group: Role::GROUP.to_owned(),
        kind: kind.to_owned(),
        name: name.to_owned(),
    };
    // A binding cannot change its role, so the one for a Role has a name of its own.
    let local = format!("{}-local", gate.name);
    let (role, role_ref) = match gate.has_local_role {
        true => (
            json!(Role {
                metadata: in_namespace(&local),
                rules: Some(namespaced)
            }),
            reference(Role::KIND, &local),
        ),
        false => (
            cluster_role(&name, namespaced),
            reference(ClusterRole::KIND, &name),
        ),
    };
    let binding = RoleBinding {
        metadata: metadata(gate, &role_ref.name, Part::Support),
        role_ref,
        subjects: subjects.clone(),
    };
    let mut objects = vec![
        json!(ServiceAccount {
            metadata: in_namespace(&name),
            ..Default::default()
        }),
        role,
        json!(binding),
    ];
    // This is a second role because a RoleBinding grants nothing cluster-scoped, and a
    // ClusterRoleBinding of the first would grant the proxy in every namespace.
    let trust = format!("{name}-trust");
    if !cluster_wide.is_empty() {
        let role_ref = reference(ClusterRole::KIND, &trust);
        objects.push(cluster_role(&trust, cluster_wide));
        objects.push(json!(ClusterRoleBinding {
            metadata: cluster_metadata(gate, &trust),
            role_ref,
            subjects
        }));
    }
    objects
}
