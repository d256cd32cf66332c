//! Input that is huge, odd, or stored in a way that an edit could damage.

use serde_json::json;

use crate::assert_has;
use crate::kit::*;

const RELEASE: &str = include_str!("../../fixtures/helmrelease.yaml");
const SETTINGS: &str = "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: settings\n";
const FROM_HELM4: &str =
    "  annotations:\n    postrenderer.helm.sh/postrender-filename: op/templates/all.yaml\n";
const WIDGET: &str = "apiVersion: widgets.example/v1\nkind: Widget\nmetadata: {name: w}\n";

/// Runs the program through `shell`, with 1 GiB of address space.
#[cfg(target_os = "linux")]
fn through(shell: &str, arguments: &str, input: &str) -> Run {
    let mut command = assert_cmd::Command::new(shell);
    let script = format!("ulimit -v 1048576; \"$0\" {arguments}; exit $?");
    finish(
        command.args(["-c", &script, env!("CARGO_BIN_EXE_webhook-gate")]),
        input,
    )
}

#[cfg(target_os = "linux")]
#[test]
fn the_limits_hold_for_the_whole_input_and_within_a_gibibyte() {
    let aliases = format!(
        "---\nkind: Service\na: &a [{}]\nb: [{}]\n",
        "1,".repeat(1000),
        "*a,".repeat(500)
    );
    let cases = [
        (aliases.repeat(100), "the input passes the limit of 320 MiB"),
        (
            "---\n".repeat(25_000_000),
            "more documents than the limit of 250000",
        ),
        (
            "---\nkind: Pod\n".repeat(3_000_000),
            "more documents than the limit of 250000",
        ),
        (
            format!("---\nkind: Pod\nargs: [{}]\n", "[],".repeat(5_000_000)),
            "more nodes than the limit of 500000",
        ),
        (
            format!("---\nkind: Pod\nargs:\n{}", "- a\n".repeat(3_000_000)),
            "more nodes than the limit of 500000",
        ),
    ];
    for (more, message) in cases {
        for command in ["render", "check"] {
            assert_has!(
                through("sh", command, &format!("{OPERATOR}{more}")).refused(),
                message
            );
        }
    }
}

#[test]
fn a_crowd_on_one_selector_is_gated_up_to_a_limit() {
    let crowd = |size: usize| -> String {
        let member = |n| {
            OPERATOR
                .replace("widget-", &format!("w{n}-"))
                .replace(&format!("app: w{n}-"), "app: ")
        };
        (0..size).map(|n| format!("---\n{}", member(n))).collect()
    };
    assert_has!(
        run(&[], crowd(30)).ok(),
        "service w29-webhook port 443 proxy https:w29-webhook:https workload deployments/w0-operator"
    );
    for command in ["render", "check"] {
        assert_has!(
            run(&[command], crowd(1000)).refused(),
            "it selects 1000 workloads",
            "limit of 25000"
        );
    }
}

#[test]
fn webhooks_in_too_many_namespaces_are_refused() {
    let service = |n| {
        let metadata = json!({"name": "op", "namespace": format!("n{n}"), "annotations": {"webhook-gate/ports": "443"}});
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 443}]}})
            .to_string()
    };
    assert_has!(
        run(&[], (0..2501).map(service).collect::<String>()).refused(),
        "than the limit of 2500"
    );
}

#[test]
fn valid_yaml_in_rare_spellings_is_read() {
    let expected = appended(&["--host=helm4"], OPERATOR);
    let brackets = format!("kind: Deployment\nnote: |\n  {}", "[".repeat(20_000));
    for spelling in [
        OPERATOR.replace("kind: Deployment", &brackets),
        OPERATOR.replace(
            "kind: Deployment",
            "kind: !!str Deployment\ntty: !!bool yes",
        ),
        OPERATOR.replace("port: 443", "port: !!int 4_43"),
    ] {
        assert_eq!(appended(&["--host=helm4"], &spelling), expected);
    }
}

