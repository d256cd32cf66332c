//! Each check, with a fixture that fails it and a near miss that stays quiet.

use serde_json::{Value, json};

use crate::assert_has;
use crate::kit::*;

fn check(flags: &[&str], input: &str) -> Run {
    run(&[&["check", "--format=json"], flags].concat(), input)
}

#[track_caller]
fn assert_finds(expected: &[&str], operator: &Operator) {
    let done = check(&[], &operator.yaml());
    assert_eq!(done.findings(), expected, "{}", done.stdout);
    assert_eq!(
        done.code,
        i32::from(expected.iter().any(|finding| finding.starts_with("error")))
    );
}

fn upgrade(old: &Operator, new: &Operator) -> Run {
    let folder = Folder::new();
    check(
        &["--previous", &folder.write("old.yaml", &old.yaml())],
        &new.yaml(),
    )
}

fn with_certgen(hosts: &str) -> Operator {
    Operator::with(|op| {
        op.without_issuer();
        op.certificate = hook(
            job(
                "certgen",
                &[
                    "create",
                    &format!("--host={hosts}"),
                    "--secret-name",
                    "widget-webhook-tls",
                ],
            ),
            "pre-install",
            0,
        );
        op.certificate["metadata"]["namespace"] = "widgets".into();
        op.certificate["spec"]["template"]["spec"]["containers"][0]["env"] =
            json!([{"name": "NS", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}]);
    })
}

fn with_fresh_ca(host: &str) -> Operator {
    let ca = authority("ca");
    Operator::with(|op| op.inline(&issue(&ca, host, |_| {}), &ca.pem()))
}

#[test]
fn service_missing() {
    assert_finds(
        &["warning service-missing"],
        &Operator::with(|op| op.service["metadata"]["namespace"] = "other".into()),
    );
    assert_finds(
        &[],
        &Operator::with(|op| op.service["metadata"]["namespace"] = Value::Null),
    );
}

#[test]
fn port_missing() {
    let port = |field: &str, value: Value| {
        Operator::with(|op| op.service["spec"]["ports"][0][field] = value)
    };
    assert_finds(&["error port-missing"], &port("port", 8443.into()));
    assert_finds(&["error port-missing"], &port("protocol", "UDP".into()));
    assert_finds(&["error port-missing"], &port("targetPort", "https".into()));
    assert_finds(&[], &port("targetPort", 9443.into()));
    assert_finds(
        &[],
        &port("port", 8443.into())
            .and(|op| op.webhook()["clientConfig"]["service"]["port"] = 8443.into()),
    );
}

#[test]
fn a_pod_that_may_label_itself_is_no_sure_fault() {
    let mut binding = object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "own");
    binding["roleRef"] = json!({"kind": "ClusterRole", "name": "cluster-admin"});
    binding["subjects"] = json!([{"kind": "ServiceAccount", "name": "op", "namespace": "widgets"}]);
    let operator = Operator::with(|op| {
        op.service["spec"]["selector"]["role"] = "leader".into();
        op.pod()["serviceAccountName"] = "op".into();
    });

    let checked = run(
        &["check", "--format=json"],
        operator.yaml() + &stream(&[binding]),
    );
    assert_eq!(checked.findings(), ["warning no-backend"]);
}

#[test]
fn no_backend() {
    assert_finds(
        &["error no-backend"],
        &Operator::with(|op| op.service["spec"]["selector"]["tier"] = "web".into()),
    );
    assert_finds(
        &["error no-backend"],
        &Operator::with(|op| op.workload["metadata"]["namespace"] = "other".into()),
    );
    assert_finds(
        &[],
        &Operator::with(|op| {
            op.workload["spec"]["template"]["metadata"]["labels"]["tier"] = "web".into()
        }),
    );
    assert_finds(
        &[],
        &Operator::with(|op| {
            (op.workload["apiVersion"], op.workload["kind"]) =
                ("argoproj.io/v1alpha1".into(), "Rollout".into())
        }),
    );
}

