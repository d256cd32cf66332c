"""The gate through a release's life: upgrades, failures, hooks and clean-up."""

import json
import os
import re
import subprocess
import time

import faults
import pytest
from faults import ca_patch, sh
from kit import GATE, PROBES, SLOW, eventually, failed, kubectl_json, succeeded

UPGRADES = [
    (3, "Deployment", "script"),
    (4, "Deployment", "script"),
    (4, "StatefulSet", "script"),
    (4, "DaemonSet", "script"),
    (3, "Deployment", "native"),
    (4, "Deployment", "native"),
    (4, "StatefulSet", "native"),
    (4, "DaemonSet", "native"),
]


@pytest.mark.parametrize(("helm", "kind", "prober"), UPGRADES)
def test_an_upgrade_does_not_pass_on_the_old_pod(operator, helm, kind, prober):
    op = operator()
    op.as_workload(kind)
    if kind == "DaemonSet":  # surge, so that the old pod serves while the new one starts
        op.objects[kind]["spec"]["updateStrategy"] = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    if kind == "StatefulSet":  # op-0 serves while op-1 is replaced
        op.objects[kind]["spec"]["replicas"] = 2
    helm_flags = ("--wait",) if helm == 3 else ()
    succeeded(op.deploy(helm, *PROBES[prober], helm_flags=helm_flags))
    # The new pod turns Ready late, and has a handler later still.
    op.pod["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": 9443}, "periodSeconds": 1}
    op.set_env(LISTEN_AFTER=6, HANDLE_AFTER=10)
    succeeded(op.deploy(helm, *PROBES[prober], helm_flags=helm_flags))
    pods = kubectl_json("get", "pods", "-n", op.ns, "-l", "app=op")["items"]
    assert all("readinessProbe" in pod["spec"]["containers"][0] for pod in pods if "deletionTimestamp" not in pod["metadata"])
    assert op.admission_works()


def test_helm4_cleans_up_after_failure_success_and_uninstall(operator, probe):
    op = operator(ca="wrong")
    log = failed(op.deploy(4, "--timeout=12s", "--network-policy", *probe))
    assert "trust" in log and "Put the issuing CA in the caBundle" in log
    eventually(lambda: not op.gate_objects() & {"Job", "Pod"})
    op.webhook["clientConfig"]["caBundle"] = op.true_ca()
    succeeded(op.deploy(4, "--network-policy", *probe))
    assert op.admission_works()
    eventually(lambda: not op.gate_objects() & {"Job", "Pod"})
    succeeded(op.helm(4, "uninstall", "op"))
    assert not op.gate_objects()


def test_the_sentinel_explains_recovers_and_is_uninstalled(operator, probe):
    op = operator(ca="wrong")
    assert "deadline exceeded" in failed(op.deploy(3, "--timeout=8s", *probe, timeout="10s"))

    def last_words():
        pods = kubectl_json("get", "pods", "-n", op.ns, "-l", "webhook-gate/gate")["items"]
        return pods[0]["status"].get("containerStatuses", [{}])[0].get("lastState", {}).get("terminated", {}).get("message")

    assert "caBundle" in eventually(last_words)
    op.webhook["clientConfig"]["caBundle"] = op.true_ca()
    succeeded(op.deploy(3, *probe))
    assert op.admission_works()
    assert "ValidatingWebhookConfiguration" in op.gate_objects()
    succeeded(op.helm(3, "uninstall", "op"))
    eventually(lambda: not op.gate_objects())


def test_keep_failed_leaves_the_job_and_its_message_past_an_uninstall_but_no_right(operator):
    op = operator(cert="expired")
    assert "expired" in failed(op.deploy(4, "--timeout=10s", "--keep-failed"))
    succeeded(op.helm(4, "uninstall", "op"))
    assert op.gate_objects() == {"Job", "Pod"}
    [pod] = kubectl_json("get", "pods", "-n", op.ns, "-l", "webhook-gate/gate")["items"]
    message = pod["status"]["containerStatuses"][0]["state"]["terminated"]["message"]
    assert re.fullmatch(r"webhook-gate: failed after \d+s: \S+ admission: .*expired.* Renew .*\n", message), message


def test_helm4_prints_the_verdict_as_one_plain_line(operator, probe):
    op = operator(cert="expired")
    [line] = [line for line in failed(op.deploy(4, "--timeout=3s", *probe)).splitlines() if "expired" in line]
    assert re.fullmatch(r'level=INFO msg="webhook-gate: failed after [^\\]* Renew [^\\]*"', line), line


