#!/usr/bin/env python3
"""Install, upgrade and roll back under random mixes of faults, and count the wrong verdicts.

    cluster run soak.py [--runs 500] [--seed 1] [--only STORY] STATIC_BINARY

A run is one Helm command, judged by real admission requests as in faults.py. A story is three runs on
one release. The seed and the story's number decide its Helm, its probe, its cluster and its faults.
"""

import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import defaults
import rough
from faults import admission_works, certificates, load_image, load_images, post_renderer_flags, remove, sh
from rough import FOREVER, Done, Lab, Objects, Rough

IMAGE = "lab.test/gate:1"
STEPS = ("install", "upgrade", "rollback")
PASSING = {"listens late": "LISTEN_AFTER", "handles late": "HANDLE_AFTER", "answers an error": "ERROR_UNTIL"}
LASTING = ("wrong CA", "wrong name", "expired", "SHA-1", "never listens", "no handler", "always fails", "wants a certificate")
LASTING_ENV = {
    "never listens": {"LISTEN_AFTER": FOREVER},
    "no handler": {"HANDLE_AFTER": FOREVER},
    "always fails": {"ERROR_UNTIL": FOREVER},
    "wants a certificate": {"CLIENT_CERT": "1"},
}
# Nothing but the apiserver reaches pods on this port.
BLOCKED_PORT = 9446
CERTIFICATES = {"wrong name": "wrong-name", "expired": "expired", "SHA-1": "sha1"}
DISTURBANCES: dict[str, Callable[[Lab, str], bool]] = {"evicted": rough.evict, "deleted": rough.delete}
CLUSTERS: dict[str, Callable[[Lab], None]] = {
    "quota": rough.quota({"limits.cpu": "1500m", "limits.memory": "1Gi"}),
    "limit range": rough.limit_range(max={"cpu": "250m"}),
    "no proxy": defaults.proxy_is_denied,
    "user range": rough.pod_policy("object.spec.securityContext.runAsUser == 1000"),
}


@dataclass
class Revision:
    """One version of the chart."""

    number: int
    passing: dict[str, int]  # the seconds that each of these faults lasts
    lasting: str
    error_code: str

    @staticmethod
    def draw(number: int, chance: random.Random) -> "Revision":
        passing = {name: chance.randint(2, 9) for name in PASSING if chance.random() < 0.3}
        return Revision(number, passing, chance.choice(LASTING) if chance.random() < 0.15 else "", chance.choice(("500", "503")))

    def scenario(self, base: Rough) -> Rough:
        env = base.env | {PASSING[name]: str(seconds) for name, seconds in self.passing.items()}
        env |= {"REVISION": str(self.number), "ERROR_CODE": self.error_code, "WEAK": "1"}
        env |= LASTING_ENV.get(self.lasting, {})
        ca = "wrong" if self.lasting == "wrong CA" else "inline"
        return replace(base, env=env, ca=ca, cert=CERTIFICATES.get(self.lasting, "good"))


def verdict(lab: Lab, revision: Revision, done: Done) -> str:
    works = admission_works(lab.s)
    if revision.lasting and works:
        return "FAULT-NOT-INJECTED"
    if done.returncode == 0:
        return "right pass" if works else "FALSE-PASS"
    return "right failure" if revision.lasting else "FALSE-FAIL"


def run(lab: Lab, step: str, revision: Revision, disturbance: str) -> tuple[Done, bool]:
    """Runs Helm. Also returns whether the disturbance met a running pod of the gate."""
    # Helm 3 cannot be told of a failure, so it always waits until its timeout.
    timeout = "40s" if revision.lasting and lab.version == "3" else "150s"

    def helm() -> Done:
        return lab.helm("rollback", "op", revision.number, timeout=timeout) if step == "rollback" else lab.deploy(timeout=timeout)

    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(helm)
        pod = disturbance and rough.until(lambda: pending.done() or lab.gate_pod())
        has_met = isinstance(pod, str) and bool(pod) and DISTURBANCES[disturbance](lab, pod)
        return pending.result(), has_met


