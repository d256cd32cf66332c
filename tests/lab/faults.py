#!/usr/bin/env python3
"""Install a faulty or unusual webhook with real Helm and judge a post-renderer by the truth.

    cluster run faults.py [--helm 3|4] [--only a,b] [--image NAME=BINARY] [-- POST_RENDERER ARG...]

The truth is real admission requests: ten the moment Helm returns, ten 3 s later. Helm's
success is right only if all work. Helm's failure is right only where the fault is permanent,
and there its output or the log of the gate's pod has to hold the scenario's `cause`.
"""

import argparse
import base64
import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

HERE = Path(__file__).resolve().parent
LAB_HOME = Path(os.environ.get("LAB_HOME", Path.home() / ".cache/kube-lab"))
CURL_IMAGE = "docker.io/curlimages/curl:8.20.0"
LAG = int(os.environ.get("LAB_LAG", "25"))  # seconds that a passing fault lasts
RELAY = os.environ.get("LAB_RELAY", "").split()  # words before Helm's name, such as "webhook-gate helm --helm"
SALT = os.environ.get("LAB_SALT", "")  # runs that share a cluster each need their own
HELM_TIMEOUT = os.environ.get("LAB_HELM_TIMEOUT", "75s")  # give the gate a shorter one: 50s suits


@dataclass
class Scenario:
    name: str
    cause: str = ""  # set where the fault is permanent: a pattern that the failure must name
    env: dict[str, str] = field(default_factory=dict)
    cert: str = "good"  # good | wrong-name | expired | self-signed | p521 | sha1
    ca: str = "inline"  # inline | wrong | injected-late | post-install-hook
    replicas: int = 1
    port: int = 9443
    drop: str = ""  # iptables chain that drops `port`: OUTPUT is the apiserver, FORWARD is pods
    freeze: bool = False
    then: str = ""  # upgrade | rollback: the step that is judged, after a first install
    edit: Callable[[dict[str, dict]], None] | None = None  # changes the objects, keyed by kind

    @property
    def ns(self) -> str:
        """Opaque, so that a namespace in an error message cannot pass for the cause."""
        return f"lab-{zlib.crc32((self.name + SALT).encode()):x}"


def unname_port(objects: dict[str, dict]) -> None:
    objects["Service"]["spec"]["ports"] = [{"port": 8443, "targetPort": 9443}]
    objects["ValidatingWebhookConfiguration"]["webhooks"][0]["clientConfig"]["service"]["port"] = 8443


READYZ = {"READYZ": "1"}
SLOW = {**READYZ, "LISTEN_AFTER": str(LAG)}
SCENARIOS = [
    Scenario("healthy", env=READYZ),
    Scenario("no-readyz"),
    Scenario("unnamed-port", env=READYZ, edit=unname_port),
    Scenario("self-signed", env=READYZ, cert="self-signed"),
    Scenario("ca-from-hook", env=READYZ, ca="post-install-hook"),
    Scenario("pods-blocked", env=READYZ, port=9445, drop="FORWARD"),
    Scenario("slow-listen", env=SLOW),
    Scenario("slow-upgrade", env=SLOW, then="upgrade"),
    Scenario("slow-rollback", env=SLOW, then="rollback"),
    Scenario("slow-replica", env={**SLOW, "ONLY_POD": "op-1"}, replicas=3),
    Scenario("late-handler", env={**READYZ, "HANDLE_AFTER": str(LAG)}),
    Scenario("late-ca", env=READYZ, ca="injected-late"),
    Scenario("data-plane-lag", env=READYZ, freeze=True),
    Scenario("wrong-name", cause=r"old\.", env=READYZ, cert="wrong-name"),
    Scenario("wrong-ca", cause=r"caBundle", env=READYZ, ca="wrong"),
    Scenario("expired", cause=r"expired", env=READYZ, cert="expired"),
    Scenario("firewall", cause=r"firewall", env=READYZ, port=9444, drop="OUTPUT"),
]