#[test]
fn san_mismatch() {
    let named =
        |name: &str| Operator::with(|op| op.certificate["spec"]["dnsNames"] = json!([name]));
    assert_finds(
        &["error san-mismatch"],
        &named("widget-webhook.widgets.svc.cluster.local"),
    );
    assert_finds(&[], &named("*.widgets.svc"));
    assert_finds(
        &["error san-mismatch"],
        &with_fresh_ca("widget-webhook.widgets"),
    );
    assert_finds(&[], &with_fresh_ca(HOST));
    assert_finds(&["error san-mismatch"], &with_certgen("old,old.$(NS).svc"));
    assert_finds(&[], &with_certgen("old,widget-webhook.$(NS).svc"));
    assert_finds(&[], &with_certgen("$(UNKNOWN)"));
    let second_secret = |op: &mut Operator| {
        op.pod()["volumes"]
            .as_array_mut()
            .unwrap()
            .push(json!({"secret": {"secretName": "minted"}}))
    };
    assert_finds(
        &["warning san-mismatch"],
        &with_fresh_ca("metrics").and(second_secret),
    );
}

#[test]
fn ca_mismatch() {
    let (ca, other) = (authority("ca"), authority("ca").pem());
    let trusting = |bundle: &str| Operator::with(|op| op.inline(&issue(&ca, HOST, |_| {}), bundle));
    let forgetful = trusting(&ca.pem()).and(|op| {
        let second = json!({"name": "second", "clientConfig": {"service": op.webhook()["clientConfig"]["service"]}});
        op.configuration["webhooks"].as_array_mut().unwrap().push(second);
    });
    assert_finds(&["warning ca-mismatch"], &forgetful);
    assert_finds(&["error ca-mismatch"], &trusting(&other));
    assert_finds(&[], &trusting(&(other.clone() + &ca.pem())));
    assert_finds(
        &["warning ca-mismatch"],
        &trusting(&other).and(|op| {
            op.more
                .push(hook(job("patch", &["set-cabundle"]), "post-install", 0))
        }),
    );
}

#[test]
fn certificate_expired() {
    let ca = authority("ca");
    let year = |year| rcgen::date_time_ymd(year, 1, 1);
    let dated = |from, to| {
        Operator::with(|op| {
            op.inline(
                &issue(&ca, HOST, |params| {
                    (params.not_before, params.not_after) = (year(from), year(to))
                }),
                &ca.pem(),
            )
        })
    };
    assert_finds(&["error certificate-expired"], &dated(2019, 2020));
    assert_finds(&["error certificate-expired"], &dated(2200, 2201));
    assert_finds(&[], &dated(2019, 2200));
    let mut params = ca_params("old");
    params.not_after = year(2020);
    let old =
        rcgen::CertifiedIssuer::self_signed(params, rcgen::KeyPair::generate().unwrap()).unwrap();
    assert_finds(
        &["error certificate-expired"],
        &Operator::with(|op| op.inline(&issue(&old, HOST, |_| {}), &old.pem())),
    );
    assert_finds(
        &[],
        &Operator::with(|op| op.inline(&issue(&ca, HOST, |_| {}), &(old.pem() + &ca.pem()))),
    );
}

#[test]
fn ca_source_missing() {
    let from = |reference: &str| {
        Operator::with(|op| {
            op.configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"] =
                reference.into()
        })
    };
    assert_finds(&["error ca-source-missing"], &from("widgets/serving-cert"));
    assert_finds(
        &["error ca-source-missing"],
        &from("default/widget-webhook"),
    );
    assert_finds(&["error ca-source-missing"], &from("widget-webhook"));
    assert_finds(&["warning ca-source-missing"], &from("pki/root"));
    assert_finds(
        &[],
        &from("widgets/widget-webhook")
            .and(|op| op.certificate["metadata"]["namespace"] = Value::Null),
    );
}

