"""What the cluster tests share: an operator to install, and ways to look at the cluster."""

import base64
import json
import os
import subprocess
from pathlib import Path

import faults
from faults import sh
from harness import GATE, ROOT, documents, eventually, failed, output, succeeded

# The cluster tests take the harness from here, with the rest.
__all__ = ["GATE", "ROOT", "documents", "eventually", "failed", "output", "succeeded"]

NATIVE_IMAGE = "lab.test/gate:1"
CORPUS = Path(os.environ.get("WEBHOOK_GATE_CORPUS", ROOT.parent / "shared/corpus"))
SLOW = {"LISTEN_AFTER": "8"}
PROBES = {"script": (), "native": ("--image", NATIVE_IMAGE)}
# Every kind that a gate is made of, or that its controllers make.
GATE_KINDS = """
    serviceaccounts configmaps jobs deployments statefulsets replicasets controllerrevisions pods networkpolicies
    roles rolebindings clusterroles clusterrolebindings validatingwebhookconfigurations
""".split()


def kubectl_json(*arguments):
    return json.loads(sh("kubectl", *arguments, "-o", "json").stdout)


def definition_of(group, kind, plural, scope="Namespaced", versions=("v1",)):
    schema = {"openAPIV3Schema": {"type": "object"}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": name, "served": True, "storage": name == "v1", "schema": schema} for name in versions],
        },
    }


def define(*arguments, **options):
    definition = definition_of(*arguments, **options)
    sh("kubectl", "apply", "--server-side", "-f", "-", stdin=json.dumps(definition))
    sh("kubectl", "wait", "--for=condition=Established", "crd", definition["metadata"]["name"])
    return definition


class Operator:
    """The lab's webhook as a chart. Edit `objects` (keyed by kind, or by any new key), then install."""

    def __init__(self, scenario, work):
        work.mkdir(parents=True)
        self.scenario, self.work, self.ns = scenario, work, scenario.ns
        self.pki = faults.certificates(scenario, work)
        self.objects = faults.operator_objects(scenario, self.pki, scenario.env)
        sh("kubectl", "create", "namespace", self.ns)
        sh("kubectl", "label", "namespace", self.ns, "pod-security.kubernetes.io/enforce=restricted")

    @property
    def webhook(self):
        return self.objects["ValidatingWebhookConfiguration"]["webhooks"][0]

    @property
    def pod(self):
        workload = next(self.objects[kind] for kind in ("Deployment", "StatefulSet", "DaemonSet") if kind in self.objects)
        return workload["spec"]["template"]["spec"]

    def set_env(self, **values):
        container = self.pod["containers"][0]
        env = {item["name"]: item["value"] for item in container["env"]} | values
        container["env"] = [{"name": name, "value": str(value)} for name, value in env.items()]

    def true_ca(self):
        return base64.b64encode((self.work / "ca.crt").read_bytes()).decode()

    def yaml(self):
        return faults.as_yaml(self.objects.values())

    def chart(self):
        return faults.write_chart(self.objects.values(), self.work)

    def kubectl(self, *arguments, **options):
        return sh("kubectl", "-n", self.ns, *arguments, **options)

    def helm(self, major, *arguments):
        env = {**os.environ, "HELM_PLUGINS": str(self.work / f"plugins{major}")}
        command = [f"helm{major}", *map(str, arguments), "-n", self.ns]
        return subprocess.run(command, env=env, text=True, capture_output=True, check=False)

    def post_renderer(self, major, *gate_flags):
        """The Helm flags that gate a release."""
        if major == 4:
            sh(GATE, "plugin", "install", "--dir", self.work / "plugins4")
        renderer = "webhook-gate" if major == 4 else GATE
        return ["--post-renderer", renderer, *(f"--post-renderer-args={flag}" for flag in gate_flags)]

    def deploy(self, major, *gate_flags, helm_flags=("--wait",), timeout="90s"):
        """`helm upgrade --install` through the gate."""
        return self.helm(
            major,
            "upgrade",
            "--install",
            "op",
            self.chart(),
            *helm_flags,
            "--timeout",
            timeout,
            *self.post_renderer(major, *gate_flags),
        )

    def try_admission(self):
        """One dry run of an object that the webhook intercepts."""
        probe = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "probe", "labels": {"for": self.ns}}}
        return self.kubectl("create", "--dry-run=server", "-f", "-", stdin=json.dumps(probe), check=False)

    def admission_works(self):
        """Prints the error, so that a test that fails shows whose webhook refused, and why."""
        if error := faults.admission_error(self.scenario):
            print(error)
        return error is None

    def remove(self):
        """Frees the node, and takes away a webhook that could get in another test's way."""
        sh("kubectl", "delete", "validatingwebhookconfiguration", self.ns, "--ignore-not-found")
        sh("kubectl", "delete", "namespace", self.ns, "--wait=false", "--ignore-not-found")

    def apply(self):
        self.kubectl("apply", "-f", "-", stdin=self.yaml())

    def wait(self, *flags):
        """`webhook-gate wait` for this operator's manifests."""
        return sh(GATE, "wait", "-n", self.ns, "-f", "-", *flags, stdin=self.yaml(), check=False)

    def gate_objects(self):
        """The kinds of this namespace's gate objects that are in the cluster now."""
        kinds = ",".join(GATE_KINDS)
        rendered = documents(sh(GATE, stdin=self.yaml()).stdout)
        name = rendered[-1]["metadata"]["labels"]["webhook-gate/gate"]
        found = kubectl_json("get", kinds, "-n", self.ns, "-l", f"webhook-gate/gate={name}")["items"]
        return {item["kind"] for item in found}

    def as_workload(self, kind):
        workload = self.objects.pop("Deployment")
        workload["kind"] = kind
        if kind == "DaemonSet":
            del workload["spec"]["replicas"]
        self.objects[kind] = workload

    def rename_service(self, name):
        self.objects["Service"]["metadata"]["name"] = name
        self.webhook["clientConfig"]["service"]["name"] = name
