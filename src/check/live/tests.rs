//! The judgement of live objects, on plain data. `tests/cluster/test_live.py` has the real cluster.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{Cluster, Kubectl};
use crate::k8s::manifest::Manifest;
use crate::settings::Settings;
use crate::syntax::stream::Source;

const DELETED_AT: &str = "1970-01-01T00:00:00Z";

/// Each finding as "Severity id Kind/name", `seconds` after the deletions began.
fn findings(objects: &[Value], operators: Option<&[Value]>, seconds: i64) -> Vec<String> {
    let source = Source::new("the cluster", Vec::new()).unwrap();
    let manifest = Manifest::of_values(objects.to_vec(), &source);
    let operators = operators.map(|objects| Manifest::of_values(objects.to_vec(), &source));
    let cluster = Cluster {
        manifest: &manifest,
        seen: &HashSet::from([("Service", "ops".to_owned())]),
        operators: operators.as_ref(),
        kubectl: &Kubectl { flags: Vec::new() },
        now: seconds,
    };

    let settings = Settings::default();
    let findings = cluster.findings(&settings.targets, &settings.lint);
    findings
        .iter()
        .map(|found| {
            format!(
                "{:?} {} {}",
                found.severity,
                found.rule.id(),
                found.place.object
            )
        })
        .collect()
}

fn definition() -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "widgets.w.test"},
        "spec": {
            "group": "w.test",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{"name": "v1"}, {"name": "v2"}],
        },
    })
}

fn widget(finalizer: &str) -> Value {
    let metadata = json!({
        "name": "w", "namespace": "shop", "deletionTimestamp": DELETED_AT, "finalizers": [finalizer],
    });
    json!({"apiVersion": "w.test/v1", "kind": "Widget", "metadata": metadata})
}

fn namespace(complaint: &str) -> Value {
    let condition =
        json!({"type": "NamespaceDeletionContentFailure", "status": "True", "message": complaint});
    json!({
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": "shop", "deletionTimestamp": DELETED_AT},
        "status": {"conditions": [condition]},
    })
}

/// A workload that may patch everything in `group`.
fn operator(group: &str, ready_pods: u8) -> Vec<Value> {
    let (rbac, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": "op"}));
    let rule = json!({"apiGroups": [group], "resources": ["*"], "verbs": ["patch"]});
    let account = json!({"kind": "ServiceAccount", "name": "default", "namespace": "ops"});
    vec![
        json!({"apiVersion": rbac, "kind": "ClusterRole", "metadata": metadata, "rules": [rule]}),
        json!({
            "apiVersion": rbac, "kind": "ClusterRoleBinding", "metadata": metadata,
            "roleRef": metadata, "subjects": [account],
        }),
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment",
            "metadata": {"name": "op", "namespace": "ops"}, "status": {"readyReplicas": ready_pods},
        }),
    ]
}

#[test]
fn a_resource_is_stuck_only_without_a_running_operator() {
    let objects = [definition(), widget("w.test/tidy"), namespace("")];
    let stuck = [
        "Warning stuck-terminating Widget/w",
        "Warning stuck-terminating Namespace/shop",
    ];

    assert_eq!(findings(&objects, Some(&[]), 60), stuck);
    assert_eq!(findings(&objects, Some(&operator("w.test", 0)), 60), stuck);
    assert_eq!(
        findings(&objects, Some(&operator("other.test", 1)), 60),
        stuck
    );
    assert_eq!(findings(&objects, Some(&operator("*", 1)), 600), stuck);

    let none = [""; 0];
    assert_eq!(findings(&objects, Some(&operator("w.test", 1)), 600), none);
    assert_eq!(findings(&objects, Some(&operator("*", 1)), 60), none);
    assert_eq!(findings(&objects, Some(&[]), 1), none);
    assert_eq!(findings(&objects, None, 600), none);
    assert_eq!(
        findings(&[definition(), widget("orphan")], Some(&[]), 600),
        none
    );
}

#[test]
fn a_dead_conversion_holds_a_resource_and_the_namespace_that_blames_it() {
    let mut converting = definition();
    let client = json!({"service": {"name": "gone", "namespace": "ops"}});
    converting["spec"]["conversion"] =
        json!({"strategy": "Webhook", "webhook": {"clientConfig": client}});
    let dead = "Error service-missing CustomResourceDefinition/widgets.w.test";
    let beside = |object| findings(&[converting.clone(), object], None, 60);

    assert_eq!(
        beside(widget("w.test/tidy")),
        [dead, "Error stuck-terminating Widget/w"]
    );
    assert_eq!(
        beside(namespace(
            "conversion webhook for w.test/v1, Kind=Widget failed"
        )),
        [dead, "Error stuck-terminating Namespace/shop"]
    );
    assert_eq!(
        beside(namespace(
            "conversion webhook for w.test/v1, Kind=WidgetSet failed"
        )),
        [dead]
    );
}

#[test]
fn a_malformed_configuration_is_one_finding_among_the_others() {
    let api_service = |name: &str, service: Value| {
        json!({
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": name},
            "spec": {"service": service},
        })
    };
    let objects = [
        api_service("nameless", json!({"namespace": "ops"})),
        api_service("dead", json!({"name": "gone", "namespace": "ops"})),
    ];

    assert_eq!(
        findings(&objects, None, 0),
        [
            "Error service-missing APIService/nameless",
            "Error service-missing APIService/dead"
        ]
    );
}

#[test]
fn a_dead_api_service_holds_the_namespace_that_blames_it() {
    let service = json!({"name": "gone", "namespace": "ops"});
    let api_service = json!({
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": "v1.m.test"},
        "spec": {"group": "m.test", "version": "v1", "service": service},
    });
    let blaming = |api: &str| {
        let complaint =
            format!("unable to retrieve the complete list of server APIs: {api}: stale");
        findings(&[api_service.clone(), namespace(&complaint)], None, 60)
    };
    let dead = "Error service-missing APIService/v1.m.test";

    assert_eq!(
        blaming("m.test/v1"),
        [dead, "Error stuck-terminating Namespace/shop"]
    );
    assert_eq!(blaming("custom.m.test/v1"), [dead]);
}
