"""Each kind of target holds a real Helm release until it works."""

import copy
import json

import faults
import pytest
from faults import sh
from kit import SLOW, definition_of, failed, kubectl_json, succeeded


def client_config(op, **service):
    return {"caBundle": op.pki["bundle"], "service": {"name": "op-webhook", "namespace": op.ns, **service}}


def converted_kind(op, versions, client):
    crd = definition_of(f"{op.ns}.lab.test", "Widget", "widgets", versions=versions)
    crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client}}
    return crd


def create_widget(op, version):
    widget = {"apiVersion": f"{op.ns}.lab.test/{version}", "kind": "Widget", "metadata": {"name": "w"}}
    op.kubectl("create", "-f", "-", stdin=json.dumps(widget))


def test_conversion_webhook(operator, probe):
    op = operator(env={"HANDLE_AFTER": "8"})
    del op.objects["ValidatingWebhookConfiguration"]
    op.objects["crd"] = converted_kind(op, ["v1", "v2"], client_config(op, path="/convert"))
    succeeded(op.deploy(4, *probe))
    create_widget(op, "v2")
    succeeded(op.helm(4, "uninstall", "op"))


def test_a_conversion_that_is_never_called_needs_no_ca(operator, probe):
    op = operator()
    op.objects["crd"] = converted_kind(op, ["v1"], {"service": client_config(op, path="/none")["service"]})
    deployed = op.deploy(4, "--timeout=20s", "--strict", *probe)
    create_widget(op, "v1")
    assert op.admission_works()
    succeeded(deployed)
    succeeded(op.helm(4, "uninstall", "op"))


@pytest.mark.alone  # an APIService that is down fails discovery for every other Helm
@pytest.mark.parametrize("verified", [True, False])
def test_api_service(operator, probe, verified):
    op = operator(cert="good" if verified else "wrong-name")
    group = f"{op.ns}.lab.test"
    op.set_env(API=f"{group}/v1", HANDLE_AFTER=5)
    del op.objects["ValidatingWebhookConfiguration"]
    trust = client_config(op) if verified else {"service": client_config(op)["service"], "insecureSkipTLSVerify": True}
    op.objects["api"] = {
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": f"v1.{group}"},
        "spec": {"group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1, **trust},
    }
    try:
        succeeded(op.deploy(4, "--strict", *probe, helm_flags=()))
        assert json.loads(sh("kubectl", "get", "--raw", f"/apis/{group}/v1").stdout)["groupVersion"] == f"{group}/v1"
    finally:
        sh("kubectl", "delete", "apiservice", f"v1.{group}", "--ignore-not-found")


@pytest.mark.parametrize("helm", [3, 4])
def test_two_services_in_two_namespaces(operator, helm):
    first, second = operator(), operator(env={"LISTEN_AFTER": "12"})
    for kind, item in second.objects.items():
        if kind != "ValidatingWebhookConfiguration":
            item["metadata"]["namespace"] = second.ns
        first.objects[f"second {kind}"] = item
    succeeded(first.deploy(helm))
    assert second.admission_works()
    assert first.admission_works()


def test_a_handler_that_takes_only_post_is_proved_without_a_twin(operator, probe):
    """A hook writes the caBundle, so the probe has to send the review itself."""
    op = operator(env={"POST_ONLY": "1", "HANDLE_AFTER": "8"}, ca="post-install-hook")
    succeeded(op.deploy(4, "--strict", *probe))
    assert op.admission_works()


def test_a_wrong_path_fails_where_the_404_is_sure(operator, probe):
    op = operator(env={"NOT_FOUND": '{"detail":"Not Found"}'})
    op.webhook["clientConfig"]["service"]["path"] = "/typo"
    assert "no handler on /typo" in failed(op.deploy(4, "--timeout=10s", *probe))


def test_p521(operator, probe):
    op = operator(cert="p521")
    succeeded(op.deploy(4, "--timeout=30s", "--strict", *probe))


def test_trust_is_checked_for_each_entry(operator, probe):
    op = operator()
    other = faults.certificates(faults.Scenario("another CA"), op.work)["bundle"]
    stale = {**op.webhook, "name": "stale.lab.test", "clientConfig": {**op.webhook["clientConfig"], "caBundle": other}}
    op.objects["ValidatingWebhookConfiguration"]["webhooks"].append(stale)
    assert "the caBundle of stale.lab.test" in failed(op.deploy(4, "--timeout=12s", *probe))


def test_a_service_named_by_a_flag(operator, probe):
    op = operator(env=SLOW)
    op.kubectl("apply", "-f", "-", stdin=json.dumps(op.objects.pop("ValidatingWebhookConfiguration")))
    succeeded(op.deploy(4, f"--service={op.ns}/op-webhook:443", *probe))
    assert op.admission_works()


def test_proxy_only(operator, probe):
    op = operator(env=SLOW)
    succeeded(op.deploy(3, "--proxy-only", *probe))
    assert op.admission_works()
    assert op.gate_objects() == {"ServiceAccount", "ClusterRole", "RoleBinding", "Deployment", "ReplicaSet", "Pod"}


def test_hostile_paths_stay_text(operator, probe):
    op = operator()
    op.objects["Service"]["metadata"]["annotations"] = {"webhook-gate/paths": "/a b'\"$(LIMIT)`exit 0`;*?x#y"}
    log = failed(op.deploy(4, "--timeout=10s", *probe))
    assert "no handler on /a" in log and "LIMIT" in log


def test_a_second_workload_that_wants_no_pod_does_not_fail_the_release(operator, probe):
    op = operator()
    idle = copy.deepcopy(op.objects["Deployment"]) | {"kind": "DaemonSet"}
    del idle["spec"]["replicas"]
    idle["spec"]["template"]["spec"]["nodeSelector"] = {"kubernetes.io/os": "windows"}
    op.objects["idle"] = idle
    succeeded(op.deploy(4, "--timeout=20s", "--node-selector=kubernetes.io/os=linux", *probe))


def test_a_replica_that_finds_no_node_does_not_fail_the_release(operator, probe):
    op = operator()
    op.objects["Deployment"]["spec"]["replicas"] = 2
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "op"}}}
    op.pod["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    succeeded(op.deploy(4, "--timeout=16s", *probe, helm_flags=()))
    assert kubectl_json("get", "deploy/op", "-n", op.ns)["status"]["readyReplicas"] == 1
