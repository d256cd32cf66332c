"""The repositories in cases/more/ whose expected.json holds steps. The expectations are model-labelled.

Each step's `do` names a method of `Play`, and its other keys are that method's arguments.
"""

import json
import os
import re
import sys
from urllib.request import Request, urlopen

import pytest
from repos import HR, cases, sh, text_of, thing


# It plays `flux-operator build resourceset` for a set with plain inputs. As there, a repeated flag keeps its last value.
OPERATOR_PROGRAM = f"""#!{sys.executable}
import re, sys, yaml
files = dict(word.split("=", 1) for word in sys.argv if word.startswith("--"))
spec = yaml.safe_load(open(files["--filename"]))["spec"]
providers = yaml.safe_load_all(open(files["--inputs-from-provider"])) if "inputsFrom" in spec else []
for inputs in spec.get("inputs", []) + [provider["spec"]["defaultValues"] for provider in providers]:
    print("---", re.sub(r"<< inputs.(\\w+) >>", lambda found: inputs[found[1]], yaml.safe_dump_all(spec["resources"])), sep="\\n")
"""


@pytest.fixture
def operator_program(tmp_path, monkeypatch):
    (tmp_path / "flux-operator").write_text(OPERATOR_PROGRAM)
    (tmp_path / "flux-operator").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


def matches(pattern, finding):
    return all(re.fullmatch(pattern[key], finding[key]) for key in ["id", "severity"] if key in pattern) and all(
        [re.search(pattern.get("remedy", ""), finding["remedy"])]
        + [re.search(name, finding["message"]) for name in pattern.get("names", [])]
    )


def seconds(duration):
    return sum(int(number) * {"h": 3600, "m": 60, "s": 1}[unit] for number, unit in re.findall(r"(\d+)([hms])", duration))


class Play:
    def __init__(self, own, entry):
        self.own, self.entry, self.findings = own, entry, []

    def gate(self, release):
        entries = self.own.cluster().units[HR + release]["spec"].get("postRenderers") or []
        patches = [patch["patch"] for entry in entries for patch in entry["kustomize"]["patches"]]
        return "".join(patch for patch in patches if patch.startswith("# webhook-gate/"))

    def warns(self, word):
        return any(word in finding["message"] for finding in self.findings if finding["severity"] != "note")

    def edit(self, path, old, new):
        if old:
            self.own.edit(path, old, new)
        else:
            self.own.write({path: new})

    def report(self, flags=(), exit=(0, 1), must=(), must_not=(), most=99, applies=(), lacks=()):
        before, done = self.own.files(), self.own.run("--format=json", *self.entry, *flags)
        assert done.returncode in exit and self.own.files() == before, done.stderr
        if done.returncode == 2:
            return

        self.findings = found = json.loads(done.stdout)["findings"]
        assert all(any(matches(pattern, finding) for finding in found) for pattern in must), found
        assert not [finding for finding in found for pattern in must_not if matches(pattern, finding)]
        assert len([finding for finding in found if finding["severity"] != "note"]) <= most, found
        if applies or lacks:
            saved = text_of(list(self.own.saved(*self.entry, *flags).values()))
            assert all(text in saved for text in applies) and not any(text in saved for text in lacks)

    def fix(self, flags=(), changes=None, model=True):
        before = self.own.files()
        self.findings = self.own.report("--fix", *self.entry, *flags)["findings"]
        assert changes in (None, self.own.files() != before)
        assert not [left for left in self.findings if left["severity"] != "note" and "with --fix" in left["remedy"]]
        assert not model or self.own.cluster().can_come_up()

    def holds(self, gated, ordered=()):
        cluster = self.own.cluster()
        assert cluster.gated() == gated and all(cluster.orders(*pair) for pair in ordered)

    def gate_holds(self, release, text):
        assert text in self.gate(release)

    def cause_outlives_job(self, release):
        """An Event outlives the Job."""
        rendered = self.own.cluster().rendered(HR + release)
        gate = [built for built in rendered if "webhook-gate/gate" in built["metadata"].get("labels", {})]
        rules = [rule for built in gate for rule in built.get("rules", [])]
        assert any("events" in rule["resources"] and "create" in rule["verbs"] for rule in rules)

    def gate_in_time(self, release):
        assert self.gate(release) and self.warns("timeout")

    def gate_within_rights(self, release, account, denied):
        gate = self.gate(release)
        assert not any(f"kind: {kind}\n" in gate for kind in denied)
        assert gate or self.warns(account)

    def written_for(self, release, controller):
        assert self.gate(release)
        self.report(["--check", "--helm-controller", controller], exit=[0])
        assert not {"waitStrategy", "healthCheckExprs"} & set(self.own.cluster().units[HR + release]["spec"])

    def waits_end(self, least, most):
        checkers = [unit["spec"] for unit in self.own.cluster().units.values() if unit["spec"].get("healthChecks")]
        assert checkers and all(seconds(least) < seconds(spec["timeout"]) <= seconds(most) for spec in checkers)

    def age_gate(self):
        [name] = [name for name in self.own.files() if name.endswith(".gate.yaml")]
        text = self.own.files()[name].decode()
        older = re.sub(r"(?m)^( +)(set -\w+.*)$", r"\1: older\n\1\2", text, count=1)
        assert older != text
        self.own.write({name: older})

    def marked_generated(self):
        names = list(self.own.files())
        sh("git", "init", "-q", self.own.root)
        lines = sh("git", "check-attr", "linguist-generated", "--", *names, cwd=self.own.root).splitlines()
        marked = {line.split(":")[0] for line in lines if not line.endswith("unspecified")}
        assert any(name.endswith(".gate.yaml") for name in marked) and all("webhook-gate/" in name for name in marked)

    def starts_nothing(self, config, keys):
        self.own.write({"script": "#!/bin/sh\ntouch ran\n"})
        (self.own.root / "script").chmod(0o755)
        for key in keys:
            self.own.write({config: {"apiVersion": "webhook-gate/v1", key: "./script"}})
            assert key in self.own.refusal()
        assert self.own.run(command="render", input="").returncode == 0

    def add_sentinel(self, path):
        done = self.own.run("--host=plain", "--delivery=sentinel", command="render", input=self.own.files()[path].decode())
        assert done.returncode == 0, done.stderr
        self.own.write({path: done.stdout})

    def sentinel(self):
        [key] = [
            key
            for key, built in self.own.cluster().objects.items()
            if "template" in built.get("spec", {}) and "webhook-gate/targets" in built["metadata"].get("annotations", {})
        ]
        return key

    def sentinel_awaited(self, consumer):
        cluster, key = self.own.cluster(), self.sentinel()
        holder = cluster.units[cluster.parents[key]]["spec"]
        checked = [f"{check['kind']}/{check['namespace']}/{check['name']}" for check in holder.get("healthChecks", [])]
        assert cluster.orders(consumer, cluster.parents[key]) and (holder.get("wait") or key in checked)
        self.pod = cluster.objects[key]["spec"]["template"]

    def sentinel_follows(self, consumer):
        before = self.pod
        self.report(["--check"], exit=[0], most=0)
        self.sentinel_awaited(consumer)
        assert self.pod != before