#[test]
fn readiness_off_port() {
    let probing =
        |probe: Value| Operator::with(|op| op.pod()["containers"][0]["readinessProbe"] = probe);
    assert_finds(&["warning readiness-off-port"], &probing(Value::Null));
    assert_finds(
        &["note readiness-off-port"],
        &probing(json!({"httpGet": {"port": 8081, "path": "/readyz"}})),
    );
    assert_finds(
        &["warning readiness-off-port"],
        &probing(json!({"httpGet": {"port": 8081, "path": "/metrics"}})),
    );
    assert_finds(
        &["warning readiness-off-port"],
        &probing(json!({"tcpSocket": {"port": 8081}})),
    );
    assert_finds(&[], &probing(json!({"httpGet": {"port": 9443}})));
    assert_eq!(
        check(&[], &run(&[], probing(Value::Null).yaml()).ok()).findings(),
        ["note readiness-off-port"]
    );
}

#[test]
fn intercepts_own_object() {
    let widget = object("widgets.example/v1", "Widget", "default");
    let holding = Operator::with(|op| op.more.push(widget.clone()));
    let with = |field: &str, value: Value| holding.clone().and(|op| op.webhook()[field] = value);
    assert_finds(&["error intercepts-own-object"], &holding);
    assert_finds(&[], &with("failurePolicy", "Ignore".into()));
    assert_finds(
        &[],
        &with("objectSelector", json!({"matchLabels": {"checked": "yes"}})),
    );
    assert_finds(
        &[],
        &Operator::with(|op| op.more.push(hook(widget.clone(), "post-install", 0))),
    );
    for doubtful in [
        with("matchConditions", json!([{"expression": "true"}])),
        with("namespaceSelector", json!({"matchLabels": {"a": "b"}})),
    ] {
        assert_finds(&["warning intercepts-own-object"], &doubtful);
        assert_has!(check(&[], &doubtful.yaml()).stdout, "may intercept");
    }
    let mut crd = object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "widgetry.widgets.example",
    );
    crd["spec"] = json!({"group": "widgets.example", "names": {"kind": "Widget", "plural": "widgetry"}, "versions": [{"name": "v1"}]});
    assert_finds(
        &["warning rule-matches-nothing"],
        &holding.clone().and(|op| op.more.push(crd)),
    );
    assert_finds(
        &["warning intercepts-own-object"],
        &Operator::with(|op| op.intercept("", "services")),
    );
}

#[test]
fn self_deadlock() {
    let on_pods = |selector: Value| {
        Operator::with(|op| op.intercept("", "pods"))
            .and(|op| op.webhook()["namespaceSelector"] = selector)
    };
    let not_in = |key: &str, value: &str| json!({"matchExpressions": [{"key": key, "operator": "NotIn", "values": [value]}]});
    assert_finds(
        &["error self-deadlock", "warning guards-system-objects"],
        &on_pods(Value::Null),
    );
    assert_finds(
        &["error self-deadlock"],
        &on_pods(not_in("kubernetes.io/metadata.name", "kube-system")),
    );
    assert_finds(
        &["warning guards-system-objects"],
        &on_pods(not_in("kubernetes.io/metadata.name", "widgets")),
    );
    assert_finds(
        &["warning self-deadlock"],
        &on_pods(not_in("exempt", "true")),
    );
    assert_finds(&[], &Operator::with(|op| op.intercept("", "pods/exec")));
}

#[test]
fn gate_missing() {
    let gated = run(&[], OPERATOR).ok();
    assert_eq!(
        check(&["--require-gate"], OPERATOR).findings(),
        ["error gate-missing"]
    );
    assert!(check(&["--require-gate"], &gated).findings().is_empty());
    assert_has!(
        check(
            &["--require-gate"],
            &gated.replacen("path: /validate", "path: /v2", 1)
        )
        .stdout,
        "gate-missing",
        "stale"
    );
}

