"""What `check` calls an error is a real fault."""

import json
import time

import pytest
from faults import sh
from kit import GATE, define, eventually, failed, kubectl_json, succeeded


def errors(op, *flags):
    done = sh(GATE, "check", "-n", op.ns, "--format=json", *flags, stdin=op.yaml(), check=False)
    return {finding["id"] for finding in json.loads(done.stdout)["findings"] if finding["severity"] == "error"}


def refusal(op):
    """What the apiserver says to an object that the webhook intercepts."""
    return op.try_admission().stderr


def install(op):
    """Without a gate, and until the webhook's pod listens, so that a fault is not just slowness."""
    op.pod["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": 9443}, "periodSeconds": 1}
    return op.helm(4, "upgrade", "--install", "op", op.chart(), "--wait", "--timeout=90s")


def other_port(op):
    op.objects["Service"]["spec"]["ports"][0]["port"] = 8443


def unknown_target_port(op):
    op.objects["Service"]["spec"]["ports"][0]["targetPort"] = "absent"


def other_selector(op):
    op.objects["Service"]["spec"]["selector"] = {"app": "absent"}


@pytest.mark.parametrize(
    ("rule", "scenario", "edit", "symptom"),
    [
        ("port-missing", {}, other_port, "failed calling webhook"),
        ("port-missing", {}, unknown_target_port, "failed calling webhook"),
        ("no-backend", {}, other_selector, "failed calling webhook"),
        ("san-mismatch", {"cert": "wrong-name"}, None, "valid for old"),
        ("ca-mismatch", {"ca": "wrong"}, None, "unknown authority"),
        ("certificate-expired", {"cert": "expired"}, None, "has expired"),
        # The lab has no cert-manager, so this shows only what a caBundle that nobody fills does.
        ("ca-source-missing", {"ca": "injected-late"}, None, "unknown authority"),
    ],
)
def test_the_webhook_is_broken(operator, rule, scenario, edit, symptom):
    op = operator(**scenario)
    if edit:
        edit(op)
    assert errors(op) == {rule}
    succeeded(install(op))
    eventually(lambda: symptom in refusal(op))
    time.sleep(3)
    assert symptom in refusal(op)


def test_without_a_fault_it_works(operator):
    op = operator()
    assert not errors(op)
    succeeded(install(op))
    eventually(lambda: not refusal(op))


def test_gate_missing(operator):
    op = operator(env={"LISTEN_AFTER": "600"})
    assert errors(op, "--require-gate") == {"gate-missing"}
    succeeded(op.helm(4, "install", "op", op.chart(), "--wait"))
    assert "failed calling webhook" in refusal(op)


def test_intercepts_own_object(operator):
    op = operator(env={"LISTEN_AFTER": "20"})
    group = f"{op.ns}.lab.test"
    define(group, "Widget", "widgets")
    op.webhook["rules"][0].update(apiGroups=[group], resources=["widgets"])
    # The apiserver takes a moment to load a configuration, so one object alone may slip through.
    define(group, "Filler", "fillers")
    for n in range(20):
        for kind in ("Filler", "Widget"):
            op.objects[f"{kind}{n}"] = {
                "apiVersion": f"{group}/v1",
                "kind": kind,
                "metadata": {"name": f"w{n}", "labels": {"for": op.ns}},
            }
    assert errors(op) == {"intercepts-own-object"}
    assert "failed calling webhook" in failed(op.deploy(4))


def test_self_deadlock(operator):
    op = operator()
    op.webhook["rules"][0]["resources"] = ["pods"]
    op.objects["Deployment"]["spec"]["template"]["metadata"]["labels"] = {"app": "op", "for": op.ns}
    assert errors(op) == {"self-deadlock"}
    succeeded(op.helm(4, "install", "op", op.chart()))
    eventually(
        lambda: op.kubectl("delete", "pods", "--all") and "failed calling webhook" in op.kubectl("get", "events").stdout, 60
    )
    assert not kubectl_json("get", "pods", "-n", op.ns)["items"]


def test_service_renamed(operator):
    op = operator()
    succeeded(install(op))
    (op.work / "previous.yaml").write_text(op.yaml())
    op.rename_service("renamed")
    assert "service-renamed" in errors(op, "--previous", op.work / "previous.yaml")
    succeeded(install(op))
    eventually(lambda: f"not renamed.{op.ns}.svc" in refusal(op))
    succeeded(op.helm(4, "rollback", "op", 1, "--wait"))
    eventually(lambda: not refusal(op))