def publish(chart, versions, host, folder):
    """Pushes the chart once for each tag in `versions`. Helm itself can push only under a version."""
    media_type = "application/vnd.oci.image.manifest.v1+json"
    manifests = f"http://{host}/v2/charts/{chart.name}/manifests"
    for tag, version in versions.items():
        sh("helm", "package", chart, "--version", version, "--app-version", version, "-d", folder)
        sh("helm", "push", "--plain-http", folder / f"{chart.name}-{version}.tgz", f"oci://{host}/charts")
        with urlopen(Request(f"{manifests}/{version.replace('+', '_')}", headers={"Accept": media_type})) as manifest:
            urlopen(Request(f"{manifests}/{tag}", manifest.read(), {"Content-Type": media_type}, method="PUT")).close()


@pytest.mark.parametrize("files", cases("steps"))
def test_steps(repo, files, tmp_path, request):
    expected = json.loads(files["expected.json"])
    if expected.get("flux-operator"):
        request.getfixturevalue("operator_program")

    own = repo(files)
    if "registry" in expected:
        (host, _), (chart, versions) = request.getfixturevalue("empty_registry"), expected["registry"]
        publish(own.root / chart, versions, host, tmp_path)
        own.write({name: text.replace("@URL@", f"oci://{host}/charts") for name, text in files.items() if "@URL@" in str(text)})

    play = Play(own, ["--entry", expected["entry"]] if "entry" in expected else [])
    for step in expected["steps"]:
        getattr(play, step.pop("do"))(**step)


def test_a_resource_set_takes_each_static_provider_but_no_id(repo, operator_program):
    api, names = "fluxcd.controlplane.io/v1", ["one", "two"]
    specs = {name: {"type": "Static", "defaultValues": {"name": name}} for name in names}
    providers = [thing(api, "ResourceSetInputProvider", f"ops/{name}", spec=spec) for name, spec in specs.items()]
    spec = {"inputsFrom": [{"name": name} for name in names], "resources": [thing("v1", "ConfigMap", "ops/<< inputs.name >>")]}
    own = repo({"clusters/prod/set.yaml": [*providers, thing(api, "ResourceSet", "ops/set", spec=spec)]})
    assert {"ConfigMap/ops/one", "ConfigMap/ops/two"} <= own.saved().keys()

    own.edit("clusters/prod/set.yaml", "inputs.name", "inputs.id")
    assert "only the cluster knows" in own.said()
