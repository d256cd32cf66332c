#!/usr/bin/env python3
"""Judge the gate, and the plugin of docs/hosts, under Argo CD's own programs.

    cluster run argo.py --programs FOLDER [--only STORY] WEBHOOK_GATE

FOLDER holds the program argocd, which acts by the name that it is started under, its git-verify-wrapper.sh,
and its CRDs in argo-crds/. redis-server has to be on the PATH. The stories run side by side.
"""

import argparse
import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from faults import HERE, LAG, Scenario, admission_works, as_yaml, certificates, load_images, operator_objects, sh, write_chart
from flux import Wrong, apply, expect
from rough import until

HOME = "argocd"
REDIS_PORT = "6399"
REPO_SERVER_PORT = "8881"
WAVE = "argocd.argoproj.io/sync-wave"
CONFIG = "ValidatingWebhookConfiguration"


def thing(api_version: str, kind: str, name: str, namespace: str | None = HOME, **fields: object) -> dict:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, **fields}


@dataclass
class Argo:
    gate: Path
    work: Path
    running: list[subprocess.Popen[bytes]] = field(default_factory=list)

    def configure(self, programs: Path) -> None:
        sh("kubectl", "apply", "--server-side", "-f", programs / "argo-crds")
        sh("kubectl", "create", "namespace", HOME)
        settings = [
            thing("v1", "ConfigMap", "argocd-cm"),
            thing("v1", "Secret", "argocd-secret", stringData={"server.secretkey": "lab"}),
        ]
        for item in settings:
            item["metadata"]["labels"] = {"app.kubernetes.io/part-of": "argocd"}
        apply(as_yaml(settings))

        anywhere = {
            "sourceRepos": ["*"],
            "destinations": [{"server": "*", "namespace": "*"}],
            "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
        }
        project = json.dumps(thing("argoproj.io/v1alpha1", "AppProject", "default", spec=anywhere))
        until(lambda: not sh("kubectl", "apply", "-f", "-", stdin=project, check=False).returncode)

    def start(self, programs: Path) -> None:
        for folder in ("bin", "sockets", "plugin", "tmp"):
            (self.work / folder).mkdir()
        shutil.copy(HERE.parents[1] / "docs/hosts/argocd-plugin.yaml", self.work / "plugin/plugin.yaml")
        (self.work / "bin/webhook-gate").symlink_to(self.gate)
        variables = {
            **os.environ,
            "PATH": f"{self.work}/bin:{os.environ['PATH']}:{programs}",
            "HOME": str(self.work),
            "TMPDIR": str(self.work / "tmp"),
            "ARGOCD_FAKE_IN_CLUSTER": "true",
            "ARGOCD_GPG_ENABLED": "false",
            "ARGOCD_PLUGINSOCKFILEPATH": str(self.work / "sockets"),
            "ARGOCD_ASK_PASS_SOCK": str(self.work / "ask-pass"),
        }

        redis = f"--redis=127.0.0.1:{REDIS_PORT}"
        commands = [
            ["redis-server", "--bind", "127.0.0.1", "--port", REDIS_PORT, "--save", ""],
            ["argocd-cmp-server", f"--config-dir-path={self.work}/plugin"],
            ["argocd-repo-server", redis, "--address=127.0.0.1", f"--port={REPO_SERVER_PORT}", "--metrics-address=127.0.0.1"],
            ["argocd-application-controller", redis, f"--repo-server=127.0.0.1:{REPO_SERVER_PORT}", f"--namespace={HOME}"],
        ]
        with (self.work / "log").open("ab") as log:
            for command in commands:
                if command[0].startswith("argocd"):
                    (self.work / "bin" / command[0]).symlink_to(programs / "argocd")
                self.running.append(subprocess.Popen(command, env=variables, stdout=log, stderr=log))
                time.sleep(2)

    def repository(self, s: Scenario) -> Path:
        """A folder with the lab's operator in chart/. The operator's namespace exists."""
        root = self.work / s.ns
        root.mkdir()
        sh("kubectl", "create", "namespace", s.ns)
        write_chart(operator_objects(s, certificates(s, root), s.env).values(), root)
        return root

    def render(self, s: Scenario, *words: str) -> str:
        rendered = sh("helm4", "template", "op", self.work / s.ns / "chart", "-n", s.ns).stdout
        return sh(self.gate, *words, "-n", s.ns, stdin=rendered).stdout


