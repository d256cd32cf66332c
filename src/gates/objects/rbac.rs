//! The gate's rights: `get`, by name, on exactly what it probes.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, RoleBinding, RoleRef, Subject};
use serde_json::{Value, json};

use super::Builder;

/// Names by group and resource.
#[derive(Default)]
struct Grants(BTreeMap<(&'static str, &'static str), BTreeSet<String>>);

impl Grants {
    fn add(&mut self, group: &'static str, resource: &'static str, name: &str) {
        self.0.entry((group, resource)).or_default().insert(name.to_owned());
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

pub(super) fn objects(builder: &Builder) -> Vec<Value> {
    let gate = builder.gate;
    let (mut namespaced, mut cluster_wide) = (Grants::default(), Grants::default());
    for target in &gate.spec.targets {
        namespaced.add("", "services/proxy", &target.proxy_name());
        if gate.spec.proxy_only {
            continue;
        }
        namespaced.add("", "services", &target.service);
        for workload in &target.workloads {
            namespaced.add("apps", workload.kind.plural(), &workload.name);
        }
        for configuration in &target.configurations {
            cluster_wide.add(configuration.kind.group(), configuration.kind.plural(), &configuration.name);
        }
    }
    let mut rules = namespaced.rules();
    if builder.config.image.is_some() && !gate.spec.proxy_only {
        // EndpointSlices have generated names, so they cannot be granted by name.
        rules.push(rule("list", "discovery.k8s.io", "endpointslices"));
    }
    let subjects = Some(vec![Subject {
        kind: "ServiceAccount".to_owned(),
        name: gate.name.clone(),
        namespace: Some(gate.namespace.clone()),
        api_group: None,
    }]);
    let role = |name, rules| {
        json!(ClusterRole { metadata: builder.cluster_metadata(name), rules: Some(rules), aggregation_rule: None })
    };
    let role_ref = |name: &str| RoleRef {
        api_group: "rbac.authorization.k8s.io".to_owned(),
        kind: "ClusterRole".to_owned(),
        name: name.to_owned(),
    };
    let mut objects = vec![
        json!(ServiceAccount { metadata: builder.support_metadata(), ..Default::default() }),
        role(&gate.name, rules),
        json!(RoleBinding {
            metadata: builder.support_metadata(),
            role_ref: role_ref(&gate.name),
            subjects: subjects.clone()
        }),
    ];
    // A second role, because a RoleBinding grants nothing cluster-scoped, and a ClusterRoleBinding
    // of the first would grant the proxy in every namespace.
    let trust = format!("{}-trust", gate.name);
    if !cluster_wide.0.is_empty() {
        objects.push(role(&trust, cluster_wide.rules()));
        objects.push(json!(ClusterRoleBinding {
            metadata: builder.cluster_metadata(&trust),
            role_ref: role_ref(&trust),
            subjects
        }));
    }
    objects
}
