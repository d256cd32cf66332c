#!/usr/bin/env python3
"""Judge a post-renderer on a rough cluster: evictions, quotas, policies, neighbours and odd webhooks.

    cluster run rough.py [--helm 3|4] [--only a,b] [--image NAME=BINARY] -- POST_RENDERER ARG...

The truth is that of faults.py: real admission requests, and Helm's exit status. There is one more
wrong verdict, HARM: the gate is in the way of something that works without it, or stays behind.
With no post-renderer, no scenario may end in FALSE-FAIL or HARM.
"""

import copy
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from faults import HELM_TIMEOUT, SLOW, Scenario, admission_works, certificates, main, operator_objects, remove, sh, write_chart

CONFIG = "ValidatingWebhookConfiguration"
ADMISSION = "admissionregistration.k8s.io/v1"
FOREVER = "86400"
Objects = dict[str, dict]
Done = subprocess.CompletedProcess[str]


class Wrong(Exception):
    """Ends a scenario with a wrong verdict: its name, then what was seen."""


def until(condition: Callable[[], object], seconds: int = 60) -> object:
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(1)
    return result


def output(done: Done) -> str:
    return done.stdout + done.stderr


def must(done: Done, verdict: str = "FALSE-FAIL") -> None:
    if done.returncode:
        raise Wrong(verdict, output(done))


@dataclass
class Lab:
    """One scenario's namespace, and the release `op` in it."""

    s: "Rough"
    version: str
    flags: list[str]
    work: Path
    pki: dict[str, str]

    def kubectl(self, *words: object, stdin: object = None) -> Done:
        return sh("kubectl", "-n", self.s.ns, *words, stdin=json.dumps(stdin) if stdin else "", check=False)

    def helm(self, *step: object, wait: bool = True, timeout: str = HELM_TIMEOUT) -> Done:
        return sh(f"helm{self.version}", *step, "-n", self.s.ns, "--timeout", timeout, *["--wait"] * wait, check=False)

    def gated(self, *options: str) -> list[str]:
        return self.flags and [*self.flags, *(f"--post-renderer-args={word}" for word in (*self.s.gate, *options))]

    def chart(self, env: dict[str, str] | None = None) -> Path:
        return write_chart(operator_objects(self.s, self.pki, self.s.env if env is None else env).values(), self.work)

    def deploy(self, env: dict[str, str] | None = None, *more: str, **how: Any) -> Done:
        return self.helm("upgrade", "--install", "op", self.chart(env), *self.gated(), *more, **how)

    def gate_pod(self) -> str:
        """The name of a running pod that is not the chart's."""
        found = self.kubectl("get", "pods", "-l", "app!=op", "--field-selector=status.phase=Running", "-o", "name")
        return found.stdout.partition("\n")[0].removeprefix("pod/")

    def judge(self, done: Done) -> str:
        s, broken = self.s, not admission_works(self.s, self.s.requests)
        if s.cause and not broken:
            return "FAULT-NOT-INJECTED"
        if done.returncode == 0:
            return "FALSE-PASS" if broken else "right"
        if s.excuse and re.search(s.excuse, output(done)):
            return "right"
        if not s.cause:
            raise Wrong("FALSE-FAIL", output(done))
        said = output(done)
        if self.version == "3":  # it prints no log, so the user asks for the sentinel's
            said += "".join(self.kubectl("logs", "-l", "app!=op", "--tail=20", *more).stdout for more in (["--previous"], []))
        if not re.search(s.cause, said):
            raise Wrong("right, unexplained", said)
        return "right"


# Stories: what happens to the release. Each returns its verdict.


def install(lab: Lab) -> str:
    return lab.judge(lab.deploy())


def disturbed(disturb: Callable[[Lab, str], bool]) -> Callable[[Lab], str]:
    """Install, and call `disturb` with the gate's pod once that runs."""

    def story(lab: Lab) -> str:
        with ThreadPoolExecutor(1) as pool:
            helm = pool.submit(install, lab)
            pod = until(lambda: helm.done() or lab.gate_pod())
            missed = not isinstance(pod, str) or not disturb(lab, pod)
        return "FAULT-NOT-INJECTED" if missed and helm.result() == "right" else helm.result()

    return story


