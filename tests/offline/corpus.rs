//! These tests read the corpus of real charts, so they run only with `cargo test -- --include-ignored`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::kit::*;

fn each_stream(test: impl Fn(&str, &str, &Value)) {
    let corpus = corpus();
    let expected: Value =
        serde_json::from_slice(&std::fs::read(corpus.join("expected.json")).unwrap()).unwrap();
    assert!(!expected.as_object().unwrap().is_empty());
    for (name, facts) in expected.as_object().unwrap() {
        test(
            name,
            &std::fs::read_to_string(corpus.join(name)).unwrap(),
            facts,
        );
    }
}

#[test]
#[ignore = "reads the corpus of real charts, which WEBHOOK_GATE_CORPUS names"]
fn the_expected_services_are_gated_after_the_input_and_only_once() {
    each_stream(|name, text, facts| {
        let declared = facts["declared"]
            .items()
            .iter()
            .filter(|target| !target["backend"].is_null());
        let address = |target: &Value| {
            format!(
                "{}/{}:{}",
                target["namespace"].text(),
                target["service"].text(),
                target["port"]
            )
        };
        let expected: BTreeSet<_> = declared
            .chain(facts["runtime_registered"].items())
            .map(address)
            .collect();
        for host in ["helm3", "plain"] {
            let settings = settings(json!({"host": host}));
            let output = gated(text, &settings);
            let gate = objects(output.strip_prefix(text).expect(name));
            let lists: Vec<_> = gate
                .iter()
                .filter_map(|object| {
                    object["metadata"]["annotations"]["webhook-gate/targets"].as_str()
                })
                .collect();
            let addresses: Vec<_> = lists
                .iter()
                .flat_map(|list| list.split(' '))
                .map(|entry| entry.split('=').next().unwrap().to_owned())
                .collect();
            assert_eq!(
                (addresses.len(), BTreeSet::from_iter(addresses)),
                (expected.len(), expected.clone()),
                "{name}"
            );
            assert!(gated(&output, &settings) == output, "{name}");
        }
    });
}

#[test]
#[ignore = "reads the corpus of real charts, which WEBHOOK_GATE_CORPUS names"]
fn each_target_resolves_to_its_workload_and_port() {
    each_stream(|name, text, facts| {
        let listed = run(&["list", "--format=json"], text).json();
        for declared in facts["declared"]
            .items()
            .iter()
            .filter(|target| !target["backend"].is_null())
        {
            let target = listed["targets"]
                .items()
                .iter()
                .find(|target| target["service"] == declared["service"])
                .unwrap();
            assert!(
                target["workloads"]
                    .items()
                    .contains(&declared["backend"]["workload"]),
                "{name}: {target}"
            );
            assert_eq!(
                target["portName"], declared["backend"]["port_name"],
                "{name}"
            );
        }
    });
}

#[test]
#[ignore = "reads the corpus of real charts, which WEBHOOK_GATE_CORPUS names"]
fn working_software_yields_no_error() {
    each_stream(|name, text, _| {
        // The corpus's generated certificates age, and then this finding is true.
        let findings = run(
            &["check", "--format=json", "--ignore=certificate-expired"],
            text,
        )
        .findings();
        assert!(
            findings.iter().all(|finding| !finding.starts_with("error")),
            "{name}: {findings:?}"
        );
        for rule in [
            "outlives-operator",
            "rollout-outage",
            "guards-system-objects",
        ] {
            let warning = format!("warning {rule}");
            assert!(!findings.contains(&warning), "{name}: {rule}");
        }

        let is_off_port = findings.contains(&"warning readiness-off-port".to_owned());
        let is_one_of = |charts: &[&str]| charts.iter().any(|chart| name.contains(chart));
        assert!(
            is_off_port || !is_one_of(&["cockroach-operator", "crossplane"]),
            "{name}"
        );
        let dialling = [
            "cloudnative-pg",
            "kueue",
            "kruise",
            "gatekeeper",
            "trust-manager",
            "opentelemetry",
            "aws-load",
        ];
        assert!(!is_off_port || !is_one_of(&dialling), "{name}");
    });
}

