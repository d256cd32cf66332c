#!/usr/bin/env python3
"""`webhook-gate helm` wherever Helm is called, and what it tells the user when a release fails.

    cluster run dropin.py [--helm 3|4] [--only a,b] -- webhook-gate helm --helm helm4

The arguments are those of twin.py. Plain Helm gets none of these right, so the words after -- are needed.
"""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import yaml
from faults import sh
from twin import CONFIGS, CRDS, Balancer, Done, Pause, Scenario, Site, api, configmap, finish, invalid_hook, main, soon
from umbrella import CONFIG, need, stamp

SOON = ["--timeout", "4s"]


def link(s: Site, name: str) -> Path:
    path = s.work / "bin" / name
    path.parent.mkdir(exist_ok=True)
    path.symlink_to(Path(shutil.which(s.prefix[0]) or s.prefix[0]).resolve())
    return path


def call(*command: object, **env: str) -> Done:
    done = sh("env", *(f"{name}={value}" for name, value in env.items()), *command, check=False)
    return Done(done.returncode, done.stdout + done.stderr)


def description(s: Site) -> str:
    return json.loads(sh(f"helm{s.helm}", *s.line("history", "-o", "json")).stdout)[-1]["description"]


def is_refused(s: Site, done: Done) -> None:
    need(done.code and s.history() == ["failed"], f"the release is {s.history()} after {done}")
    need("does not work" in done.output, f"another cause, with {done}")


def linked(s: Site) -> None:
    """Through a link named helm that is first on the PATH, an install is guarded, and the real Helm is found."""
    (s.work / "real").mkdir()
    (s.work / "real/helm").symlink_to(str(shutil.which(f"helm{s.helm}")))
    path = f"{link(s, 'helm').parent}:{s.work / 'real'}:{os.environ['PATH']}"

    need(call("helm", "version", "--short", PATH=path).output.startswith(f"v{s.helm}."), "another Helm answers")
    is_refused(s, call("helm", *s.line("install", s.chart(*s.operator(None).values()), "--timeout", "2s"), PATH=path))


def through_plugin(s: Site, helm: str) -> None:
    plugin = s.work / "plugins/sealed"
    plugin.mkdir(parents=True)
    program = s.file(f'#!/bin/sh\nexec {helm} "$@"\n', 0o700)
    (plugin / "plugin.yaml").write_text(json.dumps({"name": "sealed", "version": "0.1.0", "command": program}))

    chart, options = s.chart(*s.operator(None).values()), ["--timeout", "1s", "--rollout-timeout", "1s"]
    is_refused(s, s.run("sealed upgrade --install", chart, options=options))
    need(s.records()[0]["namespace"] == s.ns, "the plugin's call lost the namespace")


def plugin_by_variable(s: Site) -> None:
    """A plugin that calls $HELM_BIN, as helm-secrets does, is guarded with our options."""
    through_plugin(s, '"$HELM_BIN"')


def plugin_by_name(s: Site) -> None:
    """So is one that looks Helm up on the PATH."""
    through_plugin(s, f"helm{s.helm}")


def helmfile(s: Site) -> None:
    """With no `needs`, helmfile brings up a slow operator that fails open, and a release with its Widget."""
    operator = s.chart(*s.operator(6, "Ignore").values(), crds=[s.definition("v1")])
    charts = {"app": s.chart(s.widget("first")), "op": operator}
    releases = [{"name": name, "namespace": s.ns, "chart": str(chart)} for name, chart in charts.items()]

    file = s.work / "helmfile.yaml"
    file.write_text(yaml.safe_dump({"helmBinary": str(link(s, "helm-gate")), "releases": releases}))
    call(
        "helmfile", "--file", file, "sync", "--skip-deps", WEBHOOK_GATE_HELM=f"helm{s.helm}", XDG_CACHE_HOME=str(s.work)
    ).succeeds()
    need(stamp(api(f"{s.widgets()}/first")), "the Widget went round the webhook")


def broken_neighbour(s: Site) -> None:
    """Another release's webhook is broken and fails open. Ours is deployed, as with plain Helm."""
    done = finish(
        s.start(
            "install", "other", s.chart(*s.operator(None, "Ignore").values(), crds=[s.definition("v1")]), "-n", s.ns, plain=True
        )
    )
    assert not done.code, f"plain Helm could not prepare the neighbour: {done}"
    s.deployed(s.run("install", s.chart(s.widget("first")), options=SOON))


def own_cause(s: Site) -> None:
    """Where we fail an upgrade, Helm's error and its history have our cause."""
    s.given(s.chart(configmap("first")))
    done = s.run("upgrade", s.chart(*s.operator(None).values()), "--timeout", "2s")

    need(done.code and s.history() == ["deployed", "failed"], f"the release is {s.history()} after {done}")
    for text in done.output.rpartition("UPGRADE FAILED")[2], description(s):
        need("does not work" in text and "context canceled" not in text, f"the user reads: {text[-150:]}")


