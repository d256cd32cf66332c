"""Both probes and the apiserver give the same answer for the same certificates."""

import base64
import json
import re

import pytest
from faults import sh
from kit import GATE, eventually, kubectl_json
from shapes import REFUSED, TRUSTED, TRUSTED_BY_GO_ALONE, Mint


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def apiserver_trusts(op):
    def handshake():
        done = op.try_admission()
        return "trusted" if done.returncode == 0 else "refused" if re.search("x509|root certificates", done.stderr) else None

    return eventually(handshake) == "trusted"


def native_verdict(op):
    [target] = json.loads(op.wait("--read-only", "--timeout=2s", "--format=json").stdout)["targets"]
    return target["stages"]["trust"]["state"]


def script_verdict(op):
    """The gate is made from a stream without the caBundle, so it has no twin and curl has to judge."""
    without_bundle = sh("yq", "del(.webhooks[]?.clientConfig.caBundle)", stdin=op.yaml()).stdout
    gated = sh(GATE, "--host=helm4", "--timeout=3s", stdin=without_bundle).stdout
    op.kubectl("apply", "-l", "webhook-gate/gate", "-f", "-", stdin=gated)
    eventually(lambda: kubectl_json("get", "jobs", "-n", op.ns)["items"][0]["status"].get("conditions"), 60)
    log = op.kubectl("logs", "-l", "webhook-gate/gate", "--tail=-1").stdout
    signs = {"x509": "failed", "does not verify": "failed", "curl cannot judge": "unproved", ": proved": "proved"}
    verdict = next((verdict for sign, verdict in signs.items() if sign in log), log)
    assert ("webhook-gate: passed" in log) == (verdict != "failed"), log
    return verdict


@pytest.mark.parametrize("shape", TRUSTED + TRUSTED_BY_GO_ALONE + REFUSED)
def test_trust_agrees_with_go(operator, shape):
    op = operator()
    chain, bundle = shape(Mint(op.work, f"op-webhook.{op.ns}.svc"))
    op.objects["Secret"]["data"] = {"tls.crt": encoded(chain), "tls.key": encoded((op.work / "leaf.key").read_text())}
    op.webhook["clientConfig"]["caBundle"] = encoded(bundle)
    op.apply()
    op.kubectl("rollout", "status", "deploy/op")
    assert apiserver_trusts(op) == (shape not in REFUSED)
    expected = "failed" if shape in REFUSED else "proved"
    assert native_verdict(op) == expected
    assert script_verdict(op) == ("unproved" if shape in TRUSTED_BY_GO_ALONE else expected)
