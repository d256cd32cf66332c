//! How findings are merged by their cause, and what a baseline accepts.

use serde_json::json;

use crate::assert_has;
use crate::faults::{check, fixture};
use crate::kit::*;

fn with_widgets(names: &[&str]) -> String {
    Operator::with(|op| {
        op.more = names
            .iter()
            .map(|name| object("widgets.example/v1", "Widget", name))
            .collect()
    })
    .yaml()
}

#[test]
fn one_cause_is_one_finding() {
    let names: Vec<_> = (0..20).map(|number| format!("w{number}")).collect();
    let input = with_widgets(&names.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(check(&input).findings(), ["error intercepts-own-object"]);
    assert_eq!(
        check(&input).json()["findings"][0]["related"]
            .items()
            .last()
            .unwrap()["object"],
        "Widget/w19"
    );
    assert_has!(
        run(&["check"], &input).stdout,
        "also Widget/w1",
        "14 more places"
    );
}

#[test]
fn a_baseline_hides_only_what_it_has_seen() {
    let folder = Folder::new();
    let with = |text: &str| folder.run(&["check", "--baseline=old.json", "--format=json"], text);
    let first = with_widgets(&["a", "seed-1.2.3"]);
    folder
        .run(&["check", "--write-baseline=old.json"], &first)
        .ok();
    let moved = format!(
        "# A new line.\n{}",
        with_widgets(&["seed-1.3.0-rc.1", "a"]).replace(":1.0.0", ":1.1.0")
    );
    assert_eq!(
        (with(&moved).code, with(&moved).json()["baseline"].clone()),
        (0, json!({"known": 1, "unneeded": []}))
    );
    assert_eq!(with(&with_widgets(&["a", "b"])).code, 1);
    assert_has!(
        with(&with_widgets(&["a"])).stderr,
        "no longer needs intercepts-own-object at Widget/seed-VERSION"
    );
    let fingerprint = |text: &str| {
        run(&["check", "--format=sarif"], text).json()["runs"][0]["results"][0]["partialFingerprints"].clone()
    };
    assert!(
        fingerprint(&first) == fingerprint(&moved)
            && fingerprint(&first) != fingerprint(&fixture("kubelet-port.host-network"))
    );
    let stored = folder.read("old.json");
    folder.write(
        "old.json",
        &format!("\u{feff}{}", stored.replace('\n', "\r\n")),
    );
    assert_eq!(with(&first).code, 0);
    folder.write("old.json", &stored.replace("\"error\"", "\"warning\""));
    assert_eq!(with(&first).code, 1);
    for (old, new, words) in [
        ("/v1", "/v2", "reads a Baseline"),
        ("\"error\"", "\"grave\"", "line 5"),
    ] {
        folder.write("old.json", &stored.replace(old, new));
        assert_has!(with(&first).refused(), "old.json", words);
    }
}

#[test]
fn a_baseline_outlives_a_new_order_and_sees_a_second_configuration() {
    let (folder, first) = (
        Folder::new(),
        fixture("intercepts-own-object.release-secret"),
    );
    let configuration = first
        .split("---\n")
        .find(|document| document.contains("kind: ValidatingWebhookConfiguration"))
        .unwrap();
    let second = configuration.replace("metadata: {name: hook", "metadata: {name: second");
    let with = |text: &str| {
        folder
            .run(&["check", "--baseline=old.json", "--fail-on=warning"], text)
            .code
    };
    folder
        .run(&["check", "--write-baseline=old.json"], &first)
        .ok();
    assert_eq!(
        (with(&first), with(&format!("{first}---\n{second}"))),
        (0, 1)
    );
    folder
        .run(
            &["check", "--write-baseline=old.json"],
            &format!("{first}---\n{second}"),
        )
        .ok();
    assert_eq!(with(&format!("{second}---\n{first}")), 0);
    let ignoring = folder.run(
        &[
            "check",
            "--baseline=old.json",
            "--ignore=intercepts-own-object",
        ],
        &first,
    );
    assert!(
        !ignoring.stderr.contains("no longer needs"),
        "{}",
        ignoring.stderr
    );
}

#[test]
#[cfg(unix)]
fn a_baseline_replaces_nothing_else() {
    let folder = Folder::new();
    folder.write("manifest.yaml", OPERATOR);
    assert_has!(
        folder
            .run(&["check", "--write-baseline=manifest.yaml"], OPERATOR)
            .refused(),
        "is no baseline"
    );
    assert_eq!(folder.read("manifest.yaml"), OPERATOR);
    assert_cmd::Command::new("mkfifo")
        .arg(folder.path("pipe"))
        .assert()
        .success();
    std::os::unix::fs::symlink("nowhere", folder.path("link")).unwrap();
    for name in ["pipe", "link"] {
        assert_has!(
            folder
                .run(&["check", "--write-baseline", name], OPERATOR)
                .refused(),
            name,
            "neither a regular file"
        );
    }
}
