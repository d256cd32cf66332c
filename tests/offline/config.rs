//! The config file.

use serde_json::{Value, json};

use crate::assert_has;
use crate::kit::*;

fn with_config(body: &str, flags: &[&str]) -> Run {
    let folder = Folder::new();
    run(
        &[&["--config", &folder.write("gate.yaml", body)], flags].concat(),
        OPERATOR,
    )
}

/// The fixture is a stored file of format v1, which every later release has to read alike.
#[test]
fn every_option_works_as_a_flag_and_in_the_file() {
    let flags = "--host=argocd --delivery=job -n widgets --timeout=1m30s --curl-image=mirror.example/curl:8 --strict --warn-only \
        --accept-404 --keep-failed --sync-wave -2 --service=widgets/extra:8443 --skip=widgets/none --label=team=platform \
        --annotation=note=no --requests=cpu=0.5 --limits=cpu=1,memory=1Gi --node-selector=pool=infra --toleration=infra:NoSchedule \
        --affinity={\"nodeAffinity\":{}} --priority-class-name=high --image-pull-secret=mirror --omit-uid --network-policy";
    let flags: Vec<_> = flags.split(' ').collect();
    let from_file = with_config(include_str!("../../fixtures/v1/config.yaml"), &[]).ok();
    assert_eq!(from_file, run(&flags, OPERATOR).ok());
    let native = with_config(
        "apiVersion: webhook-gate/v1\nimage: gate:1\nproxyOnly: yes\nsyncWave: '1'\nlabels:\n",
        &[],
    )
    .ok();
    assert_eq!(
        native,
        run(&["--image=gate:1", "--proxy-only"], OPERATOR).ok()
    );
}

#[test]
fn a_flag_wins_over_the_file() {
    assert_eq!(
        with_config(
            "apiVersion: webhook-gate/v1\ntimeout: 10\n",
            &["--timeout=7s"]
        )
        .ok(),
        run(&["--timeout=7"], OPERATOR).ok()
    );
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let cases = [
        ("timout: 5s", "line 2", "Did you mean \"timeout\"?"),
        ("warn-only: true", "line 2", "Did you mean \"warnOnly\"?"),
        ("\nhost: helm5", "line 3", "unknown value \"helm5\""),
        (
            "ignore: [no-backnd]",
            "line 2",
            "Did you mean \"no-backend\"?",
        ),
        (
            "tolerations:\n- key: a\n  efect: NoSchedule",
            "line 4",
            "Did you mean \"effect\"?",
        ),
        (
            "resources:\n  limit: {cpu: 1}",
            "line 3",
            "Did you mean \"limits\"?",
        ),
        (
            "knownOperators:\n- name: a\n  imge: b",
            "line 4",
            "Did you mean \"image\"?",
        ),
        ("timeout: 0", "line 2", "not a time"),
        ("labels: {a: 1}", "line 2", "put it in quotes"),
        ("services: [a/b:0]", "line 2", "port from 1 to 65535"),
        ("---\nstrict: true", "line 2", "one document"),
        ("labels: {a: b c}", "line 2", "not a valid label value"),
        (
            "annotations: {helm.sh/hook: x}",
            "line 2",
            "is set by the gate itself",
        ),
        (
            "resources: {limits: {memory: 1GB}}",
            "line 2",
            "not a quantity",
        ),
        (
            "knownOperators: [{name: a}]",
            "line 2",
            "would match every Service",
        ),
        ("strict: true\nproxyOnly: true", "line 2", "cannot pass"),
    ];
    for (body, line, cause) in cases {
        assert_has!(
            with_config(&format!("apiVersion: webhook-gate/v1\n{body}\n"), &[]).refused(),
            line,
            cause
        );
    }
    assert_has!(
        with_config("", &[]).refused(),
        "needs `apiVersion: webhook-gate/v1`"
    );
    assert_has!(
        with_config("apiVersion: webhook-gate/v9", &[]).refused(),
        "not \"webhook-gate/v9\""
    );
}