def commit(root: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Start"]):
        sh("git", "-C", root, "-c", "user.name=lab", "-c", "user.email=lab@git.invalid", *words)


def application(s: Scenario, name: str, root: Path, path: str, wave: int = 0, **source: object) -> dict:
    spec = {
        "project": "default",
        "source": {"repoURL": f"file://{root}", "path": path, "targetRevision": "main", **source},
        "destination": {"server": "https://kubernetes.default.svc", "namespace": s.ns},
        "syncPolicy": {"automated": {"prune": True}},
    }
    item = thing("argoproj.io/v1alpha1", "Application", f"{s.ns}-{name}", spec=spec)
    item["metadata"]["annotations"] = {WAVE: str(wave)}
    return item


def status(s: Scenario, name: str) -> dict:
    done = sh("kubectl", "-n", HOME, "get", "application", f"{s.ns}-{name}", "-o", "json", check=False)
    return json.loads(done.stdout or "{}").get("status", {})


def await_status(s: Scenario, name: str, what: str, holds: Callable[[dict], object]) -> None:
    if not until(lambda: holds(status(s, name)), 150):
        raise Wrong(f"{name} is not {what}: {json.dumps(status(s, name))[:1500]}")


def is_up(state: dict) -> bool:
    return (state.get("sync", {}).get("status"), state.get("health", {}).get("status")) == ("Synced", "Healthy")


def operation(state: dict) -> dict:
    return state.get("operationState", {})


NAMED = """apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-settings}
data: {values: {{ toJson .Values | quote }}}
"""


def move(argo: Argo) -> str:
    """An Application with a release name and inline values moves to the plugin."""
    s = Scenario("move")
    root = argo.repository(s)
    commit(root, {"chart/templates/named.yaml": NAMED, "shared/one.yaml": "a: file\nb: file\n", "chart/note.txt": "text"})
    as_helm = {
        "releaseName": "other",
        "valueFiles": ["../shared/*.yaml"],
        "valuesObject": {"b": "inline", "c": "inline"},
        "parameters": [{"name": "c", "value": "x,$ARGOCD_APP_NAME"}, {"name": "d", "value": "1", "forceString": True}],
        "fileParameters": [{"name": "e", "path": "note.txt"}],
    }
    as_plugin = [
        {"name": "releaseName", "string": "other"},
        {"name": "valueFiles", "array": ["../shared/*.yaml"]},
        {"name": "values", "string": "b: inline\nc: inline\n"},
        {"name": "parameters", "array": ["c=x,$ARGOCD_APP_NAME"]},
        {"name": "stringParameters", "array": ["d=1"]},
        {"name": "fileParameters", "array": ["e=note.txt"]},
    ]

    def own_objects() -> dict[str, object]:
        kinds = "configmaps,secrets,services,deployments"
        found = json.loads(sh("kubectl", "-n", s.ns, "get", kinds, "-l", "!webhook-gate/gate", "-o", "json").stdout)["items"]
        return {item["metadata"]["uid"]: (item["metadata"]["name"], item.get("spec"), item.get("data")) for item in found}

    apply(json.dumps(application(s, "op", root, "chart", helm=as_helm)))
    await_status(s, "op", "up", is_up)
    before, count = own_objects(), len(status(s, "op")["resources"])
    expect("the release name is in use", "other-settings" in json.dumps(before), True)

    apply(json.dumps(application(s, "op", root, "chart", plugin={"name": "helm-webhook-gate", "parameters": as_plugin})))
    await_status(s, "op", "up with a gate", lambda state: is_up(state) and len(state["resources"]) > count)
    expect("the chart's own objects", own_objects(), before)
    added = [item["name"] for item in status(s, "op")["resources"] if item["name"].startswith("webhook-gate-")]
    expect("the objects that are not the gate's", len(status(s, "op")["resources"]) - len(added), count)
    return f"its {count} objects are unchanged, and the gate has {len(added)}"


def start_family(argo: Argo, s: Scenario, has_gate: bool) -> None:
    """A parent creates the operator's Application, and then that of an object which its webhook denies."""
    root = argo.repository(s)
    bad = thing("v1", "ConfigMap", "bad", s.ns)
    bad["metadata"]["labels"] = {"for": s.ns}
    children = [application(s, "op", root, "chart"), application(s, "app", root, "app", wave=2)]
    files = {"app/bad.yaml": as_yaml([bad]), "parent/children.yaml": as_yaml(children)}
    if has_gate:
        files["parent/gate.yaml"] = argo.render(s, "template", "--standalone", "--sync-wave=1", f"--timeout={LAG + 15}s")
    commit(root, files)
    apply(json.dumps(application(s, "parent", root, "parent")))


def fail_open(objects: dict[str, dict]) -> None:
    objects[CONFIG]["webhooks"][0]["failurePolicy"] = "Ignore"


SLOW_POLICY = {"LISTEN_AFTER": str(LAG + 10), "DENY_AFTER": "0"}


def parent(argo: Argo) -> str:
    s = Scenario("parent", env=SLOW_POLICY, edit=fail_open)
    start_family(argo, s, has_gate=True)
    await_status(s, "app", "denied", lambda state: "denied the request" in json.dumps(operation(state)))
    expect("the bad object", sh("kubectl", "-n", s.ns, "get", "configmap/bad", check=False).returncode, 1)
    await_status(s, "parent", "done", lambda state: operation(state).get("phase") == "Succeeded")
    expect("the parent's retries", operation(status(s, "parent")).get("retryCount", 0), 0)
    left = ["kubectl", "-n", s.ns, "get", "jobs,serviceaccounts,configmaps,rolebindings", "-l", "webhook-gate/gate", "-o", "name"]
    expect("the gate is gone", until(lambda: not sh(*left).stdout), True)
    return "the webhook has judged the consumer's first attempt"


def no_gate(argo: Argo) -> str:
    s = Scenario("no-gate", env=SLOW_POLICY, edit=fail_open)
    start_family(argo, s, has_gate=False)
    await_status(s, "app", "up", is_up)
    return "without a gate, the bad object gets in"


def tree(s: Scenario, name: str) -> str:
    """The Application's resource tree, which Argo CD's web page and its command show."""
    redis = ["redis-cli", "-p", REDIS_PORT, "--raw"]
    key = sh(*redis, "keys", f"app|resources-tree|*{s.ns}-{name}|*").stdout.strip()
    packed = subprocess.run([*redis, "get", key], capture_output=True, check=True).stdout[:-1]
    return gzip.decompress(packed).decode() if packed else ""


def broken(argo: Argo) -> str:
    s = Scenario("broken", cert="expired", edit=fail_open)
    start_family(argo, s, has_gate=True)
    expect("the cause in the Application's tree", until(lambda: "has expired" in tree(s, "parent"), 150), True)
    await_status(s, "parent", "failed", lambda state: operation(state).get("retryCount"))
    expect("the consumer", status(s, "app"), {})
    return "the parent's sync fails, and its tree has the cause"


def start_refused(argo: Argo, s: Scenario, *flags: str) -> None:
    """Another's webhook refuses the Secret that the operator's pod needs, but only at the first attempt."""
    root = argo.repository(s)
    commit(root, {"op/all.yaml": argo.render(s, "--host=argocd", *flags)})
    dead = {
        "name": "dead.lab.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"name": "absent", "namespace": s.ns}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": s.ns}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}],
    }
    apply(json.dumps(thing("admissionregistration.k8s.io/v1", CONFIG, f"{s.ns}-dead", None, webhooks=[dead])))
    apply(json.dumps(application(s, "op", root, "op")))
    await_status(s, "op", "refused", lambda state: "failed calling webhook" in json.dumps(operation(state)))
    sh("kubectl", "delete", CONFIG, f"{s.ns}-dead")