def sh(*command: object, stdin: str = "", check: bool = True) -> subprocess.CompletedProcess[str]:
    done = subprocess.run([str(word) for word in command], input=stdin, text=True, capture_output=True)
    if check and done.returncode:
        raise RuntimeError(f"{command}: {done.stderr}")
    return done


def load_image(name: str, entrypoint: str, programs: list[Path], extras: dict[str, Path], user: str = "") -> None:
    """Load `extras` (path in the image: source) and the libraries that `programs` need."""
    if not (shared := os.environ.get("LAB_LOADED")):
        return build_image(name, entrypoint, programs, extras, user)

    # Runs that share a cluster load each image once, and note that in this folder.
    with Path(shared, quote(name, safe="")).open("a") as note:
        fcntl.flock(note, fcntl.LOCK_EX)
        if not os.fstat(note.fileno()).st_size:
            build_image(name, entrypoint, programs, extras, user)
            print("loaded", file=note, flush=True)


def build_image(name: str, entrypoint: str, programs: list[Path], extras: dict[str, Path], user: str) -> None:
    with tempfile.TemporaryDirectory() as root:
        os.chmod(root, 0o755)
        libraries = re.findall(r"(/\S+) \(0x", sh("ldd", *programs, check=False).stdout)
        for inside, source in {**{path: Path(path) for path in libraries}, **extras}.items():
            target = Path(root + inside)
            target.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if source.is_dir() else shutil.copy)(source, target)
        if "/bin/busybox" in extras:
            for applet in set(sh("busybox", "--list").stdout.split()) - {"busybox"}:
                Path(root, "bin", applet).symlink_to("busybox")
        sh(HERE / "cluster", "image", name, root, entrypoint, user)


def load_webhook_image(name: str) -> None:
    python = Path("/usr/bin/python3").resolve()
    stdlib = Path("/usr/lib", python.name)
    load_image(
        name,
        f"{python} -u /webhook.py",
        [python, *stdlib.glob("lib-dynload/_ssl*")],
        {str(python): python, str(stdlib): stdlib, "/webhook.py": HERE / "webhook.py"},
    )


def load_images() -> None:
    load_webhook_image("lab.test/webhook:1")
    # A stand-in: the real image is Alpine's busybox and this version of curl, and no registry is at hand.
    curl = LAB_HOME / "curl/bin/curl"
    # It looks for its libraries in the lib folder beside its own.
    needed = map(Path, re.findall(r"=> (/\S+)", sh("ldd", curl).stdout))
    libraries = {f"/usr/lib/{path.name}": path for path in needed}
    files = {"/usr/bin/curl": curl, "/bin/busybox": Path("/bin/busybox"), **libraries}
    load_image(CURL_IMAGE, "/usr/bin/curl", [Path("/bin/true")], files)


def certificates(s: Scenario, work: Path) -> dict[str, str]:
    """The serving pair and the caBundle, base64-encoded."""

    def key(name: str) -> list[object]:
        curve = "P-521" if s.cert == "p521" else "P-256"
        return ["-newkey", "ec", "-pkeyopt", f"ec_paramgen_curve:{curve}", "-nodes", "-keyout", work / f"{name}.key"]

    for ca in ("ca", "other"):
        sh("openssl", "req", "-x509", *key(ca), "-subj", f"/CN={ca}", "-out", work / f"{ca}.crt")
    host = f"{'old' if s.cert == 'wrong-name' else 'op-webhook'}.{s.ns}.svc"
    leaf = [*key("tls"), "-subj", "/CN=webhook", "-addext", f"subjectAltName=DNS:{host}"]
    if s.cert == "self-signed":
        sh("openssl", "req", "-x509", *leaf, "-out", work / "tls.crt")
    else:
        sh(
            "openssl",
            "x509",
            "-req",
            "-CA",
            work / "ca.crt",
            "-CAkey",
            work / "ca.key",
            "-copy_extensions",
            "copy",
            "-sha1" if s.cert == "sha1" else "-sha256",
            "-days",
            -1 if s.cert == "expired" else 9,
            "-out",
            work / "tls.crt",
            stdin=sh("openssl", "req", *leaf).stdout,
        )
    bundle = "other.crt" if s.ca == "wrong" else "tls.crt" if s.cert == "self-signed" else "ca.crt"
    files = {"tls.crt": "tls.crt", "tls.key": "tls.key", "bundle": bundle}
    return {name: base64.b64encode((work / file).read_bytes()).decode() for name, file in files.items()}


