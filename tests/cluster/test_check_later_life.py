"""The findings about upgrades and uninstalls: each fault is real, and its remedy cures it."""

import json

import late
import pytest
from faults import sh
from kit import GATE, definition_of, eventually, failed, kubectl_json, succeeded

# Lifts the finalizer of each Widget that is being deleted, after a clean-up that outlasts its pod's grace period.
TIDY = """
def tidy():
    while True:
        for widget in (api(env("WIDGETS")) or {}).get("items", []):
            if "deletionTimestamp" in widget["metadata"]:
                time.sleep(4)
                path = env("WIDGETS") + "/" + widget["metadata"]["name"]
                api(path, {"metadata": {"finalizers": None}}, "PATCH", "application/merge-patch+json")
        time.sleep(0.5)
threading.Thread(target=tidy, daemon=True).start()
"""


def warnings(op, source):
    done = sh(GATE, "check", source, "-n", op.ns, "--format=json", check=False)
    return {finding["id"] for finding in json.loads(done.stdout)["findings"] if finding["severity"] == "warning"}


def deploy(op, *flags):
    op.pod["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": 9443}, "periodSeconds": 1}
    return succeeded(op.helm(4, "upgrade", "--install", "op", op.chart(), "--timeout=90s", *flags))


def uninstall_with_care(op):
    """The remedy for outlives-operator."""
    sh(GATE, "helm", "--helm", "helm4", "uninstall", "op", "-n", op.ns)
    assert not kubectl_json("get", f"widgets.{op.ns}.lab.test", "-n", op.ns)["items"]


def add_to_crds(op, definition):
    folder = op.chart() / "crds"
    folder.mkdir()
    (folder / "widgets.yaml").write_text("---\n" + json.dumps(definition))


def test_a_resource_outlives_its_conversion_and_the_crd_is_left(operator):
    op = operator()
    group = f"{op.ns}.lab.test"
    definition = definition_of(group, "Widget", "widgets", versions=("v1", "v2"))
    client = {"service": {"name": "op-webhook", "namespace": op.ns, "path": "/convert"}, "caBundle": op.pki["bundle"]}
    definition["spec"]["conversion"] = {
        "strategy": "Webhook",
        "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client},
    }
    add_to_crds(op, definition)
    widget = {"apiVersion": f"{group}/v2", "kind": "Widget", "metadata": {"name": "w"}}

    def install_with_widget():
        op.objects.pop("Widget", None)
        deploy(op, "--wait")
        eventually(lambda: not op.try_admission().stderr)
        op.objects["Widget"] = widget
        deploy(op)

    def read_error():
        return op.kubectl("get", f"widgets.v2.{group}", "w", check=False).stderr

    install_with_widget()
    assert warnings(op, op.chart()) == {"outlives-operator", "left-after-uninstall"}
    uninstall_with_care(op)

    install_with_widget()
    assert "failed to delete release" in failed(op.helm(4, "uninstall", "op"))
    assert "conversion webhook" in read_error()

    sh("kubectl", "patch", "crd", f"widgets.{group}", "--type=merge", "-p", '{"spec": {"conversion": null}}')
    eventually(lambda: not read_error())
    sh("kubectl", "delete", "crd", f"widgets.{group}")


