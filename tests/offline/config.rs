//! The config file.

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
