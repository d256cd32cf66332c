#!/usr/bin/env python3
"""Run the gate with --strict on real operators: CloudNativePG and cert-manager, under Flux and both Helms.

    cluster run operators.py --programs FOLDER [--only STORY] STATIC_BINARY

FOLDER holds what flux.py needs, the charts in charts/cloudnative-pg and charts/cert-manager, and the
static programs cnpg, cm-controller, cm-webhook, cm-cainjector and skaffold.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from faults import (
    HERE,
    LAG,
    Scenario,
    admission_works,
    certificates,
    load_image,
    load_images,
    operator_objects,
    post_renderer_flags,
    sh,
    write_chart,
)
from flux import Flux, Wrong, apply, expect, helm_release

IMAGE = "lab.test/gate:1"
PROBES = {"script": [], "native": [f"--image={IMAGE}"]}


def cloudnative_pg(programs: Path, gate: Path, work: Path) -> Iterator[str]:
    """A release that depends on the operator creates a Cluster, while the ClusterIP's rules come late."""
    binary = programs / "cnpg"
    load_image("lab.test/cnpg:1", "/manager", [], {"/manager": binary, "/operator/manager_amd64": binary})
    s, flux = Scenario("cloudnative-pg"), Flux(programs, str(gate), [], work)
    values = {"image": {"repository": "lab.test/cnpg", "tag": "1"}}
    (work / "values.json").write_text(json.dumps(values))
    chart = Path(shutil.copytree(programs / "charts/cloudnative-pg", work / "operator"))
    (chart / "Chart.lock").unlink(missing_ok=True)
    cluster = {"apiVersion": "postgresql.cnpg.io/v1", "kind": "Cluster", "metadata": {"name": "pg"}}
    (work / "app/templates").mkdir(parents=True)
    (work / "app/templates/all.yaml").write_text(json.dumps({**cluster, "spec": {"instances": 1, "storage": {"size": "1Gi"}}}))
    try:
        flux.up()
        sh("kubectl", "create", "namespace", s.ns)
        flux.publish(chart, "cloudnative-pg", "0.1.0")
        flux.publish(work / "app", "app", "0.1.0")
        release = helm_release(s, "op", "cloudnative-pg", values=values, timeout="5m")
        (work / "release.yaml").write_text(sh("yq", "--prettyPrint", stdin=release).stdout)
        rendered = sh("helm4", "template", "op", chart, "-n", s.ns, "-f", work / "values.json").stdout
        gated = sh(gate, "flux", "--release", work / "release.yaml", "--strict", stdin=rendered).stdout
        expect("the release has a gate", "webhook-gate/targets" in gated, True)
        sh(HERE / "cluster", "freeze")
        threading.Timer(LAG + 15, sh, [HERE / "cluster", "thaw"]).start()
        flux.start_helm_controller()
        apply(gated)
        # No PostgreSQL image is at hand, so the Cluster is admitted but never turns Ready.
        apply(helm_release(s, "app", "app", dependsOn=[{"name": "op"}], install={"disableWait": True}))
        expect("the operator", flux.outcome(s), "InstallSucceeded")
        expect("the dependant", flux.outcome(s, "app"), "InstallSucceeded")
        live = json.loads(sh("kubectl", "-n", s.ns, "get", "clusters.postgresql.cnpg.io/pg", "-o", "json").stdout)
        expect("the webhook has filled in the Cluster's image", "imageName" in live["spec"], True)
        yield "cloudnative-pg under Flux"
    finally:
        for process in flux.running:
            process.kill()
            process.wait()


