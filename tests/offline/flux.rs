//! `webhook-gate flux`. The cluster tests apply what it writes with real kustomize.

use serde_json::json;

use crate::assert_has;
use crate::kit::*;

const RELEASE: &str = include_str!("../../fixtures/helmrelease.yaml");

fn flux(folder: &Folder, flags: &[&str], render: &str) -> Run {
    folder.run(
        &[&["flux", "--release=release.yaml"], flags].concat(),
        render,
    )
}

fn holding(release: &str) -> Folder {
    let folder = Folder::new();
    folder.write("release.yaml", release);
    folder
}

#[test]
fn write_adds_our_entry_and_then_replaces_only_that() {
    let own = "  postRenderers:\n    # ours first\n    - kustomize:\n        images: [{name: a, newTag: b}]\n";
    let tail = "  values: {on: off}\n--- # next\nkind: ConfigMap\n";
    let folder = holding(&format!("{RELEASE}{own}{tail}"));
    let printed = flux(&folder, &[], OPERATOR).ok();
    assert_eq!(flux(&folder, &["--write"], OPERATOR).ok(), "");
    assert_eq!(folder.read("release.yaml"), printed);
    assert!(
        printed.starts_with(&format!("{RELEASE}{own}    - kustomize:")) && printed.ends_with(tail)
    );

    let with_timeout = flux(
        &holding(&format!("{RELEASE}{own}{tail}")),
        &["--timeout=33s"],
        OPERATOR,
    )
    .ok();
    flux(&folder, &["--write", "--timeout=33s"], OPERATOR).ok();
    assert_ne!(with_timeout, printed);
    assert_eq!(folder.read("release.yaml"), with_timeout);
}

#[test]
fn check_finds_drift_but_not_fresh_secrets() {
    let render = |password: &str, image: &str| {
        let ca = authority("ca");
        let operator = Operator::with(|operator| {
            operator.inline(&issue(&ca, HOST, |_| {}), &ca.pem());
            operator.workload["spec"]["template"]["metadata"]["annotations"] =
                json!({"checksum/secret": password});
            operator.pod()["containers"][0]["env"] =
                json!([{"name": "ADMIN_PASSWORD", "value": password}]);
            operator.pod()["containers"][0]["args"] = json!([format!("--join-token={password}")]);
            operator.pod()["containers"][0]["image"] = image.into();
        });
        operator.yaml()
    };
    for controller in ["--helm-controller=1.5", "--helm-controller=1.4"] {
        let folder = holding(RELEASE);
        let check = |render: &str| flux(&folder, &["--check", controller], render);
        assert_eq!(check(&render("a", "op:1")).code, 1);
        flux(&folder, &["--write", controller], &render("a", "op:1")).ok();
        assert_eq!(check(&render("b", "op:1")).ok(), "");
        // An ordinary Job needs a new name to run again. A hook does not.
        assert_eq!(
            check(&render("a", "op:2")).code,
            i32::from(controller.ends_with("1.4"))
        );
        let renamed = check(&render("a", "op:1").replace("widget-webhook", "hooks"));
        assert_eq!(renamed.code, 1);
        assert_has!(
            renamed.stdout,
            "\n-  name: widget-webhook\n+  name: hooks\n"
        );
        assert_eq!(check("kind: ConfigMap\n").code, 1);
    }
}

#[test]
fn settings_that_turn_the_gate_off_are_refused() {
    let cases = [
        ("1.5", "install", "disableHooks"),
        ("1.5", "upgrade", "disableHooks"),
        ("1.4", "install", "disableWait"),
        ("1.4", "upgrade", "disableWait"),
    ];
    for (controller, action, switch) in cases {
        let release = format!("{RELEASE}  {action}:\n    {switch}: true\n");
        let folder = holding(&release);
        assert_has!(
            flux(
                &folder,
                &["--write", "--helm-controller", controller],
                OPERATOR
            )
            .refused(),
            &format!("spec.{action}.{switch}"),
            "line 13"
        );
        assert_eq!(folder.read("release.yaml"), release);
    }
    assert_has!(
        flux(
            &holding(&format!("{RELEASE}  timeout: 1m\n")),
            &[],
            OPERATOR
        )
        .stderr,
        "spec.timeout ends before"
    );
}

