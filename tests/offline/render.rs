//! What is detected, and what is appended.

use serde_json::{Value, json};

use crate::assert_has;
use crate::kit::*;

fn listed(arguments: &[&str], operator: &Operator) -> Value {
    run(
        &[&["list", "--format=json"], arguments].concat(),
        operator.yaml(),
    )
    .json()
}

fn runner(arguments: &[&str], operator: &Operator) -> Value {
    appended(arguments, &operator.yaml()).pop().unwrap()
}

fn pod(runner: &Value) -> &Value {
    &runner["spec"]["template"]["spec"]
}

#[test]
fn the_gate_as_helm4_gets_it() {
    let mut gate = appended(&["--host=helm4"], OPERATOR);
    gate.last_mut().unwrap()["spec"]["template"]["spec"]["containers"][0]["command"][2] =
        "(templates/probe.sh)".into();
    insta::assert_snapshot!(stream(&gate));
}

#[test]
fn list_shows_targets_and_skips() {
    let operator = Operator::with(|operator| {
        let webhooks = operator.configuration["webhooks"].as_array_mut().unwrap();
        webhooks.push(json!({"clientConfig": {"url": "https://hooks.example/check"}}));
        webhooks
            .push(json!({"clientConfig": {"service": {"namespace": "mesh", "name": "injector"}}}));
    });
    insta::assert_snapshot!(run(&["list"], operator.yaml()).ok());
}

#[test]
fn a_skip_has_its_reason_and_leaves_the_input_as_it_is() {
    let cases: [(&str, &[&str], Operator); 7] = [
        (
            "ExternalName",
            &[],
            Operator::with(|operator| operator.service["spec"]["type"] = "ExternalName".into()),
        ),
        (
            "scaled to zero",
            &[],
            Operator::with(|operator| operator.workload["spec"]["replicas"] = 0.into()),
        ),
        (
            "is not in the stream",
            &[],
            Operator::with(|operator| {
                operator.service["metadata"]["namespace"] = "elsewhere".into()
            }),
        ),
        (
            "is not in the stream",
            &["--namespace=elsewhere"],
            Operator::with(|operator| operator.service["metadata"]["namespace"] = Value::Null),
        ),
        (
            "no selector",
            &[],
            Operator::with(|operator| operator.service["spec"]["selector"] = Value::Null),
        ),
        (
            "annotation",
            &[],
            Operator::with(|operator| {
                operator.service["metadata"]["annotations"] = json!({"webhook-gate/skip": "true"})
            }),
        ),
        (
            "--skip",
            &["--skip=widgets/widget-webhook"],
            Operator::with(|_| {}),
        ),
    ];
    for (reason, flags, operator) in cases {
        assert_has!(
            listed(flags, &operator)["skipped"][0]["reason"].to_string(),
            reason
        );
        let done = run(flags, operator.yaml());
        assert_has!(done.stderr, reason);
        assert_eq!(done.ok(), operator.yaml());
    }
}

#[test]
fn every_kind_of_configuration_is_found_also_in_hooks_and_lists() {
    let client = json!({"service": {"namespace": "widgets", "name": "widget-webhook"}});
    let mut api = object(
        "apiregistration.k8s.io/v1",
        "APIService",
        "v1.widgets.example",
    );
    api["spec"] = client.clone();
    let mut crd = object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "widgets.widgets.example",
    );
    crd["spec"] =
        json!({"conversion": {"strategy": "Webhook", "webhook": {"clientConfig": client}}});
    let mut fail_open = object(
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration",
        "sidecars",
    );
    fail_open["webhooks"] = json!([{"failurePolicy": "Ignore", "clientConfig": client}]);
    for configuration in [api, crd, fail_open] {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": [configuration]});
        for form in [
            hook(configuration.clone(), "pre-install", 0),
            list,
            configuration.clone(),
        ] {
            let found = listed(
                &[],
                &Operator::with(|operator| operator.configuration = form),
            );
            assert_eq!(
                found["targets"][0]["workloads"],
                json!(["Deployment/widget-operator"]),
                "{configuration}"
            );
        }
        assert_eq!(
            listed(
                &[],
                &Operator::with(|operator| operator.configuration = hook(configuration, "test", 0))
            )["targets"],
            json!([])
        );
    }
}