def evict(lab: Lab, pod: str) -> bool:
    """What a drain or an autoscaler does."""
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    path = f"/api/v1/namespaces/{lab.s.ns}/pods/{pod}/eviction"
    return not lab.kubectl("create", "--raw", path, "-f", "-", stdin=eviction).returncode


def delete(lab: Lab, pod: str) -> bool:
    return not lab.kubectl("delete", "pod", pod).returncode


def gate_sees_fault(lab: Lab, pod: str) -> None:
    """Under Helm 4 the log has no progress. The file that the kubelet's probe prints always has it."""
    reads = (["sh", "-c", "cat /dev/shm/progress"], ["/webhook-gate", "probe", "--has-passed"])
    until(lambda: any(re.search(lab.s.cause, lab.kubectl("exec", pod, "--", *read).stdout) for read in reads), 25)


def restart_webhook(lab: Lab, pod: str) -> bool:
    gate_sees_fault(lab, pod)
    return not lab.kubectl("delete", "pods", "-l", "app=op").returncode


def break_by_upgrade(lab: Lab) -> None:
    """Revision 1 works. The pod of revision 2 never listens."""
    must(lab.deploy({}))
    until(lambda: admission_works(lab.s))
    lab.deploy({"LISTEN_AFTER": FOREVER}, "--no-hooks", wait=False)
    if not until(lambda: not admission_works(lab.s, 1)):
        raise Wrong("FAULT-NOT-INJECTED", "the second revision works")


def mend_by_upgrade(lab: Lab) -> str:
    break_by_upgrade(lab)
    return install(lab)


def mend_by_rollback(lab: Lab) -> str:
    break_by_upgrade(lab)
    return lab.judge(lab.helm("rollback", "op", 1))


def upgrade(lab: Lab) -> str:
    must(lab.deploy({}))
    return install(lab)


def leftovers(lab: Lab) -> list[str]:
    inside = lab.kubectl("get", "serviceaccounts,roles,rolebindings,jobs,deployments,statefulsets,replicasets,pods", "-o", "name")
    outside = json.loads(
        lab.kubectl("get", "clusterroles,clusterrolebindings,validatingwebhookconfigurations", "-o", "json").stdout
    )
    return [
        *(name for name in inside.stdout.split() if name != "serviceaccount/default"),
        *(f"{item['kind']}/{item['metadata']['name']}" for item in outside["items"] if lab.s.ns in json.dumps(item)),
    ]


def uninstall(lab: Lab) -> str:
    """However the install ends, an uninstall works and leaves nothing."""
    lab.deploy()
    must(lab.helm("uninstall", "op"), "HARM")
    if not until(lambda: not leftovers(lab), 20):
        raise Wrong("HARM", f"left behind: {' '.join(leftovers(lab))}")
    return "right"


def drain(lab: Lab) -> str:
    must(lab.deploy())
    lab.kubectl("label", "pods", "--all", f"drain={lab.s.ns}")
    must(lab.kubectl("drain", "node", "--dry-run=server", "--ignore-daemonsets", f"--pod-selector=drain={lab.s.ns}"), "HARM")
    return "right"


def consumer(lab: Lab, name: str, **how: Any) -> Done:
    """Install a release that has no webhook, and waits for that of `op`."""
    chart = lab.work / name
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text(f"apiVersion: v2\nname: {name}\nversion: 0.1.0\n")
    (chart / "templates/all.yaml").write_text(f"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n")
    return lab.helm("install", name, chart, *lab.gated(f"--service={lab.s.ns}/op-webhook:443"), **how)


def neighbour(lab: Lab) -> str:
    must(lab.deploy())
    return lab.judge(consumer(lab, "shop"))


def with_defaults(lab: Lab) -> str:
    """The gate's default limit and Helm's. Helm 4 needs no --wait."""
    lab.flags = re.sub(r"\n.*=--timeout[=\n].*", "", "\n".join(lab.flags)).splitlines()
    return lab.judge(lab.deploy(wait=lab.version == "3", timeout="5m"))


