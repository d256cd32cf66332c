#!/usr/bin/env python3
"""A post-renderer that does with a generated HelmRelease what helm-controller does.

    two_pass.py WEBHOOK_GATE [FLUX_FLAG...]

The first kustomize build applies `spec.postRenderers`. The second stands for the controller's
origin-label pass, whose parse flattens the List.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

RELEASE = """\
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: op
spec:
  interval: 10m
  chartRef: {kind: OCIRepository, name: op}
"""


def run(*command: object, stdin: str = "") -> str:
    return subprocess.run([str(word) for word in command], input=stdin, text=True, stdout=subprocess.PIPE, check=True).stdout


def build(stream: str, **kustomization: object) -> str:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "all.yaml").write_text(stream)
        Path(folder, "kustomization.yaml").write_text(
            json.dumps(kustomization | {"resources": ["all.yaml"], "sortOptions": {"order": "fifo"}})
        )
        return run("kustomize", "build", folder)


def generate(gate: str, stream: str, *flags: str) -> str:
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        file.write(RELEASE)
        file.flush()
        return run(gate, "flux", "--release", file.name, *flags, stdin=stream)


def first_pass(release: str, stream: str) -> str:
    for renderer in json.loads(run("yq", "-o=json", ".spec.postRenderers // []", stdin=release)):
        stream = build(stream, **renderer["kustomize"])
    return stream


if __name__ == "__main__":
    rendered = sys.stdin.read()
    print(build(first_pass(generate(sys.argv[1], rendered, *sys.argv[2:]), rendered)))
