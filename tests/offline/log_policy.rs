//! `helm.sh/hook-output-log-policy` crashes Flux's helm-controller, so only the Helm program gets it.

use serde_json::json;

use crate::assert_has;
use crate::kit::*;

const LOG_POLICY: &str = "hook-output-log-policy";
const RELEASE: &str = include_str!("../../fixtures/helmrelease.yaml");
const STORED_RELEASE: &str = include_str!("../../fixtures/v1/helmrelease.yaml");

fn from_chart(text: &str) -> String {
    format!("---\n{text}").replace("---\n", "---\n# Source: op/templates/all.yaml\n")
}

fn flux(release: &str, flags: &[&str], render: &str) -> Run {
    let folder = Folder::new();
    run(
        &[
            &["flux", "--release", &folder.write("release.yaml", release)],
            flags,
        ]
        .concat(),
        render,
    )
}

#[test]
fn only_the_helm_program_is_asked_for_a_log_and_elsewhere_the_failed_job_stays() {
    let list = json!({"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList", "items": objects(OPERATOR)});
    for flags in [&[][..], &["--warn-only"]] {
        let render = |more: &[&str], input: &str| run(&[more, flags].concat(), input).ok();
        assert_has!(render(&["--host=helm4"], OPERATOR), LOG_POLICY);
        let outputs = [
            render(&[], OPERATOR),
            render(&["--delivery=hook"], OPERATOR),
            render(&["--host=helm3", "--delivery=job"], OPERATOR),
            render(&["--host=argocd", "--delivery=hook"], OPERATOR),
            render(&[], &stream(std::slice::from_ref(&list))),
            render(&["--host=helm4"], &stream(std::slice::from_ref(&list))),
            render(&["template"], &from_chart(OPERATOR)),
            render(&["template", "--host=helm4"], &from_chart(OPERATOR)),
            flux(RELEASE, flags, OPERATOR).ok(),
            flux(RELEASE, &[flags, &["--host=helm4"]].concat(), OPERATOR).ok(),
            flux(
                RELEASE,
                &[flags, &["--helm-controller=1.4", "--delivery=job"]].concat(),
                OPERATOR,
            )
            .ok(),
            flux(
                RELEASE,
                &[flags, &["--standalone=gate", "--delivery=job"]].concat(),
                OPERATOR,
            )
            .ok(),
        ];
        for output in outputs {
            let (_, job) = output
                .rsplit_once("kind: Job")
                .expect("the output has a gate");
            assert!(
                !output.contains(LOG_POLICY) && !job.contains("hook-failed"),
                "{output}"
            );
        }
    }
}

#[test]
fn a_stored_patch_with_the_annotation_fails_both_checks_until_it_is_replaced() {
    let checked = flux(STORED_RELEASE, &["--check"], OPERATOR);
    assert_eq!(checked.code, 1);
    assert_has!(checked.stderr, LOG_POLICY, "crashes", "--write");
    let required = run(&["check", "--require-gate"], STORED_RELEASE);
    assert_eq!(required.code, 1);
    assert_has!(required.stdout, "crashes", "flux --write");
    let replaced = flux(STORED_RELEASE, &[], OPERATOR).ok();
    flux(&replaced, &["--check"], OPERATOR).ok();
    run(&["check", "--require-gate"], &replaced).ok();
}

#[test]
fn a_rendered_gate_with_the_annotation_passes_only_where_it_was_made_for_helm() {
    let for_helm = run(&["--host=helm4"], OPERATOR).ok();
    run(&["check", "--require-gate"], &for_helm).ok();
    for render in [
        from_chart(&for_helm),
        for_helm.replace("webhook-gate/host", "note"),
    ] {
        let required = run(&["check", "--require-gate"], &render);
        assert_eq!(required.code, 1);
        assert_has!(required.stdout, "crashes", "webhook-gate template");
        let checked = flux(RELEASE, &["--check"], &render);
        assert_eq!(checked.code, 1);
        assert_has!(checked.stderr, "the chart's own gate", "crashes");
    }
}
