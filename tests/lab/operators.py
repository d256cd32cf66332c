#!/usr/bin/env python3
"""Run the gate on real operators, under Flux and both Helms.

    cluster run operators.py --programs FOLDER [--only STORY] STATIC_BINARY

FOLDER holds what flux.py needs, the charts in charts/cloudnative-pg, charts/cert-manager and charts/opa (that of
kube-mgmt), the static programs cnpg, cm-controller, cm-webhook, cm-cainjector, opa and skaffold, and the Python
package Kopf with all that it needs in kopf/.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import late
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


def installs(
    name: str, gate: Path, work: Path, chart: Callable[[Scenario], list[object]]
) -> Iterator[tuple[str, str, subprocess.CompletedProcess[str]]]:
    """Installs under each Helm with each probe, and uninstalls once the caller has looked.

    `chart` gives Helm's arguments for a scenario. This yields the namespace, words for the combination, and Helm's outcome.
    """
    for helm in "34":
        for probe, options in PROBES.items():
            s = Scenario(f"{name} {helm} {probe}")
            (work / s.ns).mkdir()
            flags = post_renderer_flags(helm, [str(gate), *options], work / s.ns)
            place = ["-n", s.ns, "--wait"]
            done = sh(f"helm{helm}", "install", "op", *chart(s), *place, "--create-namespace", *flags, check=False)
            yield s.ns, f"{name} under Helm {helm}, {probe}", done
            sh(f"helm{helm}", "uninstall", "op", *place)


def gate_events(namespace: str) -> str:
    """What the gate has said of a failure or an unproved stage."""
    line = 'jsonpath={range .items[*]}{.message}{"\\n"}{end}'
    return sh("kubectl", "-n", namespace, "get", "events", "--field-selector=source=webhook-gate", "-o", line).stdout


def expect_proved(namespace: str, done: subprocess.CompletedProcess[str]) -> None:
    expect(f"the install ({done.stderr[-500:]})", done.returncode, 0)
    accounts = sh("kubectl", "-n", namespace, "get", "serviceaccounts", "-l", "webhook-gate/gate", "-o", "name").stdout
    expect("the release has a gate", bool(accounts), True)
    expect("the unproved stages", gate_events(namespace), "")


def dry_run(namespace: str, item: dict) -> subprocess.CompletedProcess[str]:
    return sh("kubectl", "-n", namespace, "create", "--dry-run=server", "-f", "-", stdin=json.dumps(item), check=False)


def cert_manager(programs: Path, gate: Path, work: Path) -> Iterator[str]:
    (work / "values.json").write_text(json.dumps(cert_manager_values(programs)))
    issuer = {"apiVersion": "cert-manager.io/v1", "kind": "Issuer", "metadata": {"name": "own"}, "spec": {"selfSigned": {}}}

    def chart(s: Scenario) -> list[object]:
        # An uninstalled leader would hold a shared Lease for another minute.
        lease = f"--set=global.leaderElection.namespace={s.ns}"
        return [programs / "charts/cert-manager", "-f", work / "values.json", lease]

    for namespace, words, done in installs("cert-manager", gate, work, chart):
        expect_proved(namespace, done)
        expect("an Issuer right after it", dry_run(namespace, issuer).stderr, "")
        yield words


def cloudnative_pg_by_helm(programs: Path, gate: Path, work: Path) -> Iterator[str]:
    load_image("lab.test/cnpg:1", "/manager", [], {"/manager": programs / "cnpg", "/operator/manager_amd64": programs / "cnpg"})
    chart: list[object] = [programs / "charts/cloudnative-pg", "--set-string=image.repository=lab.test/cnpg,image.tag=1"]
    spec = {"instances": 1, "storage": {"size": "1Gi"}}
    cluster = {"apiVersion": "postgresql.cnpg.io/v1", "kind": "Cluster", "metadata": {"name": "pg"}, "spec": spec}

    for namespace, words, done in installs("cloudnative-pg", gate, work, lambda _: chart):
        expect_proved(namespace, done)
        expect("a Cluster right after it", dry_run(namespace, cluster).stderr, "")
        # The chart keeps its CRDs, and the next release could not adopt them.
        sh("kubectl", "delete", "crd", "-l", "app.kubernetes.io/managed-by=Helm")
        yield words


POLICY = """package system
main := {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
response := {"uid": input.request.uid, "allowed": allowed, "status": {"message": "this one is no good"}}
default allowed := true
allowed := false if input.request.object.metadata.name == "bad"
"""


def opa_chart(programs: Path, work: Path, policy: str) -> list[object]:
    (work / "policy.rego").write_text(policy)
    # It needs no library, but it does need the system's loader.
    files = {"/opa": programs / "opa", "/policy.rego": work / "policy.rego"}
    load_image("lab.test/opa:1", "/opa", [Path("/bin/true")], files)
    values = {
        "image": {"repository": "lab.test/opa", "tag": "1"},
        "admissionController": {"enabled": True},
        "extraArgs": ["/policy.rego"],
        "authz": {"enabled": False},
        "mgmt": {"enabled": False},
    }
    (work / "values.json").write_text(json.dumps(values))
    return [programs / "charts/opa", "-f", work / "values.json", "--skip-schema-validation"]


def opa(programs: Path, gate: Path, work: Path) -> Iterator[str]:
    """Its webhook fails open, so only a denial shows that it works."""
    chart = opa_chart(programs, work, POLICY)
    for namespace, words, done in installs("opa", gate, work, lambda _: chart):
        expect_proved(namespace, done)
        denial = dry_run("default", {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "bad"}}).stderr
        expect("a bad object right after it is denied", "no good" in denial, True)
        yield words


def late_policy(programs: Path, gate: Path, work: Path) -> Iterator[str]:
    """OPA listens, and gets its rule through its API some seconds later, as from kube-mgmt. It restarts for each run."""
    before, rule = POLICY.rstrip().rsplit("\n", 1)
    chart, place = opa_chart(programs, work, before), ["-n", "late-policy"]
    sh("helm4", "install", "op", *chart, *place, "--create-namespace", "--wait")
    manifests = sh("helm4", "get", "manifest", "op", *place).stdout
    objects = {name: {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}} for name in ("good", "bad")}
    for name, item in objects.items():
        item["metadata"]["namespace"] = "default"  # type: ignore[index]
        (work / f"{name}.yaml").write_text(json.dumps(item))

    def load_rule() -> None:
        address = sh("kubectl", *place, "get", "endpointslices", "-o", "json").stdout
        [found] = json.loads(address)["items"]
        url = f"https://{found['endpoints'][0]['addresses'][0]}:{found['ports'][0]['port']}/v1/policies/late"
        sh("curl", "-fsSk", "--noproxy", "*", "-X", "PUT", "--data-binary", f"package system\n{rule}\n", url)

    for number in range(10):
        sh(gate, "wait", *place, "-f", "-", stdin=manifests)
        expect("a bad object after a plain wait", dry_run("default", objects["bad"]).stderr, "")
        threading.Timer(2 + number % 3, load_rule).start()
        sh(gate, "wait", *place, "-f", "-", "--admits", work / "good.yaml", "--refuses", work / "bad.yaml", stdin=manifests)
        expect("a bad object after wait --refuses", "no good" in dry_run("default", objects["bad"]).stderr, True)
        sh("kubectl", *place, "delete", "pods", "--all")
        yield f"a late policy in OPA, run {number + 1}"
    sh("helm4", "uninstall", "op", *place)


KOPF_OPERATOR = """
import os, kopf
ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount/"
NAMESPACE = open(ACCOUNT + "namespace").read()

@kopf.on.login()
def login(**_):
    server = "https://" + os.environ["KUBERNETES_SERVICE_HOST"]
    return kopf.ConnectionInfo(server=server, ca_path=ACCOUNT + "ca.crt", token=open(ACCOUNT + "token").read())

async def behind_the_service(handler):
    server = kopf.WebhookServer(addr="0.0.0.0", port=9443, certfile="/tls/tls.crt", pkeyfile="/tls/tls.key")
    async for _ in server(handler):
        service = {"namespace": NAMESPACE, "name": "op-webhook", "port": 443}
        yield {"service": service, "caBundle": os.environ["BUNDLE"]}

@kopf.on.startup()
def configure(settings, **_):
    settings.admission.server = behind_the_service
    settings.admission.managed = NAMESPACE + ".lab.test"

@kopf.on.validate("v1", "configmaps", labels={"for": NAMESPACE})
def judge(name, **_):
    if name == "bad":
        raise kopf.AdmissionError("this one is no good")

kopf.run(clusterwide=True, standalone=True)
"""


def kopf_chart(s: Scenario, target_port: int, work: Path) -> Path:
    pki = certificates(s, work / s.ns)
    rights = [
        late.configs("create", "patch"),
        late.rule("", ["namespaces"], "list", "watch"),
        late.rule("apiextensions.k8s.io", ["customresourcedefinitions"], "list", "watch"),
    ]
    objects = operator_objects(s, pki, {"BUNDLE": pki["bundle"], "PYTHONPATH": "/kopf", "USER": "op"})
    del objects["ValidatingWebhookConfiguration"]
    objects["Service"]["spec"]["ports"][0]["targetPort"] = target_port
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    pod["serviceAccountName"] = "op"
    pod["containers"][0].update(image="lab.test/kopf:1", command=[late.PYTHON, "-uc", KOPF_OPERATOR])
    return write_chart([*objects.values(), *late.account(s, rights).values()], work / s.ns)


def kopf(programs: Path, gate: Path, work: Path) -> Iterator[str]:
    """It registers its webhook at run time, so no manifest shows it."""
    python = Path(late.PYTHON)
    stdlib = Path("/usr/lib", python.name)
    files = {str(python): python, str(stdlib): stdlib, "/kopf": programs / "kopf"}
    load_image("lab.test/kopf:1", str(python), [python, *stdlib.glob("lib-dynload/*.so")], files)

    for name, port in (("kopf", 9443), ("kopf with a wrong targetPort", 9444)):

        def chart(s: Scenario, port: int = port) -> list[object]:
            # Helm 3 cannot be told of a failure, and waits until its timeout.
            return [kopf_chart(s, port, work), "--timeout=150s"]

        for namespace, words, done in installs(name, gate, work, chart):
            if port == 9443:
                expect_proved(namespace, done)
                bad = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "bad", "labels": {"for": namespace}}}
                expect("a bad object right after it is denied", "no good" in dry_run(namespace, bad).stderr, True)
            else:
                expect("the install fails", done.returncode != 0, True)
                expect(f"the cause in {gate_events(namespace)!r}", f":{port}: connect" in gate_events(namespace), True)
            sh("kubectl", "delete", "validatingwebhookconfigurations,mutatingwebhookconfigurations", f"{namespace}.lab.test")
            yield words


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


def skaffold_on_helm4(programs: Path, gate: Path, work: Path) -> Iterator[str]:
    """Skaffold runs the manual's link in place of Helm 4: on a slow webhook, and then on a broken one."""
    blocks = (HERE.parents[1] / "docs/hosts/skaffold.md").read_text().split("```")
    s = Scenario("skaffold-on-helm4")
    config = json.loads(sh("yq", "-o=json", "del(.deploy.helm.flags)", stdin=blocks[1].partition("\n")[2]).stdout)
    (work / "skaffold.yaml").write_text(json.dumps(config).replace("operators", s.ns))
    (work / "bin").mkdir()
    (work / "bin/webhook-gate").symlink_to(gate)
    (work / "bin/skaffold").symlink_to(programs / "skaffold")
    sh("kubectl", "create", "namespace", s.ns)
    place = ["env", "-C", work, f"HOME={work}", f"PATH={work}/bin:{os.environ['PATH']}", "SKAFFOLD_UPDATE_CHECK=false"]
    sh(*place, "skaffold", "config", "set", "--global", "collect-metrics", "false")

    objects = operator_objects(s, certificates(s, work), {"LISTEN_AFTER": str(LAG)})
    write_chart(objects.values(), work)
    deploy = [*place, f"WEBHOOK_GATE_OPTIONS=--timeout={LAG + 10}s", "sh", "-ec", blocks[3].partition("\n")[2]]
    done = sh(*deploy, check=False)
    expect(f"the deployment ({(done.stdout + done.stderr)[-800:]})", done.returncode, 0)
    expect("admission right after it", admission_works(s), True)

    objects["ValidatingWebhookConfiguration"]["webhooks"][0]["clientConfig"]["service"]["path"] = "/absent"
    write_chart(objects.values(), work)
    done = sh(*deploy, check=False)
    said = done.stdout + done.stderr
    expect(f"a broken webhook fails it ({said[-800:]})", done.returncode != 0 and "no handler on /absent" in said, True)
    yield "Skaffold under Helm 4"


def main() -> int:
    stories = {
        "cert-manager": cert_manager,
        "cloudnative-pg-by-helm": cloudnative_pg_by_helm,
        "opa": opa,
        "late-policy": late_policy,
        "kopf": kopf,
        "wrapper": wrapper,
        "umbrellas": umbrellas,
        "skaffold": skaffold,
        "skaffold-on-helm4": skaffold_on_helm4,
        "cloudnative-pg": cloudnative_pg,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--programs", type=Path, required=True)
    parser.add_argument("--only", choices=stories, action="append")
    parser.add_argument("gate", type=Path)
    options = parser.parse_args()
    load_images()
    load_image(IMAGE, "/webhook-gate", [options.gate], {"/webhook-gate": options.gate})
    wrong = 0
    for name in options.only or stories:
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
