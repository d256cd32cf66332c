//! Odd input is read as Helm and kubectl read it. Bad input and bad output are errors.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::assert_has;
use crate::kit::*;

#[test]
fn every_spelling_of_a_release_gets_the_same_gate() {
    let all = objects(OPERATOR);
    let as_json = |separator: &str| {
        all.iter()
            .map(|object| format!("{object:#}").replace("  ", "\t"))
            .collect::<Vec<_>>()
            .join(separator)
    };
    let spellings = [
        OPERATOR.replace('\n', "\r\n"),
        format!("\u{feff}{OPERATOR}"),
        format!("\u{feff}---\n{OPERATOR}"),
        OPERATOR.replace("---", "--- # next"),
        OPERATOR.replace("---", "---#next"),
        OPERATOR.replace("---", "...\n---\n# nothing\n---\nnull\n---"),
        OPERATOR.trim_end().to_owned(),
        OPERATOR.replace("kind: Service", "kind: ConfigMap\nkind: Service"),
        OPERATOR.replace("kind: Service", "\"kind\": !!str Service"),
        OPERATOR.replace("kind: Service", "kind: ConfigMap\n<<: {kind: Service}"),
        OPERATOR.replace(
            "kind: Service",
            "x: &k Service\nkind: *k\nnote: \"a\nkind: Secret\n\"",
        ),
        OPERATOR.replace("port: 443", "port: !custom 0x1BB"),
        OPERATOR.replace(
            "  name: widget-operator\n  namespace",
            "  annotations:\n  labels: ~\n  name: widget-operator\n  namespace",
        ),
        OPERATOR
            .lines()
            .map(|line| {
                if line == "---" {
                    "---\n".to_owned()
                } else {
                    format!("  {line}\n")
                }
            })
            .collect(),
        as_json("\n---\n"),
        as_json("\n"),
        as_json(""),
        json!({"apiVersion": "v1", "kind": "List", "items": all}).to_string(),
    ];
    let expected = appended(&["--host=helm4"], OPERATOR);
    for spelling in spellings {
        let output = run(&["--host=helm4"], &spelling).ok();
        let gate = output.strip_prefix(&spelling).unwrap();
        assert_eq!(objects(gate), expected, "{spelling}");
        // The gate does not run into the input's last line.
        assert!(spelling.ends_with('\n') || gate.starts_with('\n'));
        assert_eq!(run(&["--host=helm4"], &output).ok(), output);
    }
}

#[test]
fn a_block_scalar_at_the_very_end_keeps_its_value() {
    let input = format!("{OPERATOR}---\nkind: ConfigMap\ndata:\n  motd: |\n    hello");
    assert_eq!(objects(&input)[4]["data"]["motd"], "hello\n");
    assert_eq!(objects(&run(&[], &input).ok())[4], objects(&input)[4]);
}

#[test]
fn a_stream_without_targets_comes_back_as_it_was() {
    for input in [
        "",
        "\n",
        "# nothing\n",
        "---\n---\n",
        "kind: ConfigMap",
        "a: b\n",
        "kind: Service\nspec: [1]\nmetadata: 3\n",
    ] {
        assert_eq!(run(&[], input).ok(), input);
    }
}

#[test]
fn bad_input_names_its_document_template_and_line() {
    for (mark, broken) in [
        ("# Source: op/templates/bad.yaml", "  a: b: c"),
        (
            "postrenderer.helm.sh/postrender-filename: 'op/templates/bad.yaml'",
            "\ta: b",
        ),
    ] {
        let input =
            format!("kind: A\n---\n{mark}\nkind: ConfigMap\ndata:\n{broken}\n---\n{OPERATOR}");
        assert_has!(
            run(&[], input).refused(),
            "<stdin>, line 6 (document 2, from op/templates/bad.yaml): not valid YAML"
        );
    }
    assert_has!(
        run(&[], "Error 404\n").refused(),
        "line 1",
        "expected a Kubernetes object"
    );
    assert_has!(
        run(&[], "kind: Service\nname: {{ .Release.Name }}\n").refused(),
        "line 2",
        "not rendered"
    );
    assert_has!(
        run(&[], OPERATOR.replace("path: /validate", "port: https")).refused(),
        "line 71",
        "from 1 to 65535"
    );
    assert_has!(
        run(
            &[],
            OPERATOR.replace("  - name: validate", "    name: validate")
        )
        .refused(),
        "`webhooks` must be a list"
    );
    assert_has!(
        run(&[], b"kind: A\nname: caf\xe9\n").refused(),
        "line 2",
        "not UTF-8"
    );
    assert_has!(run(&[], OPERATOR.replace('\n', "\r")).refused(), "lone CR");
}

#[test]
fn utf16_is_named() {
    for text in [format!("\u{feff}{OPERATOR}"), OPERATOR.to_owned()] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            assert_has!(
                run(&[], text.encode_utf16().flat_map(order).collect::<Vec<_>>()).refused(),
                "UTF-16",
                "Out-File"
            );
        }
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let laughs: String = (1..12)
        .map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)))
        .collect();
    let long_alias = format!(
        "a: &a {}\nb: [{}]",
        "x".repeat(1 << 20),
        "*a, ".repeat(1000)
    );
    let cases = [
        (format!("a0: &a0 x\n{laughs}"), "aliases expand past"),
        (long_alias, "aliases expand past"),
        (
            format!("a: {}{}", "[".repeat(200), "]".repeat(200)),
            "nested deeper than the limit of 128",
        ),
        (format!("a: {}", "[".repeat(1 << 20)), "nested deeper"),
        (
            format!("a: {}", "[ \"]\", ".repeat(1 << 17)),
            "nested deeper",
        ),
        (format!("a:\n{}x", "- ".repeat(1 << 16)), "nested deeper"),
        (
            format!("a: {}", "x".repeat(17 << 20)),
            "larger than the limit of 16 MiB",
        ),
    ];
    for (body, message) in cases {
        assert_has!(
            run(&[], format!("kind: Service\n{body}\n")).refused(),
            message
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_or_a_closed_pipe_is_an_error_and_no_panic() {
    let closed = || Stdio::from(std::io::pipe().unwrap().1);
    let full = || Stdio::from(std::fs::File::create("/dev/full").unwrap());
    let commands: [&[&str]; 6] = [
        &[],
        &["list"],
        &["check"],
        &["explain"],
        &["completions", "zsh"],
        &["check", "--format=sarif"],
    ];
    for arguments in commands {
        for (stdout, stderr) in [(closed(), Stdio::null()), (full(), full())] {
            let fixture = std::fs::File::open("fixtures/operator.yaml").unwrap();
            let status = Command::new(env!("CARGO_BIN_EXE_webhook-gate"))
                .args(arguments)
                .stdin(fixture)
                .stdout(stdout)
                .stderr(stderr)
                .status();
            assert_eq!(status.unwrap().code(), Some(2), "{arguments:?}");
        }
    }
}