# Another test's workload may have a right to everything, and `check --cluster` would take it for the operator.
@pytest.mark.alone
def test_a_resource_outlives_the_operator_of_its_finalizer_and_is_then_named_as_stuck(operator):
    op = operator()
    group, rbac = f"{op.ns}.lab.test", "rbac.authorization.k8s.io"
    add_to_crds(op, definition_of(group, "Widget", "widgets"))
    op.pod["containers"][0]["command"] = [late.PYTHON, "-uc", late.PRELUDE + TIDY + late.SERVE]
    op.set_env(WIDGETS=f"/apis/{group}/v1/namespaces/{op.ns}/widgets")
    named = {"apiVersion": f"{rbac}/v1", "metadata": {"name": "op"}}
    op.objects |= {
        "Role": {**named, "kind": "Role", "rules": [{"apiGroups": [group], "resources": ["*"], "verbs": ["list", "patch"]}]},
        "RoleBinding": {
            **named,
            "kind": "RoleBinding",
            "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "op"},
            "subjects": [{"kind": "ServiceAccount", "name": "default"}],
        },
        "Widget": {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": "w", "finalizers": [f"{group}/tidy"]}},
    }

    def stuck():
        findings = json.loads(sh(GATE, "check", "--cluster", "--format=json", check=False).stdout)["findings"]
        return {found["object"]: found for found in findings if found["id"] == "stuck-terminating" and op.ns in found["message"]}

    deploy(op, "--wait")
    assert warnings(op, op.chart()) == {"outlives-operator"}
    uninstall_with_care(op)

    deploy(op, "--wait")
    succeeded(op.helm(3, "uninstall", "op"))
    sh("kubectl", "delete", "namespace", op.ns, "--wait=false")
    eventually(lambda: set(stuck()) == {"Widget/w", f"Namespace/{op.ns}"})
    assert not kubectl_json("get", "deployments", "-n", op.ns)["items"]

    sh("bash", "-c", stuck()["Widget/w"]["remedy"].splitlines()[1])
    assert not kubectl_json("get", f"widgets.{group}", "-n", op.ns)["items"] and not stuck()
    sh("kubectl", "delete", "crd", f"widgets.{group}")


def test_a_post_delete_twin_removes_a_configuration_that_is_a_hook(operator):
    op = operator()
    op.objects["Deployment"]["spec"]["replicas"] = 0
    configuration = op.objects["ValidatingWebhookConfiguration"]
    configuration["metadata"]["annotations"] = {"helm.sh/hook": "post-install"}

    def is_left_by_an_uninstall():
        deploy(op)
        succeeded(op.helm(4, "uninstall", "op"))
        return bool(sh("kubectl", "get", "validatingwebhookconfiguration", op.ns, "--ignore-not-found").stdout)

    assert is_left_by_an_uninstall() and warnings(op, op.chart()) == {"left-after-uninstall"}

    annotations = {"helm.sh/hook": "post-delete", "helm.sh/hook-delete-policy": "before-hook-creation,hook-succeeded"}
    op.objects["twin"] = {**configuration, "metadata": {"name": op.ns, "annotations": annotations}, "webhooks": None}
    assert not is_left_by_an_uninstall() and not warnings(op, op.chart())


def recreate(op, is_cured, version):
    op.objects["Deployment"]["spec"]["strategy"] = {"type": "RollingUpdate" if is_cured else "Recreate"}


def stateful_set(op, is_cured, version):
    if "Deployment" in op.objects:
        op.as_workload("StatefulSet")
    op.objects["StatefulSet"]["spec"] |= {"replicas": 2 if is_cured else 1, "podManagementPolicy": "Parallel"}


def versioned_selector(op, is_cured, version):
    labels = {"app": "op", "version": version}
    op.objects["Deployment"]["spec"]["template"]["metadata"]["labels"] = labels
    op.objects["Service"]["spec"]["selector"] = {"app": "op"} if is_cured else labels


@pytest.mark.parametrize("is_cured", [False, True], ids=["faulty", "cured"])
@pytest.mark.parametrize("shape", [recreate, stateful_set, versioned_selector])
def test_rollout_outage(operator, shape, is_cured):
    op = operator()
    shape(op, is_cured, "1.0")
    deploy(op, "--wait")
    assert warnings(op, op.chart()) == (set() if is_cured else {"rollout-outage"})

    # The new pod never turns Ready, which holds the rollout at the moment that matters.
    shape(op, is_cured, "1.1")
    op.set_env(LISTEN_AFTER=600)
    deploy(op)
    eventually(lambda: "LISTEN_AFTER" in op.kubectl("get", "pods", "--field-selector=status.phase=Running", "-o", "json").stdout)
    eventually(lambda: ("failed calling webhook" not in op.try_admission().stderr) == is_cured)


# The webhook refuses every new pod outside its own namespace.
@pytest.mark.alone
def test_guards_system_objects(operator):
    op = operator()
    op.objects["Deployment"]["spec"]["replicas"] = 0
    op.webhook["rules"][0]["resources"] = ["pods"]
    op.webhook["objectSelector"] = None

    def exempt(*namespaces):
        others = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": namespaces}
        op.webhook["namespaceSelector"] = {"matchExpressions": [others]}
        op.apply()
        return warnings(op, op.chart())

    def refusal():
        return sh("kubectl", "run", "dns", "-n", "kube-system", "--image=lab.test/dns:1", "--dry-run=server", check=False).stderr

    assert exempt(op.ns) == {"guards-system-objects"}
    eventually(lambda: "failed calling webhook" in refusal())
    assert not exempt(op.ns, "kube-system", "kube-node-lease")
    eventually(lambda: not refusal())


def test_a_malformed_configuration_does_not_end_the_report_on_a_cluster(operator):
    op = operator()
    service = {"name": "op-webhook", "namespace": f"{op.ns}/../Not A Name"}
    op.objects["ValidatingWebhookConfiguration"]["webhooks"].append(
        {**op.webhook, "name": "odd.lab.test", "clientConfig": {"service": service}}
    )
    op.objects["Service"]["metadata"]["annotations"] = {"webhook-gate/ports": "absent"}
    op.objects["Deployment"]["spec"]["replicas"] = 0
    op.apply()

    done = sh(GATE, "check", "--cluster", "--format=json", check=False)
    findings = json.loads(done.stdout)["findings"]
    assert {found["id"] for found in findings if found["object"].endswith(op.ns)} == {"service-missing", "no-backend"}
