"""`--admits` and `--refuses`, against a webhook that fails open and loads its policy late."""

import json

import pytest
from faults import sh
from kit import GATE, failed, succeeded


def example(op, name, **fields):
    path = op.work / f"{name}.yaml"
    metadata = {"name": name, "labels": {"for": op.ns}}
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, **fields}))
    return path


def is_admitted(op, path):
    return op.kubectl("create", "--dry-run=server", "-f", path, check=False).returncode == 0


def test_wait_holds_until_the_policy_is_loaded_and_stores_nothing(operator):
    op = operator(env={"DENY_AFTER": "8"})
    op.webhook["failurePolicy"] = "Ignore"
    good, bad = example(op, "good"), example(op, "bad")
    op.apply()

    done = op.wait("--admits", good, "--refuses", bad, "--format=json")
    succeeded(done)
    assert not is_admitted(op, bad)
    assert [(item["expected"], item["ready"]) for item in json.loads(done.stdout)["examples"]] == [
        ("admitted", True),
        ("refused", True),
    ]
    assert not op.kubectl("get", "configmaps", "-l", "for", "-o", "name").stdout

    assert "should be admitted: admission webhook" in failed(op.wait("--admits", bad, "--timeout=3s"))


def test_only_a_webhooks_denial_is_a_refusal(operator):
    op = operator()
    op.kubectl("apply", "-f", "-", stdin=json.dumps(op.objects["ValidatingWebhookConfiguration"]))
    causes = {
        "failed calling webhook": example(op, "bad"),
        "unknown field": example(op, "mistyped", dat={}),
        "has no kind Widget": example(op, "widget", kind="Widget"),
    }
    for cause, path in causes.items():
        done = sh(GATE, "wait", "-n", op.ns, "--refuses", path, "--timeout=1s", check=False)
        assert done.returncode == 1 and "should be refused: no webhook has decided" in done.stdout and cause in done.stdout


@pytest.mark.parametrize(("helm", "deny_after"), [("helm4", "5"), ("helm3", "inf")])
def test_helm_concludes_only_with_the_right_answer(operator, helm, deny_after):
    op = operator(env={"DENY_AFTER": deny_after})
    bad, limit = example(op, "bad"), "15s" if deny_after == "inf" else "60s"
    command = [GATE, "helm", "--helm", helm, "--timeout", limit, "--refuses", bad]
    done = sh(*command, "install", "op", op.chart(), "-n", op.ns, check=False)
    [record] = json.loads(sh(helm, "history", "op", "-n", op.ns, "-o", "json").stdout)

    if deny_after == "inf":
        assert "should be refused: it is admitted" in failed(done)
        assert record["status"] == "failed" and "should be refused" in record["description"]
    else:
        succeeded(done)
        assert record["status"] == "deployed" and not is_admitted(op, bad)
