#!/usr/bin/env python3
"""Webhooks that a post-renderer cannot see, and charts that only look as if they had one.

    cluster run late.py [--helm 3|4] [--only a,b] [--image NAME=BINARY] [-- POST_RENDERER ARG...]

Every release here is healthy, so Helm has to succeed. Where there is a webhook, it must be
registered and working the moment Helm returns. Give the gate a timeout of 50s.
"""

import base64
import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import faults
from faults import HELM_TIMEOUT, LAG, admission_works, certificates, operator_objects, sh, write_chart

PYTHON = str(Path("/usr/bin/python3").resolve())
RBAC = "rbac.authorization.k8s.io"
NEVER = "9999"
QUICK = 22  # seconds: under the gate's timeout, and far above a healthy gate

# The first lines of every program that runs in a pod.
PRELUDE = """
import base64, http.server, json, os, ssl, threading, time, urllib.error, urllib.request
env = os.environ.get
def api(path, body=None, method=None, kind="application/json"):
    home = "/var/run/secrets/kubernetes.io/serviceaccount/"
    request = urllib.request.Request("https://" + env("KUBERNETES_SERVICE_HOST") + path, method=method,
        data=body and json.dumps(body).encode(),
        headers={"Authorization": "Bearer " + open(home + "token").read(), "Content-Type": kind})
    try:
        return json.load(urllib.request.urlopen(request, context=ssl.create_default_context(cafile=home + "ca.crt")))
    except urllib.error.HTTPError as error:
        print(error.read())
"""

# Like webhook.py, but it also converts, denies what is marked bad, and on /mutate stamps each object with STAMP.
SERVE = """
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        review = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        request = review.pop("request", {})
        answer = review["response"] = {"uid": request.get("uid", "")}
        if "objects" in request:
            answer["convertedObjects"] = [dict(o, apiVersion=request["desiredAPIVersion"]) for o in request["objects"]]
            answer["result"] = {"status": "Success"}
        elif not request or request["object"].get("spec", {}).get("bad"):
            answer.update(allowed=False, status={"message": "this one is no good"})
        else:
            answer["allowed"] = True
            if self.path.startswith("/mutate"):
                notes = dict(request["object"]["metadata"].get("annotations", {}), **{request["operation"]: env("STAMP")})
                patch = json.dumps([{"op": "add", "path": "/metadata/annotations", "value": notes}])
                answer.update(patchType="JSONPatch", patch=base64.b64encode(patch.encode()).decode())
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(json.dumps(review))))
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())
    do_POST = do_GET
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("/tls/tls.crt", "/tls/tls.key")
time.sleep(float(env("LISTEN_AFTER", 0)))
server = http.server.ThreadingHTTPServer(("", 9443), Handler)
server.handle_error = lambda *_: None
server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.serve_forever()
"""

REGISTER = """
config = json.loads(base64.b64decode(env("PAYLOAD")))
where = "/apis/" + config["apiVersion"] + "/" + config["kind"].lower() + "s"
threading.Timer(float(env("REGISTER_AFTER")), api, [where, config]).start()
"""


def rule(group: str, resources: list[str], *verbs: str, **more: object) -> dict:
    return {"apiGroups": [group], "resources": resources, "verbs": list(verbs), **more}


def configs(*verbs: str, **more: object) -> dict:
    kinds = ["validatingwebhookconfigurations", "mutatingwebhookconfigurations"]
    return rule("admissionregistration.k8s.io", kinds, *verbs, **more)


def crd(group: str, kind: str, versions: tuple[str, ...] = ("v1",), **spec: object) -> dict:
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.lower()}s.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            **spec,
            "versions": [{"name": v, "served": True, "storage": v == "v1", "schema": schema} for v in versions],
        },
    }


@dataclass
class Scenario(faults.Scenario):
    rights: list[dict] = field(default_factory=list)  # none means cluster-admin
    named: bool = False  # one more rule names the configuration
    webhook: str = "admission"  # admission | conversion | none
    register_after: str = NEVER
    listen_after: str = NEVER
    quick: bool = False


def serves(name: str, port: str, number: int) -> Callable[[dict[str, dict]], None]:
    def edit(objects: dict[str, dict]) -> None:
        objects["Service"]["metadata"]["name"] = name
        objects["Service"]["spec"]["ports"] = [{"name": port, "port": number, "targetPort": 9443}]

    return edit


