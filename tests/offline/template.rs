//! `webhook-gate template`. The cluster tests render what it writes with real Helm.

use crate::assert_has;
use crate::kit::*;

fn rendered_from(folder: &str) -> String {
    format!("---\n{OPERATOR}").replace("---\n", &format!("---\n# Source: {folder}/operator.yaml\n"))
}

#[test]
fn every_name_follows_the_release() {
    let template = run(
        &["template", "--annotation=note={{ fail 1 }}"],
        rendered_from("op/templates"),
    )
    .ok();
    let (prelude, gate) = template.split_once("{{- with $first").unwrap();
    assert_has!(prelude, "list \"/operator.yaml\"");
    assert_has!(
        gate,
        "kind: Job",
        "$.Release.Namespace",
        "helm.sh/hook: ",
        "{{ \"{{\" }} fail 1"
    );
    for fixed in [
        "widget-webhook",
        "widget-operator",
        "widgets",
        "marker",
        "action",
    ] {
        assert!(
            !gate.replace("- action: ", "").contains(fixed),
            "{fixed} is in:\n{gate}"
        );
    }
}

#[test]
fn a_subcharts_own_gate_gets_no_twin() {
    let gated = |folder| {
        let gate = stream(&appended(&["--host=helm4"], OPERATOR));
        rendered_from(folder)
            + &format!("---\n{gate}")
                .replace("---\n", &format!("---\n# Source: {folder}/gate.yaml\n"))
    };
    assert_has!(run(&["template"], gated("op/templates")).ok(), "kind: Job");
    assert_has!(
        run(&["template"], gated("wrapper/charts/op/templates")).refused(),
        "nothing to gate"
    );
}

#[test]
fn what_cannot_be_a_charts_own_gate_is_refused() {
    assert_has!(
        run(&["template"], rendered_from("op/crds")).refused(),
        "does not come from a template"
    );
    assert_has!(
        run(
            &["template", "--delivery=job"],
            rendered_from("op/templates")
        )
        .refused(),
        "always a hook"
    );
    assert_has!(
        run(&["template"], "kind: ConfigMap\n").refused(),
        "nothing to gate"
    );
}