#[test]
fn helm4_is_recognised_by_an_object_that_decides_no_gate() {
    let (input, service) = (format!("{SETTINGS}{FROM_HELM4}"), "--service=demo/op:443");
    assert_eq!(
        run(&[service], &input).ok(),
        run(&[service, "--host=helm4"], &input).ok()
    );
    let beside = format!("{OPERATOR}{input}");
    assert_eq!(run(&[], &beside).ok(), run(&["--host=helm4"], &beside).ok());
    let only_mentioned =
        format!("{OPERATOR}{SETTINGS}data:\n  note: postrenderer.helm.sh/postrender-filename\n");
    assert_eq!(
        run(&[], &only_mentioned).ok(),
        run(&["--host=plain"], &only_mentioned).ok()
    );
}

#[cfg(target_os = "linux")]
#[test]
fn the_caller_is_told_by_its_whole_name() {
    let folder = Folder::new();
    let from_helm4 = format!("{OPERATOR}{SETTINGS}{FROM_HELM4}");
    for (name, input, host) in [
        ("overwhelm", OPERATOR, "plain"),
        ("helm", OPERATOR, "helm3"),
        ("helm4", &from_helm4, "helm4"),
        ("terraform-provider-helm", &from_helm4, "helm4-embedded"),
    ] {
        std::os::unix::fs::symlink("/bin/sh", folder.path(name)).unwrap();
        assert_eq!(
            through(&folder.path(name), "", input).ok(),
            run(&["--host", host], input).ok(),
            "{name}"
        );
    }
}

#[test]
fn a_list_that_helm4_has_split_is_named() {
    let item = |spec: &str| format!("---\nkind: Service\nmetadata:\n{FROM_HELM4}spec: {spec}\n");
    assert_has!(
        run(&[], item("&same {}") + &item("*same")).refused(),
        "document 2",
        "Helm 4 has split a List"
    );
}

#[test]
fn a_config_map_can_hold_the_options_of_the_function() {
    let gate = |options: serde_json::Value| {
        let list = json!({"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList", "functionConfig": options, "items": objects(OPERATOR)});
        run(&[], stream(&[list]))
    };
    let in_map = |data| {
        gate(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "gate"}, "data": data}),
        )
    };
    let as_text = in_map(
        json!({"timeout": "90s", "strict": "true", "imagePullSecrets": "a, b", "labels": "team: x"}),
    );
    let typed = gate(
        json!({"apiVersion": "webhook-gate/v1", "timeout": 90, "strict": true, "imagePullSecrets": ["a", "b"], "labels": {"team": "x"}}),
    );
    assert_eq!(objects(&as_text.ok()), objects(&typed.ok()));
    assert_has!(
        in_map(json!({"timout": "9s"})).refused(),
        "Did you mean \"timeout\""
    );
}

#[test]
fn a_target_namespace_that_is_a_variable_takes_its_value_from_the_flag() {
    let folder = Folder::new();
    folder.write("op.yaml", &format!("{RELEASE}  targetNamespace: ${{NS}}\n"));
    let homeless =
        Operator::with(|operator| operator.service["metadata"]["namespace"] = json!(null)).yaml();
    assert_has!(
        folder
            .run(&["flux", "--release=op.yaml", "-n", "widgets"], &homeless)
            .ok(),
        "namespace widgets service widget-webhook"
    );
    assert_has!(
        folder
            .run(&["flux", "--release=op.yaml"], &homeless)
            .refused(),
        "${NS}",
        "--namespace"
    );
}

#[test]
fn a_release_may_have_dots_in_its_name() {
    let folder = Folder::new();
    let both = format!(
        "{RELEASE}---\n{}",
        RELEASE.replace("name: widget-operator", "name: op.v2")
    );
    folder.write("op.yaml", &both);
    let patched = folder
        .run(&["flux", "--release=op.yaml", "--name=op.v2"], OPERATOR)
        .ok();
    assert!(patched.starts_with(&format!("{both}  postRenderers:")));
}