CREATE = [configs("get", "create", "update")]
SCENARIOS = [
    Scenario("registers-late", rights=CREATE, register_after="5", listen_after=str(LAG)),
    Scenario("named-in-rights", rights=[configs("create")], named=True, register_after="20", listen_after="0"),
    Scenario(
        "crds-conversion",
        webhook="conversion",
        listen_after=str(LAG),
        rights=[rule("apiextensions.k8s.io", ["customresourcedefinitions"], "get", "patch")],
    ),
    Scenario("switched-off", webhook="none", rights=CREATE),  # the same stream as registers-late: it may be slow
    Scenario("idle-rights", webhook="none", rights=CREATE, quick=True, edit=serves("op-metrics", "https", 8443)),
    Scenario("admin-console", webhook="none", quick=True, edit=serves("op", "https", 443)),
]


def account(s: faults.Scenario, rules: list[dict]) -> dict[str, dict]:
    """The ServiceAccount `op` with these rights, by kind. With no rule, it is cluster-admin."""
    role = {"apiVersion": f"{RBAC}/v1", "kind": "ClusterRole", "metadata": {"name": f"{s.ns}-op"}, "rules": rules}
    binding = {
        "apiVersion": f"{RBAC}/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": f"{s.ns}-op"},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": f"{s.ns}-op" if rules else "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": "op", "namespace": s.ns}],
    }
    objects = {"ServiceAccount": {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "op"}}}
    return {**objects, "ClusterRoleBinding": binding, **({"ClusterRole": role} if rules else {})}


def write_late_chart(s: Scenario, work: Path) -> Path:
    """The chart of faults.py, with its configuration moved into the pod or into crds/."""
    taken: dict = {}

    def edit(objects: dict[str, dict]) -> None:
        pod = objects["Deployment"]["spec"]["template"]["spec"]
        pod["serviceAccountName"] = "op"
        if s.edit:
            s.edit(objects)
        taken.update(objects.pop("ValidatingWebhookConfiguration"))
        env = {
            "LISTEN_AFTER": s.listen_after,
            "REGISTER_AFTER": s.register_after,
            "PAYLOAD": base64.b64encode(json.dumps(taken).encode()).decode(),
        }
        pod["containers"][0].update(
            command=[PYTHON, "-uc", PRELUDE + REGISTER + SERVE],
            env=[{"name": name, "value": value} for name, value in env.items()],
        )
        objects |= account(s, s.rights + [configs("get", "update", resourceNames=[s.ns])] * s.named)

    chart = write_chart(operator_objects(faults.Scenario(s.name, ca=s.ca, edit=edit), certificates(s, work), {}).values(), work)
    if s.webhook == "conversion":
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": taken["webhooks"][0]["clientConfig"]}
        definition = crd(f"{s.ns}.lab.test", "Widget", ("v1", "v2"), conversion={"strategy": "Webhook", "webhook": webhook})
        (chart / "crds").mkdir()
        (chart / "crds/widgets.yaml").write_text(json.dumps(definition))
    return chart


def works(s: Scenario) -> bool:
    if s.webhook == "conversion":
        widget = {"apiVersion": f"{s.ns}.lab.test/v2", "kind": "Widget", "metadata": {"name": "first"}}
        path = f"/apis/{s.ns}.lab.test/v2/namespaces/{s.ns}/widgets"
        return not sh("kubectl", "create", "--raw", path, "-f", "-", stdin=json.dumps(widget), check=False).returncode
    registered = sh("kubectl", "get", "validatingwebhookconfigurations,mutatingwebhookconfigurations", "-o", "name")
    return f"/{s.ns}\n" in registered.stdout and admission_works(s)


def play(s: Scenario, helm: str, flags: list[str], waits: list[str], work: Path) -> tuple[str, float]:
    work.mkdir()
    chart = write_late_chart(s, work)
    sh("kubectl", "create", "namespace", s.ns)
    sh("kubectl", "label", "namespace", s.ns, "pod-security.kubernetes.io/enforce=restricted")
    started = time.monotonic()
    done = sh(f"helm{helm}", "install", "op", chart, "-n", s.ns, *waits, "--timeout", HELM_TIMEOUT, *flags, check=False)
    seconds = time.monotonic() - started
    if done.returncode:
        print(f"{s.name}: {(done.stdout + done.stderr)[-600:]}", file=sys.stderr)
        return "FALSE-FAIL", seconds
    if s.webhook == "none":
        return ("SLOW" if s.quick and seconds > QUICK else "right"), seconds
    if works(s):
        return "right", seconds
    time.sleep(LAG + 5)
    return ("FALSE-PASS" if works(s) else "NEVER-WORKED"), seconds


if __name__ == "__main__":
    sys.exit(faults.main(SCENARIOS, play, __doc__))