def story(seed: int, number: int, flags: dict[str, list[str]], work: Path) -> list[str]:
    chance = random.Random(f"{seed} {number}")
    helm, probe = chance.choice("34"), chance.choice(("script", "native"))
    cluster, is_guarded = chance.choice(("plain", "plain", *CLUSTERS)), chance.random() < 0.25
    replicas = 2 if chance.random() < 0.2 and not is_guarded else 1

    def edit(objects: Objects) -> None:
        figures = {"cpu": "200m", "memory": "64Mi"}
        workload = rough.container(objects, "StatefulSet" if replicas > 1 else "Deployment")
        workload["resources"] = {"requests": {**figures, "cpu": "10m"}, "limits": figures} if cluster != "plain" else {}
        if is_guarded:
            rough.guarding("deployments", "jobs")(objects)

    options = (f"--image={IMAGE}",) if probe == "native" else ()
    # A twin speaks for one pod. A second one that nothing else can reach is among the cases that cannot be decided.
    port = BLOCKED_PORT if chance.random() < 0.2 and replicas == 1 else 9443
    env = {"POST_ONLY": "1"} if chance.random() < 0.15 else {}
    base = Rough(f"soak-{seed}-{number}", edit=edit, replicas=replicas, gate=options, port=port, env=env)
    revisions = [Revision.draw(1, chance), Revision.draw(2, chance)]
    work.mkdir()
    sh("kubectl", "create", "namespace", base.ns)
    verdicts = []
    for step, revision in zip(STEPS, [*revisions, revisions[0]], strict=True):
        scenario = revision.scenario(base)
        lab = Lab(scenario, helm, flags[helm], work, certificates(scenario, work))
        if step == "install" and cluster in CLUSTERS:
            CLUSTERS[cluster](lab)
        disturbance = chance.choice(list(DISTURBANCES)) if chance.random() < 0.2 else ""
        started = time.monotonic()
        done, has_met = run(lab, step, revision, disturbance)
        seconds = time.monotonic() - started
        verdicts.append(verdict(lab, revision, done))
        oddities = [*["guarded"] * is_guarded, *["blocked"] * (port == BLOCKED_PORT), *["POST only"] * bool(env)]
        mix = [cluster, *oddities, *revision.passing, revision.lasting, disturbance * has_met]
        line = f"{number:3} Helm {helm} {probe:6} {step:8} {verdicts[-1]:18} {seconds:5.1f} s  {', '.join(filter(None, mix))}"
        print(line, *[rough.output(done)[-800:]] * (not verdicts[-1].startswith("right")), sep="\n", flush=True)
    sh(f"helm{helm}", "uninstall", "op", "-n", base.ns, check=False)
    remove(base)
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", type=int, metavar="STORY")
    parser.add_argument("--at-once", type=int, default=6)
    parser.add_argument("gate", type=Path)
    options = parser.parse_args()
    load_images()
    load_image(IMAGE, "/webhook-gate", [options.gate], {"/webhook-gate": options.gate})
    sh("iptables", "-I", "FORWARD", "-p", "tcp", "--dport", BLOCKED_PORT, "-j", "DROP")
    numbers = range(-(-options.runs // len(STEPS))) if options.only is None else [options.only]
    with tempfile.TemporaryDirectory() as plugins, tempfile.TemporaryDirectory() as work:
        flags = {helm: post_renderer_flags(helm, [str(options.gate), "--timeout=25s"], Path(plugins)) for helm in "34"}
        with ThreadPoolExecutor(options.at_once) as pool:
            stories = pool.map(lambda number: story(options.seed, number, flags, Path(work, str(number))), numbers)
            counts = Counter(verdict for verdicts in stories for verdict in verdicts)
    print(f"{counts.total()} runs: {', '.join(f'{count} {name}' for name, count in counts.most_common())}")
    return int(any(not name.startswith("right") for name in counts))


if __name__ == "__main__":
    sys.exit(main())