#[test]
fn a_conversion_counts_only_with_two_versions() {
    for (versions, counts) in [
        (json!([{"name": "v1"}]), false),
        (json!([{"name": "v1"}, {"name": "v2"}]), true),
    ] {
        let client = json!({"service": {"namespace": "widgets", "name": "widget-webhook", "path": "/convert"}});
        let mut crd = object(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            "widgets.widgets.example",
        );
        crd["metadata"]["annotations"] =
            json!({"cert-manager.io/inject-ca-from": "$(NAMESPACE)$(NAME)"});
        crd["spec"] = json!({"versions": versions, "conversion": {"strategy": "Webhook", "webhook": {"clientConfig": client}}});
        let input = format!("{OPERATOR}---\n{crd}\n");
        let gate = json!(appended(&[], &input)).to_string();
        assert_eq!(
            (
                gate.contains("widgets.widgets.example"),
                gate.contains("/convert")
            ),
            (counts, counts)
        );
        let findings = run(&["check", "--format=json"], &input).findings();
        assert_eq!(
            findings.contains(&"error ca-source-missing".to_owned()),
            counts
        );
    }
}

#[test]
fn undeclared_webhooks_are_gated_by_flag_annotation_or_known_operator() {
    let bare = Operator::with(|operator| operator.configuration = Value::Null);
    let origin = |flags: &[&str], operator: &Operator| {
        listed(flags, operator)["targets"][0]["origin"].clone()
    };
    assert_eq!(origin(&[], &bare), Value::Null);
    assert_eq!(origin(&["--service=widget-webhook"], &bare), "option");
    assert_eq!(
        origin(
            &[],
            &bare
                .clone()
                .and(|operator| operator.service["metadata"]["annotations"] =
                    json!({"webhook-gate/ports": "https"}))
        ),
        "annotation"
    );
    let kyverno = bare.clone().and(|operator| {
        operator.pod()["containers"][0]["env"] =
            json!([{"name": "KYVERNO_SVC", "value": "widget-webhook"}])
    });
    assert_eq!(origin(&[], &kyverno), "known operator: Kyverno");
    let folder = Folder::new();
    let config = folder.write(
        "gate.yaml",
        "apiVersion: webhook-gate/v1\nknownOperators: [{name: Widgets, image: widget-operator, port: 443}]",
    );
    assert_eq!(
        origin(&["--config", &config], &bare),
        "known operator: Widgets"
    );
    let homeless = kyverno.and(|operator| {
        (
            operator.service["metadata"]["namespace"],
            operator.workload["metadata"]["namespace"],
        ) = (Value::Null, Value::Null)
    });
    assert_has!(run(&[], homeless.yaml()).refused(), "pass --namespace");
    assert_eq!(
        listed(&["-n", "policy"], &homeless)["targets"][0]["namespace"],
        "policy"
    );
}

#[test]
fn the_host_decides_the_delivery() {
    let kind_and_name = |done: Run| {
        let runner = objects(&done.ok()).pop().unwrap();
        (
            runner["kind"].as_str().unwrap().to_owned(),
            runner["metadata"]["name"] == runner["metadata"]["labels"]["webhook-gate/gate"],
        )
    };
    let from_helm4 = Operator::with(|operator| {
        operator.service["metadata"]["annotations"] =
            json!({"postrenderer.helm.sh/postrender-filename": "a"})
    });
    assert_eq!(
        kind_and_name(run(&[], from_helm4.yaml())),
        ("Job".to_owned(), true)
    );
    assert_eq!(kind_and_name(run(&[], OPERATOR)), ("Job".to_owned(), false));
    assert_eq!(
        kind_and_name(run(&["--host=helm3"], OPERATOR)),
        ("Deployment".to_owned(), true)
    );
    assert_has!(
        run(&["--host=helm3", "--delivery=hook"], OPERATOR).stderr,
        "will not hold the release"
    );
}

