"""What `check` calls an error is a real fault."""

import copy
import json
import time

import late
import pytest
from faults import sh
from kit import GATE, define, definition_of, eventually, failed, kubectl_json, succeeded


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


def converting(op, **client):
    """Adds a CRD with two versions. Returns its caller's configuration, and a function that writes the second version."""
    group = f"{op.ns}.lab.test"
    definition = op.objects["CustomResourceDefinition"] = definition_of(group, "Widget", "widgets", versions=("v1", "v2"))
    client = {"service": {"name": "op-webhook", "namespace": op.ns}, "caBundle": op.pki["bundle"]} | client
    definition["spec"]["conversion"] = {
        "strategy": "Webhook",
        "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client},
    }
    op.pod["containers"][0]["command"] = [late.PYTHON, "-uc", late.PRELUDE + late.SERVE]
    widget = json.dumps({"apiVersion": f"{group}/v2", "kind": "Widget", "metadata": {"generateName": "w"}})
    path = f"/apis/{group}/v2/namespaces/{op.ns}/widgets"
    return client, lambda: sh("kubectl", "create", "--raw", path, "-f", "-", stdin=widget, check=False).stderr


def test_second_writer(operator):
    op = operator()
    client, write = converting(op, caBundle="Cg==")
    assert errors(op) == {"second-writer"}
    op.apply()
    eventually(lambda: "InvalidCABundle" in sh("kubectl", "get", "crd", f"widgets.{op.ns}.lab.test", "-o", "json").stdout)
    assert write()
    del client["caBundle"]
    assert not errors(op)
    op.apply()
    sh("kubectl", "wait", "--for=condition=Established", "crd", f"widgets.{op.ns}.lab.test")
    sh("kubectl", "delete", "crd", f"widgets.{op.ns}.lab.test")


def test_conversion_misrouted(operator):
    op = operator()
    client, write = converting(op, service={"name": "op-webhook", "namespace": "system"})
    assert errors(op) == {"conversion-misrouted"}
    succeeded(install(op))
    eventually(lambda: "conversion webhook" in write())
    client["service"]["namespace"] = op.ns
    assert not errors(op)
    succeeded(install(op))
    eventually(lambda: not write())
    sh("kubectl", "delete", "crd", f"widgets.{op.ns}.lab.test")


