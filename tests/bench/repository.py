#!/usr/bin/env python3
"""Times `webhook-gate fleet` on generated repositories, against the programs that it runs and against `flux build`.

    repository.py BINARY [edit | memory | speed]...

It needs helm, kustomize and flux on the PATH. Without a name, all three parts run.

edit    A run after an edit to one application of 100, against a warm run.
memory  The peak of memory at 10,000 units, in a cold and in a warm run.
speed   Cold and warm runs, with 100 and with 1,000 applications.
"""

import json
import os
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


def common_files() -> dict[str, str]:
    """The shared charts, in which the value `group` says which operator checks which shop."""
    files = dict(COMMON)
    shop, operator = "charts/shop/templates/widget.yaml", "charts/widget-operator/templates/all.yaml"
    files[shop] = files[shop].replace("widgets.", "{{ .Values.group }}.")
    files[operator] = files[operator].replace("[widgets.example]", '["{{ .Values.group }}.example"]')
    files[operator] = files[operator].replace("group: widgets.", "group: {{ .Values.group }}.")
    return files


def layer(name: str, path: str, **spec: object) -> str:
    spec |= {"interval": "1h", "path": path, "prune": True, "wait": True, "sourceRef": CHECKOUT}
    metadata = {"name": name, "namespace": "flux-system"}
    return yaml.dump(
        {"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "metadata": metadata, "spec": spec}
    )


def release(name: str, chart: str, group: str, **spec: object) -> str:
    spec |= {"interval": "1h", "chart": {"spec": {"chart": chart, "sourceRef": CHECKOUT}}, "values": {"group": group}}
    metadata = {"name": name, "namespace": "ops"}
    return yaml.dump({"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": metadata, "spec": spec})


def write(root: Path, files: dict[str, str]) -> None:
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)


def generate(root: Path, size: int) -> list[list[str]]:
    """A tenth of the releases are operators, and each release has its own Kustomization.

    Returns the helm and kustomize commands that the repository needs.
    """
    files = common_files()
    layers = [f"{number}.yaml" for number in range(size)]
    files["clusters/prod/kustomization.yaml"] = json.dumps({"resources": ["namespaces.yaml", *layers]})

    commands = [["kustomize", "build", "clusters/prod"]]
    for number in range(size):
        name, group = f"app-{number}", f"group{number // 10}"
        chart = "./charts/shop" if number % 10 else "./charts/widget-operator"
        edges = [{"name": f"app-{number // 10 * 10}"}] if number % 10 > 1 else []
        files[f"clusters/prod/{number}.yaml"] = layer(name, f"./apps/{name}", dependsOn=edges)
        files[f"apps/{name}/release.yaml"] = release(name, chart, group)
        files[f"apps/{name}/kustomization.yaml"] = "resources: [release.yaml]\n"
        commands.append(["kustomize", "build", f"apps/{name}"])
        commands.append(["helm", "template", name, chart, "-n", "ops", f"--set=group={group}"])

    write(root, files)
    return commands


def generate_teams(root: Path, teams: int) -> None:
    """Each team has 201 units: its own, and a Kustomization and a release for an operator and for each of 99 shops.

    The teams share their folders, and a team's shops have one release name. So the cache spares most runs of kustomize
    and Helm, while `fleet` still holds and analyses the objects of each unit apart. Every tenth shop lacks its edge.
    """

    def variables(**values: str) -> dict:
        return {"substitute": {"team": "${team}"} | values}

    members = [layer("${team}-operator", "./operator", postBuild=variables())]
    for number in range(1, 100):
        edges = [{"name": "${team}-operator"}] if number % 10 else []
        members.append(layer(f"${{team}}-{number}", "./shop", dependsOn=edges, postBuild=variables(shop=f"shop{number}")))
    layers = [layer(f"team{number}", "./team", postBuild=variables(team=f"team{number}")) for number in range(teams)]

    files = {
        "clusters/prod/teams.yaml": "---\n".join(layers),
        "team/members.yaml": "---\n".join(members),
        "operator/release.yaml": release("${team}-operator", "./charts/widget-operator", "${team}"),
        "shop/release.yaml": release("${team}-${shop}", "./charts/shop", "${team}", releaseName="${team}"),
    }
    write(root, common_files() | files)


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
    declared = yaml.safe_load(path.read_text())
    declared["spec"]["values"]["edited"] = time.time_ns()
    path.write_text(yaml.dump(declared))