#[test]
fn ordinary_gates_follow_the_release_and_hooks_do_not() {
    let (old, new) = (
        Operator::with(|_| {}),
        Operator::with(|operator| operator.more.push(object("v1", "ConfigMap", "new"))),
    );
    assert_ne!(
        runner(&["--host=helm3"], &old)["spec"]["template"],
        runner(&["--host=helm3"], &new)["spec"]["template"]
    );
    assert_ne!(
        runner(&[], &old)["metadata"]["name"],
        runner(&[], &new)["metadata"]["name"]
    );
    assert_ne!(
        runner(&[], &old)["metadata"]["name"],
        runner(&["--strict"], &old)["metadata"]["name"]
    );
    assert_eq!(
        runner(&["--host=helm4"], &old),
        runner(&["--host=helm4"], &new)
    );
}

#[test]
fn rights_are_by_name_and_write_only_what_is_the_gates_own() {
    let rules = |flags: &[&str]| -> Vec<Value> {
        appended(flags, OPERATOR)
            .iter()
            .filter_map(|role| role["rules"].as_array())
            .flatten()
            .cloned()
            .collect()
    };
    let proxy = json!({"apiGroups": [""], "resourceNames": ["https:widget-webhook:https"], "resources": ["services/proxy"], "verbs": ["get"]});
    assert_eq!(rules(&["--proxy-only", "--image=gate"]), [proxy]);
    assert_eq!(appended(&["--proxy-only"], OPERATOR).len(), 4);

    let beyond_named_reads = |flags: &[&str]| -> Vec<String> {
        let all = rules(flags).into_iter();
        let others =
            all.filter(|rule| rule["resourceNames"].is_null() || rule["verbs"] != json!(["get"]));
        let in_words = |rule: Value| {
            let name = rule["resourceNames"][0]
                .text()
                .replace("-widget-webhook-66db7c8a", "");
            format!(
                "{} {} {name}",
                rule["verbs"][0].text(),
                rule["resources"][0].text()
            )
        };
        others.map(in_words).collect()
    };
    assert_eq!(
        beyond_named_reads(&["--host=helm4"]),
        ["create events ", "patch configmaps webhook-gate-probe"]
    );
    assert_eq!(
        beyond_named_reads(&["--host=helm3", "--image=gate"]),
        [
            "create events ",
            "delete replicasets webhook-gate-c78329d2-is-deleted-if-the-webhook-fails",
            "list endpointslices ",
            "patch configmaps webhook-gate",
            "patch deployments/scale webhook-gate"
        ]
    );
}

#[test]
fn scheduling_is_inherited_unless_it_is_set() {
    let inherited = json!({
        "tolerations": [{"key": "infra", "operator": "Exists"}],
        "nodeSelector": {"pool": "infra"},
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchExpressions": [{"key": "arch", "operator": "Exists"}]}],
        }}},
        "imagePullSecrets": [{"name": "mirror"}],
    });
    let operator = Operator::with(|operator| {
        operator.pod()["priorityClassName"] = "high".into();
        operator
            .pod()
            .as_object_mut()
            .unwrap()
            .extend(inherited.as_object().unwrap().clone())
    });
    let job = runner(&[], &operator);
    inherited
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(field, value)| assert_eq!(pod(&job)[field], *value));
    // With the workload's priority, the gate would evict other pods from a full node.
    assert_eq!(pod(&job)["priorityClassName"], Value::Null);
    let job = runner(
        &[
            "--node-selector=pool=gates",
            "--toleration=gates=yes:NoSchedule",
            "--priority-class-name=gates",
            "--omit-uid",
        ],
        &operator,
    );
    assert_eq!(pod(&job)["nodeSelector"], json!({"pool": "gates"}));
    assert_eq!(
        pod(&job)["tolerations"],
        json!([{"key": "gates", "operator": "Equal", "value": "yes", "effect": "NoSchedule"}])
    );
    assert_eq!(pod(&job)["priorityClassName"], "gates");
    assert_eq!(
        pod(&job)["securityContext"],
        json!({"seccompProfile": {"type": "RuntimeDefault"}})
    );
    assert_eq!(
        pod(&runner(&["--omit-uid", "--image=gate"], &operator))["securityContext"]["runAsNonRoot"],
        true
    );
}