def restricted_pod(container: dict, **spec: object) -> dict:
    container["securityContext"] = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    context = {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}}
    return {"containers": [container], "securityContext": context, "terminationGracePeriodSeconds": 1, **spec}


def ca_patch(bundle: str) -> str:
    return json.dumps([{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": bundle}])


def certgen_hook(s: Scenario, bundle: str) -> list[dict]:
    """What kube-webhook-certgen does in ingress-nginx: patch the caBundle after the install."""
    token = "/var/run/secrets/kubernetes.io/serviceaccount"
    rbac = "rbac.authorization.k8s.io"
    script = (
        f'curl -fsS -o /dev/null --cacert {token}/ca.crt -H "Authorization: Bearer `cat {token}/token`" -X PATCH '
        f"-H 'Content-Type: application/json-patch+json' -d '{ca_patch(bundle)}' https://$KUBERNETES_SERVICE_HOST"
        f"/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/{s.ns}"
    )
    pod = restricted_pod({"name": "patch", "image": CURL_IMAGE, "command": ["sh", "-c", script]}, restartPolicy="OnFailure")
    return [
        {
            "apiVersion": f"{rbac}/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": s.ns},
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": s.ns}],
        },
        {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "spec": {"template": {"spec": pod}},
            "metadata": {"name": "zz-admission-patch", "annotations": {"helm.sh/hook": "post-install,post-upgrade"}},
        },
    ]


def operator_objects(s: Scenario, pki: dict[str, str], env: dict[str, str]) -> dict[str, dict]:
    client: dict = {"service": {"name": "op-webhook", "namespace": s.ns, "path": "/validate"}}
    if s.ca in ("inline", "wrong"):
        client["caBundle"] = pki["bundle"]
    injected = {"cert-manager.io/inject-ca-from": f"{s.ns}/op"} if s.ca == "injected-late" else {}
    container = {
        "name": "webhook",
        "image": "lab.test/webhook:1",
        "volumeMounts": [{"name": "tls", "mountPath": "/tls"}],
        "env": [{"name": name, "value": value} for name, value in {**env, "PORT": str(s.port)}.items()],
    }
    pod = restricted_pod(container, volumes=[{"name": "tls", "secret": {"secretName": "op-tls"}}])
    labels = {"app": "op"}
    objects: list[dict] = [
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "op-tls"},
            "data": {name: pki[name] for name in ("tls.crt", "tls.key")},
        },
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": "op-webhook"},
            "spec": {"selector": labels, "ports": [{"name": "webhook-server", "port": 443, "targetPort": s.port}]},
        },
        {
            "apiVersion": "apps/v1",
            "kind": "StatefulSet" if s.replicas > 1 else "Deployment",
            "metadata": {"name": "op"},
            "spec": {
                "replicas": s.replicas,
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        },
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": s.ns, "annotations": injected},
            "webhooks": [
                {
                    "name": "op.lab.test",
                    "admissionReviewVersions": ["v1"],
                    "sideEffects": "None",
                    "timeoutSeconds": 3,
                    "clientConfig": client,
                    "objectSelector": {"matchLabels": {"for": s.ns}},
                    "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}],
                }
            ],
        },
        *(certgen_hook(s, pki["bundle"]) if s.ca == "post-install-hook" else []),
    ]
    by_kind = {item["kind"]: item for item in objects}
    if s.edit:
        s.edit(by_kind)
    return by_kind


