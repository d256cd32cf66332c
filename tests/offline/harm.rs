//! What keeps a gate from doing harm. `tests/lab/rough.py` shows on a cluster that it is enough.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::assert_has;
use crate::kit::*;

/// The gate's objects, wherever in the stream they go, and the notes.
fn gate(flags: &[&str], input: &str) -> (Vec<Value>, String) {
    let done = run(flags, input);
    let notes = done.stderr.clone();
    let mut all = objects(&done.ok());
    all.retain(|object| object["metadata"]["labels"]["webhook-gate/gate"].is_string());
    assert!(!all.is_empty());
    (all, notes)
}

fn kinds(flags: &[&str], input: &str) -> String {
    gate(flags, input)
        .0
        .iter()
        .map(|object| object["kind"].text())
        .collect::<Vec<_>>()
        .join(" ")
}

fn guarding(resources: &[&str], change: impl FnOnce(&mut Value)) -> Operator {
    Operator::with(|operator| {
        operator.webhook()["rules"] = json!([{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": resources}]);
        change(operator.webhook());
    })
}

fn selector(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
}

#[test]
fn only_the_job_and_the_canaries_are_hooks_and_the_job_expires() {
    let (mut all, _) = gate(&["--host=helm4", "--network-policy"], OPERATOR);
    let job = all.pop().unwrap();
    assert_eq!(job["spec"]["ttlSecondsAfterFinished"], 86_400);
    for object in &all {
        let policy = &object["metadata"]["annotations"]["helm.sh/hook-delete-policy"];
        let goes_with_the_probe = policy.text().ends_with("hook-succeeded,hook-failed");
        assert_eq!(goes_with_the_probe, object["webhooks"].is_array());
    }
    assert!(
        all.iter()
            .all(|other| other["metadata"]["name"] != job["metadata"]["name"])
    );
}

#[test]
fn the_default_limits_fit_inside_five_minutes() {
    let container = |flags: &[&str]| {
        gate(flags, OPERATOR).0.pop().unwrap()["spec"]["template"]["spec"]["containers"][0].take()
    };
    assert_eq!(
        container(&[])["env"],
        json!([{"name": "LIMIT", "value": "120"}, {"name": "ROLLOUT_LIMIT", "value": "160"}, {"name": "PATIENCE", "value": "280"}])
    );
    // Helm 4 ends the hook itself, so new pods get whatever its --timeout allows.
    let under_helm4 = container(&["--host=helm4"]);
    assert_eq!(under_helm4["env"][1]["value"], "3600");
    assert_eq!(under_helm4["env"][2]["value"], "280");
    assert_has!(
        container(&["--image=gate", "--rollout-timeout=10m"])["args"][2]
            .text()
            .to_owned(),
        "\"rolloutSeconds\":600"
    );
}

#[test]
fn every_pod_has_two_different_probes_and_no_volume() {
    for host in ["--host=helm3", "--host=helm4"] {
        for more in [
            &[][..],
            &["--image=gate"],
            &["--image=gate", "--host-network"],
        ] {
            let template =
                gate(&[&[host], more].concat(), OPERATOR).0.pop().unwrap()["spec"]["template"]
                    .take();
            let container = &template["spec"]["containers"][0];
            assert!(
                container["readinessProbe"].is_object() && container["livenessProbe"].is_object()
            );
            assert_ne!(container["readinessProbe"], container["livenessProbe"]);
            assert_eq!(template["spec"]["volumes"], Value::Null);
            assert_eq!(
                template["metadata"]["annotations"]["consul.hashicorp.com/connect-inject"],
                "false"
            );
            assert_eq!(
                container["readinessProbe"]["tcpSocket"].is_object(),
                more.len() == 1 && container["startupProbe"].is_object()
            );
        }
    }
}

#[test]
fn the_gate_opens_its_own_egress_since_a_policy_may_come_from_outside() {
    assert_has!(kinds(&[], OPERATOR), "NetworkPolicy");
    assert!(!kinds(&["--host-network"], OPERATOR).contains("NetworkPolicy"));
}

#[test]
fn under_proxy_only_it_does_so_where_the_releases_own_policy_shuts_it() {
    let has_policy = |namespace: &str, spec: Value| {
        let mut policy = object("networking.k8s.io/v1", "NetworkPolicy", "deny");
        (policy["metadata"]["namespace"], policy["spec"]) = (namespace.into(), spec);
        kinds(
            &["--proxy-only"],
            &Operator::with(|operator| operator.more.push(policy)).yaml(),
        )
        .contains("NetworkPolicy")
    };
    assert!(has_policy(
        "widgets",
        json!({"podSelector": {}, "policyTypes": ["Egress"]})
    ));
    assert!(has_policy(
        "widgets",
        json!({"podSelector": selector("app", "NotIn", &["x"]), "egress": [{"ports": [{"port": 53}]}]})
    ));
    assert!(!has_policy(
        "widgets",
        json!({"podSelector": {}, "policyTypes": ["Ingress"]})
    ));
    assert!(!has_policy(
        "widgets",
        json!({"podSelector": {}, "egress": [{}]})
    ));
    assert!(!has_policy(
        "widgets",
        json!({"podSelector": {"matchLabels": {"app": "x"}}, "policyTypes": ["Egress"]})
    ));
    assert!(!has_policy(
        "other",
        json!({"podSelector": {}, "policyTypes": ["Egress"]})
    ));
}

#[test]
fn the_gate_takes_the_label_that_a_guard_passes_over() {
    let input = guarding(&["*"], |webhook| {
        webhook["objectSelector"] = selector("exempt", "DoesNotExist", &[])
    })
    .yaml();
    let (all, notes) = gate(&["--host=helm4"], &input);
    assert_eq!((all.len(), notes.lines().count()), (10, 1), "{notes}");
    assert!(
        all.iter()
            .all(|object| (object["metadata"]["labels"]["exempt"] == "true")
                == object["webhooks"].is_null())
    );
    assert_eq!(
        all[9]["spec"]["template"]["metadata"]["labels"]["exempt"],
        "true"
    );
}

#[test]
fn the_pod_never_takes_a_label_that_makes_it_one_of_the_operators() {
    let input = guarding(&["*"], |webhook| {
        webhook["objectSelector"] = selector("app", "NotIn", &["widget-operator"])
    })
    .yaml();
    let sentinel = gate(&["--host=helm3", "--warn-only"], &input)
        .0
        .pop()
        .unwrap();
    assert_eq!(
        (
            sentinel["kind"].text(),
            sentinel["metadata"]["labels"]["app"].text()
        ),
        ("Deployment", "widget-operator")
    );
    assert_eq!(
        sentinel["spec"]["template"]["metadata"]["labels"]["app"],
        Value::Null
    );
}

#[test]
fn with_no_such_label_the_gate_takes_kinds_that_are_not_guarded() {
    assert!(
        kinds(
            &["--host=helm3"],
            &guarding(&["deployments"], |_| {}).yaml()
        )
        .ends_with(" StatefulSet")
    );
    let elsewhere = guarding(&["*"], |webhook| {
        webhook["namespaceSelector"] =
            selector("kubernetes.io/metadata.name", "NotIn", &["widgets"])
    });
    assert_eq!(
        kinds(&["--host=helm4"], &elsewhere.yaml()),
        "ServiceAccount Role RoleBinding ConfigMap ValidatingWebhookConfiguration \
         ValidatingWebhookConfiguration NetworkPolicy Job"
    );
    assert_has!(
        gate(&["--host=helm4"], &elsewhere.yaml()).1,
        "tests only a CA that the chart holds"
    );
    assert_has!(run(&["--host=helm4"], elsewhere.yaml()).ok(), " lone-twin ");
    assert_has!(
        kinds(&["--host=helm4", "--strict"], &elsewhere.yaml()),
        "ClusterRoleBinding"
    );
    let with_own_binding = elsewhere.and(|operator| {
        operator.more.push(object(
            "rbac.authorization.k8s.io/v1",
            "ClusterRoleBinding",
            "op",
        ))
    });
    assert_has!(
        kinds(&["--host=helm4"], &with_own_binding.yaml()),
        "ClusterRoleBinding"
    );
    assert_has!(
        gate(&["--host=helm3"], &guarding(&["*"], |_| {}).yaml()).1,
        "may refuse changes to the gate's Deployment"
    );
    let fails_open = guarding(&["*"], |webhook| webhook["failurePolicy"] = "Ignore".into());
    assert_eq!(
        kinds(&["--host=helm3"], &fails_open.yaml()),
        kinds(&["--host=helm3"], OPERATOR)
    );
}

#[test]
fn the_webhook_that_would_refuse_a_hook_is_the_one_that_gets_a_sentinel() {
    let others = selector("kubernetes.io/metadata.name", "NotIn", &["widgets"]);
    let guard = guarding(&["jobs"], |webhook| webhook["namespaceSelector"] = others).yaml();
    let (all, _) = gate(
        &["--host=helm4"],
        &format!("{guard}---\n{}", OPERATOR.replace("widget", "gadget")),
    );
    let sentinels: Vec<_> = all
        .iter()
        .filter(|object| object["kind"] == "Deployment")
        .map(|object| &object["metadata"]["namespace"])
        .collect();
    assert_eq!(sentinels, ["widgets"]);
    let workloads = guarding(&["jobs", "deployments", "statefulsets"], |_| {}).yaml();
    assert_has!(kinds(&["--host=helm4"], &workloads), " ReplicaSet ");
    let sentinel = gate(&["--host=helm3"], &workloads).0.pop().unwrap();
    assert_eq!(sentinel["kind"], "Deployment");
}

#[test]
fn releases_that_gate_one_service_share_no_name() {
    let consumer = |name: &str| stream(&[object("v1", "ConfigMap", name)]);
    for host in ["--host=helm3", "--host=helm4", "--host=plain"] {
        let names = |input: &str| -> BTreeSet<String> {
            let (all, _) = gate(&[host, "--service=widgets/widget-webhook:443"], input);
            all.iter()
                .map(|object| object["metadata"]["name"].text().to_owned())
                .collect()
        };
        let [owner, shop, blog] = [OPERATOR, &consumer("shop"), &consumer("blog")].map(names);
        assert!(
            owner.is_disjoint(&shop) && shop.is_disjoint(&blog),
            "{owner:?} {shop:?} {blog:?}"
        );
    }
}

#[test]
fn a_gate_keeps_the_name_that_the_first_release_gave_it() {
    let name = gate(&["--host=helm3"], OPERATOR).0.pop().unwrap()["metadata"]["name"].take();
    assert_has!(
        include_str!("../../fixtures/v1/helmrelease.yaml"),
        &format!("name: {}\n", name.text())
    );
}