#[test]
fn no_service_may_select_the_gate() {
    assert_has!(
        run(&["--label=app=widget-operator"], OPERATOR).refused(),
        "widget-webhook would select"
    );
}

/// The names of the post hooks in Helm's order, with "GATE" for the gate's Job.
fn hook_order(operator: &Operator) -> String {
    let all = objects(&run(&["--host=helm4"], operator.yaml()).ok());
    let place = |object: &Value| {
        Some((
            object["metadata"]["annotations"]["helm.sh/hook-weight"]
                .as_str()?
                .parse::<i64>()
                .unwrap(),
            object["metadata"]["name"].as_str()?.to_owned(),
        ))
    };
    let (job, others) = all.split_last().unwrap();
    let (support, own): (Vec<_>, Vec<_>) = others
        .iter()
        .partition(|object| object["metadata"]["labels"]["webhook-gate/gate"].is_string());
    assert!(support.iter().all(|object| place(object) < place(job)));
    let mut hooks: Vec<_> = own.into_iter().chain([job]).filter_map(place).collect();
    hooks.sort();
    hooks
        .iter()
        .map(|position| {
            if Some(position) == place(job).as_ref() {
                "GATE"
            } else {
                &position.1
            }
        })
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn the_gate_runs_after_ca_writers_and_before_intercepted_hooks() {
    let writer = |name, weight| {
        hook(
            job(name, &["patch", "--webhook-name=widget-operator"]),
            "post-install",
            weight,
        )
    };
    let other = |name, weight| hook(job(name, &["migrate"]), "post-upgrade", weight);
    let widget = |name, weight| {
        hook(
            object("widgets.example/v1", "Widget", name),
            "post-install",
            weight,
        )
    };
    let order = |policy: &str, hooks: Vec<Value>| {
        hook_order(&Operator::with(|operator| {
            operator.without_issuer();
            operator.webhook()["failurePolicy"] = policy.into();
            operator.more = hooks;
        }))
    };
    assert_eq!(
        order("Fail", vec![writer("zz", 5000), other("b", 0)]),
        "b zz GATE"
    );
    assert_eq!(
        order(
            "Fail",
            vec![writer("zz", 0), widget("a", 10), other("b", 20)]
        ),
        "zz GATE a b"
    );
    assert_eq!(
        order("Fail", vec![writer("zz", 0), widget("a", 1)]),
        "zz GATE a"
    );
    assert_eq!(
        order("Fail", vec![writer("a", 0), widget("b", 0)]),
        "a GATE b"
    );
    assert_eq!(order("Fail", vec![widget("a", -5)]), "GATE a");
    assert_eq!(
        order(
            "Ignore",
            vec![widget("a", 0), other("b", 5), widget("c", 9)]
        ),
        "a b GATE c"
    );
}

#[test]
fn a_doubtful_interception_does_not_pull_the_gate_ahead_of_a_job() {
    let order = |intercepted: Value| {
        hook_order(&Operator::with(|operator| {
            operator.without_issuer();
            operator.intercept("*", "*");
            operator.webhook()["namespaceSelector"] = json!({"matchLabels": {"checked": "true"}});
            operator.webhook()["rules"][0]["resources"] = json!(["configmaps", "widgets"]);
            operator.more = vec![
                hook(intercepted, "post-install", 0),
                hook(job("b", &["/scripts/run"]), "post-install", 5),
            ];
        }))
    };
    assert_eq!(order(object("v1", "ConfigMap", "a")), "a b GATE");
    assert_eq!(
        order(object("widgets.example/v1", "Widget", "a")),
        "GATE a b"
    );
}

#[test]
fn an_ordinary_gate_waits_for_a_ca_only_where_the_stream_shows_its_writer() {
    let arrival = |host: &str, operator: &Operator| {
        let runner = runner(&["--host", host], operator);
        let words: Vec<_> = pod(&runner)["containers"][0]["args"][0]
            .text()
            .split(' ')
            .collect();
        let url = words.iter().position(|word| word.starts_with("/apis/"));
        words[url.unwrap() - 1].to_owned()
    };
    let unknown = Operator::with(Operator::without_issuer);
    let self_made = unknown.clone().and(|operator| {
        let (mut role, mut binding) = (
            object("rbac.authorization.k8s.io/v1", "ClusterRole", "op"),
            object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "op"),
        );
        role["rules"] = json!([{"apiGroups": ["admissionregistration.k8s.io"], "resources": ["validatingwebhookconfigurations"], "verbs": ["patch"]}]);
        (binding["roleRef"], binding["subjects"]) = (json!({"name": "op"}), json!([{"name": "default"}]));
        operator.more = vec![role, binding];
    });
    assert_eq!(arrival("helm3", &Operator::with(|_| {})), "certain");
    assert_eq!(arrival("helm3", &self_made), "certain");
    assert_eq!(arrival("helm3", &unknown), "later");
    let administrator = self_made
        .clone()
        .and(|operator| operator.more[1]["roleRef"]["name"] = "cluster-admin".into());
    let with_rule = |group: &str, resource: &str| {
        let rules = json!([{"apiGroups": [group], "resources": [resource], "verbs": ["*"]}]);
        self_made
            .clone()
            .and(|operator| operator.more[0]["rules"] = rules)
    };
    for host in ["helm3", "plain"] {
        assert_eq!(arrival(host, &administrator), "likely");
        assert_eq!(arrival(host, &with_rule("*", "*")), "likely");
        assert_eq!(
            arrival(host, &with_rule("admissionregistration.k8s.io", "*")),
            "certain"
        );
        assert_eq!(
            arrival(host, &with_rule("*", "validatingwebhookconfigurations")),
            "certain"
        );
    }
    assert_eq!(arrival("helm4", &administrator), "certain");
    assert_eq!(
        arrival(
            "helm3",
            &unknown
                .clone()
                .and(|operator| operator.webhook()["clientConfig"]["caBundle"] = "Cg==".into())
        ),
        "later"
    );
    assert_eq!(arrival("helm4", &unknown), "certain");
}