def retry(argo: Argo) -> str:
    s = Scenario("retry")
    start_refused(argo, s)
    started = time.monotonic()
    await_status(s, "op", "synced", lambda state: operation(state).get("phase") == "Succeeded")
    seconds = time.monotonic() - started
    await_status(s, "op", "up", is_up)
    expect("admission works", admission_works(s), True)
    return f"with the default gate, the retry succeeds after {seconds:.0f} s"


def hang(argo: Argo) -> str:
    s = Scenario("hang")
    start_refused(argo, s, "--delivery=hook")
    expect("a retry", until(lambda: operation(status(s, "op")).get("retryCount"), 60), None)
    return "with a PostSync hook, there is no retry in 60 s"


def post_hook(argo: Argo) -> str:
    s = Scenario("post-hook", ca="post-install-hook")
    root = argo.repository(s)
    commit(root, {})
    apply(json.dumps(application(s, "op", root, "chart", plugin={"name": "helm-webhook-gate"})))
    await_status(s, "op", "synced", lambda state: operation(state).get("phase") == "Succeeded")
    expect("admission works", admission_works(s), True)
    results = operation(status(s, "op"))["syncResult"]["resources"]
    jobs = [item["syncPhase"] for item in results if item["kind"] == "Job" and item["name"].startswith("webhook-gate")]
    expect("the gate's phase", jobs, ["PostSync"])
    return "a PostSync gate follows the hook that writes the caBundle"


STORIES = {story.__name__: story for story in (move, parent, no_gate, broken, retry, hang, post_hook)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--programs", type=Path, required=True)
    parser.add_argument("--only", choices=STORIES, action="append")
    parser.add_argument("gate", type=Path)
    options = parser.parse_args()
    load_images()

    with tempfile.TemporaryDirectory() as work:
        argo = Argo(options.gate.resolve(), Path(work))

        def judge(name: str) -> bool:
            try:
                print(f"{name}: right: {STORIES[name](argo)}", flush=True)
            except Wrong as error:
                print(f"{name}: WRONG: {error}", flush=True)
                return False
            return True

        try:
            argo.configure(options.programs)
            argo.start(options.programs.resolve())
            if any(process.poll() is not None for process in argo.running):
                sys.exit((argo.work / "log").read_text()[-3000:])
            with ThreadPoolExecutor(len(STORIES)) as pool:
                return int(not all(list(pool.map(judge, options.only or STORIES))))
        finally:
            for process in argo.running:
                process.kill()
                process.wait()


if __name__ == "__main__":
    sys.exit(main())
