#!/usr/bin/env python3
"""Bring a repository up under Flux's own three controllers, as it is or after `webhook-gate fleet --fix`.

    cluster run fleet.py --programs FOLDER [--fix] WEBHOOK_GATE

FOLDER holds source-controller, kustomize-controller and helm-controller, and their CRDs in crds/. Each run needs a
new cluster. The repository has an operator with a slow webhook, a plain custom resource, a database and its client.
The database's operator is a stand-in: some time after a Cluster appears, this script makes it Ready.
"""

import argparse
import contextlib
import http.server
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from faults import CURL_IMAGE, LAG, SLOW, Scenario, as_yaml, certificates, load_images, operator_objects, restricted_pod, sh
from flux import Flux, apply

GIT = "127.0.0.1:8878"
CHECKOUT = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
OPERATOR = Scenario("fleet", env=SLOW)
NAMESPACE = OPERATOR.ns


def thing(api_version: str, kind: str, name: str, namespace: str = NAMESPACE, **fields: object) -> dict:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace or None}, **fields}


def layer(name: str, path: str = "", **spec: object) -> dict:
    spec |= {"interval": "1h", "path": path or name, "prune": True, "sourceRef": CHECKOUT}
    return thing("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, "flux-system", spec=spec)


def release(name: str, **spec: object) -> dict:
    spec |= {"interval": "1h", "chart": {"spec": {"chart": f"./charts/{name}", "sourceRef": CHECKOUT}}}
    return thing("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, spec=spec)


def definition(group: str, kind: str) -> dict:
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": f"{kind.lower()}s"}, "versions": versions}
    return thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{kind.lower()}s.{group}", "", spec=spec)


def gotk_sync() -> list[dict]:
    source = {"interval": "1h", "url": f"http://{GIT}/repo", "ref": {"branch": "main"}}
    return [
        thing("source.toolkit.fluxcd.io/v1", "GitRepository", "flux-system", "flux-system", spec=source),
        layer("flux-system", "clusters/lab"),
    ]


def repository(work: Path) -> dict[str, list[dict]]:
    kinds = {"widgets.example": "Widget", "postgresql.cnpg.io": "Cluster"}
    operator = operator_objects(OPERATOR, certificates(OPERATOR, work), OPERATOR.env)
    webhook = operator["ValidatingWebhookConfiguration"]["webhooks"][0]
    webhook |= {"objectSelector": None, "rules": [webhook["rules"][0] | {"apiGroups": list(kinds), "resources": ["*"]}]}
    password = {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "pg-app", "key": "password", "optional": True}}}
    migration = {"name": "migrate", "image": CURL_IMAGE, "command": ["sh", "-c", 'test -n "$PASSWORD"'], "env": [password]}
    job = {"backoffLimit": 0, "template": {"spec": restricted_pod(migration, restartPolicy="Never")}}
    return {
        "clusters/lab/flux-system/gotk-sync.yaml": gotk_sync(),
        "clusters/lab/layers.yaml": [
            thing("v1", "Namespace", NAMESPACE, ""),
            layer("controllers"),
            layer("settings", dependsOn=[{"name": "controllers"}]),
            layer("database"),
            layer("apps"),
        ],
        "controllers/op.yaml": [release("op")],
        "settings/widget.yaml": [thing("widgets.example/v1", "Widget", "defaults")],
        "database/pg.yaml": [thing("postgresql.cnpg.io/v1", "Cluster", "pg")],
        "apps/client.yaml": [release("client")],
        "charts/op/templates/all.yaml": [*operator.values(), *(definition(*it) for it in kinds.items())],
        "charts/client/templates/all.yaml": [thing("batch/v1", "Job", "migrate", spec=job)],
        **{f"charts/{name}/Chart.yaml": [{"apiVersion": "v2", "name": name, "version": "1.0.0"}] for name in ("op", "client")},
    }


def serve(root: Path) -> None:
    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self) -> None:
            path, _, query = self.path.partition("?")
            variables = {"GIT_PROJECT_ROOT": str(root), "GIT_HTTP_EXPORT_ALL": "1", "PATH_INFO": path, "QUERY_STRING": query}
            variables |= {"REQUEST_METHOD": self.command, "CONTENT_TYPE": self.headers["Content-Type"] or ""}
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            done = subprocess.run(["git", "http-backend"], input=body, env=os.environ | variables, capture_output=True)
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + done.stdout)

        do_GET = do_POST = answer

    host, port = GIT.split(":")
    threading.Thread(target=http.server.ThreadingHTTPServer((host, int(port)), Handler).serve_forever, daemon=True).start()