#[test]
fn a_gate_that_its_webhook_would_refuse_goes_first() {
    let unless_exempt =
        json!({"matchExpressions": [{"key": "exempt", "operator": "DoesNotExist"}]});
    let operator = Operator::with(|operator| operator.intercept("*", "jobs")).and(|operator| {
        operator.webhook()["rules"][0]["resources"] =
            json!(["jobs", "deployments", "statefulsets", "replicasets"]);
        operator.webhook()["namespaceSelector"] = unless_exempt;
    });
    let kinds = |host| {
        objects(&run(&["--host", host], operator.yaml()).ok())
            .iter()
            .map(|object| object["kind"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert!(kinds("helm3").ends_with(&[
        "Deployment".to_owned(),
        "ValidatingWebhookConfiguration".to_owned()
    ]));
    assert_eq!(
        kinds("helm4")
            .iter()
            .filter(|kind| ["Deployment", "Job"].contains(&kind.as_str()))
            .collect::<Vec<_>>(),
        ["Deployment", "Deployment", "Job"]
    );
}

#[test]
fn a_second_pass_gates_only_what_is_new() {
    let once = run(&[], OPERATOR).ok();
    assert_eq!(run(&["--host=helm3", "--strict"], &once).ok(), once);
    let more = appended(
        &[],
        &format!("{once}---\n{}", OPERATOR.replace("widget", "gadget")),
    );
    assert_has!(
        more.last().unwrap()["metadata"]["annotations"]["webhook-gate/targets"].to_string(),
        "\"gadgets/gadget-webhook:443="
    );
}