def enforced(story: Callable[[Lab], str]) -> Callable[[Lab], str]:
    """Play `story` beside a stand-in for AKS's admissions enforcer, which keeps every webhook
    out of system namespaces unless its configuration opts out."""
    rule = {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]}

    def enforce(lab: Lab, name: str) -> None:
        config = json.loads(lab.kubectl("get", CONFIG, name, "-o", "json").stdout or "{}")
        marks = [config.get("metadata", {}).get(key, {}) for key in ("labels", "annotations")]
        if config and not any(mark.get("admissions.enforcer/disabled") == "true" for mark in marks):
            for webhook in config["webhooks"]:
                rules = webhook["namespaceSelector"].setdefault("matchExpressions", [])
                rules += [rule] * (rule not in rules)
            lab.kubectl("replace", "--field-manager=admissionsenforcer", "-f", "-", stdin=config)

    def follow(lab: Lab, events: Iterable[str]) -> None:
        for event in events:
            if event.startswith(f"{lab.s.ns} "):
                enforce(lab, event.split()[1])

    def played(lab: Lab) -> str:
        line = 'jsonpath={.webhooks[0].clientConfig.service.namespace} {.metadata.name}{"\\n"}'
        watch = subprocess.Popen(["kubectl", "get", CONFIG, "--watch", "-o", line], stdout=subprocess.PIPE, text=True)
        with watch, ThreadPoolExecutor(1) as pool:
            pool.submit(follow, lab, watch.stdout or [])
            try:
                return story(lab)
            finally:
                watch.terminate()

    return played


def second_pair(lab: Lab) -> str:
    """The Secret also holds the pair `stale`: the right name, from a CA that the caBundle lacks."""
    (lab.work / "stale").mkdir()
    stale, edit = certificates(lab.s, lab.work / "stale"), lab.s.edit

    def add(objects: Objects) -> None:
        objects["StatefulSet"]["spec"]["podManagementPolicy"] = "Parallel"
        objects["Secret"]["data"].update({"stale.crt": stale["tls.crt"], "stale.key": stale["tls.key"]})
        if edit:
            edit(objects)

    lab.s = replace(lab.s, edit=add)
    return install(lab)


def wait_for(lab: Lab, *targets: object) -> str:
    """`wait --strict` in Helm's place."""
    program = sys.argv[sys.argv.index("--") + 1] if lab.flags else "true"
    return lab.judge(sh(program, "wait", "--strict", "--timeout=15s", *targets, check=False))


def scaled_away(lab: Lab) -> str:
    must(lab.helm("install", "op", lab.chart()))
    lab.kubectl("scale", "deployment/op", "--replicas=0")
    lab.kubectl("wait", "pods", "--all", "--for=delete")
    return wait_for(lab, f"--service={lab.s.ns}/op-webhook:443")


# Edits of the chart.


def container(objects: Objects, key: str = "Deployment") -> dict:
    return objects[key]["spec"]["template"]["spec"]["containers"][0]


def sized(objects: Objects) -> None:
    figures = {"cpu": "200m", "memory": "64Mi"}
    container(objects)["resources"] = {"requests": figures, "limits": figures}


def probed(objects: Objects) -> None:
    check = {"tcpSocket": {"port": 9443}, "periodSeconds": 2}
    container(objects).update(readinessProbe=check, livenessProbe={**check, "initialDelaySeconds": 600})


def guarding(*resources: str) -> Callable[[Objects], None]:
    """A policy engine: it fails closed on the namespace's workloads, and exempts its own by a label."""

    def edit(objects: Objects) -> None:
        config = objects[CONFIG]
        objects["Deployment"]["metadata"]["labels"] = {"lab.test/exempt": "yes"}
        config["webhooks"].append(
            {
                **config["webhooks"][0],
                "name": "workloads.lab.test",
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": config["metadata"]["name"]}},
                "objectSelector": {"matchExpressions": [{"key": "lab.test/exempt", "operator": "DoesNotExist"}]},
                "rules": [
                    {
                        "apiGroups": ["apps", "batch"],
                        "apiVersions": ["v1"],
                        "resources": list(resources),
                        "operations": ["CREATE", "UPDATE", "DELETE"],
                    }
                ],
            }
        )

    return edit