def analysed_units(report: dict) -> int:
    if report["notAnalysed"]:
        raise SystemExit(f"not all were analysed: {report['notAnalysed'][:5]}")
    return sum(report["clusters"][0][kind]["analysed"] for kind in ("kustomizations", "helmReleases"))


def compare(subjects: dict[str, Callable[[], float]], bases: dict[str, str], runs: int) -> None:
    rounds = [{name: once() for name, once in subjects.items()} for _ in range(runs)]
    seconds = {name: statistics.median(times[name] for times in rounds) for name in subjects}
    for name, base in bases.items():
        print(f"{name:13} {seconds[name]:6.2f} s, {seconds[name] / seconds[base]:5.2f} of {base} ({seconds[base]:.2f} s)")


def warmed(fleet: list[str], root: Path) -> list[list[str]]:
    """Fills the cache, and returns the command to time."""
    command = [*fleet, "--ignore=missing-dependency"]
    analysed_units(json.loads(subprocess.check_output([*command, "--format=json"], cwd=root)))
    return [command]


def edit(fleet: list[str], work: Path) -> None:
    root = work / "100"
    generate(root, 100)
    command = warmed(fleet, root)
    subjects = {"warm": timed(root, command), "after an edit": timed(root, command, lambda: edit_one(root))}
    compare(subjects, {"after an edit": "warm"}, runs=9)


def memory(fleet: list[str], work: Path) -> None:
    root = work / "teams"
    generate_teams(root, 50)
    for name in ("cold", "warm"):
        started = time.perf_counter()
        with tempfile.TemporaryFile() as output:
            run = subprocess.Popen([*fleet, "--format=json"], cwd=root, stdout=output, stderr=subprocess.DEVNULL)
            peak_kib = os.wait4(run.pid, 0)[2].ru_maxrss
            seconds = time.perf_counter() - started
            output.seek(0)
            units = analysed_units(json.load(output))
        print(f"{name:13} {peak_kib / 1024:6.0f} MiB for {units:,} units, in {seconds:.1f} s", flush=True)


def speed(fleet: list[str], work: Path) -> None:
    small, large = work / "100", work / "1000"
    calls = generate(small, 100)
    generate(large, 1000)
    command = warmed(fleet, small)

    sync = "--kustomization-file=clusters/prod/flux-system/gotk-sync.yaml"
    sources = "--local-sources=GitRepository/flux-system/flux-system=."
    flux = [["flux", "build", "ks", "flux-system", "--path=clusters/prod", sync, sources, "--dry-run", "--recursive"]]
    subjects = {
        "the calls in a row": timed(small, calls),
        "flux build": timed(small, flux),
        "cold": timed(small, command, lambda: shutil.rmtree(work / "cache")),
        "warm": timed(small, command),
        "cold, 1,000": timed(large, command, lambda: shutil.rmtree(work / "cache")),
        "warm, 1,000": timed(large, command),
    }
    compare(subjects, {"cold": "the calls in a row", "warm": "flux build", "cold, 1,000": "cold", "warm, 1,000": "warm"}, runs=3)


PARTS = {"edit": edit, "memory": memory, "speed": speed}


def main(binary: str, *names: str) -> None:
    for name in names or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name]([str(Path(binary).resolve()), "fleet", f"--cache-dir={folder}/cache"], Path(folder))


if __name__ == "__main__":
    if len(sys.argv) < 2 or not PARTS.keys() >= set(sys.argv[2:]):
        sys.exit(__doc__)
    main(*sys.argv[1:])
