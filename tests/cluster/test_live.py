"""`check --cluster` names each fault, and the command that it prints mends it."""

import base64
import json

import pytest
from faults import sh
from kit import GATE, eventually, kubectl_json, succeeded


def findings(op, *flags):
    """Other tests break their own webhooks at the same time, and all of those have a lab's namespace."""
    done = sh(GATE, "check", "--cluster", "--format=json", *flags, check=False)
    assert done.returncode < 2, done.stderr
    return [it for it in json.loads(done.stdout)["findings"] if op.ns in it["message"] or "lab-" not in it["message"]]


def only(op, rule, severity="error"):
    [finding] = eventually(lambda: [it for it in findings(op) if it["id"] == rule])
    assert finding["severity"] == severity and f"the Helm release {op.ns}/op" in finding["message"]
    return finding


def mend(op, finding):
    sh("bash", "-c", finding["remedy"].splitlines()[1])
    eventually(lambda: not findings(op) and not op.try_admission().stderr)


@pytest.fixture
def installed(operator):
    op = operator()
    op.objects["Secret"]["data"]["ca.crt"] = op.pki["bundle"]
    succeeded(op.deploy(4))
    return op


def set_bundle(op, bundle):
    patch = [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": bundle}]
    sh("kubectl", "patch", "validatingwebhookconfiguration", op.ns, "--type=json", "-p", json.dumps(patch))


def test_a_healthy_webhook_gives_none_and_a_dead_one_is_named(installed):
    op = installed
    assert findings(op) == []
    op.kubectl("scale", "deployment/op", "--replicas=0")
    mend(op, only(op, "no-backend"))
    op.kubectl("patch", "service/op-webhook", "--type=json", "-p", '[{"op": "add", "path": "/spec/ports/0/port", "value": 444}]')
    only(op, "port-missing")
    op.kubectl("delete", "service/op-webhook")
    finding = only(op, "service-missing")
    assert "That blocks CREATE of configmaps" in finding["message"]
    assert kubectl_json("get", "validatingwebhookconfiguration", op.ns)
    mend(op, finding)


def test_a_ca_bundle_that_is_empty_expired_or_expiring(installed):
    op = installed
    set_bundle(op, "")
    eventually(lambda: "unknown authority" in op.try_admission().stderr)
    mend(op, only(op, "ca-source-missing"))
    for days, severity in [(2, "warning"), (-1, "error")]:
        pem = sh("openssl", "x509", "-in", op.work / "ca.crt", "-key", op.work / "ca.key", "-days", days).stdout
        set_bundle(op, base64.b64encode(pem.encode()).decode())
        mend(op, only(op, "certificate-expired", severity))


def test_a_webhook_that_guards_its_own_pods(installed):
    op = installed
    op.webhook["rules"][0]["resources"] = ["pods"]
    op.webhook["namespaceSelector"], op.webhook["objectSelector"] = {"matchLabels": {"kubernetes.io/metadata.name": op.ns}}, None
    succeeded(op.helm(4, "upgrade", "op", op.chart()))
    mend(op, only(op, "self-deadlock"))


def test_a_missing_right_gives_a_note_and_no_false_fault(installed):
    op = installed
    sh("kubectl", "create", "clusterrole", op.ns, "--verb=list", "--resource=validatingwebhookconfigurations")
    sh("kubectl", "create", "clusterrolebinding", op.ns, f"--clusterrole={op.ns}", f"--user={op.ns}")
    config = kubectl_json("config", "view", "--raw")
    config["users"][0]["user"]["as"] = op.ns
    (op.work / "kubeconfig").write_text(json.dumps(config))
    [note] = eventually(lambda: [it for it in findings(op, "--kubeconfig", op.work / "kubeconfig") if op.ns in it["message"]])
    assert (note["id"], note["severity"]) == ("not-analysed", "note") and f"{op.ns}/services" in note["message"]