/// A fleet in which `apps/shop.yaml` lacks its edge to `fleet/op.yaml`.
fn fleet(shop_suffix: &str) -> Folder {
    let folder = Folder::new();
    folder.write("fleet/op.yaml", RELEASE);
    folder.write(
        "apps/shop.yaml",
        &(RELEASE.replace("name: widget-operator", "name: shop") + shop_suffix),
    );
    folder.write("renders/widgets/widget-operator.yaml", OPERATOR);
    folder.write("renders/widgets/shop.yaml", WIDGET);
    folder
}

const EDITS: [&[&str]; 2] = [
    &["flux", "--release=apps/shop.yaml", "--write"],
    &["order", "fleet", "apps", "--rendered=renders", "--fix"],
];

#[cfg(unix)]
#[test]
fn a_link_to_a_folder_is_followed_and_a_loop_ends() {
    let folder = fleet("");
    for (target, link) in [
        ("../apps", "fleet/apps"),
        ("..", "apps/up"),
        ("gone", "fleet/dangling"),
    ] {
        std::os::unix::fs::symlink(target, folder.path(link)).unwrap();
    }
    let findings = folder
        .run(
            &["order", "fleet", "--rendered=renders", "--format=json"],
            "",
        )
        .findings();
    assert_eq!(findings, ["error missing-dependency"]);
}

#[test]
fn two_renders_of_one_release_are_both_read() {
    let folder = fleet("");
    folder.write("settings.yaml", SETTINGS);
    let order = [
        "order",
        "fleet",
        "apps",
        "--format=json",
        "--rendered=renders",
        "--rendered=widgets/shop=settings.yaml",
    ];
    assert_eq!(
        folder.run(&order, "").findings(),
        ["error missing-dependency"]
    );
}

#[test]
fn a_file_that_sops_has_encrypted_is_left_alone() {
    let seal = "sops:\n  mac: ENC[AES256_GCM,data:eA==,type:str]\n";
    for suffix in [
        seal.to_owned(),
        format!("---\napiVersion: v1\nkind: Secret\n{seal}"),
    ] {
        for edit in EDITS {
            let folder = fleet(&suffix);
            let before = folder.read("apps/shop.yaml");
            assert_has!(
                folder.run(edit, OPERATOR).refused(),
                "apps/shop.yaml",
                "SOPS"
            );
            assert_eq!(folder.read("apps/shop.yaml"), before);
        }
    }
}

#[cfg(unix)]
#[test]
fn a_hard_link_is_not_broken() {
    for edit in EDITS {
        let folder = fleet("");
        std::fs::hard_link(folder.path("apps/shop.yaml"), folder.path("twin.yaml")).unwrap();
        assert_has!(folder.run(edit, OPERATOR).refused(), "hard link");
        assert_eq!(folder.read("apps/shop.yaml"), folder.read("twin.yaml"));
        assert_eq!(std::fs::read_dir(folder.path("apps")).unwrap().count(), 1);
    }
}

#[cfg(unix)]
#[test]
#[ignore = "needs root, to give a file to another user"]
fn the_owner_and_the_group_are_kept() {
    use std::os::unix::fs::{MetadataExt, chown};
    for edit in EDITS {
        let folder = fleet("");
        let before = folder.read("apps/shop.yaml");
        chown(folder.path("apps/shop.yaml"), Some(1234), Some(5678)).unwrap();
        folder.run(edit, OPERATOR).ok();
        let metadata = std::fs::metadata(folder.path("apps/shop.yaml")).unwrap();
        assert_eq!((metadata.uid(), metadata.gid()), (1234, 5678));
        assert_ne!(folder.read("apps/shop.yaml"), before);
    }
}
