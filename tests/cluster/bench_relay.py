"""What `webhook-gate helm` costs. These print, and judge no time.

WEBHOOK_GATE=BINARY WEBHOOK_GATE_CORPUS=FOLDER WORKERS=0 tests/cluster/run -s bench_relay.py
"""

import contextlib
import random
import re
import statistics
import subprocess
import time
from pathlib import Path

import faults
import pytest
from faults import sh
from kit import CORPUS, GATE, documents

RUNS = 20


def test_what_it_adds_to_a_healthy_install(operator, monkeypatch):
    chance = random.Random(7)
    seconds = {"plain": [], "hook": [], "relay": []}
    for _ in range(RUNS):
        for name, samples in seconds.items():
            op = operator()
            # A healthy operator is Ready only once it listens. Time spent on one that is not yet is no cost of ours.
            op.pod["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": op.scenario.port}, "periodSeconds": 1}
            monkeypatch.setenv("HELM_PLUGINS", str(op.work))
            flags, chart = faults.post_renderer_flags("4", [GATE] if name == "hook" else [], op.work), op.chart()
            started = time.monotonic()
            sh(
                *([GATE, "helm", "--helm"] if name == "relay" else []),
                "helm4",
                "install",
                "op",
                chart,
                "-n",
                op.ns,
                "--wait",
                *flags,
            )
            samples.append(time.monotonic() - started)
            op.remove()
            time.sleep(1 + chance.random())
    added = {name: statistics.mean(samples) - statistics.mean(seconds["plain"]) for name, samples in seconds.items()}
    for name, samples in seconds.items():
        ratio = added[name] / added["hook"]
        print(f"\n{name}: {added[name]:+.2f} s, {ratio:.2f} of the hook, from {[round(it, 1) for it in samples]}", end="")


def test_its_memory_with_a_large_release(operator):
    op = operator()
    chart = op.chart()
    definitions = [
        it for it in documents((CORPUS / "helm4/kyverno.yaml").read_text()) if it["kind"] == "CustomResourceDefinition"
    ]
    # Helm's record holds 1 MiB once packed, so the rest is text that packs well.
    text = faults.as_yaml(definitions[:3]).replace("{{", "")
    while len(text) < 5e6:
        filler = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": f"n{len(text)}"},
            "data": {"text": "word " * 40000},
        }
        text += "\n---\n" + faults.as_yaml([filler])
    (chart / "templates/large.yaml").write_text(text)
    for command in ("install", "upgrade"):
        peak = peak_memory(subprocess.Popen([GATE, "helm", "--helm", "helm4", command, "op", chart, "-n", op.ns, "--wait"]))
        print(f"\n{command} of {len(text) / 1e6:.1f} MB: {peak:.1f} MiB")


def peak_memory(process):
    """Waits for `process`, and returns the most that it held, in MiB."""
    peak = 0
    while process.poll() is None:
        with contextlib.suppress(TypeError):
            peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
        time.sleep(0.02)
    assert process.returncode == 0
    return peak / 1024


@pytest.mark.parametrize("count", [1, 2000])
@pytest.mark.parametrize("helm", ["helm3", "helm4"])
def test_an_install_and_an_uninstall_beside_plain_helm(operator, helm, count):
    for name, program in [("plain", [helm]), ("relay", [GATE, "helm", "--helm", helm])]:
        op = operator()
        op.objects = {
            number: {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"n{number}"}} for number in range(count)
        }

        for words in ["install", "op", op.chart()], ["uninstall", "op"]:
            command = ["sh", "-c", 'ulimit -Sn 256 && exec "$@"', "sh", *program, *words, "-n", op.ns]
            started = time.monotonic()
            peak = peak_memory(subprocess.Popen(command, stdout=subprocess.DEVNULL))
            print(f"\n{name} {helm} {words[0]} of {count}: {time.monotonic() - started:.2f} s, {peak:.1f} MiB", end="")