def guarding_all(exempt_by_label: bool) -> Callable[[Objects], None]:
    """A policy engine that fails closed on more kinds, or that offers no label as a way out."""

    def edit(objects: Objects) -> None:
        guarding("*" if exempt_by_label else "deployments")(objects)
        webhook = objects[CONFIG]["webhooks"][-1]
        if exempt_by_label:
            resources = ["deployments", "statefulsets", "jobs", "serviceaccounts", "roles", "rolebindings", "networkpolicies"]
            webhook["rules"][0].update(apiGroups=["*"], resources=resources)
        else:
            # The operator escapes its own rule by being another kind, and offers no label.
            del webhook["objectSelector"]
            objects["Deployment"]["kind"] = "DaemonSet"
            del objects["Deployment"]["spec"]["replicas"]

    return edit


def opts_out(objects: Objects) -> None:
    objects[CONFIG]["metadata"]["annotations"]["admissions.enforcer/disabled"] = "true"


def headless(objects: Objects) -> None:
    objects["Service"]["spec"]["clusterIP"] = "None"


def a_stranger(objects: Objects) -> None:
    """Five pods serve, from a bare ReplicaSet as Argo Rollouts makes one. A sixth has their label and serves nothing."""
    objects["ReplicaSet"] = {**copy.deepcopy(objects["Deployment"]), "kind": "ReplicaSet"}
    objects["ReplicaSet"]["spec"]["replicas"] = 5
    for kind, part in (("ReplicaSet", "webhook"), ("Deployment", "ui")):
        spec = objects[kind]["spec"]
        spec["selector"]["matchLabels"] = spec["template"]["metadata"]["labels"] = {"app": "op", "part": part}
    container(objects)["image"] = "lab.test/pause:1"


# What the cluster holds before the release.


def quota(hard: dict[str, str]) -> Callable[[Lab], None]:
    item = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "budget"}, "spec": {"hard": hard}}
    return lambda lab: must(lab.kubectl("create", "-f", "-", stdin=item), "FAULT-NOT-INJECTED")


def limit_range(**limits: dict[str, str]) -> Callable[[Lab], None]:
    item = {
        "apiVersion": "v1",
        "kind": "LimitRange",
        "metadata": {"name": "sizes"},
        "spec": {"limits": [{"type": "Container", **limits}]},
    }
    return lambda lab: must(lab.kubectl("create", "-f", "-", stdin=item), "FAULT-NOT-INJECTED")


def pod_policy(expression: str) -> Callable[[Lab], None]:
    def create(lab: Lab) -> None:
        name = f"house-rules-{lab.s.ns}"
        match = {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": lab.s.ns}},
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        }
        for kind, spec in (
            ("", {"matchConstraints": match, "validations": [{"expression": expression}]}),
            ("Binding", {"policyName": name, "validationActions": ["Deny"]}),
        ):
            item = {"apiVersion": ADMISSION, "kind": f"ValidatingAdmissionPolicy{kind}", "metadata": {"name": name}, "spec": spec}
            must(lab.kubectl("create", "-f", "-", stdin=item), "FAULT-NOT-INJECTED")
        time.sleep(3)  # the apiserver reloads its policies every second

    return create


def system_namespace(lab: Lab) -> None:
    """As kube-system is on AKS."""
    lab.kubectl("label", "namespace", lab.s.ns, "kubernetes.azure.com/managedby=aks")


@dataclass
class Rough(Scenario):
    story: Callable[[Lab], str] = field(default=install)
    given: Callable[[Lab], None] | None = None
    gate: tuple[str, ...] = ()  # more options for the post-renderer
    excuse: str = ""  # the cluster refuses the gate's pod: a failure that names this pattern is right too
    requests: int = 0  # how many requests the truth takes, where only some of them fail


