#!/usr/bin/env python3
"""Benchmarks that need no cluster. Each prints ratios from one run.

    offline.py BINARY render FILE...   the files as one stream, against cat, yq and kustomize
    offline.py BINARY against OLD FILE...   the same stream, against the binary OLD and yq
    offline.py BINARY growth FILE...   that stream ten times over; 100 and 1,000 webhook Services
    offline.py BINARY order FOLDER     the folder's renders as one fleet, against yq; 100 and 1,000 releases
    offline.py BINARY check OLD FOLDER  each render below the folder, against the binary OLD; then ten times the input

It needs GNU time, and yq and kustomize on the PATH.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

OPERATOR = (Path(__file__).resolve().parents[2] / "fixtures/operator.yaml").read_text()
SECONDS_PER_COMMAND = 4


@dataclass
class Result:
    seconds: float
    mebibytes: float


def once(command: list[str], stream: Path) -> float:
    """As Helm runs a post-renderer: a pipe in and a pipe out."""
    started = time.perf_counter()
    with (
        subprocess.Popen(["cat", stream], stdout=subprocess.PIPE) as feeder,
        subprocess.Popen(command, stdin=feeder.stdout, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as subject,
    ):
        subprocess.run(["cat"], stdin=subject.stdout, stdout=subprocess.DEVNULL, check=True)
    if subject.returncode not in ((0, 1) if {"order", "check"} & set(command) else (0,)):
        raise SystemExit(f"failed: {command}")
    return time.perf_counter() - started


def peak_mebibytes(command: list[str], stream: Path) -> float:
    with tempfile.NamedTemporaryFile("r") as report:
        once([shutil.which("time") or "time", "-f", "%M", "-o", report.name, *command], stream)
        return int(report.read().split()[-1]) / 1024


def measure(commands: dict[str, tuple[list[str], Path]]) -> list[Result]:
    """Medians. The commands take turns, so that a busy moment slows them alike."""
    samples: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(201):
        for name, (command, stream) in commands.items():
            if len(samples[name]) < 5 or sum(samples[name]) < SECONDS_PER_COMMAND:
                samples[name].append(once(command, stream))
    results = []
    for name, (command, stream) in commands.items():
        peaks = [peak_mebibytes(command, stream) for _ in range(5)]
        results.append(Result(statistics.median(samples[name]), statistics.median(peaks)))
        print(f"{name:34} {results[-1].seconds * 1000:9.1f} ms {results[-1].mebibytes:7.1f} MiB  ({len(samples[name])} runs)")
    return results


def saved(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def render(gate: str, text: str, work: Path) -> None:
    stream, nothing = saved(work / "all.yaml", text), saved(work / "empty", "")
    saved(work / "kustomization.yaml", "resources: [all.yaml]\n")
    print(f"{stream.stat().st_size / 1e6:.1f} MB")
    cat, whole, ours, yq, kustomize = measure(
        {
            "cat": (["cat"], stream),
            "dd, which reads all, then writes": (["dd", "bs=256M", "iflag=fullblock"], stream),
            "webhook-gate": ([gate], stream),
            "yq .": (["yq", "."], stream),
            "kustomize build": (["kustomize", "build", str(work)], nothing),
        }
    )
    print(
        f"{ours.seconds / cat.seconds:.1f} times cat, where dd is {whole.seconds / cat.seconds:.1f}; "
        f"{yq.seconds / ours.seconds:.0f} times faster than yq, "
        f"{kustomize.seconds / ours.seconds:.0f} times faster than kustomize"
    )


def against(gate: str, old: str, text: str, work: Path) -> None:
    stream = saved(work / "all.yaml", text)
    ours, earlier, yq = measure({"webhook-gate": ([gate], stream), "OLD": ([old], stream), "yq .": (["yq", "."], stream)})
    print(f"{ours.seconds / earlier.seconds:.2f} of the time of OLD; {yq.seconds / ours.seconds:.1f} times faster than yq")


def tenfold(what: str, small: tuple[list[str], Path], large: tuple[list[str], Path]) -> None:
    one, ten = measure({what: small, "ten times that": large})
    print(f"{ten.seconds / one.seconds:.1f} times the time, {ten.mebibytes / one.mebibytes:.1f} times the memory\n")


def growth(gate: str, text: str, work: Path) -> None:
    tenfold("the stream", ([gate], saved(work / "1", text)), ([gate], saved(work / "10", "\n---\n".join([text] * 10))))
    for what, old in (("100 Services in one namespace", "widget-"), ("100 Services in 100 namespaces", "widget")):
        small, large = ("---\n".join(OPERATOR.replace(old, f"w{n}-") for n in range(count)) for count in (100, 1000))
        tenfold(what, ([gate], saved(work / "small", small)), ([gate], saved(work / "large", large)))


def fleet(gate: str, renders: dict[str, str], work: Path) -> tuple[list[str], Path]:
    releases = [
        {"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": {"name": name, "namespace": "fleet"}}
        for name in renders
    ]
    for name, text in renders.items():
        saved(work / f"renders/fleet/{name}.yaml", text)
    file = saved(work / "fleet.yaml", "\n---\n".join(map(json.dumps, releases)))
    return [gate, "order", str(file), "--rendered", str(work / "renders")], saved(work / "empty", "")


def chained(count: int) -> dict[str, str]:
    """Each release is an operator, and holds an object for the one before it."""
    needed = "---\napiVersion: w{0}s.example/v1\nkind: W{0}\nmetadata: {{name: one}}\n"
    return {f"r{n}": OPERATOR.replace("widget", f"w{n}") + needed.format(n - 1) for n in range(count)}


def order(gate: str, folder: Path, work: Path) -> None:
    files = sorted(folder.glob("*.yaml"))
    real = fleet(gate, {file.stem: file.read_text() for file in files}, work / "real")
    yq = {f"yq {expression}": (["yq", expression, *map(str, files)], real[1]) for expression in (".", "null")}
    ours, printing, silent = measure({f"order, {len(files)} releases": real, **yq})
    print(f"{ours.seconds / printing.seconds:.3f} of `yq .`, {ours.seconds / silent.seconds:.3f} of `yq null`\n")
    tenfold("100 generated releases", fleet(gate, chained(100), work / "small"), fleet(gate, chained(1000), work / "large"))


def check(gate: str, old: Path, folder: Path, work: Path) -> None:
    files = sorted(folder.rglob("*.yaml"))
    times = [[[once([program, "check"], file) for program in (gate, str(old))] for _ in range(5)] for file in files]
    new, released = (sum(statistics.median(run[side] for run in runs) for runs in times) for side in (0, 1))
    print(f"{len(files)} renders: {new:.2f} s, {new / released:.2f} of the old binary's time\n")
    policy = "---\n{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: widget-p}, "
    policy += "spec: {podSelector: {matchLabels: {app: widget-operator}}}}\n"
    faulty = OPERATOR.replace("  path: /validate", "  path: /validate\n      caBundle: Cg==") + policy
    small, large = ("---\n".join(faulty.replace("widget-", f"w{n}-") for n in range(count)) for count in (100, 1000))
    tenfold(
        "100 faulty operators", ([gate, "check"], saved(work / "small", small)), ([gate, "check"], saved(work / "large", large))
    )
    text = "\n---\n".join(file.read_text() for file in files if file.parent.name == "helm3")
    tenfold(
        "real charts",
        ([gate, "check"], saved(work / "1", text)),
        ([gate, "check"], saved(work / "10", "\n---\n".join([text] * 10))),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("benchmark", choices=["render", "against", "growth", "order", "check"])
    parser.add_argument("paths", nargs="+", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        if options.benchmark == "order":
            order(options.binary, options.paths[0], Path(work))
        elif options.benchmark == "check":
            check(options.binary, options.paths[0], options.paths[1], Path(work))
        elif options.benchmark == "against":
            old, *files = options.paths
            against(options.binary, str(old), "\n---\n".join(path.read_text() for path in files), Path(work))
        else:
            text = "\n---\n".join(path.read_text() for path in options.paths)
            {"render": render, "growth": growth}[options.benchmark](options.binary, text, Path(work))


if __name__ == "__main__":
    main()
