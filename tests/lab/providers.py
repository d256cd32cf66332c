#!/usr/bin/env python3
"""Two providers that are no HelmRelease in Git, under Flux's own three controllers.

    cluster run providers.py --programs FOLDER [--fix] WEBHOOK_GATE

A platform chart renders the HelmReleases of an operator and of its consumer. A second operator is plain manifests.
As it is, both consumers have to fail. After `webhook-gate fleet --fix`, all has to come up and to upgrade with no failed
attempt, and a broken upgrade has to show its cause in `flux events` after the rollback.

FOLDER is as for fleet.py. Each run needs a new cluster. LAB_LAG=12 suits.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from faults import LAG, SLOW, Scenario, certificates, load_images, load_webhook_image, operator_objects, sh
from fleet import bootstrapped, commit, definition, gotk_sync, layer, outcome, read_options, release, states, thing, write
from flux import Wrong, expect

CHARTED, PLAIN = Scenario("fleet", env=SLOW), Scenario("plain", env=SLOW)
UNITS = 7
GATE_TIMEOUT = LAG + 25
# The same image under a second name, which is all that the upgrade of the plain operator changes.
NEW_IMAGE = "lab.test/webhook:2"


def operator(scenario: Scenario, group: str, work: Path, env: dict[str, str]) -> list[dict]:
    """An operator that defines the Widgets of `group`, and checks each change to one."""
    (work / group).mkdir()
    objects = operator_objects(scenario, certificates(scenario, work / group), env)
    webhook = objects["ValidatingWebhookConfiguration"]["webhooks"][0]
    rule = webhook["rules"][0] | {"apiGroups": [group], "resources": ["*"], "operations": ["CREATE", "UPDATE"]}
    webhook |= {"objectSelector": None, "rules": [rule]}
    return [*objects.values(), definition(group, "Widget")]


def versioned(version: str, lag: int = LAG) -> dict[str, list[dict]]:
    """The files in which an upgrade differs."""
    return {
        "platform/release.yaml": [release("platform", values={"version": version, "lag": lag})],
        "settings/widget.yaml": [thing("plain.example/v1", "Widget", "defaults", PLAIN.ns, spec={"version": version})],
    }


def repository(work: Path) -> dict[str, list[dict]]:
    version, lag = "{{ .Values.version }}", "{{ .Values.lag }}"
    rolls_back = {"remediation": {"remediateLastFailure": True}}
    charts = {
        "platform": [
            release("op", values={"version": version, "lag": lag}, upgrade=rolls_back),
            release("shop", values={"version": version}),
        ],
        "op": operator(CHARTED, "charted.example", work, SLOW | {"LISTEN_AFTER": lag, "VERSION": version}),
        "shop": [thing("charted.example/v1", "Widget", "shop", spec={"version": version})],
    }

    files = {
        "clusters/lab/flux-system/gotk-sync.yaml": gotk_sync(),
        "clusters/lab/layers.yaml": [
            thing("v1", "Namespace", CHARTED.ns, ""),
            thing("v1", "Namespace", PLAIN.ns, ""),
            layer("packages", "platform"),
            layer("plain", targetNamespace=PLAIN.ns),
            layer("settings", dependsOn=[{"name": "plain"}]),
        ],
        "plain/operator.yaml": operator(PLAIN, "plain.example", work, SLOW),
    }
    for name, objects in charts.items():
        files[f"charts/{name}/Chart.yaml"] = [{"apiVersion": "v2", "name": name, "version": "1.0.0"}]
        files[f"charts/{name}/templates/all.yaml"] = objects
    return files | versioned("v1")


def push(root: Path) -> str:
    revision = commit(root)
    request = f"reconcile.fluxcd.io/requestedAt={revision}"
    sh("kubectl", "-n", "flux-system", "annotate", "--overwrite", "gitrepository/flux-system", request)
    return revision


def upgrade(root: Path, fleet: list[str]) -> None:
    """Both operators roll, and both consumers change, in one commit that needs no further --fix."""
    write(root, versioned("v2"))
    manifests = root / "plain/operator.yaml"
    manifests.write_text(manifests.read_text().replace("lab.test/webhook:1", NEW_IMAGE))
    expect("the exit code of --check", subprocess.run([*fleet, "--check"]).returncode, 0)

    expect("the upgrade", outcome(UNITS, push(root)), (True, []))
    widgets = sh("kubectl", "get", "widgets.charted.example,widgets.plain.example", "-A", "-o=jsonpath={..spec.version}")
    expect("the Widgets' versions", widgets.stdout, "v2 v2")


def broken_upgrade(root: Path) -> None:
    """The new operator never listens."""
    write(root, versioned("v2", lag=86400))
    push(root)
    deadline = time.monotonic() + 2 * GATE_TIMEOUT + 60
    while (reason := states()["op"]) != "RollbackSucceeded" and time.monotonic() < deadline:
        time.sleep(1)
    expect("the operator's release", reason, "RollbackSucceeded")

    events = sh("flux", "events", "-n", CHARTED.ns, "--for", "HelmRelease/op").stdout
    print(*(line for line in events.splitlines() if "Warning" in line), sep="\n")
    expect("`flux events` names the cause", "connection refused" in events, True)


def play(programs: Path, gate: str, is_fixed: bool, work: Path) -> None:
    root = work / "repo"
    write(root, repository(work))
    fleet = [gate, "fleet", str(root), "--format=github", f"--cache-dir={work}/cache", "--helm-controller=1.6"]
    subprocess.run([*fleet, *["--fix", f"--timeout={GATE_TIMEOUT}s"] * is_fixed], check=is_fixed)
    commit(root)

    with bootstrapped(programs, gate, root):
        is_up, failures = outcome(UNITS)
        if not is_fixed:
            failed = {failure.split(":")[0] for failure in failures}
            expect("both consumers fail", failed >= {"shop", "settings"}, True)
            return

        expect("the install", (is_up, failures), (True, []))
        upgrade(root, fleet)
        broken_upgrade(root)


def main() -> int:
    options = read_options(__doc__)
    load_images()
    if options.fix:
        load_webhook_image(NEW_IMAGE)
    with tempfile.TemporaryDirectory() as folder:
        try:
            play(options.programs, options.gate, options.fix, Path(folder))
        except Wrong as wrong:
            print(f"WRONG: {wrong}")
            return 1
    print("right")
    return 0


if __name__ == "__main__":
    sys.exit(main())
