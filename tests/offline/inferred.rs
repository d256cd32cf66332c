//! Webhooks that an operator registers at run time.

use serde_json::{Value, json};

use crate::assert_has;
use crate::kit::*;

const ADMISSION: &str = "admissionregistration.k8s.io";
const CONFIGURATIONS: &str = "validatingwebhookconfigurations";

fn rule(group: &str, resource: &str, verb: &str) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "verbs": [verb]})
}

fn role(name: &str, rules: &[Value]) -> Value {
    json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
}

fn binding(role: &str) -> Value {
    let mut binding = object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "op");
    binding["roleRef"] = json!({"kind": "ClusterRole", "name": role});
    binding["subjects"] = json!([{"kind": "ServiceAccount", "name": "op", "namespace": "widgets"}]);
    binding
}

/// The fixture with no configuration. Its Service has this name and this one port.
fn operator(rules: &[Value], service: &str, port: (&str, u16, u16)) -> Operator {
    Operator::with(|operator| {
        (operator.configuration, operator.certificate) = (Value::Null, Value::Null);
        operator.pod()["serviceAccountName"] = "op".into();
        operator.pod()["containers"][0]["ports"] = Value::Null;
        operator.service["metadata"]["name"] = service.into();
        operator.service["spec"]["ports"] =
            json!([{"name": port.0, "port": port.1, "targetPort": port.2}]);
        operator.more = vec![role("op", rules), binding("op")];
    })
}

fn creator() -> Operator {
    operator(
        &[rule(ADMISSION, CONFIGURATIONS, "create")],
        "op-webhook",
        ("https", 443, 9443),
    )
}

fn verdict(operator: &Operator, flags: &[&str]) -> &'static str {
    let listed = run(
        &[&["list", "--format=json"], flags].concat(),
        operator.yaml(),
    )
    .json();
    match (listed["targets"].items(), listed["unsure"].items()) {
        ([target], []) if target["origin"] == "inferred" => "sure",
        ([], [doubt]) if doubt["flag"].is_null() => "no Service",
        ([], [_]) => "unsure",
        ([], []) => "nothing",
        _ => panic!("{listed}"),
    }
}

#[test]
fn rights_and_ports_decide() {
    let creates = rule(ADMISSION, CONFIGURATIONS, "create");
    let (wildcard, patches) = (
        rule("*", "*", "*"),
        rule(ADMISSION, CONFIGURATIONS, "patch"),
    );
    let definitions = rule("apiextensions.k8s.io", "customresourcedefinitions", "patch");
    for (rule, service, port, expected) in [
        (&creates, "op", ("admission", 8000, 8000), "sure"),
        (&creates, "op-webhook", ("a", 8000, 8000), "sure"),
        (&creates, "other", ("https", 443, 8000), "unsure"),
        (&creates, "other", ("http", 80, 8080), "no Service"),
        (&creates, "op-metrics", ("https", 8443, 8443), "no Service"),
        (&creates, "op-webhook", ("health", 443, 443), "no Service"),
        (&wildcard, "op-webhook", ("https", 443, 8000), "sure"),
        (&wildcard, "op-webhook", ("http", 80, 8080), "nothing"),
        (&wildcard, "console", ("https", 9443, 9443), "nothing"),
        (&definitions, "op-webhook", ("a", 443, 19443), "sure"),
        (&patches, "op-webhook", ("https", 443, 9443), "unsure"),
    ] {
        let operator = operator(std::slice::from_ref(rule), service, port);
        assert_eq!(
            verdict(&operator, &[]),
            expected,
            "{rule} {service} {port:?}"
        );
    }
    let told = operator(&[creates], "other", ("https", 443, 8000));
    for (argument, expected) in [
        ("--service=other", "sure"),
        ("other.widgets.svc", "sure"),
        ("--another", "unsure"),
    ] {
        assert_eq!(
            verdict(
                &told
                    .clone()
                    .and(|operator| operator.pod()["containers"][0]["args"] = json!([argument])),
                &[]
            ),
            expected
        );
    }
}

