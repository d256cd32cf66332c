#!/usr/bin/env python3
"""One release holds an operator and objects that its webhook guards. Judge an installer by what it leaves.

    cluster run umbrella.py [--helm 3|4] [--only a,b] [-- webhook-gate helm --helm helm4]

The words after -- stand in for helm; with none it is plain Helm. --helm says which Helm that is.
Each operator is Ready at once and listens LAG seconds later. Its webhook stamps what it admits.
Every scenario ends with an uninstall, which has to leave nothing but the CRDs of crds/.
"""

import argparse
import base64
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from faults import load_images, restricted_pod, sh
from late import PRELUDE, PYTHON, SERVE, crd

LAG = 15
CONFIG = "MutatingWebhookConfiguration"
OUTSIDE = {"lab": "outside"}  # labels what Helm does not own, and so may leave


class Wrong(Exception):
    pass


def need(holds: object, otherwise: str) -> None:
    if not holds:
        raise Wrong(otherwise)


def key(item: dict) -> str:
    return f"{item['kind']}/{item['metadata']['name']}"


def stamp(item: dict, operation: str = "CREATE") -> str:
    return item["metadata"].get("annotations", {}).get(operation, "")


def thing(api: str, kind: str, name: str, **rest: object) -> dict:
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name}, **rest}


def python(program: str, **more: object) -> dict:
    return {"name": "main", "image": "lab.test/webhook:1", "command": [PYTHON, "-uc", PRELUDE + program], **more}


def deployment(name: str, container: dict, **pod: object) -> dict:
    template = {"metadata": {"labels": {"app": name}}, "spec": restricted_pod(container, **pod)}
    return thing("apps/v1", "Deployment", name, spec={"selector": {"matchLabels": {"app": name}}, "template": template})