def wrapper(programs: Path, gate: Path, work: Path) -> Iterator[str]:
    """A chart that vendors CloudNativePG has the gate as its own template. The ClusterIP's rules come late."""
    load_image("lab.test/cnpg:1", "/manager", [], {"/manager": programs / "cnpg", "/operator/manager_amd64": programs / "cnpg"})
    chart = work / "wrapper"
    shutil.copytree(programs / "charts/cloudnative-pg", chart / "charts/cloudnative-pg")
    (chart / "templates").mkdir()
    dependency = {"name": "cloudnative-pg", "version": "*", "alias": "pg", "condition": "pg.enabled"}
    (chart / "Chart.yaml").write_text(
        json.dumps({"apiVersion": "v2", "name": "wrapper", "version": "1.0.0", "dependencies": [dependency]})
    )
    # The operator finds its own Deployment by the chart's name, which an alias would change.
    values = {"nameOverride": "cloudnative-pg", "crds": {"create": True}, "image": {"repository": "lab.test/cnpg", "tag": "1"}}
    (chart / "values.yaml").write_text(json.dumps({"pg": values}))
    rendered = sh("helm4", "template", "first", chart, "-n", "elsewhere").stdout
    (chart / "templates/gate.yaml").write_text(sh(gate, "template", "--strict", stdin=rendered).stdout)
    cluster = {"apiVersion": "postgresql.cnpg.io/v1", "kind": "Cluster", "metadata": {"name": "pg"}}
    cluster_text = json.dumps({**cluster, "spec": {"instances": 1, "storage": {"size": "1Gi"}}})
    for helm in "34":
        place = ["-n", f"wrapper-{helm}"]
        sh(HERE / "cluster", "freeze")
        threading.Timer(LAG + 15, sh, [HERE / "cluster", "thaw"]).start()
        done = sh(f"helm{helm}", "install", "op", chart, *place, "--create-namespace", check=False)
        log = sh("kubectl", *place, "logs", "-l", "webhook-gate/gate", "--tail=20", check=False).stdout
        expect(f"the install ({done.stderr[-500:]}{log})", done.returncode, 0)
        created = sh("kubectl", *place, "create", "--dry-run=server", "-f", "-", stdin=cluster_text, check=False)
        expect(f"a Cluster right after it ({created.stderr})", created.returncode, 0)
        sh(f"helm{helm}", "uninstall", "op", *place, "--wait")
        sh("kubectl", "delete", "crd", "-l", "app.kubernetes.io/managed-by=Helm")
        yield f"a wrapper of cloudnative-pg under Helm {helm}"


def cert_manager_values(programs: Path) -> dict[str, object]:
    """Loads its images. The chart's own start-up check is off, so only the gate holds the release."""
    values: dict[str, object] = {"crds": {"enabled": True, "keep": False}, "startupapicheck": {"enabled": False}}
    for part in ("controller", "webhook", "cainjector"):
        load_image(f"lab.test/{part}:1", "/program", [], {"/program": programs / f"cm-{part}"})
        settings = {"image": {"repository": f"lab.test/{part}", "tag": "1"}, "securityContext": {"runAsUser": 1000}}
        values |= settings if part == "controller" else {part: settings}
    return values


def umbrellas(programs: Path, gate: Path, work: Path) -> Iterator[str]:
    """One release holds an operator and its own resources. The Helms take turns, and plain Helm is tried beside them."""
    load_image("lab.test/cnpg:1", "/manager", [], {"/manager": programs / "cnpg", "/operator/manager_amd64": programs / "cnpg"})
    certificate = {"secretName": "own", "dnsNames": ["own.lab.test"], "issuerRef": {"name": "own"}}
    charts: dict[str, tuple[str, dict, dict]] = {
        "cloudnative-pg": (
            "postgresql.cnpg.io",
            {"image": {"repository": "lab.test/cnpg", "tag": "1"}},
            {"Cluster": {"instances": 1, "storage": {"size": "1Gi"}}},
        ),
        "cert-manager": (
            "cert-manager.io",
            cert_manager_values(programs),
            {"Issuer": {"selfSigned": {}}, "Certificate": certificate},
        ),
    }
    for name, (group, values, specs) in charts.items():
        chart = work / name
        shutil.copytree(programs / "charts" / name, chart / "charts" / name)
        (chart / "Chart.yaml").write_text("apiVersion: v2\nname: umbrella\nversion: 1.0.0\n")
        (chart / "values.yaml").write_text(json.dumps({name: values}))
        (chart / "templates").mkdir()
        for kind, spec in specs.items():
            item = {"apiVersion": f"{group}/v1", "kind": kind, "metadata": {"name": "own"}, "spec": spec}
            (chart / f"templates/{kind}.yaml").write_text(json.dumps(item))
        for number, helm in enumerate(["helm4", "helm3"] * 2 + ["helm4"]):
            place = ["-n", f"{name}-{number}"]
            words = [
                helm,
                "install",
                "all",
                chart,
                *place,
                "--create-namespace",
                f"--set=global.leaderElection.namespace={place[1]}",
            ]
            plain = sh(*words, check=False)
            expect(f"plain Helm ({plain.stderr[-300:]})", "no matches for kind" in plain.stderr, True)
            done = sh(gate, "helm", "--strict", "--helm", *words, check=False)
            expect(f"the install ({done.stderr[-1500:]})", done.returncode, 0)
            if "Cluster" in specs:
                image = sh("kubectl", *place, "get", f"clusters.{group}/own", "-o", "jsonpath={.spec.imageName}").stdout
                expect("the webhook has filled in the Cluster's image", bool(image), True)
            else:
                sh("kubectl", *place, "wait", "--for=condition=Ready", f"certificates.{group}/own")
            sh(helm, "uninstall", "all", *place, "--wait")
            sh("kubectl", "delete", "crd", "-l", "app.kubernetes.io/managed-by=Helm")
            yield f"an umbrella of {name} under {helm}, which plain Helm cannot install"