def test_helm3_stops_when_the_gate_gives_up_and_the_next_deploy_is_gated_again(operator, probe):
    op = operator(ca="wrong")
    said = failed(op.deploy(3, "--timeout=3s", *probe, timeout="5m"))
    assert '-is-deleted-if-the-webhook-fails" not found' in said and "--field-selector source=webhook-gate" in said
    assert "caBundle" in op.kubectl("get", "events", "--field-selector=source=webhook-gate").stdout

    op.webhook["clientConfig"]["caBundle"] = op.true_ca()
    succeeded(op.deploy(3, *probe))
    assert op.admission_works()
    succeeded(op.helm(3, "uninstall", "op"))
    eventually(lambda: not op.kubectl("get", "replicasets", "-o", "name").stdout)


def test_a_job_shows_in_events_what_it_waits_for_and_ends_with_a_message(operator, probe):
    op = operator(ca="injected-late")
    op.kubectl("apply", "-f", "-", stdin=sh(GATE, *probe, stdin=op.yaml()).stdout)
    eventually(lambda: "trust: waiting: the caBundle" in op.kubectl("get", "events", "-o", "json").stdout, 60)

    sh("kubectl", "patch", "validatingwebhookconfiguration", op.ns, "--type=json", "-p", ca_patch(op.pki["bundle"]))
    op.kubectl("wait", "job", "--all", "--for=condition=Complete", "--timeout=60s")
    [pod] = kubectl_json("get", "pods", "-n", op.ns, "-l", "webhook-gate/gate")["items"]
    message = pod["status"]["containerStatuses"][0]["state"]["terminated"]["message"]
    assert re.fullmatch(rf"webhook-gate: passed after \d+s: proved {op.ns}/op-webhook:443\n", message), message


def test_delivery_job_serves_wait_for_jobs(operator):
    op = operator()
    helm_flags = ("--wait", "--wait-for-jobs")
    succeeded(op.deploy(3, "--delivery=job", helm_flags=helm_flags))
    op.set_env(**SLOW)
    succeeded(op.deploy(3, "--delivery=job", helm_flags=helm_flags))
    assert op.admission_works()


def test_warn_only(operator, probe):
    op = operator(ca="wrong")
    assert "caBundle" in succeeded(op.deploy(4, "--timeout=10s", "--warn-only", *probe))


def test_the_gate_runs_between_the_ca_hook_and_an_intercepted_hook(operator):
    op = operator(env={"LISTEN_AFTER": "12"}, ca="post-install-hook")
    op.objects["intercepted"] = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {
            "name": "a-widget",
            "labels": {"for": op.ns},
            "annotations": {"helm.sh/hook": "post-install", "helm.sh/hook-weight": "1"},
        },
    }
    succeeded(op.deploy(4))
    op.kubectl("get", "configmap", "a-widget")


@pytest.mark.parametrize(("helm", "more"), [(3, []), (3, ["statefulsets"]), (4, []), (4, ["statefulsets"])])
def test_a_webhook_that_intercepts_the_gate(operator, helm, more):
    op = operator(env=SLOW)
    op.objects["ValidatingWebhookConfiguration"]["webhooks"].append(
        {
            **op.webhook,
            "name": "all.lab.test",
            "objectSelector": {},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": op.ns}},
            "rules": [
                {
                    "apiGroups": ["*"],
                    "apiVersions": ["*"],
                    "operations": ["CREATE"],
                    "resources": ["jobs", "deployments", "serviceaccounts", "rolebindings", *more],
                }
            ],
        }
    )
    eventually(lambda: op.kubectl("get", "serviceaccount", "default", check=False).returncode == 0)
    succeeded(op.deploy(helm))
    assert op.admission_works()


def test_a_passed_sentinel_leaves_no_pod_and_a_canary_that_matches_only_its_label(operator):
    op = operator()
    succeeded(op.deploy(3))
    eventually(lambda: not kubectl_json("get", "pods", "-n", op.ns, "-l", "webhook-gate/gate")["items"])
    [own] = kubectl_json("get", "configmaps", "-n", op.ns, "-l", "webhook-gate/gate")["items"]
    name = own["metadata"]["name"]
    as_gate = f"--as=system:serviceaccount:{op.ns}:{name}"

    def labelled(key):
        patch = json.dumps({"metadata": {"labels": {key: "true"}}})
        path = f"configmap/{name}"
        return op.kubectl("patch", path, "--dry-run=server", "--type=merge", "-p", patch, check=False)

    assert "unknown authority" in failed(labelled(f"t0.{name}.canary.webhook-gate/call"))
    succeeded(labelled("any-other"))
    assert list(own["metadata"]["labels"]) == ["app.kubernetes.io/managed-by", "webhook-gate/gate"]

    for request in (
        ["get", "secrets"],
        ["list", "services"],
        ["get", "services/other", "--subresource=proxy"],
        ["create", "pods"],
        ["patch", "configmaps/other"],
        ["patch", "deployments/op", "--subresource=scale"],
        ["patch", f"deployments/{name}"],
        ["patch", f"validatingwebhookconfigurations/{name}"],
    ):
        assert op.kubectl("auth", "can-i", as_gate, *request, check=False).stdout.strip() == "no"