fn with_variable(path: &str, arguments: &[&str], stdin: &str) -> Run {
    finish(command(arguments).env("WEBHOOK_GATE_CONFIG", path), stdin)
}

#[test]
fn the_environment_names_the_file_unless_a_flag_does() {
    let folder = Folder::new();
    let team = folder.write("team.yaml", "apiVersion: webhook-gate/v1\ntimeout: 10\n");
    let own = folder.write("own.yaml", "apiVersion: webhook-gate/v1\nstrict: true\n");
    let by_flags = |flags: &[&str]| run(flags, OPERATOR).ok();

    assert_eq!(
        with_variable(&team, &[], OPERATOR).ok(),
        by_flags(&["--timeout=10"])
    );
    assert_eq!(
        with_variable(&team, &["--config", &own], OPERATOR).ok(),
        by_flags(&["--strict"])
    );
    assert_eq!(with_variable("", &[], OPERATOR).ok(), by_flags(&[]));
}

#[test]
fn every_command_reads_the_file_that_the_environment_names() {
    let folder = Folder::new();
    let mistaken = folder.write("team.yaml", "apiVersion: webhook-gate/v1\ntimout: 10\n");
    let (root, release) = (folder.path(""), "fixtures/helmrelease.yaml");

    for arguments in [
        &["render"][..],
        &["list"],
        &["check"],
        &["template"],
        &["flux", "--release", release],
        &["order", release, "--rendered", &root],
        &["fleet", &root],
        &["wait", "-f", "-", "--kubeconfig", &folder.path("none")],
        &["helm", "install", "op", &folder.path("none")],
    ] {
        let refusal = with_variable(&mistaken, arguments, OPERATOR).refused();
        assert_has!(refusal, "WEBHOOK_GATE_CONFIG", "team.yaml, line 2");
    }

    let refusal = with_variable(&folder.path("absent.yaml"), &[], OPERATOR).refused();
    assert_has!(refusal, "WEBHOOK_GATE_CONFIG", "absent.yaml");
}

/// The items that kustomize gets back from the function.
fn as_function(file: &str, function_config: Value, flags: &[&str]) -> Run {
    let list = json!({
        "apiVersion": "config.kubernetes.io/v1",
        "kind": "ResourceList",
        "items": objects(OPERATOR),
        "functionConfig": function_config,
    });
    with_variable(file, flags, &list.to_string())
}

#[test]
fn a_function_config_is_merged_over_the_file() {
    let folder = Folder::new();
    let file = folder.write(
        "team.yaml",
        "apiVersion: webhook-gate/v1\ntimeout: 10\nstrict: true\nomitUid: true\n\
         labels: {team: a, tier: a}\nimagePullSecrets: [a]\n",
    );
    let own = json!({
        "apiVersion": "webhook-gate/v1",
        "timeout": 20, "strict": false, "labels": {"tier": "b"}, "imagePullSecrets": ["b"],
    });
    let as_flags = "--timeout=20 --omit-uid --label=team=a --label=tier=b \
        --image-pull-secret=a --image-pull-secret=b";
    let items = |done: Run| objects(&done.ok());
    let expected = items(as_function(
        "",
        Value::Null,
        &Vec::from_iter(as_flags.split(' ')),
    ));

    assert_eq!(items(as_function(&file, own.clone(), &[])), expected);
    assert_eq!(items(as_function("", own, &["--config", &file])), expected);

    let clash = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"proxyOnly": "true"}});
    assert_has!(
        as_function(&file, clash, &[]).refused(),
        "cannot pass with --proxy-only"
    );
}

#[test]
fn a_function_config_without_options_keeps_every_option_of_the_file() {
    let empty = json!({"apiVersion": "webhook-gate/v1"});
    for file in ["fixtures/v1/config.yaml", "fixtures/v1/config-rest.yaml"] {
        assert_eq!(
            objects(&as_function(file, empty.clone(), &[]).ok()),
            objects(&as_function(file, Value::Null, &[]).ok())
        );
    }
}
