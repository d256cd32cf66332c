#!/usr/bin/env python3
"""Take umbrellas of real operators through their whole life with `webhook-gate helm`, and try plain Helm beside it.

    cluster run whole_life.py --programs FOLDER [--helm 3|4] [--rounds 3] [--only metallb] BINARY

FOLDER holds the static programs metallb-controller and external-secrets, and their charts in charts/metallb and
charts/external-secrets. The second needs its CRDs among its templates, and only its `fake` provider.

After the first install, each round upgrades, uninstalls and installs again. The umbrellas take each step together.
Plain Helm tries the first install and the last uninstall. Its results are printed, and not judged.
"""

import argparse
import base64
import json
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from faults import load_image, sh
from flux import Wrong, expect
from operators import dry_run
from twin import RBAC, api, as_yaml, soon
from umbrella import thing

# Each step has a number of its own. It is in the pods and in the resources, so that an upgrade changes both.
STEP = "{{ .Values.global.step }}"

# The charts first ask after 10 or 20 s. That takes time, and hides an operator that is Ready too early.
READY_SOON = {"readinessProbe": {"initialDelaySeconds": 1, "periodSeconds": 1}}

# The cluster writes these by itself.
NOT_COUNTED = {"events", "events.events.k8s.io", "componentstatuses"}
NODES_LEASE = "Lease kube-node-lease/node"


@dataclass
class Umbrella:
    """`name` is that of the operator's chart, of the release and of its namespace."""

    name: str
    program: str
    values: dict
    resources: list[dict]
    pod_annotations: list[str]
    invalid: dict
    shows_step: Callable[[], str]

    def prepare(self, programs: Path, work: Path) -> None:
        load_image(f"lab.test/{self.name}:1", "/program", [], {"/program": programs / self.program})
        sh("kubectl", "create", "namespace", self.name)

        chart = work / self.name
        shutil.copytree(programs / "charts" / self.name, chart / "charts" / self.name)

        # Helm heeds the conditions of a subchart's own subcharts only where the umbrella declares it.
        dependency = {"name": self.name, "version": "*"}
        metadata = {"apiVersion": "v2", "name": "umbrella", "version": "1.0.0", "dependencies": [dependency]}
        (chart / "Chart.yaml").write_text(json.dumps(metadata))
        (chart / "values.yaml").write_text(json.dumps({self.name: self.values}))
        (chart / "templates").mkdir()
        (chart / "templates/own.yaml").write_text(as_yaml(*self.resources))

        rendered = sh("helm4", "template", chart, "--set=global.step=1").stdout
        expect("the chart's images", set(re.findall(r"^ +image: (.*)", rendered, re.MULTILINE)), {f"lab.test/{self.name}:1"})


def field(namespace: str, item: str, path: str) -> str:
    return sh("kubectl", "-n", namespace, "get", item, "-o", f"jsonpath={{{path}}}", check=False).stdout


def metallb() -> Umbrella:
    """No speaker runs, so nothing dials the peers. The one in the old version can be read only through the webhook."""

    def peer(version: str, address: str) -> dict:
        spec = {"myASN": 64500, "peerASN": 64501, "peerAddress": address, "holdTime": f"9{STEP}s"}
        return thing(f"metallb.io/{version}", "BGPPeer", version, spec=spec)

    def shows_step() -> str:
        times = {field("metallb", f"bgppeers.v1beta1.metallb.io/{name}", ".spec.holdTime") for name in ("v1beta1", "v1beta2")}
        # The webhook writes 91s as 1m31s.
        return ",".join({duration[-2:-1] for duration in times})

    # The controller reads its own pod and more, and the chart grants that only together with the speaker.
    rule = {"apiGroups": ["", "metallb.io"], "resources": ["*"], "verbs": ["get", "list", "watch"]}
    role = thing(f"{RBAC}/v1", "Role", "reader", rules=[rule])
    subject = {"kind": "ServiceAccount", "name": "metallb-controller", "namespace": "metallb"}
    binding = thing(f"{RBAC}/v1", "RoleBinding", "reader", roleRef={"kind": "Role", "name": "reader"}, subjects=[subject])

    invalid = thing("metallb.io/v1beta1", "IPAddressPool", "invalid", spec={"addresses": ["none"]})
    return Umbrella(
        name="metallb",
        program="metallb-controller",
        values={
            "controller": {"image": {"repository": "lab.test/metallb", "tag": "1"}, **READY_SOON},
            "speaker": {"enabled": False},
            "frrk8s": {"enabled": False},
        },
        resources=[role, binding, peer("v1beta1", "192.0.2.1"), peer("v1beta2", "192.0.2.2")],
        pod_annotations=["controller.podAnnotations"],
        invalid=invalid,
        shows_step=shows_step,
    )


def external_secrets() -> Umbrella:
    """The `fake` provider takes its values from the SecretStore itself."""
    api_version, image = "external-secrets.io/v1", {"image": {"repository": "lab.test/external-secrets", "tag": "1"}}
    provider = {"fake": {"data": [{"key": "step", "value": STEP}]}}
    wanted = {
        "refreshInterval": "2s",
        "secretStoreRef": {"name": "own"},
        "data": [{"secretKey": "step", "remoteRef": {"key": "step"}}],
    }

    return Umbrella(
        name="external-secrets",
        program="external-secrets",
        values={**image, "webhook": {**image, **READY_SOON}, "certController": {**image, **READY_SOON}},
        resources=[
            thing(api_version, "SecretStore", "own", spec={"provider": provider}),
            thing(api_version, "ExternalSecret", "own", spec=wanted),
        ],
        pod_annotations=["podAnnotations", "webhook.podAnnotations"],
        invalid=thing(api_version, "ExternalSecret", "invalid", spec={"secretStoreRef": {"name": "own"}}),
        shows_step=lambda: base64.b64decode(field("external-secrets", "secret/own", ".data.step")).decode(),
    )


