//! The faults that people report: each fixture in `fixtures/check`, and other shapes of it.

use serde_json::{Value, json};

use crate::assert_has;
use crate::kit::*;

pub fn fixture(name: &str) -> String {
    std::fs::read_to_string(format!("fixtures/check/{name}.yaml")).unwrap()
}

pub fn check(text: &str) -> Run {
    run(&["check", "--format=json"], text)
}

/// Takes a fixture, and rows of a text in it, what replaces that, and the severity of the rule's one finding afterwards.
#[track_caller]
pub fn assert_variants(name: &str, rows: &[(&str, &str, &str)]) {
    let (text, id) = (fixture(name), name.split('.').next().unwrap());
    for (old, new, expected) in rows {
        assert_has!(text, *old);
        let changed = if old.is_empty() {
            format!("{text}---\n{new}\n")
        } else {
            text.replace(old, new)
        };
        let found = check(&changed).findings();
        let severities: Vec<_> = found
            .iter()
            .filter_map(|finding| finding.strip_suffix(id))
            .map(str::trim)
            .collect();
        assert_eq!(
            severities.join(" "),
            *expected,
            "{name}, with {new}: {found:?}"
        );
    }
}

fn with_right(resource: &str, group: &str) -> String {
    let rbac = "apiVersion: rbac.authorization.k8s.io/v1, metadata: {name: r}";
    format!(
        "{{{rbac}, kind: ClusterRole, rules: [{{apiGroups: [{group}], resources: [{resource}], verbs: [patch]}}]}}\n---\n\
         {{{rbac}, kind: ClusterRoleBinding, roleRef: {{name: r}}, subjects: [{{kind: ServiceAccount, name: default, namespace: ops}}]}}"
    )
}

#[test]
fn every_fixture_gives_what_its_first_line_expects() {
    let mut files: Vec<_> = std::fs::read_dir("fixtures/check")
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    files.sort();

    let mut all_findings = String::new();
    for file in files {
        let text = std::fs::read_to_string(&file).unwrap();
        let first_line = text.lines().next().unwrap();
        let expected = first_line.strip_prefix("# expect: ").unwrap();
        let found = check(&text).findings();

        let has = |wanted: String| found.iter().any(|finding| finding.contains(&wanted));
        let holds = match expected.strip_prefix("not ") {
            Some(id) => !has(format!(" {id}")) && !has("error ".to_owned()),
            None => has(format!("warning {expected}")) || has(format!("error {expected}")),
        };
        assert!(holds, "{file:?}: {found:?}");

        let name = file.file_stem().unwrap().display();
        all_findings += &format!("{name}: [{}]\n", found.join(", "));
    }
    insta::assert_snapshot!("all_findings", all_findings);
}

#[test]
fn second_writer() {
    let pem = base64(&authority("ca").pem());
    let with = |bundle: Value, is_injected: bool| {
        let operator = Operator::with(|op| op.webhook()["clientConfig"]["caBundle"] = bundle);
        check(
            &operator
                .and(|op| {
                    if !is_injected {
                        op.without_issuer()
                    }
                })
                .yaml(),
        )
        .findings()
    };
    for bundle in [json!("Cg=="), json!(""), Value::Null, json!(pem)] {
        assert_eq!(with(bundle, true), ["warning second-writer"]);
    }
    assert!(with(json!(pem), false).is_empty());
    for (annotation, value, count) in [
        ("cert-manager.io/inject-apiserver-ca", "true", 1),
        ("service.alpha.openshift.io/inject-cabundle", "true", 1),
        ("service.beta.openshift.io/inject-cabundle", "false", 0),
    ] {
        let annotated = Operator::with(|op| {
            op.without_issuer();
            op.webhook()["clientConfig"]["caBundle"] = pem.clone().into();
            op.configuration["metadata"]["annotations"] = json!({annotation: value});
        });
        assert_eq!(
            check(&annotated.yaml()).findings(),
            vec!["warning second-writer"; count],
            "{annotation}"
        );
    }
    let conversion = |bundle: &str| {
        let dialled = format!("{{caBundle: {bundle}, service: {{name: hook, namespace: ops}}}}");
        check(&fixture("conversion-misrouted.scaffold-name").replace(
            "{service: {name: webhook-service, namespace: system}}",
            &dialled,
        ))
        .findings()
    };
    assert_eq!(
        [conversion("Cg=="), conversion("''")],
        [["error second-writer"], ["warning second-writer"]]
    );
    let as_hook = "{name: hook-tls, namespace: ops, annotations: {helm.sh/hook: pre-install}}";
    assert_variants(
        "second-writer.empty-secret",
        &[("{name: hook-tls, namespace: ops}", as_hook, "")],
    );
}

