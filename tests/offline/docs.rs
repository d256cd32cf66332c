//! The docs keep up with the code.

use webhook_gate::Settings;

use crate::assert_has;
use crate::kit::*;

#[test]
fn the_reference_is_what_explain_prints() {
    assert!(
        include_str!("../../docs/checks.md") == run(&["explain"], "").ok(),
        "run: webhook-gate explain > docs/checks.md"
    );
}

#[test]
fn every_rule_has_a_page_and_a_test() {
    let reference = run(&["explain"], "").ok();
    let ids: Vec<_> = reference
        .lines()
        .filter_map(|line| line.strip_prefix("### "))
        .collect();
    // The message for an unknown id lists every id that the program has.
    let refusal = run(&["explain", "?"], "").refused();
    assert_eq!(
        refusal
            .split_once("[possible values: ")
            .unwrap()
            .1
            .split_once(']')
            .unwrap()
            .0,
        ids.join(", ")
    );
    for id in ids {
        assert_has!(run(&["explain", id], "").ok(), id, "**Remedy:**");
        let tests = concat!(
            include_str!("check.rs"),
            include_str!("faults.rs"),
            include_str!("order.rs"),
            include_str!("../fleet/test_findings.py")
        );
        assert!(
            ["fn ", "def test_"]
                .iter()
                .any(|start| tests.contains(&format!("{start}{}", id.replace('-', "_")))),
            "{id}"
        );
    }
}

#[test]
fn every_option_is_documented() {
    for key in serde_json::json!(Settings::default())
        .as_object()
        .unwrap()
        .keys()
    {
        assert_has!(
            include_str!("../../docs/configuration.md"),
            &format!("`{key}`")
        );
    }
}

#[test]
fn help_version_and_completions() {
    assert_has!(run(&["--help"], "").ok(), "Examples:");
    assert!(!run(&["check", "--help"], "").ok().contains("mermaid"));
    assert_has!(run(&["order", "--help"], "").ok(), "mermaid");
    assert_has!(run(&["--version"], "").ok(), env!("CARGO_PKG_VERSION"));
    assert_has!(run(&["completions", "bash"], "").ok(), "--proxy-only");
}
