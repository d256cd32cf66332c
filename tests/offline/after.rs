//! `--after`, which runs the user's own post-renderer first.

use crate::assert_has;
use crate::kit::*;

fn shell(script: &str) -> [String; 3] {
    [
        "--after=sh".to_owned(),
        "--after-arg=-c".to_owned(),
        format!("--after-arg={script}"),
    ]
}

fn after(script: &str, input: &str) -> Run {
    run(&shell(script).each_ref().map(String::as_str), input)
}

fn from_helm4(text: &str) -> String {
    let mark = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  annotations: {postrenderer.helm.sh/postrender-filename: a}\n";
    format!("{text}---\n{mark}")
}

#[test]
fn its_output_is_gated_and_its_arguments_meet_no_shell() {
    let gated = run(
        &[
            "--after",
            "sed",
            "--after-arg",
            "-e",
            "--after-arg",
            "s/widget-webhook/$(x);/",
        ],
        OPERATOR,
    )
    .ok();
    assert_eq!(
        gated,
        run(&[], OPERATOR.replace("widget-webhook", "$(x);")).ok()
    );
    assert_has!(
        after("echo careful >&2; cat", OPERATOR).stderr,
        "sh: careful"
    );
    let large = OPERATOR.to_owned() + &"# padding\n".repeat(300_000);
    assert_has!(after("cat", &large).ok(), "kind: Job");
    assert_has!(
        after("head -n 1 >/dev/null; echo kind: ConfigMap", &large).ok(),
        "kind: ConfigMap"
    );
}

#[test]
fn its_failure_is_ours_and_nothing_is_printed() {
    assert_has!(
        after("cat; echo no such overlay >&2; exit 3", OPERATOR).refused(),
        "sh failed",
        "no such overlay"
    );
    for nothing in [
        "true",
        "echo null",
        "echo '{apiVersion: v1, kind: List, items: []}'",
    ] {
        assert_has!(
            after(nothing, OPERATOR).refused(),
            "would delete the release"
        );
    }
    assert_has!(
        after("cat; exit 1", OPERATOR).refused(),
        "wrote nothing to stderr"
    );
    assert_has!(
        after("echo 'a: ['", OPERATOR).refused(),
        "the output of sh, line"
    );
    assert_has!(after("yes", OPERATOR).refused(), "larger than the limit");
    assert_has!(
        run(&["--after=no-such-program"], OPERATOR).refused(),
        "cannot start no-such-program"
    );
}

#[test]
fn only_the_command_line_starts_a_program() {
    let folder = Folder::new();
    folder.write("gate.yaml", "apiVersion: webhook-gate/v1\nafter: cat\n");
    assert_has!(
        folder.run(&["--config=gate.yaml"], OPERATOR).refused(),
        "unknown key \"after\""
    );
}

#[test]
fn under_helm4_it_may_be_a_plugin() {
    let folder = Folder::new();
    folder.write(
        "any/rename.sed",
        "s/widget-webhook/renamed/\n/postrender-filename/d\n",
    );
    let commands =
        "[{os: plan9, command: no}, {command: sed -f, args: ['${HELM_PLUGIN_DIR}/rename.sed']}]";
    let manifest = format!(
        "{{name: own, type: postrenderer/v1, runtime: subprocess, runtimeConfig: {{platformCommand: {commands}}}}}"
    );
    folder.write("any/plugin.yaml", &manifest);
    let with = |input: &str| {
        finish(
            command(&["--after=own"]).env("HELM_PLUGINS", folder.path("")),
            input,
        )
    };
    assert_has!(
        with(&from_helm4(OPERATOR)).ok(),
        "namespace widgets service renamed",
        "webhook-gate/host: helm4"
    );
    assert_has!(with(OPERATOR).refused(), "cannot start own");
}
