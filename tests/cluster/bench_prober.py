"""Figures that need a cluster. They print, and judge no time.

WEBHOOK_GATE=STATIC_BINARY EARLIER=ANOTHER_BINARY WORKERS=0 tests/cluster/run -s bench_prober.py
"""

import json
import os
import random
import statistics
import subprocess
import time
from pathlib import Path

import faults
import late
from faults import sh
from kit import GATE, PROBES, ROOT, eventually, kubectl_json

RUNS = int(os.environ.get("RUNS", "15"))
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


def print_ratio(title, seconds):
    """`seconds` has the samples of two variants. The second is the one to compare with."""
    (name, own), (other_name, other) = seconds.items()
    mean, other_mean = statistics.mean(own), statistics.mean(other)
    print(f"\n{title}: {name} {mean:.2f} s, {other_name} {other_mean:.2f} s, ratio {mean / other_mean:.2f}", end="")


def test_a_healthy_install_against_an_earlier_version(operator, monkeypatch):
    chance = random.Random(7)
    for helm in "43":
        seconds = {"this": [], "earlier": []}
        for _ in range(RUNS):
            for name, program in (("this", GATE), ("earlier", os.environ["EARLIER"])):
                op = operator(env=faults.READYZ)
                monkeypatch.setenv("HELM_PLUGINS", str(op.work))
                flags, chart = faults.post_renderer_flags(helm, [program], op.work), op.chart()
                started = time.monotonic()
                sh(f"helm{helm}", "install", "op", chart, "-n", op.ns, "--wait", *flags)
                seconds[name].append(time.monotonic() - started)
                op.remove()
                time.sleep(0.5 + chance.random())
        print_ratio(f"a healthy install under Helm {helm}", seconds)


def test_a_redeploy_of_a_wrong_guess(tmp_path, monkeypatch):
    for helm in "43":
        s = late.Scenario(f"guess-{helm}", webhook="none", rights=late.CREATE)
        work = tmp_path / helm
        work.mkdir()
        monkeypatch.setenv("HELM_PLUGINS", str(work))
        flags, chart = faults.post_renderer_flags(helm, [GATE, "--timeout=10s"], work), late.write_late_chart(s, tmp_path)
        deploy = [f"helm{helm}", "upgrade", "--install", "op", chart, "-n", s.ns, "--create-namespace", "--wait", *flags]
        sh(*deploy)

        seconds = {"inferred": [], "--no-infer": []}
        for _ in range(3):
            for name, more in (("inferred", []), ("--no-infer", ["--post-renderer-args=--no-infer"])):
                # The first of the two only brings the release to this variant.
                sh(*deploy, *more)
                started = time.monotonic()
                sh(*deploy, *more)
                seconds[name].append(time.monotonic() - started)
        print_ratio(f"a redeploy under Helm {helm}", seconds)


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