def failed_rollback(s: Site) -> None:
    """A rollback to a webhook that never works restores every object, and is recorded as failed."""
    s.given(s.chart(*s.operator(None).values(), configmap("old")), s.chart(configmap("new")))
    done = s.run("rollback", 1, "--timeout", "2s")

    need(done.code and s.history() == ["superseded", "deployed", "failed"], f"the release is {s.history()} after {done}")
    need("does not work" in description(s), f"the history says: {description(s)}")
    need(api(f"{s.core}/configmaps/old") and not api(f"{s.core}/configmaps/new"), "it stopped halfway")


def killed_helm(s: Site) -> None:
    """A Helm that dies of a signal which it does not handle leaves a failed release, and no pending one."""
    process = s.start(*s.line("install", s.chart(*s.operator(None).values())))
    need(soon(lambda: s.history() == ["pending-install"] and api(f"{s.core}/services/op"), 60), "the install did not begin")
    process.send_signal(signal.SIGHUP)
    done = finish(process)
    need(done.code and s.history() == ["failed"], f"the release is {s.history()} after {done}")


def missing_secret(s: Site) -> None:
    """When Helm's own wait runs out, the user reads which Secret the webhook's pod lacks."""
    op = s.operator()
    del op["Secret"]
    done = s.run("install", s.chart(*op.values()), "--wait", "--timeout", "8s")
    need(done.code and "op-tls" in done.output, f"no cause in {done}")


def report(s: Site) -> None:
    """The report names the write that was held, and the webhook's verdict. It replaces no other kind of file."""
    chart, file = s.chart(*s.operator(3).values(), s.widget("first"), crds=[s.definition("v1")]), s.file("size: 1")
    done = s.run("install", chart, options=["--report", file])
    need(done.code and Path(file).read_text() == "size: 1" and not s.history(), f"it took a user's file, with {done}")

    s.deployed(s.run("install", chart, options=["--report", f"{file}.json"]))
    written = json.loads(Path(f"{file}.json").read_text())
    holds = [(hold["object"], hold["awaited"], hold["verdict"]) for hold in written["holds"] if hold["seconds"] > 0]
    need(("widgets/first", f"{s.ns}/op:443", "passed") in holds, f"the holds are {holds}")
    need([hook["ready"] for hook in written["webhooks"]] == [True] and written["exitCode"] == 0, f"it says {written}")


def records_in_configmaps(s: Site) -> None:
    """With Helm's ConfigMap driver, a release whose webhook never works is recorded as failed too."""
    chart = s.chart(*s.operator(None).values())
    done = s.run("install", chart, "--timeout", "2s", env={"HELM_DRIVER": "configmap"})

    status = call(f"helm{s.helm}", *s.line("status", "-o", "json"), HELM_DRIVER="configmap").output
    need(done.code and '"status":"failed"' in status and "does not work" in status, f"the status is {status[:200]}")