#[test]
fn a_render_that_flux_would_not_make_is_refused() {
    let homeless =
        Operator::with(|operator| operator.service["metadata"]["namespace"] = json!(null)).yaml();
    let elsewhere = RELEASE.replace("namespace: widgets", "namespace: flux-system");
    assert_has!(
        flux(&holding(&elsewhere), &[], &homeless).refused(),
        "installs into flux-system"
    );
    assert_has!(
        flux(
            &holding(&format!("{elsewhere}  targetNamespace: widgets\n")),
            &[],
            &homeless
        )
        .ok(),
        "namespace widgets service widget-webhook"
    );
    assert_has!(
        flux(
            &holding(RELEASE),
            &[],
            &OPERATOR.replace("widget-webhook", "release-name-webhook")
        )
        .refused(),
        "placeholder"
    );
    assert_has!(
        flux(&holding(RELEASE), &["--write"], "").refused(),
        "did `helm template` fail?"
    );
}

#[test]
fn several_releases_take_a_name() {
    let other = RELEASE.replace("name: widget-operator", "name: other");
    let folder = holding(&format!("{other}---\n{RELEASE}"));
    assert_has!(
        flux(&folder, &[], OPERATOR).refused(),
        "--name",
        "widgets/other, widgets/widget-operator"
    );
    assert!(
        flux(&folder, &["--name=widget-operator"], OPERATOR)
            .ok()
            .starts_with(&format!("{other}---\n{RELEASE}  postRenderers:"))
    );
}

#[cfg(unix)]
#[test]
fn write_follows_a_link_keeps_the_mode_and_respects_read_only() {
    use std::os::unix::fs::PermissionsExt;
    let folder = Folder::new();
    let real = folder.write("real.yaml", RELEASE);
    std::os::unix::fs::symlink(&real, folder.path("release.yaml")).unwrap();
    std::fs::set_permissions(&real, PermissionsExt::from_mode(0o440)).unwrap();
    assert_has!(flux(&folder, &["--write"], OPERATOR).refused(), "read-only");
    assert_eq!(folder.read("real.yaml"), RELEASE);
    std::fs::set_permissions(&real, PermissionsExt::from_mode(0o640)).unwrap();
    flux(&folder, &["--write"], OPERATOR).ok();
    assert_has!(folder.read("real.yaml"), "postRenderers");
    assert_eq!(
        std::fs::metadata(&real).unwrap().permissions().mode() & 0o777,
        0o640
    );
    assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 2);
}

#[test]
fn the_standalone_form_is_a_folder_of_its_own() {
    let folder = holding(RELEASE);
    let standalone = |mode| flux(&folder, &["--standalone=./gates/widgets", mode], OPERATOR);
    assert_eq!(standalone("--check").code, 1);
    standalone("--write").ok();
    standalone("--check").ok();
    let sync = &objects(&folder.read("gates/widgets/sync.yaml"))[0]["spec"];
    assert_eq!(
        (&sync["path"], &sync["wait"]),
        (&json!("./gates/widgets/gate"), &json!(true))
    );
    assert_eq!(
        objects(&folder.read("gates/widgets/gate/gate.yaml"))
            .pop()
            .unwrap()["kind"],
        "Deployment"
    );
    assert_eq!(folder.read("release.yaml"), RELEASE);
    folder.write(
        "gates/widgets/kustomization.yaml",
        "resources: [mine.yaml]\n",
    );
    assert_has!(standalone("--write").refused(), "left alone");
}

/// The fixture is a stored patch of format v1, which every later release has to recognise.
#[test]
fn a_stored_v1_patch_is_replaced_and_not_doubled() {
    let printed = flux(
        &holding(include_str!("../../fixtures/v1/helmrelease.yaml")),
        &[],
        OPERATOR,
    )
    .ok();
    assert_eq!(
        objects(&printed),
        objects(&flux(&holding(RELEASE), &[], OPERATOR).ok())
    );
}
