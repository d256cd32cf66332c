"""What `webhook-gate helm` costs. These print, and judge no time.

WEBHOOK_GATE=BINARY WEBHOOK_GATE_CORPUS=FOLDER WORKERS=0 tests/cluster/run -s bench_relay.py
"""

import contextlib
import os
import random
import re
import statistics
import subprocess
import time
from collections import defaultdict
from pathlib import Path

import faults
import pytest
from faults import sh
from kit import CORPUS, GATE, documents
from late import crd
from twin import CONFIGS, CRDS, Site, api, configmap, soon
from umbrella import CONFIG, thing

RUNS = int(os.environ.get("RUNS", "20"))
HELMS = ["helm3", "helm4"]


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
        print(f"\n{name}: {added[name]:+.2f} s, {ratio:.2f} of the hook, from {[round(taken, 1) for taken in samples]}", end="")


def test_its_memory_with_a_large_release(operator):
    op = operator()
    chart = op.chart()
    definitions = [
        item for item in documents((CORPUS / "helm4/kyverno.yaml").read_text()) if item["kind"] == "CustomResourceDefinition"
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
        time.sleep(0.01)
    assert process.returncode == 0
    return peak / 1024


def timed(program, *words):
    """The seconds that a command takes with 256 open files, and the MiB of its first process."""
    command = ["sh", "-c", 'ulimit -Sn 256 && exec "$@"', "sh", *program, *words]
    started = time.monotonic()
    peak = peak_memory(subprocess.Popen(command, stdout=subprocess.DEVNULL))
    return time.monotonic() - started, peak


def in_turn(helm, pairs):
    """Plain Helm and ours. Each goes first in every other pair, so that a drift of the machine favours neither."""
    both = [("plain", [helm]), ("ours", [GATE, "helm", "--helm", helm])]
    for number in range(pairs):
        yield from reversed(both) if number % 2 else both


def new_release(work, objects):
    """A chart, and the flags for a new namespace. That is never deleted, since the work would slow the next run."""
    site = Site("", [], work)
    return site.chart(*objects), ["-n", site.ns]


@pytest.mark.parametrize("helm", HELMS)
def test_2000_objects_beside_plain_helm(helm, tmp_path):
    runs = {"plain": [], "ours": []}
    for name, program in in_turn(helm, 6):
        chart, place = new_release(tmp_path, [configmap(f"n{number}") for number in range(2000)])
        runs[name].append(timed(program, "install", "many", chart, *place))

    seconds = {name: [round(taken, 1) for taken, _ in samples] for name, samples in runs.items()}
    ratio = sum(seconds["ours"]) / sum(seconds["plain"])
    peak = max(memory for _, memory in runs["ours"])
    print(f"\n{helm}, 2,000 objects: {ratio:.2f} times plain Helm's time, {peak:.1f} MiB, from {seconds}", end="")


def added_to_a_small_release(helm, work, cluster):
    """Prints what we add to the median install and uninstall, and returns the first. The Service makes us read the CRDs."""
    objects = [configmap("one"), thing("v1", "Service", "one", spec={"clusterIP": "None"})]
    samples = defaultdict(list)
    for name, program in in_turn(helm, 8):
        chart, place = new_release(work, objects)
        samples["install", name].append(timed(program, "install", "small", chart, *place)[0])
        samples["uninstall", name].append(timed(program, "uninstall", "small", *place)[0])

    # The first pair fills the caches of Helm and of the apiserver.
    median = {key: statistics.median(seconds[1:]) for key, seconds in samples.items()}
    for verb in "install", "uninstall":
        plain, ours = median[verb, "plain"], median[verb, "ours"]
        print(f"\n{helm}, small {verb} on {cluster}: {ours - plain:+.2f} s on plain Helm's {plain:.2f} s", end="")
    return median["install", "ours"] - median["install", "plain"]


def crowd_the_cluster():
    """500 CRDs of 40 fields, of which 25 have a conversion webhook, and 100 configurations, of which half fail open."""
    fields = {f"field{number}": {"type": "string", "description": "word " * 20} for number in range(40)}
    client = {"service": {"name": "other", "namespace": "default"}}
    conversion = {"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client}}

    for number in range(500):
        more = {} if number % 20 else {"conversion": conversion}
        definition = crd(f"g{number // 10}.lab.test", f"Kind{number}x", ["v1"], **more)
        definition["spec"]["versions"][0]["schema"] = {"openAPIV3Schema": {"type": "object", "properties": fields}}
        assert api(CRDS, definition)

    for number in range(100):
        rule = {"apiGroups": [f"g{number // 2}.lab.test"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"]}
        webhook = {
            "name": "other.lab.test",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore" if number % 2 else "Fail",
            "clientConfig": client,
            "rules": [rule],
        }
        assert api(CONFIGS, thing("admissionregistration.k8s.io/v1", CONFIG, f"other-{number}", webhooks=[webhook]))

    # The controllers look for new kinds every 30 s, and then list each.
    assert soon(lambda: api("/apis/g49.lab.test/v1/kind499xs"), 120)
    time.sleep(35)


def test_a_small_release_and_looking_first_beside_plain_helm(tmp_path):
    """This comes last, since the cluster stays crowded."""
    on_empty = {helm: added_to_a_small_release(helm, tmp_path, "an empty cluster") for helm in HELMS}

    crowd_the_cluster()
    for helm in HELMS:
        on_crowded = added_to_a_small_release(helm, tmp_path, "500 CRDs and 100 configurations")
        print(f"\n{helm}, looking first: {on_crowded - on_empty[helm]:+.2f} s for the crowded cluster", end="")
