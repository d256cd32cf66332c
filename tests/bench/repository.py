#!/usr/bin/env python3
"""Times `webhook-gate fleet` on generated repositories, against the programs that it runs and against `flux build`.

    repository.py BINARY

It needs helm, kustomize and flux on the PATH. A tenth of the releases are operators, and each has its own Kustomization.
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import yaml

COMMON = yaml.safe_load((Path(__file__).resolve().parents[1] / "fleet/cases/common.yaml").read_text())
CHECKOUT = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
RUNS = 3


def generate(root: Path, size: int) -> list[list[str]]:
    """Returns the helm and kustomize commands that the repository needs."""
    files = dict(COMMON)
    files["charts/shop/templates/widget.yaml"] = files["charts/shop/templates/widget.yaml"].replace(
        "widgets.", "{{ .Values.group }}."
    )
    operator = "charts/widget-operator/templates/all.yaml"
    files[operator] = files[operator].replace("[widgets.example]", '["{{ .Values.group }}.example"]')
    files[operator] = files[operator].replace("group: widgets.", "group: {{ .Values.group }}.")
    layers = [f"{number}.yaml" for number in range(size)]
    files["clusters/prod/kustomization.yaml"] = json.dumps({"resources": ["namespaces.yaml", *layers]})
    commands = [["kustomize", "build", "clusters/prod"]]
    for number in range(size):
        name, group = f"app-{number}", f"group{number // 10}"
        chart = "./charts/shop" if number % 10 else "./charts/widget-operator"
        release = {"interval": "1h", "chart": {"spec": {"chart": chart, "sourceRef": CHECKOUT}}, "values": {"group": group}}
        layer = {"interval": "1h", "path": f"./apps/{name}", "prune": True, "wait": True, "sourceRef": CHECKOUT}
        layer["dependsOn"] = [{"name": f"app-{number // 10 * 10}"}] if number % 10 > 1 else []
        for path, version, kind, namespace, spec in [
            (f"apps/{name}/release.yaml", "helm.toolkit.fluxcd.io/v2", "HelmRelease", "ops", release),
            (f"clusters/prod/{number}.yaml", "kustomize.toolkit.fluxcd.io/v1", "Kustomization", "flux-system", layer),
        ]:
            files[path] = yaml.dump(
                {"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec}
            )
        files[f"apps/{name}/kustomization.yaml"] = "resources: [release.yaml]\n"
        commands += [
            ["kustomize", "build", f"apps/{name}"],
            ["helm", "template", name, chart, "-n", "ops", f"--set=group={group}"],
        ]
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return commands


def timed(root: Path, commands: list[list[str]], before: Callable[[], object] = lambda: None) -> Callable[[], float]:
    def once() -> float:
        before()
        started = time.perf_counter()
        for command in commands:
            subprocess.run(command, cwd=root, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - started

    return once


def edit_one(root: Path) -> None:
    """Gives one application a value that it has never had, so that its build and its render are both due."""
    path = root / "apps/app-1/release.yaml"
    release = yaml.safe_load(path.read_text())
    release["spec"]["values"]["edited"] = time.time_ns()
    path.write_text(yaml.dump(release))


def main(binary: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large, cache = (Path(folder, name) for name in ("100", "1000", "cache"))
        calls = generate(small, 100)
        generate(large, 1000)
        fleet = [[str(Path(binary).resolve()), "fleet", f"--cache-dir={cache}", "--ignore=missing-dependency"]]
        report = json.loads(subprocess.check_output([*fleet[0], "--format=json"], cwd=small))
        if report["clusters"][0]["helmReleases"]["analysed"] != 100:
            raise SystemExit(f"not all were analysed: {report['notAnalysed']}")
        sync = "--kustomization-file=clusters/prod/flux-system/gotk-sync.yaml"
        sources = "--local-sources=GitRepository/flux-system/flux-system=."
        flux = [["flux", "build", "ks", "flux-system", "--path=clusters/prod", sync, sources, "--dry-run", "--recursive"]]
        subjects = {
            "the calls in a row": timed(small, calls),
            "flux build": timed(small, flux),
            "cold": timed(small, fleet, lambda: shutil.rmtree(cache)),
            "warm": timed(small, fleet),
            "after an edit": timed(small, fleet, lambda: edit_one(small)),
            "cold, 1,000": timed(large, fleet, lambda: shutil.rmtree(cache)),
            "warm, 1,000": timed(large, fleet),
        }
        rounds = [{name: once() for name, once in subjects.items()} for _ in range(RUNS)]
    seconds = {name: statistics.median(it[name] for it in rounds) for name in subjects}
    bases = {
        "cold": "the calls in a row",
        "warm": "flux build",
        "after an edit": "warm",
        "cold, 1,000": "cold",
        "warm, 1,000": "warm",
    }
    for name, base in bases.items():
        print(f"{name:13} {seconds[name]:6.2f} s, {seconds[name] / seconds[base]:5.2f} of {base} ({seconds[base]:.2f} s)")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
