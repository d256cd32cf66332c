"""Figures that need a cluster. They print, and judge no time.

WEBHOOK_GATE=STATIC_BINARY WORKERS=0 tests/cluster/run -s bench_prober.py
"""

import json
import random
import re
import statistics
import subprocess
import time
from pathlib import Path

import faults
from faults import sh
from kit import GATE, PROBES, ROOT, eventually, kubectl_json, succeeded

RUNS = 15
CURL, URL = "curl -s --cacert $account/ca.crt", "https://$server:$KUBERNETES_SERVICE_PORT/version"
# What any script that gives the same proofs has to start: one curl for the apiserver, awk, base64, and a curl for the pod.
FEWEST = f"{CURL} {f'{URL} ' * 9}>$scratch/all; awk 1 $scratch/all; echo AAAA \\| base64 -d \\| awk 1; exec {CURL} {URL}"


def cut_short(folder, name, line):
    """A post-renderer whose gate runs only this line. It shows what the Job costs, whatever the probe."""
    path = folder / name
    path.write_text(f"#!/bin/sh\n{GATE} --host helm4 | sed 's|^\\( *\\)trap .*|\\1{line}|'\n")
    path.chmod(0o755)
    return [str(path)]


def test_what_a_gate_adds_to_a_healthy_install(operator, monkeypatch, tmp_path):
    renderers = {
        "none": [],
        "baseline.py proxy": [str(ROOT / "tests/lab/baseline.py"), "proxy"],
        "native": [GATE, *PROBES["native"]],
        "script": [GATE],
        "no request": cut_short(tmp_path, "none", "exit 0"),
        "one request": cut_short(tmp_path, "one", f"exec {CURL} {URL}"),
        "the fewest processes": cut_short(tmp_path, "fewest", FEWEST),
    }
    chance = random.Random(7)
    seconds = {name: [] for name in renderers}
    for _ in range(RUNS):
        for name, command in renderers.items():
            op = operator(env=faults.READYZ)
            monkeypatch.setenv("HELM_PLUGINS", str(op.work))
            flags, chart = faults.post_renderer_flags("4", command, op.work), op.chart()
            started = time.monotonic()
            sh("helm4", "install", "op", chart, "-n", op.ns, "--wait", *flags)
            seconds[name].append(time.monotonic() - started)
            op.remove()
            # The kubelet looks at its pods once a second. A fixed pause would start each install at its own point of that.
            time.sleep(1 + chance.random())
    # Each time falls on one of two steps, a second apart, between which a median would jump.
    added = {name: statistics.mean(samples) - statistics.mean(seconds["none"]) for name, samples in seconds.items()}
    for name, samples in seconds.items():
        ratio = added[name] / added["baseline.py proxy"]
        print(f"\n{name}: {added[name]:+.1f} s, {ratio:.2f} of the baseline, from {[round(it, 1) for it in samples]}", end="")


def prober_of(op):
    """The process of this operator's native prober."""
    return sh("pgrep", "-f", f"^/webhook-gate probe .*{op.ns}", check=False).stdout.strip()


def test_how_soon_the_prober_exits_after_a_fault_ends(operator):
    delays = []
    for run in range(RUNS):
        op = operator(ca="injected-late")
        op.kubectl("apply", "-f", "-", stdin=sh(GATE, *PROBES["native"], stdin=op.yaml()).stdout)
        eventually(lambda op=op: "trust: waiting" in op.kubectl("logs", "-l", "webhook-gate/gate", check=False).stdout)
        process = Path("/proc", prober_of(op))
        time.sleep(1 + run / 7)
        started = time.monotonic()  # before kubectl starts, so the figure errs on the high side
        with subprocess.Popen(
            ["kubectl", "patch", "validatingwebhookconfiguration", op.ns, "--type=json", "-p", faults.ca_patch(op.pki["bundle"])],
            stdout=subprocess.DEVNULL,
        ):
            while process.exists():
                time.sleep(0.005)
        delays.append(time.monotonic() - started)
        op.kubectl("wait", "job", "--all", "--for=condition=Complete")
    print(f"\nexit after the fault's end: median {statistics.median(delays):.2f} s, of {[round(it, 2) for it in delays]}")


def test_the_idle_sentinels_memory(operator):
    op = operator()
    succeeded(op.deploy(3, *PROBES["native"]))
    time.sleep(3)
    status = Path("/proc", sh("pgrep", "-nf", "^/webhook-gate probe --passed").stdout.strip(), "status").read_text()
    sizes = {name: round(int(size) / 1024, 1) for name, size in re.findall(r"(VmRSS|RssAnon):\s+(\d+)", status)}
    print(f"\nidle sentinel, MiB: {sizes}; binary: {Path(GATE).stat().st_size / 1e6:.1f} MB")


def test_apply_wait_apply(operator):
    for how in ("webhook-gate wait", "kubectl wait"):
        worked = 0
        for _ in range(20):
            op = operator(env={"LISTEN_AFTER": "3"})
            op.apply()
            if how == "kubectl wait":
                eventually(lambda op=op: kubectl_json("get", "pods", "-n", op.ns)["items"])  # or it fails on an empty list
                waited = op.kubectl("wait", "--for=condition=Ready", "pods", "--all", check=False)
            else:
                waited = op.wait()
            widget = json.dumps(
                {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "widget", "labels": {"for": op.ns}}}
            )
            worked += waited.returncode == 0 and op.kubectl("apply", "-f", "-", stdin=widget, check=False).returncode == 0
            op.remove()
        print(f"\n{how}: {worked} of 20", end="")
        assert worked == 20 or how == "kubectl wait"