@pytest.mark.parametrize("stderr", ["pipe", "file"])
@pytest.mark.parametrize(("flag", "message"), [("--timeout=soon", "is not a time"), ("--config=/missing.yaml", "cannot read")])
def test_helm4_users_see_our_errors(operator, stderr, flag, message):
    op = operator()
    command = ["helm4", "install", "op", op.chart(), "-n", op.ns, *op.post_renderer(4, flag)]
    env = {**os.environ, "HELM_PLUGINS": str(op.work / "plugins4")}
    with open(op.work / "log", "w+") as log:
        done = subprocess.run(command, env=env, text=True, stderr=log if stderr == "file" else subprocess.PIPE, check=False)
    assert done.returncode != 0
    assert message in (done.stderr or (op.work / "log").read_text())
    assert not kubectl_json("get", "deployments", "-n", op.ns)["items"]


def test_a_rollback_across_a_service_rename_names_both(operator, probe):
    op = operator(cert="wrong-name")  # the certificate is for the Service "old"
    secret = op.objects.pop("Secret")  # as if the operator had minted it: Helm leaves it alone
    good = faults.certificates(faults.Scenario(op.scenario.name), op.work)
    op.rename_service("old")
    op.kubectl("apply", "-f", "-", stdin=json.dumps(secret))
    succeeded(op.deploy(4, "--timeout=15s", *probe))
    secret["data"] = {name: good[name] for name in ("tls.crt", "tls.key")}
    op.kubectl("apply", "-f", "-", stdin=json.dumps(secret))
    op.rename_service("op-webhook")
    op.webhook["clientConfig"]["caBundle"] = good["bundle"]
    op.set_env(VERSION=2)
    succeeded(op.deploy(4, *probe))
    log = failed(op.helm(4, "rollback", "op", 1, "--wait", "--timeout=90s"))
    assert f"valid for op-webhook.{op.ns}.svc, not old.{op.ns}.svc" in log


def test_one_replica_of_three_that_never_listens_is_named(operator):
    op = operator(env={"LISTEN_AFTER": "9999", "ONLY_POD": "op-1"}, replicas=3)
    log = failed(op.deploy(4, "--timeout=12s", *PROBES["native"]))
    verdict = log[log.index("webhook-gate: failed after") :]
    assert "pod op-1: it is ready, but does not listen" in verdict
    assert "pod op-0" not in verdict


def test_a_native_sentinel_that_may_not_scale_stays_ready_and_obeys_sigterm(operator):
    op = operator()
    succeeded(op.deploy(3, "--host=pulumi", *PROBES["native"]))
    op.kubectl("scale", "deploy/op", "--replicas=0")
    time.sleep(4)
    [pod] = kubectl_json("get", "pods", "-n", op.ns, "-l", "webhook-gate/gate")["items"]
    assert pod["status"]["containerStatuses"][0]["ready"]
    # With ten minutes of grace, only a prober that obeys SIGTERM is gone before kubectl gives up.
    op.kubectl("delete", "pod", pod["metadata"]["name"], "--grace-period=600", "--timeout=60s")


def test_plugin_install_leaves_helm3s_plugins_working(tmp_path):
    shared = tmp_path / "plugins"
    (shared / "diff").mkdir(parents=True)
    (shared / "diff/plugin.yaml").write_text("name: diff\nversion: 1.0.0\ncommand: /bin/true\n")

    def beside(*command):
        return sh("env", f"HELM_PLUGINS={shared}", *command, check=False)

    assert f"--dir {tmp_path}/plugins-helm4" in failed(beside(GATE, "plugin", "install"))
    succeeded(beside("helm3", "diff"))

    # Helm 4 runs such plugins too, so on a machine with no Helm 3 nothing stands in the way.
    succeeded(beside(f"PATH={tmp_path}", GATE, "plugin", "install"))
    assert "postrenderer/v1" in succeeded(beside("helm4", "plugin", "list"))
    succeeded(beside("helm4", "diff"))
    assert "failed to load plugins" in failed(beside("helm3", "diff"))