def as_yaml(objects: Iterable[dict]) -> str:
    stream = "\n---\n".join(json.dumps(item) for item in objects)
    return sh("yq", "--prettyPrint", "del(..|select(. == null))", stdin=stream).stdout


def write_chart(objects: Iterable[dict], work: Path) -> Path:
    chart = work / "chart"
    (chart / "templates").mkdir(parents=True, exist_ok=True)
    (chart / "Chart.yaml").write_text("apiVersion: v2\nname: op\nversion: 0.1.0\n")
    (chart / "templates/all.yaml").write_text(as_yaml(objects))
    return chart


def admission_error(s: Scenario, requests: int = 0) -> str | None:
    """Two rounds, because a pod on its way out can still answer the first."""
    probes = [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"p{n}", "labels": {"for": s.ns}}}
        for n in range(requests or (1 if s.cause or s.freeze else 10))
    ]
    batch = json.dumps({"apiVersion": "v1", "kind": "List", "items": probes})
    for pause in (0, 3):
        time.sleep(pause)
        done = sh("kubectl", "-n", s.ns, "create", "--dry-run=server", "-f", "-", check=False, stdin=batch)
        if done.returncode:
            return done.stderr
    return None


def admission_works(s: Scenario, requests: int = 0) -> bool:
    return admission_error(s, requests) is None


def remove(s: Scenario) -> None:
    """A sentinel that never passes would go on probing beside the later scenarios."""
    sh("kubectl", "delete", "validatingwebhookconfigurations,mutatingwebhookconfigurations", s.ns, check=False)
    sh("kubectl", "delete", "namespace", s.ns, "--wait=false", check=False)


def post_renderer_flags(helm: str, command: list[str], work: Path) -> list[str]:
    if not command:
        return []
    program = shutil.which(command[0]) or sys.exit(f"not found: {command[0]}")
    arguments = [f"--post-renderer-args={word}" for word in command[1:]]
    if helm == "3":
        return ["--post-renderer", os.path.abspath(program), *arguments]
    (work / "gate").mkdir()
    (work / "gate/plugin.yaml").write_text(
        json.dumps(
            {
                "apiVersion": "v1",
                "type": "postrenderer/v1",
                "name": "gate",
                "version": "0.1.0",
                "runtime": "subprocess",
                "runtimeConfig": {"platformCommand": [{"command": os.path.abspath(program)}]},
            }
        )
    )
    os.environ["HELM_PLUGINS"] = str(work)
    return ["--post-renderer", "gate", *arguments]


def has_gate_run(s: Scenario) -> bool:
    """Whether a container other than the webhook's has started. Unlike the gate's pod, the event stays."""
    fields = "--field-selector=reason=Started"
    started = sh("kubectl", "-n", s.ns, "get", "events", fields, "-o", "jsonpath={.items[*].involvedObject.fieldPath}")
    return any(container != "spec.containers{webhook}" for container in started.stdout.split())


