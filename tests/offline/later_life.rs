//! The findings about a release's upgrades and its uninstall, in other shapes than their fixtures have.

use crate::assert_has;
use crate::faults::{assert_variants, check, fixture};
use crate::kit::*;

#[test]
fn left_after_uninstall() {
    let cleanup = "{apiVersion: batch/v1, kind: Job, metadata: {name: j, annotations: {helm.sh/hook: post-delete}}}";
    let rows = [
        (
            "sideEffects",
            "failurePolicy: Ignore\n  sideEffects",
            "note",
        ),
        ("", cleanup, ""),
        KEPT_SERVICE,
    ];
    assert_variants("left-after-uninstall.hook", &rows);
    assert_variants(
        "left-after-uninstall.hook",
        &[(
            "helm.sh/hook:",
            "helm.sh/hook-delete-policy: hook-succeeded\n    helm.sh/hook:",
            "",
        )],
    );
}

#[test]
fn a_converting_crd_is_left_if_it_is_kept_or_in_crds() {
    let source = "# Source: op/templates/crd.yaml\n";
    let first_of_file = "# Source: op/crds/all.yaml\n{apiVersion: apiextensions.k8s.io/v1, \
        kind: CustomResourceDefinition, metadata: {name: other}}\n---\n";
    assert_variants(
        "left-after-uninstall.not-crd-removed",
        &[
            (source, "# Source: op/crds/crd.yaml\n", "warning"),
            (source, "# Source: op/charts/sub/crds/crd.yaml\n", "warning"),
            (source, "# Source: op/crds/crd.yaml\n---\n", "warning"),
            (source, first_of_file, "warning"),
            (source, "# Source: op/charts/crds/templates/crd.yaml\n", ""),
            (
                source,
                &format!("# Source: op/crds/none.yaml\n---\n{source}"),
                "",
            ),
            (source, "", ""),
        ],
    );

    assert_variants(
        "left-after-uninstall.conversion",
        &[
            ("", &delete_job("pre-delete"), ""),
            KEPT_SERVICE,
            // A Knative operator writes its conversion's path only at run time.
            (", path: /convert", "", "warning"),
        ],
    );
    assert_variants(
        "left-after-uninstall.not-post-delete-twin",
        &[(",hook-succeeded", "", "warning")],
    );
}

fn delete_job(event: &str) -> String {
    hook(job("tidy", &[]), event, 0).to_string()
}

/// Rows for [`assert_variants`] in which one object is kept, and no finding is left.
const KEPT_SERVICE: (&str, &str, &str) = (
    "kind: Service\nmetadata: {",
    "kind: Service\nmetadata: {annotations: {helm.sh/resource-policy: keep}, ",
    "",
);
const KEPT_DEPLOYMENT: (&str, &str, &str) = (
    "kind: Deployment\nmetadata: {",
    "kind: Deployment\nmetadata: {annotations: {helm.sh/resource-policy: keep}, ",
    "",
);

#[test]
fn outlives_operator() {
    let widget = "{name: default, namespace: ops";
    let annotated = |annotation: &str| format!("{widget}, annotations: {{{annotation}}}");
    let (before, after) = (delete_job("pre-delete"), delete_job("post-delete"));
    let of_the_object = "kind: Widget\nmetadata: ".to_owned() + widget;

    for name in [
        "outlives-operator.conversion",
        "outlives-operator.finalizer",
    ] {
        let with = |annotation| format!("kind: Widget\nmetadata: {}", annotated(annotation));
        assert_variants(
            name,
            &[
                (&of_the_object, &with("helm.sh/resource-policy: keep"), ""),
                (&of_the_object, &with("helm.sh/hook: post-install"), ""),
                ("", &before, ""),
                ("", &after, "warning"),
                KEPT_DEPLOYMENT,
            ],
        );
    }

    assert_variants(
        "outlives-operator.conversion",
        &[
            KEPT_SERVICE,
            (
                "name: hook, namespace: ops, path",
                "name: away, namespace: far, path",
                "",
            ),
        ],
    );
    assert_variants(
        "outlives-operator.finalizer",
        &[
            ("patch]", "get]", ""),
            (
                "resources: [widgets]",
                "resources: [widgets/finalizers]",
                "",
            ),
            ("resources: [widgets]", "resources: ['*']", "warning"),
            (
                "resources: [widgets]",
                "resources: [widgets], resourceNames: [other]",
                "",
            ),
            (
                "ServiceAccount, name: default",
                "ServiceAccount, name: other",
                "",
            ),
            (
                "name: default, namespace: ops}]",
                "name: default, namespace: far}]",
                "",
            ),
            ("ClusterRole", "Role", "warning"),
            (
                "ClusterRoleBinding\nmetadata: {",
                "RoleBinding\nmetadata: {namespace: far, ",
                "",
            ),
            (
                "ClusterRole, name: hook",
                "ClusterRole, name: cluster-admin",
                "warning",
            ),
            ("widgets.example/tidy", "foregroundDeletion", ""),
        ],
    );
}

