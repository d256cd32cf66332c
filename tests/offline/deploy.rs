//! How a gate fits the deploy that it is for: Helm's command line, and the workload beside it.

use serde_json::{Value, json};

use crate::assert_has;
use crate::kit::*;

/// Runs the post-renderer below a process that has this command line of Helm's. The shell takes
/// Helm's command for the name of a script.
#[cfg(target_os = "linux")]
fn below_helm(line: &str, own_flags: &str, input: &str) -> Run {
    let words: Vec<_> = line.split(' ').collect();
    let folder = Folder::new();
    let program = env!("CARGO_BIN_EXE_webhook-gate");
    folder.write(words[0], &format!("'{program}' {own_flags}; exit $?\n"));

    let mut helm = assert_cmd::Command::new("sh");
    helm.current_dir(folder.path(""))
        .args(words)
        .args(["--post-renderer", "gate"]);
    finish(&mut helm, input)
}

#[cfg(target_os = "linux")]
#[test]
fn a_helm_that_would_not_wait_is_refused_with_the_flag_to_add() {
    let refused = [
        ("install op chart", "", "add --wait to"),
        ("upgrade op chart --wait=false", "", "add --wait to"),
        ("upgrade op chart --description --wait", "", "add --wait to"),
        ("upgrade op chart --dry-run=none", "", "add --wait to"),
        (
            "install op chart --wait",
            "--delivery=job",
            "add --wait-for-jobs to",
        ),
    ];
    for (line, own_flags, remedy) in refused {
        assert_has!(below_helm(line, own_flags, OPERATOR).refused(), remedy);
    }

    let spared = [
        ("install op chart --wait", ""),
        ("upgrade op chart --atomic", ""),
        ("upgrade op chart --dry-run=server", ""),
        ("upgrade op chart --no-hooks", ""),
        ("template op chart", ""),
        ("install op chart --wait --wait-for-jobs", "--delivery=job"),
        ("install op chart", "--host=helm4"),
        ("install op chart", "--host=skaffold"),
    ];
    for (line, own_flags) in spared {
        assert_has!(
            below_helm(line, own_flags, OPERATOR).ok(),
            "webhook-gate/targets"
        );
    }

    let without_webhook = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";
    assert_eq!(
        below_helm("install op chart", "", without_webhook).ok(),
        without_webhook
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_short_timeout_of_helms_ends_the_waits_that_would_pass_anyway() {
    let patience = |line: &str| {
        let sentinel = objects(&below_helm(line, "", OPERATOR).ok()).pop().unwrap();
        sentinel["spec"]["template"]["spec"]["containers"][0]["env"][2]["value"].clone()
    };
    assert_eq!(patience("install op chart --wait --timeout 1m"), "40");
    // `helm diff` is not told of the timeout, so a long one must not show in the gate.
    assert_eq!(patience("install op chart --wait --timeout=10m"), "280");
}

#[cfg(target_os = "linux")]
#[test]
fn one_chart_in_two_namespaces_gets_two_gates_for_one_webhook() {
    let consumer = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: shop}\n";
    let names = ["-n one", "--namespace=two"].map(|flag| {
        let line = format!("install shop chart --wait {flag}");
        let output = below_helm(&line, "--service=widgets/op:443", consumer).ok();
        objects(&output).pop().unwrap()["metadata"]["name"].clone()
    });
    assert_ne!(names[0], names[1]);
}

fn job_for(change: impl FnOnce(&mut Operator)) -> Value {
    let input = Operator::with(change).yaml();
    appended(&["--host=helm4"], &input).pop().unwrap()
}

#[test]
fn the_gate_asks_for_no_more_cpu_than_the_workload() {
    let cases = [
        (json!({}), [None, None]),
        (json!({"requests": {"cpu": "10m"}}), [Some("10m"), None]),
        (json!({"limits": {"cpu": 0.05}}), [Some("50m"), Some("50m")]),
        (
            json!({"requests": {"cpu": 1}, "limits": {"cpu": "2"}}),
            [Some("100m"), Some("200m")],
        ),
    ];
    for (workloads, expected) in cases {
        let job = job_for(|operator| operator.pod()["containers"][0]["resources"] = workloads);
        let own = &job["spec"]["template"]["spec"]["containers"][0]["resources"];
        assert_eq!(
            ["requests", "limits"].map(|kind| own[kind]["cpu"].as_str()),
            expected
        );
    }
}

#[test]
fn the_gate_runs_as_the_workloads_user_unless_that_is_root() {
    for (user, expected) in [(1001, 1001), (0, 65532)] {
        let job =
            job_for(|operator| operator.pod()["securityContext"] = json!({"runAsUser": user}));
        let context = &job["spec"]["template"]["spec"]["securityContext"];
        assert_eq!(context["runAsUser"], expected);
    }
}

#[test]
fn the_gate_has_the_workloads_labels_but_no_value_that_selects() {
    let job = job_for(|operator| {
        let labels = &mut operator.workload["spec"]["template"]["metadata"]["labels"];
        labels["team"] = "payments".into();
        labels["tier"] = "control".into();
        labels["helm.sh/chart"] = "op-1.2.3".into();
        let mut budget = object("policy/v1", "PodDisruptionBudget", "op");
        budget["spec"] = json!({"selector": {"matchLabels": {"tier": "control"}}});
        operator.more.push(budget);
    });

    for labels in [
        &job["metadata"]["labels"],
        &job["spec"]["template"]["metadata"]["labels"],
    ] {
        assert_eq!(labels["team"], "payments");
        for key in ["app", "tier", "helm.sh/chart"] {
            assert_eq!(labels[key], "webhook-gate", "{key}");
        }
    }
}

#[test]
fn the_gate_runs_before_a_hook_that_registers_a_policy_on_its_own_pod() {
    let ca = authority("ca");
    let weight_with = |resource: &str| {
        let job = job_for(|operator| {
            operator.inline(&issue(&ca, HOST, |_| {}), &ca.pem());
            operator.intercept("", resource);
            operator.configuration = hook(operator.configuration.take(), "post-install", 5);
        });
        job["metadata"]["annotations"]["helm.sh/hook-weight"].clone()
    };
    assert_eq!(weight_with("pods"), "4");
    assert_eq!(weight_with("services"), "1000");
}