#[test]
fn conversion_misrouted() {
    let name = "conversion-misrouted.scaffold-name";
    assert_eq!(
        check(&fixture(name)).findings(),
        ["error conversion-misrouted"]
    );
    let one_version =
        "  - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}\n";
    let may_patch = with_right("customresourcedefinitions", "apiextensions.k8s.io");
    assert_variants(
        name,
        &[
            (one_version, "", ""),
            ("", &may_patch, ""),
            ("apiGroups: [widgets", "apiGroups: [other", ""),
            ("apiGroups: [widgets", "apiGroups: ['*', other", "error"),
        ],
    );
}

#[test]
fn selector_too_wide() {
    let rows = [
        ("gadgets:1", "hook:2", ""),
        ("example.test/gadgets:1", "mirror.test/a/hook@sha256:0", ""),
        (
            "name: other, namespace: ops",
            "name: other, namespace: away",
            "",
        ),
        ("targetPort: 9443", "targetPort: webhook", "warning"),
    ];
    assert_variants("selector-too-wide.other-operator", &rows);
    assert_eq!(
        check(&fixture("selector-too-wide.no-listener")).findings()[0],
        "error selector-too-wide"
    );
    let with_pod = |pod: Value| {
        let pod = Operator::with(|op| op.more.push(pod)).and(|op| {
            op.service["spec"]["ports"][0]["targetPort"] = 9443.into();
            op.more[0]["metadata"]["labels"] = json!({"app": "widget-operator"});
        });
        check(&pod.yaml()).findings()
    };
    assert_eq!(
        with_pod(object("v1", "Pod", "p"))[..1],
        ["error selector-too-wide"]
    );
    assert_eq!(
        with_pod(hook(object("v1", "Pod", "p"), "pre-install", 0)),
        [""; 0]
    );
}

#[test]
fn crd_in_same_release() {
    let rows = [
        (
            "{name: widgets.widgets.example}",
            "{name: w, annotations: {helm.sh/hook: pre-install}}",
            "error",
        ),
        (
            "{name: first, ",
            "{annotations: {helm.sh/hook: post-install}, name: first, ",
            "",
        ),
        ("# Source: op/templates/crd.yaml\n", "", ""),
        ("op/templates/crd.yaml", "op/crds/templates/crd.yaml", ""),
        (
            "op/templates/crd.yaml",
            "op/charts/crds/templates/crd.yaml",
            "error",
        ),
        (
            "",
            "{apiVersion: widgets.example/v1, kind: Widget, metadata: {name: second}}",
            "error",
        ),
    ];
    assert_variants("crd-in-same-release.templates", &rows);
}