def test_selector_too_wide(operator):
    op = operator()
    other = op.objects["other"] = copy.deepcopy(op.objects["Deployment"])
    other["metadata"]["name"], labels = "other", {"app": "op", "part": "other"}
    other["spec"]["selector"]["matchLabels"] = other["spec"]["template"]["metadata"]["labels"] = labels
    other["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "PORT", "value": "8080"}]
    op.pod["containers"][0]["ports"] = [{"name": "webhook", "containerPort": 9443}]
    assert errors(op) == {"selector-too-wide"}
    succeeded(install(op))
    # The apiserver keeps a connection that works, so each try through the proxy shows more than admission would.
    path = f"/api/v1/namespaces/{op.ns}/services/https:op-webhook:webhook-server/proxy/validate"

    def refusals():
        return sum("connection refused" in sh("kubectl", "get", "--raw", path, check=False).stderr for _ in range(12))

    eventually(refusals)
    op.objects["Service"]["spec"]["ports"][0]["targetPort"] = "webhook"
    assert not errors(op)
    succeeded(install(op))
    eventually(lambda: not refusal(op))
    assert not refusals()


def test_crd_in_same_release_is_found_in_a_chart_and_in_its_archive(operator):
    op = operator()
    op.objects["CustomResourceDefinition"] = definition_of(f"{op.ns}.lab.test", "Widget", "widgets")
    chart = op.chart()
    widget = f"{{{{ if .Values.widget }}}}\napiVersion: {op.ns}.lab.test/v1\nkind: Widget\nmetadata: {{name: w}}\n{{{{ end }}}}\n"
    (chart / "templates/widget.yaml").write_text(widget)
    sh("helm4", "package", chart, "-d", op.work)

    def found(path, *flags):
        done = sh(GATE, "check", path, "-n", op.ns, "--format=json", *flags, check=False)
        return [(it["id"], it["file"], it["line"]) for it in json.loads(done.stdout)["findings"] if it["severity"] == "error"]

    assert found(chart, "--set", "widget=true") == [("crd-in-same-release", str(chart / "templates/widget.yaml"), 3)]
    assert len(found(op.work / "op-0.1.0.tgz", "--set-json=widget=1", "--helm=helm3")) == 1 and not found(chart)
    for helm in (3, 4):
        assert "no matches for kind" in failed(op.helm(helm, "install", "op", chart, "--set=widget=true"))
    succeeded(op.helm(4, "install", "op", chart, "--wait"))
    succeeded(op.helm(4, "upgrade", "op", chart, "--set=widget=true"))


def test_a_chart_takes_values_from_stdin_and_a_finding_names_its_file_in_crds(operator):
    op = operator()
    chart = op.chart()
    definition = definition_of(f"{op.ns}.lab.test", "Widget", "widgets")
    definition["spec"]["conversion"] = {
        "strategy": "Webhook",
        "webhook": {"clientConfig": {"service": {"name": "gone", "namespace": "elsewhere"}}},
    }
    (chart / "crds").mkdir()
    first = json.dumps(definition_of(f"{op.ns}.lab.test", "Gadget", "gadgets"))
    (chart / "crds/all.yaml").write_text(f"{first}\n---\n{json.dumps(definition)}\n")
    (chart / "templates/needs.yaml").write_text('# {{ required "no colour was given" .Values.colour }}\n')
    assert "no colour was given" in sh(GATE, "check", chart, check=False).stderr
    done = sh(GATE, "check", chart, "-n", op.ns, "-f", "-", "--format=json", stdin="colour: red\n", check=False)
    about_widgets = [it for it in json.loads(done.stdout)["findings"] if "widgets" in it["object"]]
    assert {it["file"] for it in about_widgets} == {str(chart / "crds/all.yaml")}


def test_certificate_too_late(operator):
    op = operator()
    op.objects["Secret"]["metadata"]["annotations"] = {"helm.sh/hook": "post-install"}
    assert errors(op) == {"certificate-too-late"}
    assert "not ready" in failed(op.helm(4, "install", "op", op.chart(), "--wait", "--timeout=12s"))
    assert "FailedMount" in op.kubectl("get", "events").stdout
    op.helm(4, "uninstall", "op")
    op.objects["Secret"]["metadata"]["annotations"] = {"helm.sh/hook": "pre-install"}
    assert not errors(op)
    succeeded(install(op))
    eventually(lambda: not refusal(op))


def test_kubelet_port(operator):
    op = operator(port=10250)
    sh("kubectl", "label", "namespace", op.ns, "pod-security.kubernetes.io/enforce-")
    op.pod["hostNetwork"] = True
    assert errors(op) == {"kubelet-port"}
    op.apply()
    eventually(lambda: "Address already in use" in op.kubectl("logs", "deployment/op", check=False).stdout)
    assert "failed calling webhook" in refusal(op)
    op.set_env(PORT=10260)
    op.objects["Service"]["spec"]["ports"][0]["targetPort"] = 10260
    assert not errors(op)
    op.apply()
    eventually(lambda: not refusal(op))


def test_service_missing(operator):
    op = operator()
    op.objects["Service"]["metadata"]["name"] = "renamed"
    assert errors(op) == {"service-missing"}
    assert "--strict refuses" in failed(op.deploy(4, "--strict"))
    succeeded(install(op))
    eventually(lambda: "failed calling webhook" in refusal(op))
    op.rename_service("op-webhook")
    succeeded(install(op))
    eventually(lambda: not refusal(op))