class Release:
    """One scenario's namespace, chart and commands."""

    def __init__(self, name: str, helm: str, prefix: list[str], work: Path) -> None:
        self.ns = f"lab-{zlib.crc32(name.encode()):x}"
        self.group, self.helm, self.prefix, self.work = f"{self.ns}.lab.test", helm, prefix, work / self.ns
        self.widgets = f"/apis/{self.group}/v1/namespaces/{self.ns}/widgets"
        self.objects: list[dict] = []
        (self.work / "chart/templates").mkdir(parents=True)
        self.env = {**os.environ, "HELM_PLUGINS": str(self.work / "plugins"), "KUBECACHEDIR": str(self.work / "cache")}
        self.env["XDG_CACHE_HOME"] = str(self.work)  # or scenarios that start at once would wait for each other
        sh("kubectl", "create", "namespace", self.ns)
        sh(
            "kubectl",
            "create",
            "clusterrolebinding",
            f"outside-{name}",
            "--clusterrole=cluster-admin",
            f"--serviceaccount={self.ns}:default",
        )
        sh(
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
            "-subj",
            "/CN=op",
            "-addext",
            f"subjectAltName=DNS:op.{self.ns}.svc,DNS:issuer.{self.ns}.svc",
            "-keyout",
            self.work / "tls.key",
            "-out",
            self.work / "tls.crt",
        )
        self.tls = {file: base64.b64encode((self.work / file).read_bytes()).decode() for file in ("tls.crt", "tls.key")}

    def operator(self, name: str = "op", plural: str = "widgets", version: str = "v1", beside: str = "") -> dict[str, dict]:
        """Its objects by kind. `beside` is code that it runs first."""
        env = [{"name": "STAMP", "value": version}, {"name": "LISTEN_AFTER", "value": str(LAG)}]
        container = python(beside + SERVE, env=env, volumeMounts=[{"name": "tls", "mountPath": "/tls"}])
        client = {"service": {"name": name, "namespace": self.ns, "path": "/mutate"}, "caBundle": self.tls["tls.crt"]}
        webhook = {
            "name": f"{name}.lab.test",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 3,
            "clientConfig": client,
            "rules": [
                {"apiGroups": [self.group], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": [plural]}
            ],
        }
        return {
            item["kind"]: item
            for item in [
                thing("v1", "Secret", f"{name}-tls", data=dict(self.tls)),
                thing("v1", "Service", name, spec={"selector": {"app": name}, "ports": [{"port": 443, "targetPort": 9443}]}),
                deployment(name, container, volumes=[{"name": "tls", "secret": {"secretName": f"{name}-tls"}}]),
                thing("admissionregistration.k8s.io/v1", CONFIG, f"{self.ns}-{name}", webhooks=[webhook]),
            ]
        }

    def custom(self, name: str, kind: str = "Widget", **spec: object) -> dict:
        return thing(f"{self.group}/v1", kind, name, spec=spec)

    def creation(self, item: dict) -> str:
        """Code that creates a core object behind Helm's back."""
        item = {**item, "metadata": {**item["metadata"], "labels": OUTSIDE}}
        return f"api('/api/v1/namespaces/{self.ns}/{item['kind'].lower()}s', {item!r})\n"

    def hook(self, event: str, program: str = "") -> dict:
        """A Job that has one try, and leaves a mark each time it runs."""
        mark = self.creation({"kind": "ConfigMap", "metadata": {"generateName": "ran-"}, "data": {"event": event}})
        pod = restricted_pod(python(mark + program), restartPolicy="Never")
        job = thing("batch/v1", "Job", event, spec={"backoffLimit": 0, "template": {"spec": pod}})
        job["metadata"]["annotations"] = {"helm.sh/hook": event, "helm.sh/hook-delete-policy": "hook-succeeded"}
        return job

    def hooks_run(self) -> list[str]:
        marks = sh("kubectl", "-n", self.ns, "get", "configmaps", "-l", "lab=outside", "-o", "jsonpath={.items[*].data.event}")
        return sorted(marks.stdout.split())

    def write(self, objects: list[dict], crds: tuple[str, ...] = ("Widget",), head: str = "", tail: str = "") -> None:
        """`head` and `tail` are template text."""
        self.objects = [item for item in objects if "helm.sh/hook" not in item["metadata"].get("annotations", {})]
        chart = self.work / "chart"
        (chart / "Chart.yaml").write_text("apiVersion: v2\nname: umbrella\nversion: 0.1.0\n")
        text = sh("yq", "--prettyPrint", stdin="\n---\n".join(map(json.dumps, objects))).stdout
        (chart / "templates/all.yaml").write_text(head + text + tail)
        for kind in crds:
            (chart / "crds").mkdir(exist_ok=True)
            (chart / f"crds/{kind}.yaml").write_text(json.dumps(crd(self.group, kind)))

    def start(self, *flags: object) -> subprocess.Popen[str]:
        words = ["upgrade", "--install", "all", self.work / "chart", "-n", self.ns, "--timeout", "100s", *flags]
        return subprocess.Popen(
            [*self.prefix, *map(str, words)],
            env=self.env,
            text=True,
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def deploy(self, *flags: object) -> dict[str, dict]:
        """It succeeds, and each object of the chart is live and in the manifest. Returns the live objects."""
        process = self.start(*flags)
        output = process.communicate()[0]
        need(not process.returncode, f"failed: ...{' '.join(output.split())[-200:]}")
        wanted, live = set(map(key, self.objects)), self.live()
        need(wanted <= set(live), f"not in the cluster: {wanted - set(live)}")
        need(not (missing := wanted - set(self.manifest())), f"not in the manifest: {missing}")
        return live

    def live(self) -> dict[str, dict]:
        found = sh(
            "kubectl",
            "-n",
            self.ns,
            "--cache-dir",
            self.work / "cache",
            "get",
            "--ignore-not-found",
            "-o",
            "json",
            "-f",
            "-",
            stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": self.objects}),
            check=False,
        )
        return {key(item): item for item in json.loads(found.stdout or "{}").get("items", [])}

    def read(self, *words: object) -> str:
        return sh(f"helm{self.helm}", *words, "-n", self.ns, check=False).stdout

    def manifest(self, *flags: object) -> dict[str, dict]:
        lines = sh("yq", "-o=json", "-I=0", stdin=self.read("get", "manifest", "all", *flags)).stdout.splitlines()
        return {key(item): item for document in map(json.loads, lines) if document for item in document.get("items", [document])}

    def leftovers(self) -> set[str]:
        kinds = "deployments,jobs,services,secrets,configmaps,serviceaccounts,roles,rolebindings"
        near = sh("kubectl", "-n", self.ns, "get", kinds, "-l", "lab!=outside", "-o", "name").stdout.split()
        kinds = f"{CONFIG},validatingwebhookconfigurations,clusterroles,clusterrolebindings"
        far = json.loads(sh("kubectl", "get", kinds, "-l", "!kubernetes.io/bootstrapping", "-o", "json").stdout)["items"]
        ours = {key(item) for item in far if self.ns in json.dumps(item) and not item["metadata"]["name"].startswith("outside-")}
        return {*near, *ours, *self.live()} - {"configmap/kube-root-ca.crt", "serviceaccount/default"}

    def ends_clean(self) -> None:
        if self.leftovers():
            time.sleep(5)
            need(not (left := self.leftovers()), f"left behind: {sorted(left)}")

    def uninstall(self) -> int:
        words = ["uninstall", "all", "-n", self.ns, "--ignore-not-found", "--wait", "--timeout", "60s"]
        return subprocess.run([*self.prefix, *words], env=self.env, capture_output=True).returncode


def own_renderer(r: Release) -> None:
    """The simplest case, with no --wait. The user's post-renderer still reaches every object."""
    r.write([*r.operator().values(), r.custom("first")])
    renderer = shutil.which("yq")
    if r.helm == "4":
        (r.work / "plugins/mine").mkdir(parents=True)
        (r.work / "plugins/mine/plugin.yaml").write_text(
            json.dumps(
                {
                    "apiVersion": "v1",
                    "type": "postrenderer/v1",
                    "name": "mine",
                    "version": "0.1.0",
                    "runtime": "subprocess",
                    "runtimeConfig": {"platformCommand": [{"command": renderer}]},
                }
            )
        )
        renderer = "mine"
    live = r.deploy("--post-renderer", renderer, '--post-renderer-args=select(.kind) | .metadata.labels.team = "blue"')
    need(stamp(live["Widget/first"]), "the Widget went round the webhook")
    need(all(item["metadata"].get("labels", {}).get("team") == "blue" for item in live.values()), "the renderer was lost")


def templated_crd(r: Release) -> None:
    """The CRD is a template, the webhook fails open, and Helm 3 sorts an Apple before the configuration."""
    op = r.operator(plural="apples")
    op[CONFIG]["webhooks"][0]["failurePolicy"] = "Ignore"
    r.write([*op.values(), crd(r.group, "Apple"), r.custom("first", "Apple")], crds=())
    need(stamp(r.deploy("--wait")["Apple/first"]), "the Apple went round the webhook")


def generated(r: Release) -> None:
    """Each render makes a new certificate and password, and one object exists only on install."""
    op = r.operator()
    op["Secret"]["data"] = {"tls.crt": "{{ b64enc $tls.Cert }}", "tls.key": "{{ b64enc $tls.Key }}", "word": "{{ b64enc $word }}"}
    op[CONFIG]["webhooks"][0]["clientConfig"]["caBundle"] = "{{ b64enc $ca.Cert }}"
    op["Deployment"]["spec"]["template"]["spec"]["containers"][0]["env"][0] = {
        "name": "STAMP",
        "valueFrom": {"secretKeyRef": {"name": "op-tls", "key": "word"}},
    }
    seed = thing("v1", "ConfigMap", "seed")
    r.write(
        [*op.values(), r.custom("first", word="{{ $word }}")],
        head=f'{{{{ $word := randAlpha 16 }}}}{{{{ $ca := genCA "ca" 9 }}}}'
        f'{{{{ $tls := genSignedCert "op" nil (list "op.{r.ns}.svc") 9 $ca }}}}\n',
        tail="{{ if .Release.IsInstall }}\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: seed}\n{{ end }}\n",
    )
    r.objects.append(seed)
    live = r.deploy("--wait")
    stored = base64.b64decode(live["Secret/op-tls"]["data"]["word"]).decode()
    need(stored == live["Widget/first"]["spec"]["word"] == stamp(live["Widget/first"]), "pod, Secret and Widget disagree")
    another = sh("kubectl", "create", "--raw", r.widgets, "-f", "-", stdin=json.dumps(r.custom("next")), check=False)
    need(not another.returncode, f"the webhook is broken: {another.stderr[-120:]}")


def hooks(r: Release) -> None:
    """The operator needs a pre-install hook's Secret. The post-install hook needs the Widget."""
    op = r.operator()
    r.write(
        [
            r.hook("pre-install", r.creation(op.pop("Secret"))),
            r.hook("post-install", f"assert api('{r.widgets}/first')"),
            r.hook("pre-upgrade"),
            r.hook("post-upgrade"),
            *op.values(),
            r.custom("first"),
        ]
    )
    need(stamp(r.deploy("--wait")["Widget/first"]), "the Widget went round the webhook")
    need((ran := r.hooks_run()) == ["post-install", "pre-install"], f"the install ran {ran}")
    r.deploy("--wait")
    need((ran := r.hooks_run()) == ["post-install", "post-upgrade", "pre-install", "pre-upgrade"], f"both ran {ran}")


def needs_object(r: Release) -> None:
    """An application is not Ready until the Widget exists, as if that were its database."""
    program = f"while not api('{r.widgets}/first'): time.sleep(2)\nhttp.server.HTTPServer(('', 8080), None).serve_forever()"
    app = deployment("app", python(program, readinessProbe={"tcpSocket": {"port": 8080}, "periodSeconds": 1}))
    r.write([*r.operator().values(), app, r.custom("first")])
    live = r.deploy("--wait")
    need(stamp(live["Widget/first"]), "the Widget went round the webhook")
    need(live["Deployment/app"]["status"].get("readyReplicas"), "--wait did not wait for the application")


def upgrade(r: Release) -> None:
    """One upgrade replaces the operator, changes a Widget and adds one. No revision is unsafe to roll back to."""
    r.write([*r.operator().values(), r.custom("first", size=1)])
    before = r.deploy("--wait")
    r.write([*r.operator(version="v2").values(), r.custom("first", size=2), r.custom("second")])
    after = r.deploy("--wait")
    need(
        all(after[name]["metadata"]["uid"] == item["metadata"]["uid"] for name, item in before.items()), "an object was replaced"
    )
    need(after["Widget/first"]["spec"]["size"] == 2, "the Widget did not change")
    stamps = stamp(after["Widget/first"], "UPDATE"), stamp(after["Widget/second"])
    need(stamps == ("v2", "v2"), f"the new operator did not admit both: {stamps}")
    for revision in json.loads(r.read("history", "all", "-o", "json")):
        need(
            "Widget/first" in r.manifest("--revision", revision["revision"]),
            f"a rollback to revision {revision['revision']} would delete the Widget",
        )


def atomic(r: Release) -> None:
    """The webhook denies one Widget. The user reads why, and the whole install is undone."""
    r.write([*r.operator().values(), r.custom("first"), r.custom("second", bad=True)])
    process = r.start("--atomic" if r.helm == "3" else "--rollback-on-failure")
    output = process.communicate()[0]
    need(process.returncode, "it succeeded")
    need("this one is no good" in output, f"another cause: ...{' '.join(output.split())[-200:]}")
    r.ends_clean()


def chain(r: Release) -> None:
    """The operator's Secret comes from a Voucher, which another operator of the release guards and acts on."""
    op, vouchers = r.operator(plural="apples"), f"/apis/{r.group}/v1/namespaces/{r.ns}/vouchers"
    issue = f"def issue():\n while not api('{vouchers}/tls'): time.sleep(1)\n {r.creation(op.pop('Secret'))}"
    issuer = r.operator("issuer", "vouchers", beside=issue + "threading.Thread(target=issue).start()\n")
    # One group cannot tell the two apart, and Helm 4 sorts an Apple before a Voucher.
    r.write(
        [r.custom("first", "Apple"), *op.values(), r.custom("tls", "Voucher", secretName="op-tls"), *issuer.values()],
        ("Apple", "Voucher"),
    )
    live = r.deploy("--wait")
    need(stamp(live["Apple/first"]) and stamp(live["Voucher/tls"]), "an object went round its webhook")
    need("postrender-filename" not in json.dumps(live), "Helm's own annotation is on a live object")


SCENARIOS: list[Callable[[Release], None]] = [own_renderer, templated_crd, generated, hooks, needs_object, upgrade, atomic, chain]


def main(scenarios: list[Callable[[Release], None]]) -> int:
    named = {scenario.__name__.replace("_", "-"): scenario for scenario in scenarios}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--helm", choices=["3", "4"], default="4")
    parser.add_argument("--only", type=lambda names: names.split(","))
    parser.add_argument("prefix", nargs="*")
    options = parser.parse_args()
    if unknown := set(options.only or []) - set(named):
        parser.error(f"no such scenario: {', '.join(sorted(unknown))}")
    load_images()
    with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor(4) as pool:

        def judge(name: str) -> bool:
            release = Release(name, options.helm, options.prefix or [f"helm{options.helm}"], Path(work))
            started, verdict = time.monotonic(), "right"
            try:
                named[name](release)
                need(not release.uninstall(), "the uninstall failed")
                release.ends_clean()
            except Wrong as wrong:
                verdict = f"WRONG  {wrong}"
            print(f"{name:14} {time.monotonic() - started:5.1f} s  {verdict}", flush=True)
            return verdict == "right"

        verdicts = list(pool.map(judge, options.only or named))
    print(f"{sum(verdicts)} of {len(verdicts)} right")
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main(SCENARIOS))
