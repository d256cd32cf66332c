#!/usr/bin/env python3
"""Judge the patch that `webhook-gate flux` writes, under Flux's own controllers.

    cluster run flux.py --programs FOLDER [--only a,b] -- WEBHOOK_GATE [FLUX_FLAG...]

FOLDER holds the programs helm-controller and source-controller, and their CRDs in crds/. They listen on the
lab's loopback alone. Scenarios run one by one, since a controller that dies takes every release with it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from faults import READYZ, SLOW, Scenario, admission_works, certificates, load_images, operator_objects, sh, write_chart

CHARTS = "127.0.0.1:8879"
PENDING = ("DependencyNotReady", "SourceNotReady", "ArtifactFailed", "Progressing")


class Wrong(Exception):
    """The outcome is not what a user needs."""


def expect(what: str, got: object, wanted: object) -> None:
    if got != wanted:
        raise Wrong(f"{what}: {got}, not {wanted}")


def apply(text: str) -> None:
    sh("kubectl", "apply", "--server-side", "--force-conflicts", "-f", "-", stdin=text)


@dataclass
class Flux:
    programs: Path
    gate: str
    flags: list[str]
    work: Path
    running: list[subprocess.Popen[bytes]] = field(default_factory=list)

    def start(self, *command: object) -> None:
        with (self.work / "log").open("ab") as log:
            self.running.append(subprocess.Popen([str(word) for word in command], stdout=log, stderr=log))

    def up(self) -> None:
        for folder in ("charts", "storage"):
            (self.work / folder).mkdir()
        sh("kubectl", "apply", "--server-side", "-f", self.programs / "crds")
        time.sleep(3)  # kubectl wait fails on a CRD that has no conditions yet
        sh("kubectl", "wait", "--for=condition=Established", "crd", "--all")
        self.start(sys.executable, "-m", "http.server", "-b", *CHARTS.split(":"), "-d", self.work / "charts")
        self.start(
            self.programs / "source-controller",
            "--metrics-addr=0",
            "--health-addr=127.0.0.1:9441",
            f"--storage-path={self.work}/storage",
            "--storage-addr=127.0.0.1:9090",
            "--storage-adv-addr=127.0.0.1:9090",
        )

    def start_helm_controller(self) -> None:
        self.start(
            self.programs / "helm-controller", "--metrics-addr=0", "--health-addr=127.0.0.1:9442", "--requeue-dependency=2s"
        )

    def publish(self, chart: Path, name: str, version: str) -> None:
        (chart / "Chart.yaml").write_text(f"apiVersion: v2\nname: {name}\nversion: {version}\n")
        sh("helm4", "package", chart, "-d", self.work / "charts")
        sh("helm4", "repo", "index", self.work / "charts")
        apply(
            json.dumps(
                {
                    "apiVersion": "source.toolkit.fluxcd.io/v1",
                    "kind": "HelmRepository",
                    "metadata": {"name": "lab", "annotations": {"reconcile.fluxcd.io/requestedAt": str(time.time())}},
                    "spec": {"interval": "5s", "url": f"http://{CHARTS}"},
                }
            )
        )

    def operator(self, s: Scenario, version: str, env: dict[str, str]) -> Path:
        """Publish the lab's operator. Every version has the same certificate."""
        pki = self.work / s.ns / "pki.json"
        if not pki.exists():
            pki.parent.mkdir()
            pki.write_text(json.dumps(certificates(s, pki.parent)))
            sh("kubectl", "create", "namespace", s.ns)
        chart = write_chart(operator_objects(s, json.loads(pki.read_text()), env).values(), pki.parent)
        self.publish(chart, s.ns, version)
        return chart

    def install(self, s: Scenario, *flags: str, **spec: object) -> None:
        chart, file = self.operator(s, "0.1.0", s.env), self.work / s.ns / "release.yaml"
        file.write_text(sh("yq", "--prettyPrint", stdin=helm_release(s, "op", s.ns, **spec)).stdout)
        self.write_gate(s, chart, *flags)

    def write_gate(self, s: Scenario, chart: Path, *flags: str) -> None:
        file = self.work / s.ns / "release.yaml"
        rendered = sh("helm4", "template", "op", chart, "-n", s.ns).stdout
        sh(self.gate, "flux", "--release", file, "--write", *self.flags, *flags, stdin=rendered)
        apply(file.read_text())

    def upgrade(self, s: Scenario, version: str, env: dict[str, str], *flags: str) -> None:
        """A new chart and its patch arrive together, as from one commit. Only the 1.4 form's patch changes."""
        release = ["kubectl", "-n", s.ns, "patch", "helmrelease", "op", "--type=merge", "-p"]
        sh(*release, '{"spec": {"suspend": true}}')
        self.write_gate(s, self.operator(s, version, env), *flags)
        sh("kubectl", "wait", f"helmchart/{s.ns}-op", f"--for=jsonpath={{.status.artifact.revision}}={version}")
        sh(*release, '{"spec": {"suspend": false}}')

    def outcome(self, s: Scenario, name: str = "op", version: str = "0.1.0", past: str = "") -> str:
        """The reason of the release's Ready condition, once it has tried `version`."""
        reason = "no status"
        for _ in range(360):
            expect("helm-controller", "alive" if self.running[-1].poll() is None else "crashed", "alive")
            status = json.loads(sh("kubectl", "-n", s.ns, "get", "helmrelease", name, "-o", "json").stdout).get("status", {})
            reason = next((it["reason"] for it in status.get("conditions", []) if it["type"] == "Ready"), reason)
            tried = any(it["chartVersion"] == version for it in status.get("history", []))
            if tried and reason not in (*PENDING, past):
                break
            time.sleep(0.5)
        return reason


