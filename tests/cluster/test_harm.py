"""The gate on a cluster that refuses things, beside other releases, and after an older version of itself."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import faults
import pytest
from faults import sh
from kit import GATE, ROOT, SLOW, documents, eventually, failed, kubectl_json, succeeded

STORED_GATES = ROOT / "fixtures/v1/gates"
RELEASES = ["c4414d9", "8afd093"]
NAMED_USER_IMAGE = "lab.test/curl-by-name:1"


def allow_any_pod(op):
    sh("kubectl", "label", "namespace", op.ns, "pod-security.kubernetes.io/enforce-")


def refuse_the_gates_pod(op):
    """The quota has room for the operator's pod, which asks for nothing, but for none that asks for CPU."""
    scope = {"hard": {"pods": "0"}, "scopes": ["NotBestEffort"]}
    op.kubectl(
        "create",
        "-f",
        "-",
        stdin=json.dumps({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "budget"}, "spec": scope}),
    )
    eventually(lambda: kubectl_json("get", "quota/budget", "-n", op.ns)["status"])


def test_warn_only_passes_a_refused_pod_under_helm3_and_wait_names_the_quota(operator):
    op = operator()
    refuse_the_gates_pod(op)
    succeeded(op.deploy(3, "--warn-only", timeout="40s"))
    assert "exceeded quota: budget" in succeeded(op.wait("--read-only"))


def test_warn_only_still_holds_helm3_on_install_and_upgrade(operator):
    op = operator(env=SLOW)
    for version in (1, 2):
        op.set_env(VERSION=version)
        succeeded(op.deploy(3, "--warn-only"))
        assert op.admission_works()
    assert len(kubectl_json("get", "replicasets", "-n", op.ns, "-l", "webhook-gate/gate")["items"]) == 1


def test_wait_names_an_image_that_cannot_be_pulled(operator):
    op = operator()
    op.kubectl("apply", "-f", "-", stdin=sh(GATE, "--curl-image=lab.test/absent:1", stdin=op.yaml()).stdout)
    eventually(lambda: "lab.test/absent:1" in succeeded(op.wait("--read-only")), 60)


def test_two_sentinels_share_the_hosts_network(operator, probe):
    """Under this host a sentinel's pod stays."""
    for op in (operator(), operator(env=SLOW)):
        allow_any_pod(op)
        succeeded(op.deploy(3, "--host=pulumi", "--host-network", "--strict", *probe))
        assert op.admission_works()
        [pod] = kubectl_json("get", "pods", "-n", op.ns, "-l", "webhook-gate/gate")["items"]
        assert pod["spec"]["hostNetwork"]


def test_omit_uid_starts_an_image_whose_user_is_a_name(operator, tmp_path):
    (tmp_path / "passwd").write_text("curl_user:x:100:101::/:/bin/sh\n")
    curl = Path("/usr/bin/curl")
    files = {str(curl): curl, "/bin/busybox": Path("/bin/busybox"), "/etc/passwd": tmp_path / "passwd"}
    faults.load_image(NAMED_USER_IMAGE, str(curl), [curl], files, user="curl_user")
    op = operator(env=SLOW)
    allow_any_pod(op)
    succeeded(op.deploy(4, "--omit-uid", f"--curl-image={NAMED_USER_IMAGE}", timeout="45s"))
    assert op.admission_works()


@pytest.mark.parametrize("helm", [3, 4])
def test_two_consumers_wait_for_one_service(operator, helm):
    op = operator()
    succeeded(op.deploy(helm))
    flags = op.post_renderer(helm, f"--service={op.ns}/op-webhook:443")
    for name in ("shop", "blog"):
        chart = faults.write_chart([{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}], op.work / name)
        succeeded(op.helm(helm, "install", name, chart, "--wait", *flags))
    for name in ("shop", "blog", "op"):
        succeeded(op.helm(helm, "uninstall", name))
    assert not kubectl_json("get", "serviceaccounts,rolebindings", "-n", op.ns, "-l", "webhook-gate/gate")["items"]


def test_an_uninstall_after_helm_was_killed_leaves_no_right(operator):
    op = operator(env={"LISTEN_AFTER": "9999"})
    command = ["helm4", "install", "op", op.chart(), "-n", op.ns, *op.post_renderer(4)]
    with subprocess.Popen(command, env={**os.environ, "HELM_PLUGINS": str(op.work / "plugins4")}) as helm:
        eventually(lambda: "Job" in op.gate_objects())
        helm.kill()
    succeeded(op.helm(4, "uninstall", "op"))
    assert op.gate_objects() <= {"Job", "Pod"}
    [job] = kubectl_json("get", "jobs", "-n", op.ns)["items"]
    assert job["spec"]["ttlSecondsAfterFinished"] == 24 * 60 * 60