def run_database() -> None:
    while sh("kubectl", "-n", NAMESPACE, "get", "clusters.postgresql.cnpg.io/pg", check=False).returncode:
        time.sleep(1)
    time.sleep(LAG)
    sh("kubectl", "-n", NAMESPACE, "create", "secret", "generic", "pg-app", "--from-literal=password=lab")
    status = {"status": {"conditions": [{"type": "Ready", "status": "True", "reason": "ClusterIsReady"}]}}
    sh("kubectl", "-n", NAMESPACE, "patch", "clusters.postgresql.cnpg.io/pg", "--type=merge", "-p", json.dumps(status))


def write(root: Path, files: dict[str, list[dict]]) -> None:
    for name, objects in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(as_yaml(objects))


def commit(root: Path) -> str:
    """Returns the new commit's hash."""
    git = ["git", "-C", root, "-c", "user.name=lab", "-c", "user.email=lab@git.invalid"]
    for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Change the cluster"]):
        sh(*git, *words)
    return sh(*git, "rev-parse", "HEAD").stdout.strip()


@contextlib.contextmanager
def bootstrapped(programs: Path, gate: str, root: Path) -> Iterator[None]:
    """Runs the three controllers on the Git repository at `root`."""
    serve(root.parent)
    flux = Flux(programs.resolve(), gate, [], root.parent)
    try:
        flux.up()
        flux.start_helm_controller()
        addresses = ["--metrics-addr=0", "--health-addr=127.0.0.1:9443"]
        flux.start(flux.programs / "kustomize-controller", *addresses, "--requeue-dependency=2s")
        sh("kubectl", "create", "namespace", "flux-system")
        apply((root / "clusters/lab/flux-system/gotk-sync.yaml").read_text())
        yield
    finally:
        for process in flux.running:
            process.kill()
            process.wait()


def state(unit: dict, revision: str) -> str:
    """The reason of a unit's Ready condition. It is empty until the unit has tried its present spec and `revision`."""
    status = unit.get("status", {})
    ready: dict = next((condition for condition in status.get("conditions", []) if condition["type"] == "Ready"), {})
    has_tried_revision = unit["kind"] == "HelmRelease" or status.get("lastAttemptedRevision", "").endswith(revision)
    is_current = has_tried_revision and ready.get("observedGeneration") == unit["metadata"]["generation"]
    return ready["reason"] if is_current else ""


def states(revision: str = "") -> dict[str, str]:
    units = json.loads(sh("kubectl", "get", "kustomizations,helmreleases", "-A", "-o", "json").stdout)["items"]
    return {unit["metadata"]["name"]: state(unit, revision) for unit in units}


def outcome(units: int, revision: str = "") -> tuple[bool, list[str]]:
    """Waits until no unit is at work. Returns whether all are up, and each failed attempt, from Flux's events."""
    reasons: dict[str, str] = {}
    for _ in range(5 * LAG + 60):
        time.sleep(1)
        reasons = states(revision)
        if len(reasons) == units and all(reason.endswith(("Succeeded", "Failed")) for reason in reasons.values()):
            break
    is_up = len(reasons) == units and all(reason.endswith("Succeeded") for reason in reasons.values())

    events = json.loads(sh("kubectl", "get", "events", "-A", "-o", "json", "--field-selector=type=Warning").stdout)["items"]
    of_units = [event for event in events if event["involvedObject"]["kind"] in ("Kustomization", "HelmRelease")]
    failures = [f"{event['involvedObject']['name']}: {event['message'].splitlines()[0]}" for event in of_units]
    print(reasons, *failures, f"{'up' if is_up else 'not up'}, with {len(failures)} failed attempts", sep="\n", flush=True)
    return is_up, failures


def read_options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--programs", type=Path, required=True)
    parser.add_argument("--fix", action="store_true")
    parser.add_argument("gate")
    return parser.parse_args()


def main() -> int:
    options = read_options(__doc__)
    load_images()
    with tempfile.TemporaryDirectory() as folder:
        work, root = Path(folder), Path(folder, "repo")
        write(root, repository(work))
        flags = ["--format=github", f"--cache-dir={work}/cache", *["--fix"] * options.fix]
        subprocess.run([options.gate, "fleet", root, *flags], check=options.fix)
        commit(root)

        with bootstrapped(options.programs, options.gate, root):
            threading.Thread(target=run_database, daemon=True).start()
            is_up, failures = outcome(units=7)
    return int(not (is_up and not failures if options.fix else not is_up and failures))


if __name__ == "__main__":
    sys.exit(main())
