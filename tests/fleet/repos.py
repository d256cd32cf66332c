"""Small Flux repositories, and a judge of them that shares no code with webhook-gate: it builds with the flux program."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml

GATE = os.environ["WEBHOOK_GATE"]
CASES = Path(__file__).parent / "cases"
COMMON = yaml.safe_load((CASES / "common.yaml").read_text())
CHECKOUT = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
WIDGET = {"apiVersion": "widgets.example/v1", "kind": "Widget", "metadata": {"name": "defaults", "namespace": "retail"}}
KS, HR = "Kustomization/flux-system/", "HelmRelease/"


def cases(style):
    """The cases whose expected.json has the key `style`, each laid over the common.yaml beside it."""
    found = []
    for path in sorted(CASES.rglob("*.yaml")):
        files = yaml.load((path.parent / "common.yaml").read_text(), yaml.CSafeLoader)
        files |= yaml.load(path.read_text(), yaml.CSafeLoader)
        if style in json.loads(files.get("expected.json", "{}")):
            found.append(pytest.param(files, id=path.stem))
    return found


def sh(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def thing(api_version, kind, key, **fields):
    namespace, _, name = key.rpartition("/")
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name} | ({"namespace": namespace} if namespace else {}),
    } | fields


def layer(name, after=(), **spec):
    spec = {"interval": "1h", "path": f"./{name}", "prune": True, "sourceRef": CHECKOUT} | spec
    spec |= {"dependsOn": [{"name": other} for other in after]} if after else {}
    return thing("kustomize.toolkit.fluxcd.io/v1", "Kustomization", f"flux-system/{name}", spec=spec)


def release(key, of=None, **spec):
    chart = (
        {}
        if "chartRef" in spec
        else {"chart": {"spec": {"chart": f"./charts/{of or key.split('/')[-1]}", "sourceRef": CHECKOUT}}}
    )
    return thing("helm.toolkit.fluxcd.io/v2", "HelmRelease", key, spec={"interval": "1h"} | chart | spec)


def source(kind, key, **spec):
    return thing("source.toolkit.fluxcd.io/v1", kind, key, spec={"interval": "1h"} | spec)


def operator(**spec):
    return release("ops/widget-operator", **spec)


def chart(name, *objects):
    return {
        f"charts/{name}/Chart.yaml": {"apiVersion": "v2", "name": name, "version": "1.0.0"},
        f"charts/{name}/templates/all.yaml": list(objects),
    }


def text_of(content):
    if isinstance(content, list):
        return "---\n".join(map(text_of, content))
    return content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False)


def objects_in(text):
    return [it for it in yaml.load_all(text, yaml.CSafeLoader) if it]


def key_of(it):
    return f"{it['kind']}/{it['metadata'].get('namespace', '')}/{it['metadata']['name']}"


class Repo:
    def __init__(self, root, files):
        self.root = root
        self.write(COMMON | files)

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            if isinstance(content, dict) and "link" in content:
                path.symlink_to(content["link"])
            elif content is not None:
                path.write_text(text_of(content))

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        self.write({name: text.replace(old, new)})

    def files(self):
        return {str(it.relative_to(self.root)): it.read_bytes() for it in self.root.rglob("*") if it.is_file()}

    def run(self, *flags, command="fleet", **options):
        return subprocess.run(
            [GATE, command, *map(str, flags)], cwd=self.root, capture_output=True, text=True, check=False, **options
        )

    def report(self, *flags):
        before = self.files()
        done = self.run("--format=json", *flags)
        assert done.returncode in (0, 1), done.stderr
        report = json.loads(done.stdout)
        assert done.returncode == any(it["severity"] == "error" for it in report["findings"])
        assert "--fix" in flags or self.files() == before
        for it in report["findings"]:
            assert 1 <= it["line"] <= len((self.root / it["file"]).read_text().splitlines())
        return report

    def findings(self, *flags, notes=False):
        return sorted(
            f"{it['severity']} {it['id']}" for it in self.report(*flags)["findings"] if notes or it["severity"] != "note"
        )

    def said(self, *flags):
        return "\n".join(it["message"] for it in self.report(*flags)["findings"])

    def fix(self, *flags):
        """Returns what is left, having seen that a second run changes nothing."""
        left = self.findings("--fix", *flags)
        once = self.files()
        assert (self.findings("--fix", *flags), self.files()) == (left, once)
        return left

    def refusal(self, *flags, **options):
        before = self.files()
        done = self.run(*flags, **options)
        assert (done.returncode, done.stdout, self.files()) == (2, "", before), done.stderr
        return done.stderr

    def saved(self, *flags):
        """Every object that webhook-gate thinks is applied."""
        with tempfile.TemporaryDirectory() as folder:
            self.report("--save", f"{folder}/all", *flags)
            return {key_of(it): it for path in Path(folder).rglob("*.yaml") for it in objects_in(path.read_text())}

    def cluster(self, entry="clusters/prod"):
        return Cluster(self.root, entry)


class Cluster:
    def __init__(self, root, entry):
        self.root, self.objects, self.parents = root, {}, {}
        with tempfile.TemporaryDirectory() as folder:
            copy = shutil.copytree(root, f"{folder}/copy")
            sync = root / entry / "flux-system/gotk-sync.yaml"
            declared = objects_in(sync.read_text())[-1:] if sync.exists() else []
            components = declared[0]["spec"].get("components") if declared else None
            queue = [layer("flux-system", path=entry, components=components or [])]
            for it in queue:
                Path(folder, "own.yaml").write_text(text_of(it))
                name, namespace = it["metadata"]["name"], it["metadata"]["namespace"]
                flags = ["-n", namespace, "--path", it["spec"]["path"], "--kustomization-file", f"{folder}/own.yaml", "--dry-run"]
                for built in objects_in(sh("flux", "build", "ks", name, *flags, cwd=copy)):
                    self.objects[key_of(built)] = built
                    if key_of(built) != key_of(it):
                        self.parents[key_of(built)] = key_of(it)
                        queue += [built] if built["kind"] == "Kustomization" else []
        self.units = {key: it for key, it in self.objects.items() if it["kind"] in ("Kustomization", "HelmRelease")}
        for parent in [key for key, unit in self.units.items() if self.renders_releases(unit)]:
            for child in filter(lambda built: built["kind"] == "HelmRelease", self.rendered(parent)):
                self.units[key_of(child)], self.parents[key_of(child)] = child, parent

    def renders_releases(self, unit):
        folder = unit["spec"].get("chart", {}).get("spec", {}).get("chart", "none")
        return any("kind: HelmRelease" in path.read_text() for path in (self.root / folder).glob("templates/*"))

    def awaited(self, event, key):
        """The events that come before this one."""
        found, queue = set(), [(event, key)]
        for step, own in queue:
            kind, namespace, _ = own.split("/")
            spec = self.units.get(own, {}).get("spec", {})
            if step == "applied":
                nexts = [("ready", f"{kind}/{it.get('namespace', namespace)}/{it['name']}") for it in spec.get("dependsOn") or []]
                nexts += [("applied", self.parents[own])] if own in self.parents else []
            elif spec.get("wait"):
                nexts = [("applied", own)] + [("ready", it) for it in self.units if self.parents.get(it) == own]
            else:
                checked = [key_of({"kind": it["kind"], "metadata": it}) for it in spec.get("healthChecks", [])]
                nexts = [("applied", own)] + [("ready", it) for it in checked if it.startswith(("Kustomization", "HelmRelease"))]
            queue += set(nexts) - found
            found |= set(nexts)
        return found

    def orders(self, consumer, provider):
        return ("ready", provider) in self.awaited("applied", consumer)

    def can_come_up(self):
        waits = {(event, key): self.awaited(event, key) for key in self.units for event in ["applied", "ready"]}
        return all(
            own not in all_ and all(key in self.units or key == KS + "flux-system" for _, key in all_)
            for own, all_ in waits.items()
        )

    def edges(self):
        return sum(len(it["spec"].get("dependsOn") or []) for it in self.units.values())

    def rendered(self, key):
        it = self.units[key]
        spec, target = it["spec"], it["spec"].get("targetNamespace")
        name = spec.get("releaseName") or "-".join(filter(None, [target, it["metadata"]["name"]]))
        flags = ["-n", target or it["metadata"]["namespace"], "-f", "-"]
        holder = (
            self.objects[key_of({"kind": "HelmChart", "metadata": spec["chartRef"]})] if "chartRef" in spec else spec["chart"]
        )
        text = sh("helm", "template", name, self.root / holder["spec"]["chart"], *flags, input=json.dumps(spec.get("values", {})))
        for entry in spec.get("postRenderers", []):
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "all.yaml").write_text(text)
                Path(folder, "kustomization.yaml").write_text(text_of(entry["kustomize"] | {"resources": ["all.yaml"]}))
                text = sh("kustomize", "build", folder)
        return [item for it in objects_in(text) for item in it.get("items", [it])]

    def gated(self):
        """Each release whose post-renderers really add a gate, with the Services that it probes."""
        gated = {}
        for key in (key for key, it in self.units.items() if it["spec"].get("postRenderers")):
            lists = [
                it["metadata"].get("annotations", {}).get("webhook-gate/targets")
                for it in self.rendered(key)
                if it["kind"] == "Job"
            ]
            services = [target.split("/")[1].split(":")[0] for targets in filter(None, lists) for target in targets.split()]
            gated |= {key.removeprefix(HR): services} if services else {}
        return gated
