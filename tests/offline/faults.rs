//! The faults that people report: each fixture in `fixtures/check`, and other shapes of it.

use serde_json::{Value, json};

use crate::assert_has;
use crate::kit::*;

fn fixture(name: &str) -> String {
    std::fs::read_to_string(format!("fixtures/check/{name}.yaml")).unwrap()
}

fn check(text: &str) -> Run {
    run(&["check", "--format=json"], text)
}

/// Takes a fixture, and rows of a text in it, what replaces that, and the severity of the rule's one finding afterwards.
#[track_caller]
fn assert_variants(name: &str, rows: &[(&str, &str, &str)]) {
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
fn left_after_uninstall() {
    let cleanup = "{apiVersion: batch/v1, kind: Job, metadata: {name: j, annotations: {helm.sh/hook: post-delete}}}";
    let kept = "kind: Service\nmetadata: {annotations: {helm.sh/resource-policy: keep}, ";
    let rows = [
        (
            "sideEffects",
            "failurePolicy: Ignore\n  sideEffects",
            "note",
        ),
        ("", cleanup, ""),
        ("kind: Service\nmetadata: {", kept, ""),
    ];
    assert_variants("left-after-uninstall.hook", &rows);
    assert_variants(
        "left-after-uninstall.hook",
        &[(
            "helm.sh/hook:",
            "helm.sh/hook-delete-policy: hook-succeeded\n    helm.sh/hook:",
            "",
        )],
    );
}

#[test]
fn a_converting_crd_is_left_if_it_is_kept_or_in_crds() {
    let source = "# Source: op/templates/crd.yaml\n";
    let first_of_file = "# Source: op/crds/all.yaml\n{apiVersion: apiextensions.k8s.io/v1, \
        kind: CustomResourceDefinition, metadata: {name: other}}\n---\n";
    assert_variants(
        "left-after-uninstall.not-crd-removed",
        &[
            (source, "# Source: op/crds/crd.yaml\n", "warning"),
            (source, "# Source: op/charts/sub/crds/crd.yaml\n", "warning"),
            (source, "# Source: op/crds/crd.yaml\n---\n", "warning"),
            (source, first_of_file, "warning"),
            (source, "# Source: op/charts/crds/templates/crd.yaml\n", ""),
            (
                source,
                &format!("# Source: op/crds/none.yaml\n---\n{source}"),
                "",
            ),
            (source, "", ""),
        ],
    );

    assert_variants(
        "left-after-uninstall.conversion",
        &[("", &delete_job("pre-delete"), ""), kept("Service")],
    );
    assert_variants(
        "left-after-uninstall.not-post-delete-twin",
        &[(",hook-succeeded", "", "warning")],
    );
}

fn delete_job(event: &str) -> String {
    hook(job("tidy", &[]), event, 0).to_string()
}

/// A row for [`assert_variants`] in which the fixture's Service or Deployment is kept, and no finding is left.
fn kept(kind: &str) -> (&'static str, &'static str, &'static str) {
    match kind {
        "Service" => (
            "kind: Service\nmetadata: {",
            "kind: Service\nmetadata: {annotations: {helm.sh/resource-policy: keep}, ",
            "",
        ),
        _ => (
            "kind: Deployment\nmetadata: {",
            "kind: Deployment\nmetadata: {annotations: {helm.sh/resource-policy: keep}, ",
            "",
        ),
    }
}

#[test]
fn outlives_operator() {
    let widget = "{name: default, namespace: ops";
    let annotated = |annotation: &str| format!("{widget}, annotations: {{{annotation}}}");
    let (before, after) = (delete_job("pre-delete"), delete_job("post-delete"));
    let of_the_object = "kind: Widget\nmetadata: ".to_owned() + widget;

    for name in [
        "outlives-operator.conversion",
        "outlives-operator.finalizer",
    ] {
        let with = |annotation| format!("kind: Widget\nmetadata: {}", annotated(annotation));
        assert_variants(
            name,
            &[
                (&of_the_object, &with("helm.sh/resource-policy: keep"), ""),
                (&of_the_object, &with("helm.sh/hook: post-install"), ""),
                ("", &before, ""),
                ("", &after, "warning"),
                kept("Deployment"),
            ],
        );
    }

    assert_variants(
        "outlives-operator.conversion",
        &[
            kept("Service"),
            (
                "name: hook, namespace: ops, path",
                "name: away, namespace: far, path",
                "",
            ),
        ],
    );
    assert_variants(
        "outlives-operator.finalizer",
        &[
            ("patch]", "get]", ""),
            (
                "resources: [widgets]",
                "resources: [widgets/finalizers]",
                "",
            ),
            ("resources: [widgets]", "resources: ['*']", "warning"),
            (
                "resources: [widgets]",
                "resources: [widgets], resourceNames: [other]",
                "",
            ),
            (
                "ServiceAccount, name: default",
                "ServiceAccount, name: other",
                "",
            ),
            (
                "name: default, namespace: ops}]",
                "name: default, namespace: far}]",
                "",
            ),
            ("ClusterRole", "Role", "warning"),
            (
                "ClusterRoleBinding\nmetadata: {",
                "RoleBinding\nmetadata: {namespace: far, ",
                "",
            ),
            (
                "ClusterRole, name: hook",
                "ClusterRole, name: cluster-admin",
                "warning",
            ),
            ("widgets.example/tidy", "foregroundDeletion", ""),
        ],
    );
}

#[test]
fn rollout_outage() {
    let one = "replicas: 1";
    let surge = |replicas: &str, surge: &str| {
        format!("{replicas}\n  strategy: {{rollingUpdate: {{maxSurge: {surge}}}}}")
    };
    assert_variants(
        "rollout-outage.not-one-replica",
        &[
            (one, &surge(one, "0"), "warning"),
            (one, &surge("", "'0%'"), "warning"),
            (one, &surge(one, "'10%'"), ""),
            (one, &surge("replicas: 2", "0"), ""),
        ],
    );

    let second = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: second, namespace: ops}, \
        spec: {template: {metadata: {labels: {app: hook}}}}}";
    assert_variants("rollout-outage.recreate", &[("", second, "")]);
    assert_variants(
        "rollout-outage.statefulset",
        &[("serviceName", "replicas: 2\n  serviceName", "")],
    );
    assert_variants(
        "rollout-outage.versioned-selector",
        &[
            (
                "app.kubernetes.io/version: \"2.1.0\"",
                "helm.sh/chart: op-0.3.1",
                "warning",
            ),
            ("2.1.0", "v2", ""),
            ("app.kubernetes.io/version", "protocol", ""),
        ],
    );

    let scaled = fixture("rollout-outage.statefulset")
        + "---\n{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: h}, \
           spec: {minReplicas: 2, scaleTargetRef: {kind: StatefulSet, name: hook}}}";
    assert_eq!(check(&scaled).findings(), [""; 0]);
    let down_to_one = scaled.replace("minReplicas: 2", "minReplicas: 1");
    assert_eq!(check(&down_to_one).findings(), ["warning rollout-outage"]);
}