#[test]
fn policy_blocks_apiserver() {
    let blocks = |spec: Value| {
        let mut policy = object("networking.k8s.io/v1", "NetworkPolicy", "p");
        policy["spec"] = spec;
        let found = check(&Operator::with(|op| op.more.push(policy)).yaml()).findings();
        assert!(
            found.is_empty() || found == ["warning policy-blocks-apiserver"],
            "{found:?}"
        );
        !found.is_empty()
    };
    let by_name = |name: &str| json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}});
    for (rule, expected) in [
        (json!({}), false),
        (json!({"ports": [{"port": "webhook"}]}), false),
        (
            json!({"ports": [{"port": 9000, "endPort": 9500}], "from": [{"ipBlock": {"cidr": "10.0.0.0/8"}}]}),
            false,
        ),
        (
            json!({"ports": [{"protocol": "TCP"}], "from": [by_name("kube-system")]}),
            false,
        ),
        (json!({"from": [{"namespaceSelector": {}}]}), false),
        (json!({"from": [by_name("monitoring")]}), true),
        (json!({"ports": [{"port": 9443, "protocol": "UDP"}]}), true),
    ] {
        assert_eq!(
            blocks(json!({"podSelector": {}, "ingress": [rule]})),
            expected,
            "{rule}"
        );
    }
    assert!(
        blocks(json!({"podSelector": {}}))
            && !blocks(json!({"podSelector": {}, "policyTypes": ["Egress"]}))
    );
    assert!(!blocks(
        json!({"podSelector": {"matchLabels": {"app": "other"}}})
    ));
    let cilium = "{apiVersion: cilium.io/v2, kind: CiliumNetworkPolicy, metadata: {name: c}}";
    assert_variants(
        "policy-blocks-apiserver.pods-only",
        &[
            ("", cilium, ""),
            (
                "      containers:",
                "      hostNetwork: true\n      containers:",
                "",
            ),
        ],
    );
}

#[test]
fn certificate_too_late() {
    let hook = "helm.sh/hook: \"post-install,post-upgrade\"";
    let early = "{apiVersion: v1, kind: Secret, metadata: {name: hook-tls}}";
    let rows = [
        (
            "{secretName: hook-tls}",
            "{secretName: hook-tls, optional: true}",
            "",
        ),
        (
            "secret: {secretName: hook-tls}",
            "projected: {sources: [{secret: {name: hook-tls}}]}",
            "error",
        ),
        ("post-upgrade", "pre-install", ""),
        (hook, "argocd.argoproj.io/hook: PostSync", "error"),
        (
            hook,
            "argocd.argoproj.io/hook: 'PostSync,SyncFail'",
            "error",
        ),
        ("", early, ""),
        (
            "",
            "{apiVersion: v1, kind: Secret, metadata: {name: hook-tls, annotations: {helm.sh/hook: pre-upgrade}}}",
            "error",
        ),
    ];
    assert_variants("certificate-too-late.certificate-hook", &rows);
    let issuer = format!(
        "---\n{{apiVersion: cert-manager.io/v1, kind: ClusterIssuer, metadata: {{name: company, annotations: {{{hook}}}}}}}"
    );
    let late_issuer = fixture("certificate-too-late.certificate-hook").replace(hook, "") + &issuer;
    assert_eq!(
        run(&["check", "--format=json", "-n", "release"], &late_issuer).findings(),
        ["error certificate-too-late"]
    );
    assert!(
        check(&late_issuer.replace("issuerRef: {", "issuerRef: {group: other.example, "))
            .findings()
            .is_empty()
    );
    let with_certgen = |words: &[&str]| {
        let operator = Operator::with(|op| {
            op.more
                .push(crate::kit::hook(job("certgen", words), "post-install", 0))
        });
        let found = check(&operator.and(|op| op.certificate = Value::Null).yaml()).findings();
        found.contains(&"error certificate-too-late".to_owned())
    };
    assert!(with_certgen(&[
        "sh",
        "-c",
        "certgen create \\\n --secret-name 'widget-webhook-tls' --namespace $NS"
    ]));
    assert!(!with_certgen(&[
        "create",
        "--secret-name=widget-webhook-tls",
        "--namespace=other"
    ]));
}

#[test]
fn rule_matches_nothing() {
    let in_group = |group: &str, resources: Value| {
        let mut definition = object(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            "policies.widgets.example",
        );
        definition["spec"] =
            json!({"group": "widgets.example", "names": {"kind": "Policy", "plural": "policies"}});
        let operator = Operator::with(|op| op.intercept(group, ""))
            .and(|op| op.webhook()["rules"][0]["resources"] = resources);
        let found = check(&operator.and(|op| op.more.push(definition)).yaml()).findings();
        found
            .iter()
            .filter(|finding| *finding == "warning rule-matches-nothing")
            .count()
    };
    let with = |resources| in_group("widgets.example", resources);
    assert_eq!(
        ["*", "other.example"].map(|group| in_group(group, json!(["policy"]))),
        [1, 0]
    );
    assert_eq!(
        [
            json!(["policys"]),
            json!(["Policies"]),
            json!(["Policy/status"])
        ]
        .map(with),
        [1; 3]
    );
    assert_eq!(
        [
            json!(["policies/status"]),
            json!(["policy", "policies"]),
            json!(["policy", "*"]),
            json!(["pods"])
        ]
        .map(with),
        [0; 4]
    );
}

