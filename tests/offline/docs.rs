//! The docs keep up with the code.

use clap::ValueEnum;
use webhook_gate::config::Config;
use webhook_gate::rule::Rule;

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
    for rule in Rule::value_variants() {
        assert_has!(run(&["explain", &rule.id()], "").ok(), &rule.id(), "**Remedy:**");
        assert!(!rule.summary().is_empty());
        assert_has!(
            concat!(include_str!("check.rs"), include_str!("order.rs")),
            &format!("fn {}", rule.id().replace('-', "_"))
        );
    }
}

#[test]
fn every_option_is_documented() {
    for key in serde_json::json!(Config::default()).as_object().unwrap().keys() {
        assert_has!(include_str!("../../docs/configuration.md"), &format!("`{key}`"));
    }
}

#[test]
fn help_version_and_completions() {
    assert_has!(run(&["--help"], "").ok(), "Examples:");
    assert_has!(run(&["--version"], "").ok(), env!("CARGO_PKG_VERSION"));
    assert_has!(run(&["completions", "bash"], "").ok(), "--proxy-only");
}
