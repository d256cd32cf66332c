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
        assert!(
            is_expected_by_a_test(id),
            "no test expects the finding {id}"
        );
    }
}

/// Whether a fixture's first line, or a string in a test, expects a finding with this id.
///
/// The name of a function, a comment, a flag such as `--ignore=ID` and a `not ID` expect nothing.
fn expects(text: &str, id: &str) -> bool {
    let is_comment = |line: &&str| line.trim().starts_with("//") || line.trim().starts_with('#');
    let mut strings = text
        .lines()
        .filter(|line| !is_comment(line))
        .flat_map(|line| line.split('"').skip(1).step_by(2));
    let names_finding = |string: &str| {
        let words: Vec<_> = string.split(' ').collect();
        matches!(words[..], ["error" | "warning" | "note", word, ..] | [word, ..] if word == id)
    };

    text.starts_with(&format!("# expect: {id}\n")) || strings.any(names_finding)
}

fn is_expected_by_a_test(id: &str) -> bool {
    let folders = [
        "fixtures/check",
        "tests/offline",
        "tests/fleet",
        "tests/cluster",
    ];
    let files = folders
        .into_iter()
        .flat_map(|folder| std::fs::read_dir(folder).unwrap())
        .map(|entry| entry.unwrap().path());

    files
        .filter(|path| path.is_file() && !path.ends_with("docs.rs"))
        .any(|path| expects(&std::fs::read_to_string(path).unwrap(), id))
}

#[test]
fn a_name_alone_expects_no_finding() {
    let empty_test = "// \"no-backend\"\nfn no_backend() { run(&[\"--ignore=no-backend\"]); }";
    assert!(!expects(empty_test, "no-backend"));
    assert!(!expects("# expect: not no-backend\n", "no-backend"));
    assert!(expects(
        "assert_finds(&[\"error no-backend\"])",
        "no-backend"
    ));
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
