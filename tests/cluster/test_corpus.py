"""Reads the corpus of real charts, and skips where it is absent."""

import json

import pytest
import two_pass
from faults import sh
from kit import CORPUS, GATE, PROBES, documents

pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus is absent")


@pytest.mark.parametrize("folder", ["helm3", "helm4", "plain"])
def test_the_apiserver_accepts_every_appended_object(folder, probe):
    appended = []
    for stream in sorted((CORPUS / folder).glob("*.yaml")):
        text = stream.read_text()
        flags = ["--host", folder, *probe, *(["--network-policy"] if probe == PROBES["native"] else [])]
        appended += documents(sh(GATE, *flags, stdin=text).stdout[len(text) :])
    assert appended
    for namespace in {item["metadata"].get("namespace") for item in appended} - {None}:
        sh("kubectl", "create", "namespace", namespace, check=False)
        sh(
            "kubectl",
            "label",
            "--overwrite",
            "namespace",
            namespace,
            "pod-security.kubernetes.io/warn=restricted",
            "pod-security.kubernetes.io/enforce=restricted",
        )
    # Pod Security only warns about a pod template, so a warning is a failure here.
    sh(
        "kubectl",
        "create",
        "--dry-run=server",
        "--validate=strict",
        "--warnings-as-errors",
        "-f",
        "-",
        stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": appended}),
    )


@pytest.mark.parametrize("folder", ["helm3", "helm4", "plain"])
def test_the_flux_patch_adds_the_gate_and_changes_nothing_else(folder):
    expected = json.loads((CORPUS / "expected.json").read_text())
    for stream in sorted((CORPUS / folder).glob("*.yaml")):
        facts = expected[f"{folder}/{stream.name}"]
        if not facts["runtime_registered"] and not any(target["backend"] for target in facts["declared"]):
            continue
        text = stream.read_text()
        release = two_pass.generate(GATE, text, "--namespace", facts["namespace"])
        [renderer] = documents(release)[0]["spec"]["postRenderers"]
        gate = documents(renderer["kustomize"]["patches"][0]["patch"])[0][0]["value"][1:]
        assert gate[-1]["kind"] == "Job"
        # kustomize drops null and empty fields by itself, so the input goes through it too.
        assert canonical(two_pass.build(two_pass.first_pass(release, text)), []) == canonical(two_pass.build(text), gate), stream


def canonical(stream, more):
    return sorted(json.dumps(item, sort_keys=True, default=str) for item in documents(stream) + more)