def new_version_fails(s: Site, *flags: str) -> None:
    """An upgrade adds a version whose conversion never works. Afterwards the CRD is the old one again."""
    s.given_widget(s.definition("v1"), size=1)
    before, op = api(f"{CRDS}/widgets.{s.group}")["spec"], s.operator(None)
    client = op.pop(CONFIG)["webhooks"][0]["clientConfig"]
    conversion = {"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client}}
    new = s.chart(*op.values(), s.definition("v1", "v2", storage="v2", conversion=conversion), s.widget("first", "v2", size=2))

    done = s.run("upgrade", new, *flags, options=[*SOON, "--rollout-timeout", "1s"])
    need(done.code, "it succeeded")
    time.sleep(1)  # the apiserver takes up a changed CRD a moment later
    need(api(s.widgets(), s.widget("mine")), f"no Widget can be written after {done}")
    if not flags:
        s.run("rollback", 2).succeeds()

    need(api(f"{CRDS}/widgets.{s.group}")["spec"] == before, f"the CRD has changed, after {done}")
    need(api(f"{s.widgets()}/first").get("spec") == {"size": 1}, f"the Widget is lost or changed, after {done}")
    need(s.history()[-1] == "deployed", f"the release is {s.history()} after {done}")


def new_version_atomic(s: Site) -> None:
    """Helm's atomic rollback undoes a new version."""
    new_version_fails(s, s.atomic)


def new_version_rollback(s: Site) -> None:
    """Without that flag the old version still works, and a rollback does."""
    new_version_fails(s)


def fails_before_new_version(s: Site) -> None:
    """A hook fails the upgrade before Helm writes the CRD, so the last record has a version that is not served."""
    s.given_widget(s.definition("v1"))
    new = s.chart(s.definition("v1", "v2"), s.widget("first", "v2"), invalid_hook("pre-upgrade"))
    need(s.run("upgrade", new).code and s.history()[-1] == "failed", f"the release is {s.history()}")


def unserved_rollback(s: Site) -> None:
    """Such a release can be rolled back."""
    fails_before_new_version(s)
    s.deployed(s.run("rollback", 2))
    need(api(f"{s.widgets()}/first"), "the Widget is lost")


def unserved_uninstall(s: Site) -> None:
    """It can also be uninstalled."""
    fails_before_new_version(s)
    s.run("uninstall").succeeds()
    need(soon(lambda: not api(f"{CRDS}/widgets.{s.group}")) and not s.history(), "something is left")


def terminating_on_upgrade(s: Site) -> None:
    """An upgrade that would lose a Terminating ConfigMap names it, and writes nothing."""
    held = configmap("held")
    held["metadata"]["finalizers"] = ["lab.test/slow"]
    s.given(s.chart(held))
    api(f"{s.core}/configmaps/held", method="DELETE")

    done = s.run("upgrade", s.chart(held, configmap("new")))
    need(done.code and "configmaps/held is Terminating" in done.output, f"no cause in {done}")
    need(s.history() == ["deployed"] and not api(f"{s.core}/configmaps/new"), f"the release is {s.history()}")


def piped_twice(s: Site) -> None:
    """A release that needs our post-renderer gets its values from stdin, and prints Helm's lines once."""
    chart = s.chart(s.definition("v1"), s.widget("first", word="the {{ .Values.word }} value"))
    done = finish(s.start(*s.line("upgrade --install", chart, "--values", "-")), "word: piped\n")

    s.deployed(done)
    need(api(f"{s.widgets()}/first")["spec"]["word"] == "the piped value", "the values were lost")
    need(done.output.count("Installing it now") == 1 and "Error" not in done.output, f"it printed {done.output[:300]}")


def refused_replace(s: Site) -> None:
    """An install with --replace that we refuse leaves the old record as it was, so that it can be run again."""
    s.given(s.chart(configmap("old")))
    s.run("uninstall", "--keep-history", plain=True).succeeds()

    leftover = s.operator(None)[CONFIG]
    assert api(CONFIGS, leftover), "the cluster took no leftover"
    chart = s.chart(s.widget("first"), crds=[s.definition("v1")])
    done = s.run("install", chart, "--replace")
    need("dials a Service that is gone" in done.output, f"no cause in {done}")
    need(s.history() == ["uninstalled"], f"the release is {s.history()} after {done}")

    api(f"{CONFIGS}/{s.ns}", method="DELETE")
    s.deployed(s.run("install", chart, "--replace"))
    need(s.history() == ["superseded", "deployed"], f"the release is {s.history()}")


def conversion_drops_out(s: Site) -> None:
    """A conversion stops working between Helm's read of a Widget and its write, as in a rollout. The upgrade waits for it."""
    op = s.operator()
    client = op.pop(CONFIG)["webhooks"][0]["clientConfig"]
    client["service"]["path"] = "/convert"
    conversion = {"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client}}
    base = [*op.values(), s.definition("v1", "v2", conversion=conversion)]
    s.deployed(s.run("install", s.chart(*base, s.widget("first", "v2", size=1))))

    def convert_through(service: str) -> None:
        webhook = {"clientConfig": {"service": {"name": service}}}
        assert api(f"{CRDS}/widgets.{s.group}", {"spec": {"conversion": {"webhook": webhook}}}, "PATCH")

    pause = Pause("widgets/first")
    chart = s.chart(*base, s.widget("first", "v2", size=2))
    process = s.start(*s.line("upgrade", chart, "--kube-apiserver", Balancer(pause).url))
    need(pause.holds(process), "the upgrade never wrote the Widget")

    convert_through("gone")
    assert soon(lambda: not api(f"{s.widgets('v2')}/first")), "the conversion still works"
    pause.over.set()
    time.sleep(2)
    convert_through("op")

    s.deployed(finish(process))
    need(api(f"{s.widgets()}/first").get("spec") == {"size": 2}, "the Widget is not the new one")


SCENARIOS: list[Scenario] = [
    terminating_on_upgrade,
    unserved_rollback,
    unserved_uninstall,
    helmfile,
    conversion_drops_out,
    report,
    missing_secret,
    new_version_atomic,
    new_version_rollback,
    linked,
    plugin_by_variable,
    plugin_by_name,
    broken_neighbour,
    own_cause,
    failed_rollback,
    killed_helm,
    records_in_configmaps,
    piped_twice,
    refused_replace,
]

if __name__ == "__main__":
    sys.exit(main(SCENARIOS, __doc__))