def play(s: Scenario, helm: str, flags: list[str], waits: list[str], work: Path) -> tuple[str, float]:
    work.mkdir()
    pki = certificates(s, work)
    sh("kubectl", "create", "namespace", s.ns)
    sh("kubectl", "label", "namespace", s.ns, "pod-security.kubernetes.io/enforce=restricted")

    def release(*step: object) -> subprocess.CompletedProcess[str]:
        return sh(*RELAY, f"helm{helm}", *step, "-n", s.ns, *waits, "--timeout", HELM_TIMEOUT, check=False)

    def deploy(env: dict[str, str]) -> subprocess.CompletedProcess[str]:
        return release("upgrade", "--install", "op", write_chart(operator_objects(s, pki, env).values(), work), *flags)

    if s.drop:
        sh("iptables", "-I", s.drop, "-p", "tcp", "--dport", s.port, "-j", "DROP")
    if s.then == "rollback":
        deploy(s.env)
    if s.then:
        deploy(READYZ)
    mend = None
    if s.freeze:
        sh(HERE / "cluster", "freeze")
        mend = threading.Timer(LAG, sh, [HERE / "cluster", "thaw"])
    elif s.ca == "injected-late":
        mend = threading.Timer(
            LAG, sh, ["kubectl", "patch", "validatingwebhookconfiguration", s.ns, "--type=json", "-p", ca_patch(pki["bundle"])]
        )
    if mend:
        mend.start()
    started = time.monotonic()
    done = release("rollback", "op", 1) if s.then == "rollback" else deploy(s.env)
    seconds = time.monotonic() - started
    broken = not admission_works(s)
    if mend:
        mend.join()
    # A gate that does not ask Helm for its log keeps its pod, so the user reads the log there.
    said = (
        done.stdout + done.stderr + sh("kubectl", "-n", s.ns, "logs", "-l", "webhook-gate/gate", "--tail=30", check=False).stdout
    )
    # The relay probes from outside the cluster, so only its verdict shows that it ran.
    gate_ran = "does not work" in said if RELAY else has_gate_run(s)
    remove(s)
    if done.returncode == 0:
        return ("FALSE-PASS" if broken else "right"), seconds
    if not s.cause:
        print(f"{s.name}: {(done.stdout + done.stderr)[-600:]}", file=sys.stderr)
        return "FALSE-FAIL", seconds
    if not broken:
        return "FAULT-NOT-INJECTED", seconds
    if not gate_ran:
        print(f"{s.name}: {said[-600:]}", file=sys.stderr)
        return "GATE-NEVER-RAN", seconds
    return ("right" if re.search(s.cause, said) else "right, unexplained"), seconds


def main(scenarios: Sequence[Scenario], play: Callable[..., tuple[str, float]] = play, about: str | None = __doc__) -> int:
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--helm", choices=["3", "4"], default="4")
    parser.add_argument("--wait-for-jobs", dest="jobs", action="append_const", const="--wait-for-jobs", default=[])
    parser.add_argument("--at-once", type=int, default=4, help="how many scenarios run side by side")
    parser.add_argument("--only", type=lambda names: names.split(","))
    parser.add_argument("--part", choices=["together", "alone"], help="only the scenarios that can share a cluster, or the rest")
    parser.add_argument("--image", metavar="NAME=BINARY", help="load BINARY as the entrypoint of image NAME")
    parser.add_argument("post_renderer", nargs="*")
    options = parser.parse_args()
    if unknown := set(options.only or []) - {s.name for s in scenarios}:
        parser.error(f"no such scenario: {', '.join(sorted(unknown))}")
    chosen = [s for s in scenarios if not options.only or s.name in options.only]
    if options.part:
        chosen = [s for s in chosen if s.freeze == (options.part == "alone")]
    if not chosen:
        return 0
    load_images()
    if options.image:
        name, binary = options.image.split("=", 1)
        load_image(name, "/webhook-gate", [Path(binary)], {"/webhook-gate": Path(binary)})
    with tempfile.TemporaryDirectory() as plugins, tempfile.TemporaryDirectory() as work:
        flags = post_renderer_flags(options.helm, options.post_renderer, Path(plugins))

        def judge(s: Scenario) -> str:
            verdict, seconds = play(s, options.helm, flags, ["--wait", *options.jobs], Path(work, s.ns))
            print(f"{s.name:16} {verdict:20} {seconds:5.1f} s", flush=True)
            return verdict

        with ThreadPoolExecutor(options.at_once) as pool:
            verdicts = list(pool.map(judge, [s for s in chosen if not s.freeze]))
        verdicts += [judge(s) for s in chosen if s.freeze]  # freezing stops every Service: run alone
    right = sum(verdict.startswith("right") for verdict in verdicts)
    print(f"{right} of {len(verdicts)} right, {verdicts.count('right, unexplained')} unexplained")
    return int(verdicts.count("right") < len(verdicts))


if __name__ == "__main__":
    sys.exit(main(SCENARIOS))