#[test]
fn rights_come_through_aggregation_and_cluster_admin_and_from_no_other_account() {
    let aggregated = creator().and(|operator| {
        operator.more[0]["metadata"] = json!({"name": "part", "labels": {"to": "op"}});
        operator.more.push(role("op", &[]));
        operator.more[2]["aggregationRule"] =
            json!({"clusterRoleSelectors": [{"matchLabels": {"to": "op"}}]});
    });
    assert_eq!(verdict(&aggregated, &[]), "sure");
    for (operator, expected) in [("In", "sure"), ("NotIn", "unsure")] {
        let selector =
            json!({"matchExpressions": [{"key": "to", "operator": operator, "values": ["op"]}]});
        let by_expression = aggregated.clone().and(|operator| {
            operator.more[2]["aggregationRule"]["clusterRoleSelectors"][0] = selector
        });
        assert_eq!(verdict(&by_expression, &[]), expected);
    }
    for (kind, name, expected) in [
        ("User", "system:serviceaccount:widgets:op", "sure"),
        ("Group", "system:serviceaccounts:widgets", "sure"),
        ("Group", "system:serviceaccounts:other", "unsure"),
        ("User", "op", "unsure"),
    ] {
        assert_eq!(
            verdict(
                &creator().and(|operator| operator.more[1]["subjects"][0] =
                    json!({"kind": kind, "name": name})),
                &[]
            ),
            expected
        );
    }
    assert_eq!(
        verdict(
            &creator().and(|operator| operator.more = vec![binding("cluster-admin")]),
            &[]
        ),
        "sure"
    );
    assert_eq!(
        verdict(
            &creator()
                .and(|operator| operator.more[1]["subjects"][0]["namespace"] = "other".into()),
            &[]
        ),
        "unsure"
    );
    assert_eq!(
        verdict(
            &creator().and(|operator| operator.service["spec"]["clusterIP"] = "None".into()),
            &[]
        ),
        "no Service"
    );
    let labelled_later = creator().and(|operator| {
        operator.service["spec"] =
            json!({"selector": {"later": "yes"}, "ports": [{"port": 443, "targetPort": "own"}]});
        operator.pod()["containers"][0]["ports"] = json!([{"name": "own", "containerPort": 9502}]);
    });
    assert_has!(
        run(&[], labelled_later.yaml()).ok(),
        "namespace widgets service op-webhook port 443",
        "workload deployments/widget-operator",
        "is inferred"
    );
}

#[test]
fn the_flag_that_list_shows_gates_it_and_the_switch_turns_inference_off() {
    let input = creator().yaml();
    assert_has!(
        run(&["list"], &input).ok(),
        "may create webhook configurations",
        "Not seen: "
    );
    assert_eq!(
        (
            run(&["--no-infer"], &input).ok(),
            verdict(&creator(), &["--no-infer"])
        ),
        (input.clone(), "unsure")
    );
    assert_has!(
        run(&["list", "--no-infer"], &input).ok(),
        "--service widgets/op-webhook:443"
    );
    assert!(
        !run(&["--service=widgets/op-webhook:443"], &input)
            .ok()
            .contains("inferred reach")
    );
    assert_eq!(run(&["--skip=widgets/op-webhook"], &input).ok(), input);
}

#[test]
fn a_configuration_that_the_rights_name_is_read_by_that_name() {
    let mut named = rule(ADMISSION, CONFIGURATIONS, "update");
    named["resourceNames"] = json!(["made-later"]);
    let input = creator()
        .and(|operator| {
            operator.more[0]["rules"]
                .as_array_mut()
                .unwrap()
                .push(named)
        })
        .yaml();
    let rules: Vec<_> = appended(&[], &input)
        .iter()
        .flat_map(|role| role["rules"].items().to_vec())
        .collect();
    assert!(
        rules
            .iter()
            .any(|rule| rule["resourceNames"] == json!(["made-later"])
                && rule["verbs"] == json!(["get"]))
    );
    assert_has!(
        run(&[], &input).ok(),
        "/made-later ",
        "is registering is inferred"
    );
    // A prober from before inference reads `targets` alone.
    let job = appended(&["--image=gate"], &input).pop().unwrap();
    let spec: Value =
        serde_json::from_str(job["spec"]["template"]["spec"]["containers"][0]["args"][2].text())
            .unwrap();
    assert_eq!(
        (&spec["targets"], &spec["inferredTargets"][0]["service"]),
        (&json!([]), &json!("op-webhook"))
    );
}

#[test]
fn a_name_under_two_wildcards_is_no_configurations() {
    let mut named = rule("*", "*", "get");
    named["resourceNames"] = json!(["leader-lock"]);
    let input = creator()
        .and(|operator| {
            operator.more[0]["rules"]
                .as_array_mut()
                .unwrap()
                .push(named)
        })
        .yaml();
    let gate = stream(&appended(&[], &input));
    assert_has!(gate, "widgets/op-webhook:443");
    assert!(!gate.contains("leader-lock"));
}