# However short the lab's faults are set, the gate's pod has to run for long enough to be disturbed.
SLOW_ENOUGH = {**SLOW, "LISTEN_AFTER": "28"}
DEPLOYMENTS = guarding("deployments")
SCENARIOS = [
    # The release is healthy, or is being mended. The gate must do no harm.
    Rough("slow-rollout", env={"LISTEN_AFTER": "140"}, edit=probed, story=with_defaults),
    Rough("evicted", env=SLOW_ENOUGH, story=disturbed(evict)),
    Rough("quota", given=quota({"limits.cpu": "600m"}), edit=sized, excuse="exceeded quota"),
    Rough("limit-range", given=limit_range(max={"cpu": "250m"}), edit=sized, excuse="maximum cpu"),
    Rough(
        "pod-policy",
        edit=probed,
        gate=("--warn-only",),
        excuse="house-rules",
        given=pod_policy("object.spec.containers.all(c, has(c.readinessProbe) && has(c.livenessProbe))"),
    ),
    Rough("guard-upgrade", edit=DEPLOYMENTS, story=mend_by_upgrade),
    Rough("guard-rollback", edit=DEPLOYMENTS, story=mend_by_rollback),
    Rough("guard-uninstall", edit=DEPLOYMENTS, story=uninstall),
    Rough("guard-all", edit=guarding_all(exempt_by_label=True), story=mend_by_upgrade),
    Rough("guard-no-label", edit=guarding_all(exempt_by_label=False), story=mend_by_upgrade),
    Rough("deleted", env=SLOW_ENOUGH, story=disturbed(delete)),
    Rough("drain", story=drain),
    Rough("neighbour", story=neighbour),
    Rough("no-jobs", given=quota({"count/jobs.batch": "0"}), story=uninstall),
    Rough("enforcer", env=SLOW, given=system_namespace, edit=opts_out, gate=("--strict",), story=enforced(install)),
    Rough("enforcer-upgrade", env=SLOW, given=system_namespace, edit=opts_out, gate=("--strict",), story=enforced(upgrade)),
    # The webhook is broken. The gate must not pass.
    Rough("ca-and-restart", cause="caBundle", ca="wrong", env={"LISTEN_AFTER": "8"}, story=disturbed(restart_webhook)),
    Rough(
        "stale-replica", cause="caBundle", env={"PAIR": "stale", "ONLY_POD": "op-3"}, replicas=5, requests=40, story=second_pair
    ),
    Rough("sha1", cause=r"(?i)sha-?1|too weak", cert="sha1", env={"WEAK": "1"}),
    Rough("wide-selector", cause="refused|not listen", edit=a_stranger, requests=40),
    # The apiserver can dial a headless Service only after `cluster up --enable-aggregator-routing`: try that too.
    Rough("headless", cause="caBundle|None|headless", ca="wrong", edit=headless),
    Rough("always-500", cause=r"\b500\b", env={"ERROR_CODE": "500", "ERROR_UNTIL": FOREVER}, gate=("--strict",)),
    Rough("wait-for-none", cause="zero|no (ready )?endpoint", story=scaled_away),
]


def play(s: Rough, helm: str, flags: list[str], _waits: list[str], work: Path) -> tuple[str, float]:
    work.mkdir()
    lab = Lab(s, helm, flags, work, certificates(s, work))
    sh("kubectl", "create", "namespace", s.ns)
    sh("kubectl", "label", "namespace", s.ns, "pod-security.kubernetes.io/enforce=restricted")
    started = time.monotonic()
    try:
        if s.given:
            s.given(lab)
        verdict = s.story(lab)
    except Wrong as wrong:
        verdict, seen = wrong.args
        print(f"{s.name}: {seen.strip()[-600:]}", file=sys.stderr)
    seconds = time.monotonic() - started
    remove(s)
    return verdict, seconds


if __name__ == "__main__":
    sys.exit(main(SCENARIOS, play, __doc__))
