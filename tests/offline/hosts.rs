//! kustomize, Argo CD and the Helm 4 plugin, as far as they can be tested without those programs.

use serde_json::json;

use crate::assert_has;
use crate::kit::*;

#[test]
fn a_resource_list_gets_the_gate_among_its_items() {
    let renamed = Operator::with(|operator| {
        operator.service["metadata"] = json!({"name": "pre-widget-webhook", "namespace": "prod", "annotations": {
            "internal.config.kubernetes.io/previousNames": "widget-webhook,widget-webhook",
            "internal.config.kubernetes.io/previousNamespaces": "widgets,prod",
        }});
    });
    let list = |options: serde_json::Value| {
        stream(&[
            json!({"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList", "items": objects(&renamed.yaml()), "functionConfig": options}),
        ])
    };
    let input = list(
        json!({"apiVersion": "webhook-gate/v1", "kind": "GateConfig", "metadata": {"name": "gate"}, "timeout": "33s"}),
    );
    let output = run(&[], &input).ok();
    let (items, config) = input.split_once("functionConfig").unwrap();
    assert!(output.starts_with(items) && output.ends_with(config));
    assert_has!(
        output,
        "namespace prod service pre-widget-webhook port 443",
        "value: \"33\""
    );
    assert_eq!(run(&[], &output).ok(), output);
    assert_has!(
        run(
            &[],
            list(json!({"apiVersion": "webhook-gate/v1", "timeot": 3}))
        )
        .refused(),
        "Did you mean \"timeout\""
    );
}

#[test]
fn argo_hooks_take_a_wave_and_a_failed_sync_leaves_only_the_job() {
    let gate = |flags: &[&str]| {
        objects(&finish(command(flags).env("ARGOCD_APP_NAME", "op"), OPERATOR).ok()).split_off(4)
    };
    for (flags, phase) in [
        (&["--delivery=hook"][..], "PostSync"),
        (&["--sync-wave=3"], "Sync"),
    ] {
        assert_eq!(gate(flags).last().unwrap()["kind"], "Job");
        for object in gate(flags) {
            let annotations = &object["metadata"]["annotations"];
            let wave = if phase == "Sync" {
                "3"
            } else if object["kind"] == "Job" {
                "1000"
            } else {
                "999"
            };
            assert_eq!(annotations["argocd.argoproj.io/hook"], phase);
            assert_eq!(annotations["argocd.argoproj.io/sync-wave"], wave);
            let on_failure = if object["kind"] == "Job" {
                ""
            } else {
                ",HookFailed"
            };
            assert_eq!(
                annotations["argocd.argoproj.io/hook-delete-policy"],
                format!("BeforeHookCreation,HookSucceeded{on_failure}")
            );
        }
    }
}

#[test]
fn the_plugin_goes_where_helm_looks_and_removes_only_itself() {
    let folder = Folder::new();
    let plugin = |verb| {
        finish(
            command(&["plugin", verb])
                .env_remove("HELM_PLUGINS")
                .env("HELM_DATA_HOME", folder.path("")),
            "",
        )
    };
    plugin("install").ok();
    assert_eq!(plugin("install").stderr, "");
    assert_has!(
        folder.read("plugins/webhook-gate/plugin.yaml"),
        "type: postrenderer/v1",
        env!("CARGO_PKG_VERSION")
    );
    plugin("uninstall").ok();
    assert_eq!(
        std::fs::read_dir(folder.path("plugins")).unwrap().count(),
        0
    );
    folder.write("plugins/webhook-gate/notes.txt", "mine");
    assert_has!(plugin("uninstall").refused(), "left alone");
}

#[test]
fn skaffold_passes_over_an_exit_code_so_a_failure_prints_what_no_host_takes() {
    let with = |flags: &[&str], input: &str| {
        finish(command(flags).env("SKAFFOLD_CMDLINE", "filter"), input)
    };
    assert_eq!(
        objects(&with(&[], OPERATOR).ok()).pop().unwrap()["kind"],
        "Deployment"
    );
    let failures = [
        with(&[], "a: ["),
        with(&["--typo"], OPERATOR),
        with(&["--after=false"], OPERATOR),
    ];
    for failure in failures
        .into_iter()
        .chain([run(&["--host=skaffold"], "a: [")])
    {
        assert!(
            failure.code == 2
                && failure
                    .json()
                    .as_str()
                    .unwrap()
                    .starts_with("webhook-gate: error: "),
            "{failure:?}"
        );
    }
}

#[test]
#[cfg(target_os = "linux")]
fn pulumi_and_terraform_are_told_by_their_process() {
    let folder = Folder::new();
    let kind_under = |program: &str| {
        std::os::unix::fs::symlink("/bin/sh", folder.path(program)).unwrap();
        let output = assert_cmd::Command::new(folder.path(program))
            .args(["-c", "\"$0\" --warn-only; true"])
            .arg(env!("CARGO_BIN_EXE_webhook-gate"))
            .write_stdin(OPERATOR)
            .unwrap();
        objects(&String::from_utf8(output.stdout).unwrap())
            .pop()
            .unwrap()["kind"]
            .clone()
    };
    let kinds = [
        "pulumi-resource-kubernetes",
        "terraform-provider-helm_v3.1.2",
        "make",
    ]
    .map(kind_under);
    assert_eq!(kinds, ["Deployment", "ReplicaSet", "Job"]);
}

#[test]
fn rancher_fleet_gets_a_sentinel_or_is_told_of_its_limit_on_a_hook() {
    assert_eq!(
        appended(&["--host=rancher-fleet"], OPERATOR).pop().unwrap()["kind"],
        "Deployment"
    );
    let chart =
        format!("---\n{OPERATOR}").replace("---\n", "---\n# Source: op/templates/all.yaml\n");
    assert_has!(
        run(&["template", "--host=rancher-fleet"], &chart).stderr,
        "set helm.timeoutSeconds above 280"
    );
    assert_eq!(
        run(
            &["template", "--host=rancher-fleet", "--timeout=10s"],
            &chart
        )
        .stderr,
        "webhook-gate: gating widgets/widget-webhook:443 with a hook Job\n"
    );
}