def install_with_stored_gate(op, helm):
    """Installs through a post-renderer that adds the gate stored under the scenario's name, and returns that gate.

    A gate's name is a digest of its namespace, and the namespace follows from the scenario's name.
    """
    stored = STORED_GATES / f"{op.scenario.name}.yaml"
    renderer = op.work / ("plugins4/webhook-gate/webhook-gate" if helm == 4 else "renderer")
    flags = op.post_renderer(helm) if helm == 4 else ["--post-renderer", renderer]
    renderer.unlink(missing_ok=True)
    renderer.write_text(f"#!/bin/sh\ncat\necho\ncat {shlex.quote(str(stored))}\n")
    renderer.chmod(0o755)
    succeeded(op.helm(helm, "install", "op", op.chart(), "--wait", *flags))
    return documents(stored.read_text())


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("helm", [3, 4])
def test_a_release_that_an_earlier_version_gated_upgrades_and_rolls_back(operator, helm, release):
    op = operator(name=f"{release}-helm{helm}")
    gate = install_with_stored_gate(op, helm)
    if helm == 4:
        # Its hooks are still there where its Helm was killed.
        hooks = [item for item in gate if "helm.sh/hook" in item["metadata"].get("annotations", {})]
        op.kubectl("apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": hooks}))
    op.set_env(**SLOW)
    succeeded(op.deploy(helm))
    assert op.admission_works()
    succeeded(op.helm(helm, "rollback", "op", 1, "--wait"))
    assert op.admission_works()
    succeeded(op.helm(helm, "uninstall", "op"))
    eventually(lambda: not op.gate_objects())


@pytest.mark.parametrize("release", RELEASES)
def test_the_pod_of_an_earlier_version_runs_this_prober(operator, release):
    op = operator(name=f"{release}-native", env=SLOW)
    install_with_stored_gate(op, 3)
    assert op.admission_works()


def test_a_rollout_that_never_ends_fails_at_its_own_limit(operator, probe):
    op = operator()
    op.pod["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": 1}}
    log = failed(op.deploy(4, "--timeout=10m", "--rollout-timeout=5s", *probe, helm_flags=(), timeout="60s"))
    assert "rollout" in log and "0 ready of 1 wanted" in log


def test_a_webhook_that_does_not_listen_gets_one_remedy(operator):
    op = operator(env={"LISTEN_AFTER": "9999"})
    op.apply()
    op.kubectl("rollout", "status", "deploy/op")
    [target] = json.loads(op.wait("--timeout=8s", "--format=json").stdout)["targets"]
    remedies = [stage["remedy"] for stage in target["stages"].values() if "remedy" in stage]
    assert len(remedies) == 4 and len(set(remedies)) == 1, remedies


def test_a_policy_that_denies_the_proxy_leaves_nothing_unproved(operator, probe):
    op = operator()
    rules = [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CONNECT"], "resources": ["services/proxy"]}]
    match = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": op.ns}}, "resourceRules": rules}
    specs = {
        "": {"matchConstraints": match, "validations": [{"expression": "false"}]},
        "Binding": {"policyName": op.ns, "validationActions": ["Deny"]},
    }
    for kind, spec in specs.items():
        policy = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": f"ValidatingAdmissionPolicy{kind}"}
        op.kubectl("create", "-f", "-", stdin=json.dumps({**policy, "metadata": {"name": op.ns}, "spec": spec}))
    succeeded(op.deploy(4, "--strict", *probe))
    proxy = f"/api/v1/namespaces/{op.ns}/services/https:op-webhook:webhook-server/proxy/validate"
    assert "denied request" in failed(sh("kubectl", "get", "--raw", proxy, check=False))
    assert op.wait("--strict").returncode == 0


@pytest.mark.alone  # no namespace exempts a cluster-scoped object, so this webhook guards every test's roles
def test_a_broken_webhook_that_guards_everything_elsewhere_does_not_block_its_own_mending(operator):
    op = operator()
    others = {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [op.ns]}]}
    rule = {"apiGroups": ["rbac.authorization.k8s.io"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"]}
    guard = {**op.webhook, "name": "all.lab.test", "objectSelector": {}, "namespaceSelector": others, "rules": [rule]}
    op.objects["ValidatingWebhookConfiguration"]["webhooks"].append(guard)
    succeeded(op.deploy(4))
    op.set_env(LISTEN_AFTER=9999)
    assert "post-upgrade hooks failed" in failed(op.deploy(4, "--timeout=6s"))
    assert "failed calling webhook" in failed(
        sh("kubectl", "create", "clusterrole", op.ns, "--verb=get", "--resource=pods", check=False)
    )
    op.set_env(LISTEN_AFTER=3)
    succeeded(op.deploy(4))
    assert op.admission_works()
    succeeded(op.helm(4, "uninstall", "op"))
    eventually(lambda: not op.gate_objects())