def everything() -> set[str]:
    """Every object of the cluster. A kind that cannot be listed is an entry too."""
    kinds = set(sh("kubectl", "api-resources", "--verbs=list", "-o", "name", check=False).stdout.split()) - NOT_COUNTED
    line = 'jsonpath={range .items[*]}{.kind} {.metadata.namespace}/{.metadata.name}{"\\n"}{end}'
    listed = sh("kubectl", "get", ",".join(kinds), "--all-namespaces", "-o", line, check=False)

    errors = [error for error in listed.stderr.splitlines() if not error.startswith("Warning")]
    return {*listed.stdout.splitlines(), *errors} - {NODES_LEASE}


@dataclass
class Life:
    gate: Path
    helm: str
    work: Path
    step: int = 1

    def run(self, umbrella: Umbrella, verb: str, plain: bool = False) -> subprocess.CompletedProcess[str]:
        words: list[object] = [self.helm, verb, umbrella.name, "-n", umbrella.name, "--wait"]
        if verb != "uninstall":
            places = ["global", *(f"{umbrella.name}.{place}" for place in umbrella.pod_annotations)]
            words += [self.work / umbrella.name, *(f"--set-string={place}.step={self.step}" for place in places)]

        started = time.monotonic()
        command = [*words, "--timeout=20s"] if plain else [self.gate, "helm", "--helm", *words]
        done = sh(*command, check=False)

        error = " ".join(done.stderr.partition("Error: ")[2].split())[:300]
        who = self.helm if plain else f"webhook-gate with {self.helm}"
        print(f"{umbrella.name}, {who}, {verb}: exit {done.returncode} in {time.monotonic() - started:.0f} s {error}", flush=True)
        return done

    def succeed(self, umbrella: Umbrella, verb: str) -> None:
        done = self.run(umbrella, verb)
        expect(f"{umbrella.name}'s {verb} ({done.stderr[-3000:]})", done.returncode, 0)
        if verb == "uninstall":
            return

        denial = dry_run(umbrella.name, umbrella.invalid).stderr
        expect(f"the webhook denies an invalid object right after it ({denial})", "denied the request" in denial, True)
        soon(lambda: umbrella.shows_step() == str(self.step), 60)
        expect(f"the step that {umbrella.name}'s resources show", umbrella.shows_step(), str(self.step))


def hurry_the_kubelet(namespaces: list[str]) -> None:
    """Both operators write their certificate into a Secret that is mounted already.

    The kubelet takes up to 90 s to see that, unless the pod changes.
    """
    while True:
        time.sleep(4)
        for namespace in namespaces:
            pods = f"/api/v1/namespaces/{namespace}/pods"
            for pod in api(pods).get("items", []):
                change = {"metadata": {"annotations": {"lab.test/time": str(time.time())}}}
                api(f"{pods}/{pod['metadata']['name']}", change, "PATCH")


def left_since(before: set[str]) -> list[str]:
    """Pods and what the garbage collector removes get a moment. Neither chart keeps anything."""
    deadline = time.monotonic() + 20
    while (left := everything() - before) and time.monotonic() < deadline:
        time.sleep(2)
    return sorted(left)


def live(life: Life, umbrellas: list[Umbrella], rounds: int) -> None:
    def together(action: Callable[[Umbrella], object]) -> None:
        with ThreadPoolExecutor() as pool:
            list(pool.map(action, umbrellas))

    threading.Thread(target=hurry_the_kubelet, args=([umbrella.name for umbrella in umbrellas],), daemon=True).start()

    before = everything()
    together(lambda umbrella: life.run(umbrella, "install", plain=True))
    together(lambda umbrella: life.succeed(umbrella, "install"))

    for number in range(1, rounds + 1):
        life.step = life.step % 9 + 1
        together(lambda umbrella: life.succeed(umbrella, "upgrade"))
        together(lambda umbrella: life.succeed(umbrella, "uninstall"))
        expect("what is left", left_since(before), [])
        together(lambda umbrella: life.succeed(umbrella, "install"))
        print(f"round {number}: right", flush=True)

    together(lambda umbrella: life.run(umbrella, "uninstall", plain=True))
    print(f"plain {life.helm} has left: {', '.join(left_since(before)) or 'nothing'}")


def main() -> int:
    known = {umbrella.name: umbrella for umbrella in (metallb(), external_secrets())}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--programs", type=Path, required=True)
    parser.add_argument("--helm", choices=["3", "4"], default="4")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=known, action="append")
    parser.add_argument("gate", type=Path)
    options = parser.parse_args()

    umbrellas = [known[name] for name in options.only or known]
    with tempfile.TemporaryDirectory() as work:
        for umbrella in umbrellas:
            umbrella.prepare(options.programs.resolve(), Path(work))

        try:
            live(Life(options.gate.resolve(), f"helm{options.helm}", Path(work)), umbrellas, options.rounds)
        except Wrong as error:
            print(f"WRONG: {error}")
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