#[test]
fn service_renamed() {
    let renamed = |op: &mut Operator| {
        op.service["metadata"]["name"] = "hooks".into();
        op.webhook()["clientConfig"]["service"]["name"] = "hooks".into();
    };
    let by_certgen = upgrade(
        &with_certgen(HOST),
        &with_certgen("hooks.widgets.svc").and(renamed),
    );
    assert_eq!(by_certgen.findings(), ["error service-renamed"]);
    assert_has!(
        by_certgen.stdout,
        HOST,
        "hooks.widgets.svc",
        "upgrade",
        "rollback"
    );
    let minted = Operator::with(Operator::without_issuer);
    let at_run_time = upgrade(&minted, &minted.clone().and(renamed));
    assert_eq!(at_run_time.findings(), ["warning service-renamed"]);
    assert_has!(at_run_time.stdout, "the render cannot show", "rollback");
    let new_secret = minted
        .clone()
        .and(renamed)
        .and(|op| op.pod()["volumes"][0]["secret"]["secretName"] = "hooks-tls".into());
    assert!(upgrade(&minted, &new_secret).findings().is_empty());
    let both = with_certgen(&format!("{HOST},hooks.widgets.svc"));
    assert!(
        upgrade(&both, &both.clone().and(renamed))
            .findings()
            .is_empty()
    );
}

#[test]
fn ca_changed_without_restart() {
    let (old, new) = (with_fresh_ca(HOST), with_fresh_ca(HOST));
    assert_eq!(
        upgrade(&old, &new).findings(),
        ["warning ca-changed-without-restart"]
    );
    assert!(upgrade(&old, &old).findings().is_empty());
    assert!(
        upgrade(
            &old,
            &new.and(
                |op| op.workload["spec"]["template"]["metadata"]["annotations"] =
                    json!({"checksum": "2"})
            )
        )
        .findings()
        .is_empty()
    );
}

fn misdialled() -> String {
    OPERATOR.replace("port: 443", "port: 8443").replacen(
        "apiVersion",
        "# Source: op/templates/service.yaml\napiVersion",
        1,
    )
}

#[test]
fn the_four_formats() {
    for format in ["text", "json", "sarif", "github"] {
        let report = run(&["check", "--format", format], misdialled())
            .stdout
            .replace(env!("CARGO_PKG_VERSION"), "VERSION");
        insta::assert_snapshot!(format, report);
    }
}

#[test]
fn thresholds_and_silence() {
    let folder = Folder::new();
    let config = folder.write(
        "gate.yml",
        "apiVersion: webhook-gate/v1\nignore: [port-missing]\n",
    );
    let annotated = misdialled().replacen(
        "metadata:\n",
        "metadata:\n  annotations: {webhook-gate/ignore: 'no-backend, port-missing'}\n",
        1,
    );
    assert_eq!(check(&[], &misdialled()).code, 1);
    for silenced in [
        check(&["--ignore=port-missing"], &misdialled()),
        check(&["--config", &config], &misdialled()),
        check(&[], &annotated),
    ] {
        assert_eq!((silenced.findings(), silenced.code), (vec![], 0));
    }
    let warned = Operator::with(|op| op.service = Value::Null).yaml();
    assert_eq!(
        ["error", "warning"].map(|severity| check(&["--fail-on", severity], &warned).code),
        [0, 1]
    );
}

#[test]
fn a_folder_is_one_release() {
    let folder = Folder::new();
    let input = misdialled();
    let (service, rest) = input.split_once("---\n").unwrap();
    folder.write("chart/a/service.YML", service);
    folder.write("chart/rest.yaml", rest);
    folder.write("chart/list.yaml", "- not an object\n");
    folder.write("chart/.git/broken.yaml", "{");
    let report = folder.run(&["check", "chart", "--format=json"], "").json();
    assert_eq!(
        (
            report["findings"][0]["file"]
                .as_str()
                .unwrap()
                .replace('\\', "/"),
            &report["findings"][0]["line"]
        ),
        ("chart/a/service.YML".to_owned(), &json!(11))
    );
}

#[test]
fn no_report_shows_key_material() {
    let operator = Operator::with(|op| {
        op.inline(
            &issue(&authority("ca"), "other", |_| {}),
            &authority("ca").pem(),
        )
    });
    let one_line = json!({"kind": "List", "items": objects(&operator.yaml())}).to_string();
    for input in [operator.yaml(), one_line] {
        for format in ["text", "json", "sarif", "github"] {
            let report = run(&["check", "--format", format], &input).stdout;
            assert_has!(report, "san-mismatch", "ca-mismatch");
            assert!(
                !report.contains("LS0t") && !report.contains("hush"),
                "{report}"
            );
        }
    }
}