#[test]
fn rollout_outage() {
    let one = "replicas: 1";
    let surge = |replicas: &str, surge: &str| {
        format!("{replicas}\n  strategy: {{rollingUpdate: {{maxSurge: {surge}}}}}")
    };
    assert_variants(
        "rollout-outage.not-one-replica",
        &[
            (one, &surge(one, "0"), "warning"),
            (one, &surge("", "'0%'"), "warning"),
            (one, &surge(one, "'10%'"), ""),
            (one, &surge("replicas: 2", "0"), ""),
        ],
    );

    let second = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: second, namespace: ops}, \
        spec: {template: {metadata: {labels: {app: hook}}}}}";
    assert_variants("rollout-outage.recreate", &[("", second, "")]);
    assert_variants(
        "rollout-outage.statefulset",
        &[("serviceName", "replicas: 2\n  serviceName", "")],
    );
    assert_variants(
        "rollout-outage.versioned-selector",
        &[
            (
                "app.kubernetes.io/version: \"2.1.0\"",
                "helm.sh/chart: op-0.3.1",
                "warning",
            ),
            ("2.1.0", "v2", ""),
            ("app.kubernetes.io/version", "protocol", ""),
        ],
    );

    let scaled = fixture("rollout-outage.statefulset")
        + "---\n{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: h}, \
           spec: {minReplicas: 2, scaleTargetRef: {kind: StatefulSet, name: hook}}}";
    assert_eq!(check(&scaled).findings(), [""; 0]);
    let down_to_one = scaled.replace("minReplicas: 2", "minReplicas: 1");
    assert_eq!(check(&down_to_one).findings(), ["warning rollout-outage"]);
}

#[test]
fn rollout_outage_of_one_upgrade() {
    let old = fixture("rollout-outage.not-one-replica");
    let folder = Folder::new();
    let previous = folder.write("old.yaml", &old);
    let upgrade = |new: &str| run(&["check", "--format=json", "--previous", &previous], new);

    let relabelled = upgrade(&old.replace("{app: hook}", "{app: hook, part: webhook}"));
    assert_eq!(relabelled.findings(), ["warning rollout-outage"]);
    assert_has!(relabelled.stdout, "misses the pods that are running");

    let new_path = old.replace("namespace: ops}}", "namespace: ops, path: /v2}}");
    let new_image = |text: &str| text.replace("hook:1", "hook:2");
    let both = upgrade(&new_image(&new_path));
    assert_eq!(both.findings(), ["warning rollout-outage"]);
    assert_has!(both.stdout, "new path /v2", "may");

    let failing_open = new_image(&new_path) + "  failurePolicy: Ignore\n";
    for harmless in [new_path, new_image(&old), failing_open] {
        assert_eq!(upgrade(&harmless).findings(), [""; 0], "{harmless}");
    }
}

#[test]
fn guards_system_objects() {
    let last_line = "  sideEffects: None";
    let with = |field: &str| format!("{last_line}\n  {field}");
    let exempting = |names: &str| {
        let key = "kubernetes.io/metadata.name";
        with(&format!(
            "namespaceSelector: {{matchExpressions: [{{key: {key}, operator: NotIn, values: [{names}]}}]}}"
        ))
    };
    assert_variants(
        "guards-system-objects.leases",
        &[
            (last_line, &exempting("kube-system"), "warning"),
            (last_line, &exempting("kube-system, kube-node-lease"), ""),
            (
                last_line,
                &with("matchConditions: [{expression: 'true'}]"),
                "",
            ),
            ("[UPDATE]", "[DELETE]", ""),
            (
                "{service: {name: hook, namespace: ops}}",
                "{url: 'https://hook.test'}",
                "warning",
            ),
        ],
    );
    assert_variants(
        "guards-system-objects.pods",
        &[
            ("[CREATE]", "[UPDATE]", ""),
            ("[pods]", "[pods/exec]", ""),
            ("key: kubernetes.io/metadata.name", "key: exempt", ""),
        ],
    );
}
