//! What a render says of itself, and the objects by which its gate makes a failure known.

use serde_json::{Value, json};

use crate::assert_has;
use crate::kit::*;

#[test]
fn a_render_says_in_one_line_what_it_gates_and_is_silent_without_a_webhook() {
    assert_eq!(
        run(&["--host=helm4"], OPERATOR).stderr,
        "webhook-gate: gating widgets/widget-webhook:443 with a hook Job\n"
    );
    assert_eq!(
        run(&[], stream(&[object("v1", "ConfigMap", "a")])).stderr,
        ""
    );
}

#[test]
fn a_render_names_a_doubtful_webhook_until_the_user_decides() {
    let operator = Operator::with(|_| {});
    let undeclared = stream(&objects(&operator.yaml())[..2]);

    let said = run(&["-n=widgets"], &undeclared).stderr;
    assert_has!(
        said,
        "not gating widgets/widget-webhook:443, which may be a webhook"
    );
    assert_eq!(
        run(&["-n=widgets", "--skip=widget-webhook"], &undeclared).stderr,
        ""
    );
}

fn tripwire(flags: &[&str], input: &str) -> Option<Value> {
    let is_it = |object: &Value| object["kind"] == "ReplicaSet" && object["spec"]["replicas"] == 0;
    appended(flags, input).into_iter().find(is_it)
}

#[test]
fn only_a_sentinel_that_may_fail_helm3_gets_a_tripwire() {
    let found = tripwire(&["--host=helm3"], OPERATOR).unwrap();
    let sentinel = appended(&["--host=helm3"], OPERATOR).pop().unwrap();
    // A Deployment adopts each ReplicaSet that its selector matches.
    assert_ne!(
        found["metadata"]["labels"]["webhook-gate/gate"],
        sentinel["spec"]["selector"]["matchLabels"]["webhook-gate/gate"]
    );

    for flag in ["--warn-only", "--proxy-only", "--delivery=job"] {
        assert_eq!(tripwire(&["--host=helm3", flag], OPERATOR), None, "{flag}");
    }
    assert_eq!(tripwire(&["--delivery=sentinel"], OPERATOR), None);

    let guarding = Operator::with(|operator| operator.intercept("apps", "replicasets"));
    assert_eq!(tripwire(&["--host=helm3"], &guarding.yaml()), None);
}

#[test]
fn a_gate_under_flux_may_leave_an_event_on_its_release() {
    let patch_for = |spec: Value| {
        let release = json!({
            "apiVersion": "helm.toolkit.fluxcd.io/v2",
            "kind": "HelmRelease",
            "metadata": {"name": "op", "namespace": "flux-system"},
            "spec": spec,
        });
        let folder = Folder::new();
        let file = folder.write("release.yaml", &stream(&[release]));
        run(&["flux", "--release", &file], OPERATOR).ok()
    };

    let local = patch_for(json!({"targetNamespace": "widgets"}));
    assert_has!(local, "value: flux-system op", "kind: Role\n");

    let remote = patch_for(json!({"targetNamespace": "widgets", "kubeConfig": {}}));
    assert!(!remote.contains("flux-system op") && !remote.contains("kind: Role\n"));
}
