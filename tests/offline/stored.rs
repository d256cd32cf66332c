//! Files that an earlier version wrote still open. `fixtures/v1/README.md` lists them all.

use serde_json::json;
use webhook_gate::Settings;

use crate::kit::*;

fn stored(name: &str) -> String {
    std::fs::read_to_string(format!("fixtures/v1/{name}")).unwrap()
}

#[test]
fn a_config_file_loses_no_option() {
    let text = stored("config-rest.yaml");
    let read = json!(Settings::read(&source(&text)).unwrap());

    let mut expected = objects(&text).remove(0);
    expected["variables"]["replicas"] = json!("2");
    for (key, value) in expected.as_object().unwrap() {
        assert!(
            key == "apiVersion" || read[key] == *value,
            "{key}: {}",
            read[key]
        );
    }
}

#[test]
fn a_baseline_still_accepts_each_of_its_findings() {
    // Each fixture gets a namespace of its own, so that together they are one release.
    let release: String = [
        ("second-writer", "placeholder"),
        ("selector-too-wide", "no-listener"),
        ("crd-in-same-release", "templates"),
        ("kubelet-port", "host-network"),
        ("intercepts-own-object", "release-secret"),
    ]
    .map(|(rule, case)| {
        let text = std::fs::read_to_string(format!("fixtures/check/{rule}.{case}.yaml"));
        text.unwrap().replace("ops", rule)
    })
    .concat();

    let flags = [
        "check",
        "--format=json",
        "--baseline=fixtures/v1/baseline.json",
    ];
    let done = run(&flags, &release);
    assert_eq!(
        (done.code, &done.json()["baseline"]["unneeded"]),
        (0, &json!([]))
    );
    assert_eq!(run(&["check"], &release).code, 1);
}

#[test]
fn a_patch_is_replaced_by_the_present_one() {
    let written_over = |release: &str| {
        let folder = Folder::new();
        folder.write("release.yaml", release);
        let flags = ["flux", "--release=release.yaml", "--write"];
        folder.run(&flags, OPERATOR).ok();
        objects(&folder.read("release.yaml"))
    };

    assert_eq!(
        written_over(&stored("helmrelease-8afd093.yaml")),
        written_over(include_str!("../../fixtures/helmrelease.yaml"))
    );
}

#[test]
fn a_standalone_gate_is_replaced_by_the_present_one() {
    let names = [
        "gates/widgets/gate/gate.yaml",
        "gates/widgets/kustomization.yaml",
        "gates/widgets/sync.yaml",
        "release.yaml",
    ];
    let written_over = |present: &[&str]| {
        let folder = Folder::new();
        for name in present {
            folder.write(name, &stored(&format!("standalone/{name}")));
        }
        let flags = [
            "flux",
            "--release=release.yaml",
            "--standalone=gates/widgets",
            "--write",
        ];
        folder.run(&flags, OPERATOR).ok();
        names.map(|name| folder.read(name))
    };

    assert_eq!(written_over(&names), written_over(&["release.yaml"]));
}