#[test]
fn rollout_outage_of_one_upgrade() {
    let old = fixture("rollout-outage.not-one-replica");
    let folder = Folder::new();
    let previous = folder.write("old.yaml", &old);
    let upgrade = |new: &str| run(&["check", "--format=json", "--previous", &previous], new);

    let relabelled = upgrade(&old.replace("{app: hook}", "{app: hook, part: webhook}"));
    assert_eq!(relabelled.findings(), ["warning rollout-outage"]);
    assert_has!(relabelled.stdout, "misses the pods that are running");

    let new_path = old.replace("namespace: ops}}", "namespace: ops, path: /v2}}");
    let new_image = |text: &str| text.replace("hook:1", "hook:2");
    let both = upgrade(&new_image(&new_path));
    assert_eq!(both.findings(), ["warning rollout-outage"]);
    assert_has!(both.stdout, "new path /v2", "may");

    let failing_open = new_image(&new_path) + "  failurePolicy: Ignore\n";
    for harmless in [new_path, new_image(&old), failing_open] {
        assert_eq!(upgrade(&harmless).findings(), [""; 0], "{harmless}");
    }
}

#[test]
fn guards_system_objects() {
    let last_line = "  sideEffects: None";
    let with = |field: &str| format!("{last_line}\n  {field}");
    let exempting = |names: &str| {
        let key = "kubernetes.io/metadata.name";
        with(&format!(
            "namespaceSelector: {{matchExpressions: [{{key: {key}, operator: NotIn, values: [{names}]}}]}}"
        ))
    };
    assert_variants(
        "guards-system-objects.leases",
        &[
            (last_line, &exempting("kube-system"), "warning"),
            (last_line, &exempting("kube-system, kube-node-lease"), ""),
            (
                last_line,
                &with("matchConditions: [{expression: 'true'}]"),
                "",
            ),
            ("[UPDATE]", "[DELETE]", ""),
            (
                "{service: {name: hook, namespace: ops}}",
                "{url: 'https://hook.test'}",
                "warning",
            ),
        ],
    );
    assert_variants(
        "guards-system-objects.pods",
        &[
            ("[CREATE]", "[UPDATE]", ""),
            ("[pods]", "[pods/exec]", ""),
            ("key: kubernetes.io/metadata.name", "key: exempt", ""),
        ],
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

fn with_widgets(names: &[&str]) -> String {
    Operator::with(|op| {
        op.more = names
            .iter()
            .map(|name| object("widgets.example/v1", "Widget", name))
            .collect()
    })
    .yaml()
}

#[test]
fn one_cause_is_one_finding() {
    let names: Vec<_> = (0..20).map(|number| format!("w{number}")).collect();
    let input = with_widgets(&names.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(check(&input).findings(), ["error intercepts-own-object"]);
    assert_eq!(
        check(&input).json()["findings"][0]["related"]
            .items()
            .last()
            .unwrap()["object"],
        "Widget/w19"
    );
    assert_has!(
        run(&["check"], &input).stdout,
        "also Widget/w1",
        "14 more places"
    );
}

#[test]
fn a_baseline_hides_only_what_it_has_seen() {
    let folder = Folder::new();
    let with = |text: &str| folder.run(&["check", "--baseline=old.json", "--format=json"], text);
    let first = with_widgets(&["a", "seed-1.2.3"]);
    folder
        .run(&["check", "--write-baseline=old.json"], &first)
        .ok();
    let moved = format!(
        "# A new line.\n{}",
        with_widgets(&["seed-1.3.0-rc.1", "a"]).replace(":1.0.0", ":1.1.0")
    );
    assert_eq!(
        (with(&moved).code, with(&moved).json()["baseline"].clone()),
        (0, json!({"known": 1, "unneeded": []}))
    );
    assert_eq!(with(&with_widgets(&["a", "b"])).code, 1);
    assert_has!(
        with(&with_widgets(&["a"])).stderr,
        "no longer needs intercepts-own-object at Widget/seed-VERSION"
    );
    let fingerprint = |text: &str| {
        run(&["check", "--format=sarif"], text).json()["runs"][0]["results"][0]["partialFingerprints"].clone()
    };
    assert!(
        fingerprint(&first) == fingerprint(&moved)
            && fingerprint(&first) != fingerprint(&fixture("kubelet-port.host-network"))
    );
    let stored = folder.read("old.json");
    folder.write(
        "old.json",
        &format!("\u{feff}{}", stored.replace('\n', "\r\n")),
    );
    assert_eq!(with(&first).code, 0);
    folder.write("old.json", &stored.replace("\"error\"", "\"warning\""));
    assert_eq!(with(&first).code, 1);
    for (old, new, words) in [
        ("/v1", "/v2", "reads a Baseline"),
        ("\"error\"", "\"grave\"", "line 5"),
    ] {
        folder.write("old.json", &stored.replace(old, new));
        assert_has!(with(&first).refused(), "old.json", words);
    }
}

#[test]
fn a_baseline_outlives_a_new_order_and_sees_a_second_configuration() {
    let (folder, first) = (
        Folder::new(),
        fixture("intercepts-own-object.release-secret"),
    );
    let configuration = first
        .split("---\n")
        .find(|document| document.contains("kind: ValidatingWebhookConfiguration"))
        .unwrap();
    let second = configuration.replace("metadata: {name: hook", "metadata: {name: second");
    let with = |text: &str| {
        folder
            .run(&["check", "--baseline=old.json", "--fail-on=warning"], text)
            .code
    };
    folder
        .run(&["check", "--write-baseline=old.json"], &first)
        .ok();
    assert_eq!(
        (with(&first), with(&format!("{first}---\n{second}"))),
        (0, 1)
    );
    folder
        .run(
            &["check", "--write-baseline=old.json"],
            &format!("{first}---\n{second}"),
        )
        .ok();
    assert_eq!(with(&format!("{second}---\n{first}")), 0);
    let ignoring = folder.run(
        &[
            "check",
            "--baseline=old.json",
            "--ignore=intercepts-own-object",
        ],
        &first,
    );
    assert!(
        !ignoring.stderr.contains("no longer needs"),
        "{}",
        ignoring.stderr
    );
}

#[test]
#[cfg(unix)]
fn a_baseline_replaces_nothing_else() {
    let folder = Folder::new();
    folder.write("manifest.yaml", OPERATOR);
    assert_has!(
        folder
            .run(&["check", "--write-baseline=manifest.yaml"], OPERATOR)
            .refused(),
        "is no baseline"
    );
    assert_eq!(folder.read("manifest.yaml"), OPERATOR);
    duct::cmd!("mkfifo", folder.path("pipe")).run().unwrap();
    std::os::unix::fs::symlink("nowhere", folder.path("link")).unwrap();
    for name in ["pipe", "link"] {
        assert_has!(
            folder
                .run(&["check", "--write-baseline", name], OPERATOR)
                .refused(),
            name,
            "neither a regular file"
        );
    }
}