def cert_manager(programs: Path, gate: Path, work: Path) -> Iterator[str]:
    (work / "values.json").write_text(json.dumps(cert_manager_values(programs)))
    issuer = {"apiVersion": "cert-manager.io/v1", "kind": "Issuer", "metadata": {"name": "own"}, "spec": {"selfSigned": {}}}
    for helm in "34":
        for probe, options in PROBES.items():
            namespace = f"cm-{helm}-{probe}"
            (work / namespace).mkdir()
            flags = post_renderer_flags(helm, [str(gate), "--strict", *options], work / namespace)
            # An uninstalled leader would hold a shared Lease for another minute.
            chosen = ["-f", work / "values.json", f"--set=global.leaderElection.namespace={namespace}"]
            place = ["-n", namespace, "--wait"]
            done = sh(
                f"helm{helm}",
                "install",
                "cm",
                programs / "charts/cert-manager",
                *place,
                "--create-namespace",
                *chosen,
                *flags,
                check=False,
            )
            expect(f"the install ({done.stderr[-500:]})", done.returncode, 0)
            created = sh("kubectl", "-n", namespace, "create", "-f", "-", stdin=json.dumps(issuer), check=False)
            expect(f"an Issuer right after it ({created.stderr})", created.returncode, 0)
            accounts = sh("kubectl", "-n", namespace, "get", "serviceaccounts", "-l", "webhook-gate/gate", "-o", "name").stdout
            expect("the release has a gate", bool(accounts), True)
            sh(f"helm{helm}", "uninstall", "cm", *place)
            yield f"cert-manager under Helm {helm}, {probe}"


def skaffold(programs: Path, gate: Path, work: Path) -> Iterator[str]:
    """Skaffold deploys the manual's example with a slow webhook, and then with a gate that fails."""
    manual = (HERE.parents[1] / "docs/hosts/skaffold.md").read_text().split("```")[1].partition("\n")[2]
    s, home = Scenario("skaffold"), work
    (home / "bin").mkdir(parents=True)
    (home / "bin/helm").symlink_to(str(shutil.which("helm3")))
    (home / "bin/webhook-gate").symlink_to(gate)
    (home / "skaffold.yaml").write_text(manual.replace("namespace: operators", f"namespace: {s.ns}"))
    sh("kubectl", "create", "namespace", s.ns)
    objects = operator_objects(s, certificates(s, home), {"LISTEN_AFTER": str(LAG)})
    write_chart(objects.values(), home)
    sh("env", f"HOME={home}", programs / "skaffold", "config", "set", "--global", "collect-metrics", "false")
    place = ["env", "-C", home, f"HOME={home}", f"PATH={home}/bin:{os.environ['PATH']}"]
    deploy = [*place, programs / "skaffold", "deploy", "--update-check=false", "--status-check=false"]
    done = sh(*deploy, check=False)
    expect(f"the deployment ({(done.stdout + done.stderr)[-800:]})", done.returncode, 0)
    expect("admission right after it", admission_works(s), True)
    objects["ValidatingWebhookConfiguration"]["webhooks"][0]["clientConfig"]["service"]["port"] = "many"
    write_chart(objects.values(), home)
    done = sh(*deploy, check=False)
    expect(f"our error in its output ({(done.stdout + done.stderr)[-800:]})", "webhook-gate: " in done.stdout + done.stderr, True)
    expect("a failed gate fails it", done.returncode != 0, True)
    expect("the release is whole", admission_works(s), True)
    yield "Skaffold under Helm 3"


def main() -> int:
    stories = {
        "cert-manager": cert_manager,
        "wrapper": wrapper,
        "umbrellas": umbrellas,
        "skaffold": skaffold,
        "cloudnative-pg": cloudnative_pg,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--programs", type=Path, required=True)
    parser.add_argument("--only", choices=stories)
    parser.add_argument("gate", type=Path)
    options = parser.parse_args()
    load_images()
    load_image(IMAGE, "/webhook-gate", [options.gate], {"/webhook-gate": options.gate})
    wrong = 0
    for name in [options.only] if options.only else stories:
        with tempfile.TemporaryDirectory() as work:
            try:
                for passed in stories[name](options.programs.resolve(), options.gate.resolve(), Path(work)):
                    print(f"{passed}: right", flush=True)
            except Wrong as error:
                print(f"{name}: WRONG: {error}", flush=True)
                wrong += 1
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