#[test]
fn kubelet_port() {
    assert_variants(
        "kubelet-port.host-network",
        &[
            ("hostNetwork: true", "hostNetwork: false", ""),
            ("10250", "10260", ""),
            (
                "apps/v1\nkind: Deployment",
                "argoproj.io/v1alpha1\nkind: Rollout",
                "error",
            ),
        ],
    );
}

#[test]
fn the_rules_that_grew_keep_quiet_where_something_explains_it() {
    assert_variants(
        "port-missing.moved-listener",
        &[
            ("=8444]", "=8444, '--listen=:443']", ""),
            ("=8444]", "=8444, --other=4430]", "warning"),
        ],
    );
    let may_patch = with_right(
        "validatingwebhookconfigurations",
        "admissionregistration.k8s.io",
    );
    assert_variants("ca-source-missing.no-annotation", &[("", &may_patch, "")]);
    let late = "annotations: {helm.sh/hook: post-install, ";
    assert_variants(
        "intercepts-own-object.release-secret",
        &[
            ("# Source", "# From", ""),
            ("annotations: {", late, ""),
            ("CREATE, UPDATE", "CREATE", ""),
        ],
    );
}

#[test]
fn a_service_that_is_dialled_by_the_wrong_name_is_an_error_and_strict_refuses_it() {
    let renamed =
        Operator::with(|op| op.webhook()["clientConfig"]["service"]["name"] = "custom".into());
    let input = renamed.yaml();
    assert_eq!(check(&input).findings(), ["error service-missing"]);
    let lenient = run(&[], &input);
    assert_has!(
        lenient.stderr,
        "behind Service/widget-webhook, which nothing dials"
    );
    assert_has!(
        run(&["--strict"], &input).refused(),
        "line ",
        "--strict refuses"
    );
    // Only the cluster can tell whether another release has that Service.
    assert_has!(lenient.ok(), "namespace widgets service custom ");
    assert_eq!(run(&["--strict", "--skip=custom"], &input).ok(), input);
    let elsewhere = renamed
        .clone()
        .and(|op| op.webhook()["clientConfig"]["service"]["namespace"] = "mesh".into());
    let metrics = renamed.and(|op| op.service["metadata"]["name"] = "widget-metrics".into());
    assert_eq!(
        [elsewhere, metrics].map(|op| check(&op.yaml()).findings()),
        [["warning service-missing"]; 2]
    );
}

#[test]
fn a_wrong_name_is_told_by_the_certificate_or_by_the_port() {
    let renamed =
        Operator::with(|op| op.webhook()["clientConfig"]["service"]["name"] = "custom".into());
    let severity = |operator: &Operator| check(&operator.yaml()).findings().remove(0);
    let plain_port = renamed.clone().and(|op| {
        op.service["metadata"]["name"] = "plain".into();
        op.service["spec"]["ports"][0]["targetPort"] = 8443.into();
    });
    let by_port = renamed.and(Operator::without_issuer);
    let other_port = by_port
        .clone()
        .and(|op| op.service["spec"]["ports"][0]["port"] = 8443.into());
    let homeless = by_port.clone().and(|op| {
        [&mut op.service, &mut op.workload]
            .into_iter()
            .for_each(|object| object["metadata"]["namespace"] = Value::Null);
    });
    assert_eq!(
        [&plain_port, &other_port, &homeless].map(severity),
        ["error service-missing"; 3]
    );
    let registers_its_own = by_port.yaml()
        + "---\n"
        + &with_right("'*'", "admissionregistration.k8s.io")
            .replace("patch", "create")
            .replace("ops", "widgets");
    assert_eq!(
        check(&registers_its_own).findings(),
        ["warning service-missing"]
    );
    assert_eq!(
        severity(&plain_port.and(Operator::without_issuer)),
        "warning service-missing"
    );
}
