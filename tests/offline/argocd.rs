//! The forms that a gate takes under Argo CD. `tests/lab/argo.py` shows why, on the real program.

use serde_json::{Value, json};

use crate::assert_has;
use crate::kit::*;

fn with(more: Value) -> String {
    format!("{OPERATOR}{}", stream(&[more]))
}

fn phase_of(object: &Value) -> &Value {
    &object["metadata"]["annotations"]["argocd.argoproj.io/hook"]
}

#[test]
fn a_gate_never_gives_a_sync_its_second_step() {
    let settings = || object("v1", "ConfigMap", "settings");
    let mut in_wave = settings();
    in_wave["metadata"]["annotations"] = json!({"argocd.argoproj.io/sync-wave": "-1"});

    for has_one_step in [settings(), hook(settings(), "test", 0)] {
        let gate = appended(&["--host=argocd"], &with(has_one_step));
        assert_eq!(gate.last().unwrap()["kind"], "Deployment");
        assert!(gate.iter().all(|object| phase_of(object).is_null()));
    }
    for has_two in [in_wave, hook(settings(), "pre-install", 0)] {
        let gate = appended(&["--host=argocd"], &with(has_two));
        assert!(gate.iter().all(|object| phase_of(object) == "PostSync"));
    }
}

#[test]
fn a_gate_that_would_end_before_the_hook_that_writes_the_ca_is_refused() {
    let chart = |event| {
        let operator = Operator::with(Operator::without_issuer).yaml();
        operator + &stream(&[hook(job("patch", &["certgen"]), event, 0)])
    };

    for flag in ["--delivery=sentinel", "--sync-wave=1"] {
        let refusal = run(&["--host=argocd", flag], chart("post-install")).refused();
        assert_has!(refusal, "Job/patch", "PostSync", "template --standalone");
        run(&["--host=argocd", flag], chart("pre-install")).ok();
    }
    run(&["--host=argocd"], chart("post-install")).ok();
}

#[test]
fn a_parents_gate_stands_alone_and_shares_no_name_with_the_releases_own() {
    let gated = run(&["--host=argocd"], OPERATOR).ok();
    let text = run(&["template", "--standalone", "--sync-wave=1"], &gated).ok();
    // A parent is often a chart itself.
    assert!(!text.contains("{{"));

    for object in objects(&text) {
        let metadata = &object["metadata"];
        assert_eq!(phase_of(&object), "Sync");
        assert_eq!(metadata["annotations"]["argocd.argoproj.io/sync-wave"], "1");
        assert!(!gated.contains(metadata["name"].as_str().unwrap()));
    }
    assert_has!(
        run(&["template", "--standalone"], OPERATOR).refused(),
        "needs --sync-wave"
    );
}
