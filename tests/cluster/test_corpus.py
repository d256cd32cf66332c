"""Reads the corpus of real charts, and skips where it is absent."""

import json

import pytest
from faults import sh
from kit import CORPUS, GATE, PROBES, documents

pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="the corpus is absent")


@pytest.mark.parametrize("folder", ["helm3", "helm4", "plain"])
def test_the_apiserver_accepts_every_appended_object(folder, probe):
    appended = []
    for stream in sorted((CORPUS / folder).glob("*.yaml")):
        text = stream.read_text()
        flags = ["--host", folder, *probe, *(["--network-policy"] if probe == PROBES["native"] else [])]
        appended += documents(sh(GATE, *flags, stdin=text).stdout[len(text):])
    assert appended
    for namespace in {item["metadata"].get("namespace") for item in appended} - {None}:
        sh("kubectl", "create", "namespace", namespace, check=False)
        sh("kubectl", "label", "--overwrite", "namespace", namespace, "pod-security.kubernetes.io/warn=restricted",
           "pod-security.kubernetes.io/enforce=restricted")
    # Pod Security only warns about a pod template, so a warning is a failure here.
    sh("kubectl", "create", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", "-",
       stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": appended}))