#[test]
fn a_namesake_in_another_namespace_hides_nothing() {
    let declared = OPERATOR
        .replace("widget-webhook", "op-webhook")
        .replace("widgets", "other");
    let gated = run(&[], format!("{declared}---\n{}", creator().yaml())).ok();
    assert_has!(
        gated,
        "namespace widgets service op-webhook",
        "namespace other service op-webhook"
    );
    assert_eq!(
        verdict(&creator(), &["--no-infer", "--skip=other/op-webhook"]),
        "unsure"
    );
}

#[test]
fn a_target_whose_namespace_is_unknown_is_said_and_strict_refuses_it() {
    let service_alone =
        creator().and(|operator| operator.service["metadata"]["namespace"] = Value::Null);
    assert_eq!(verdict(&service_alone, &[]), "sure");
    let homeless = service_alone.and(|operator| {
        operator.workload["metadata"]["namespace"] = Value::Null;
        operator.more[1]["subjects"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "op", "namespace": "second"}));
    });
    assert_has!(
        run(&[], homeless.yaml()).stderr,
        "not gating the Service op-webhook",
        "pass --namespace"
    );
    assert_has!(
        run(&["--strict"], homeless.yaml()).refused(),
        "pass --namespace"
    );
}

#[test]
fn rights_are_followed_through_kustomizes_renames() {
    let rename = |object: &mut Value, name: &str, namespace: &str| {
        let history = "internal.config.kubernetes.io/previous";
        let annotations = json!({format!("{history}Names"): object["metadata"]["name"], format!("{history}Namespaces"): "widgets"});
        object["metadata"] =
            json!({"name": name, "namespace": namespace, "annotations": annotations});
    };
    let moved = creator().and(|operator| {
        operator.more.push(object("v1", "ServiceAccount", "op"));
        rename(&mut operator.more[0], "p-op", "");
        rename(&mut operator.more[2], "p-op", "moved");
        rename(&mut operator.service, "p-op-webhook", "moved");
        rename(&mut operator.workload, "p-operator", "moved");
    });
    let list = json!({"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList", "items": objects(&moved.yaml())});
    assert_has!(
        run(&[], list.to_string()).ok(),
        "namespace moved service p-op-webhook",
        "is inferred"
    );
    let misplaced = json!({"apiVersion": "v1", "kind": "ConfigMap", "timeout": "9s"});
    let list = json!({"apiVersion": list["apiVersion"], "kind": list["kind"], "items": [], "functionConfig": misplaced});
    assert_has!(
        run(&[], list.to_string()).refused(),
        "timeout belongs under `data`"
    );
}

#[test]
fn a_wildcard_right_counts_as_a_writer_of_the_ca_bundle() {
    let source = |rules: &[Value]| {
        let operator = Operator::with(|operator| {
            operator.without_issuer();
            operator.pod()["serviceAccountName"] = "op".into();
            operator.more = vec![role("op", rules), binding("op")];
        });
        run(&["list", "--format=json"], operator.yaml()).json()["targets"][0]["certificateSources"]
            [0]
        .clone()
    };
    let sources = [
        rule("*", "*", "*"),
        rule(ADMISSION, "*", "patch"),
        rule("apps", "*", "*"),
    ]
    .map(|rule| source(&[rule]));
    assert_eq!(sources, ["operator", "operator", "unknown"]);
}

#[test]
#[ignore = "needs WEBHOOK_GATE_CORPUS, with cases/runtime beside it"]
fn real_charts_give_their_targets() {
    let folder = std::path::Path::new(&std::env::var("WEBHOOK_GATE_CORPUS").unwrap())
        .join("../cases/runtime");
    for (name, expected) in [
        ("rancher-webhook", &["rancher-webhook"][..]),
        ("datadog", &["datadog-cluster-agent-admission-controller"]),
        ("vpa", &["vpa-webhook"]),
        ("dapr", &["dapr-sidecar-injector", "dapr-webhook"]),
        ("portainer", &[]),
    ] {
        let packed = std::fs::File::open(folder.join(format!("{name}.yaml.gz"))).unwrap();
        let text = std::io::read_to_string(flate2::read::GzDecoder::new(packed)).unwrap();
        let listed = run(&["list", "--format=json"], text).json();
        assert_eq!(
            listed["targets"]
                .items()
                .iter()
                .map(|target| target["service"].text())
                .collect::<Vec<_>>(),
            expected
        );
    }
}