#[test]
#[ignore = "reads the corpus of real charts, which WEBHOOK_GATE_CORPUS names"]
fn each_loss_in_the_seaweedfs_fleet_is_one_finding_that_fix_clears() {
    let corpus = corpus();
    let chart =
        |name: &str| std::fs::read_to_string(corpus.join(format!("helm4/{name}.yaml"))).unwrap();
    let folder = Folder::new();
    let providers = [
        ("cert-manager/cert-manager", "cert-manager"),
        (
            "cozy-postgres-operator/postgres-operator",
            "cozystack-postgres-operator",
        ),
    ];
    let tenants = [
        ("tenant-root/seaweedfs-db", "cozystack-seaweedfs-db"),
        ("tenant-root/seaweedfs-system", "cozystack-seaweedfs-system"),
    ];
    for (release, name) in providers
        .into_iter()
        .chain(tenants)
        .chain([("tenant-root/ingress-nginx-system", "ingress-nginx")])
    {
        folder.write(&format!("renders/{release}.yaml"), &chart(name));
    }
    let mut releases = vec![
        crate::order::release(providers[0].0, &[]),
        crate::order::release(providers[1].0, &[providers[0].0]),
    ];
    releases.push(crate::order::release(
        "tenant-root/seaweedfs",
        &providers.map(|(release, _)| release),
    ));
    let without_ingress = stream(&releases);
    releases.push(crate::order::release(
        "tenant-root/ingress-nginx-system",
        &[],
    ));
    folder.write("fleet.yaml", &stream(&releases));
    let order = |flags: &[&str]| {
        let report = folder
            .run(
                &[
                    &["order", "fleet.yaml", "--rendered=renders", "--format=json"],
                    flags,
                ]
                .concat(),
                "",
            )
            .json();
        report["findings"]
            .items()
            .iter()
            .map(|found| format!("{} {}", found["id"].text(), found["object"].text()))
            .collect::<Vec<_>>()
    };
    let extra = objects(&chart("cozystack-seaweedfs-extra"));
    let write_extra = |change: &dyn Fn(&mut Value)| {
        let mut changed = extra.clone();
        changed
            .iter_mut()
            .filter(|object| object["kind"] == "HelmRelease")
            .for_each(|release| change(&mut release["spec"]));
        folder.write("renders/tenant-root/seaweedfs.yaml", &stream(&changed));
    };
    write_extra(&|_| {});
    let before = order(&[]);
    assert!(
        before
            .iter()
            .all(|finding| finding.starts_with("provider-not-gated")),
        "{before:?}"
    );
    let new = |findings: Vec<String>| {
        findings
            .into_iter()
            .filter(|finding| !before.contains(finding))
            .collect::<Vec<_>>()
    };
    for (lost, finding) in [
        (
            "ingress-nginx-system",
            "missing-dependency HelmRelease/seaweedfs-system",
        ),
        (
            "seaweedfs-db",
            "missing-dependency HelmRelease/seaweedfs-system",
        ),
        (
            "healthCheckExprs",
            "missing-health-check HelmRelease/seaweedfs-db",
        ),
    ] {
        write_extra(&|spec| {
            spec.as_object_mut().unwrap().remove(lost);
            spec.get_mut("dependsOn").into_iter().for_each(|edges| {
                edges
                    .as_array_mut()
                    .unwrap()
                    .retain(|edge| edge["name"] != lost)
            });
        });
        assert_eq!(new(order(&[])), [finding], "without {lost}");
        assert_eq!(order(&["--fix"]), before, "without {lost}");
    }
    folder.write("fleet.yaml", &without_ingress);
    assert_eq!(
        new(order(&[])),
        ["dangling-dependency HelmRelease/seaweedfs-system"]
    );
}