def helm_release(s: Scenario, name: str, chart: str, **spec: object) -> str:
    source = {"kind": "HelmRepository", "name": "lab", "namespace": "default"}
    return json.dumps(
        {
            "apiVersion": "helm.toolkit.fluxcd.io/v2",
            "kind": "HelmRelease",
            "metadata": {"name": name, "namespace": s.ns},
            "spec": {
                "interval": "5s",
                "driftDetection": {"mode": "enabled"},
                "timeout": "90s",
                **spec,
                "chart": {"spec": {"chart": chart, "interval": "2s", "sourceRef": source}},
            },
        }
    )


def dependant(flux: Flux, s: Scenario) -> None:
    """A release that depends on the operator installs at its first try."""
    flux.install(s, "--timeout", "60s")
    chart = flux.work / s.ns / "app"
    (chart / "templates").mkdir(parents=True)
    guarded = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "first", "labels": {"for": s.ns}}}
    (chart / "templates/all.yaml").write_text(json.dumps(guarded))
    flux.publish(chart, f"app-{s.ns}", "0.1.0")
    apply(helm_release(s, "app", f"app-{s.ns}", dependsOn=[{"name": "op"}]))
    expect("the dependant", flux.outcome(s, "app"), "InstallSucceeded")

    # What the gate has removed or scaled down must not be put back as drift.
    time.sleep(12)
    expect("the gate's pods", sh("kubectl", "-n", s.ns, "get", "pods", "-l", "webhook-gate/gate", "-o", "name").stdout, "")
    expect("a word of drift", "detected changes in cluster state" in (flux.work / "log").read_text(), False)


def broken(flux: Flux, s: Scenario) -> None:
    """The release fails, the controller lives, and the gate's log names the cause."""
    flux.install(s, "--timeout", "15s")
    expect("the release", flux.outcome(s), "InstallFailed")
    log = sh("kubectl", "-n", s.ns, "logs", "-l", "webhook-gate/gate", "--tail=20").stdout
    expect("the log names the cause", s.cause in log, True)


def warn_only(flux: Flux, s: Scenario) -> None:
    flux.install(s, "--timeout", "15s", "--warn-only")
    expect("the release", flux.outcome(s), "InstallSucceeded")


def remediation(flux: Flux, s: Scenario) -> None:
    """An upgrade that never listens is rolled back, to a webhook that works."""
    flux.install(s, "--timeout", "30s", upgrade={"remediation": {"remediateLastFailure": True}})
    expect("the install", flux.outcome(s), "InstallSucceeded")
    flux.upgrade(s, "0.2.0", {**READYZ, "LISTEN_AFTER": "86400"}, "--timeout", "30s")
    expect("the upgrade", flux.outcome(s, version="0.2.0", past="UpgradeFailed"), "RollbackSucceeded")
    events = sh("kubectl", "-n", s.ns, "get", "events", "--field-selector=source=webhook-gate").stdout
    expect("the cause outlives the rollback", "connection refused" in events, True)
    events = sh("flux", "events", "-n", s.ns, "--for", "HelmRelease/op").stdout
    expect("the cause in flux events", "connection refused" in events, True)
    expect("admission works", admission_works(s), True)


SCENARIOS: list[tuple[Scenario, Callable[[Flux, Scenario], None]]] = [
    (Scenario("dependant", env=SLOW), dependant),
    (Scenario("broken", cause="caBundle", env=READYZ, ca="wrong"), broken),
    (Scenario("warn-only", env=READYZ), warn_only),
    (Scenario("remediation", env=READYZ), remediation),
]


def play(flux: Flux, s: Scenario, story: Callable[[Flux, Scenario], None]) -> str:
    flux.start_helm_controller()
    try:
        story(flux, s)
    except Wrong as wrong:
        return f"WRONG: {wrong}"
    finally:
        flux.running[-1].kill()
        flux.running.pop().wait()
        sh("kubectl", "-n", s.ns, "patch", "helmrelease", "op", "--type=merge", "-p", '{"spec": {"suspend": true}}', check=False)
    return "right"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--programs", type=Path, required=True)
    parser.add_argument("--only", type=lambda names: names.split(","))
    parser.add_argument("gate")
    parser.add_argument("flags", nargs="*", help="for `webhook-gate flux`, such as --helm-controller=1.4")
    options = parser.parse_args()
    chosen = [(s, story) for s, story in SCENARIOS if not options.only or s.name in options.only] or parser.error(
        "no such scenario"
    )
    load_images()
    verdicts = []
    with tempfile.TemporaryDirectory() as work:
        flux = Flux(options.programs.resolve(), options.gate, options.flags, Path(work))
        try:
            flux.up()
            for s, story in chosen:
                verdicts.append(play(flux, s, story))
                print(f"{s.name:16} {verdicts[-1]}", flush=True)
        finally:
            for process in flux.running:
                process.kill()
                process.wait()
    print(f"{verdicts.count('right')} of {len(verdicts)} right")
    return int(verdicts.count("right") < len(verdicts))


if __name__ == "__main__":
    sys.exit(main())
