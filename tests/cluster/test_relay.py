"""`webhook-gate helm` when things go wrong, and beside plain Helm. tests/lab/umbrella.py has the healthy umbrellas."""

import json
import os
import pty
import re
import signal
import subprocess
import termios
from concurrent.futures import ThreadPoolExecutor

import pytest
from faults import sh
from kit import GATE, SLOW, definition_of, eventually, failed, kubectl_json, succeeded

NEVER = {"LISTEN_AFTER": "9999"}
ATOMIC = {3: "--atomic", 4: "--rollback-on-failure"}
pytestmark = pytest.mark.parametrize("helm", [3, 4])


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    """Runs that share a cache folder and start at once wait for each other, and so would these tests."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def words(op, helm, *arguments, patience="40s"):
    return [GATE, "helm", "--helm", f"helm{helm}", "--timeout", patience, *map(str, arguments), "-n", op.ns]


def relay(*arguments, **options):
    return subprocess.run(words(*arguments, **options), text=True, capture_output=True, check=False)


def deploy(op, helm, *flags, **options):
    return relay(op, helm, "upgrade", "--install", "op", op.chart(), *flags, **options)


def history(op, helm):
    return [revision["status"] for revision in json.loads(op.helm(helm, "history", "op", "-o", "json").stdout or "[]")]


def as_umbrella(op):
    """Adds a templated CRD and a Widget that the webhook guards. Returns the CRD's name."""
    group = f"{op.ns}.lab.test"
    op.objects["crd"] = definition_of(group, "Widget", "widgets")
    op.objects["widget"] = {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": "one", "labels": {"for": op.ns}}}
    op.webhook["rules"].append({"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["widgets"]})
    return f"widgets.{group}"


def exists(*what):
    return bool(sh("kubectl", "get", *what, "--ignore-not-found", "-o", "name").stdout)


def test_a_webhook_that_never_works_fails_the_release_and_atomic_undoes_it(operator, helm):
    op = operator(env=NEVER)
    assert "does not work" in failed(deploy(op, helm, ATOMIC[helm], patience="6s"))
    assert history(op, helm) == [] and not exists("validatingwebhookconfiguration", op.ns)
    op.set_env(LISTEN_AFTER=3)
    succeeded(deploy(op, helm))
    assert op.admission_works()
    op.set_env(**NEVER)
    assert "does not work" in failed(deploy(op, helm, ATOMIC[helm], patience="12s"))
    assert history(op, helm) == ["superseded", "failed", "deployed"]
    assert op.admission_works()


def test_a_write_that_another_releases_webhook_misses_is_tried_again(operator, helm):
    op, app = operator(env={"LISTEN_AFTER": "12"}), operator()
    succeeded(op.helm(helm, "install", "op", op.chart()))
    eventually(lambda: "failed calling webhook" in op.try_admission().stderr)
    app.objects = {"own": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "own", "labels": {"for": op.ns}}}}
    assert "failed calling webhook" in failed(relay(app, helm, "install", "brief", app.chart(), patience="1s"))
    succeeded(app.helm(helm, "uninstall", "brief"))
    assert "trying again" in succeeded(deploy(app, helm))
    assert exists("configmap", "own", "-n", app.ns)


def test_a_dry_run_creates_nothing_and_other_commands_are_helms_own(operator, helm):
    op = operator()
    crd = as_umbrella(op)
    for arguments in (["template", "op", op.chart()], ["status", "op"], ["install", "op", op.chart(), "--dry-run=server"]):
        ours, plain = relay(op, helm, *arguments), op.helm(helm, *arguments)
        assert (ours.returncode, ours.stdout, ours.stderr) == (plain.returncode, plain.stdout, plain.stderr)
    assert not exists("crd", crd) and history(op, helm) == []


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_helm_and_a_rerun_works(operator, tmp_path, helm, ending):
    op, private = operator(env=NEVER), tmp_path / "tmp"
    crd, command = as_umbrella(op), words(op, helm, "upgrade", "--install", "op", op.chart())
    private.mkdir()
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(private)}, text=True, stderr=subprocess.PIPE) as process:
        assert any("holding widgets/one" in line for line in process.stderr)
        process.send_signal(ending)
        said = process.communicate(timeout=30)[1]
    assert process.returncode != 0 and history(op, helm) == ["failed"], said
    assert not list(private.iterdir()) and not exists(crd, "one", "-n", op.ns)
    op.set_env(LISTEN_AFTER=0)
    succeeded(deploy(op, helm))
    assert exists(crd, "one", "-n", op.ns)


def test_a_crd_that_a_failed_install_leaves_is_named_and_then_helms(operator, helm):
    op = operator()
    crd = as_umbrella(op)
    op.objects["unknown"] = {"apiVersion": "none.lab.test/v1", "kind": "Unknown", "metadata": {"name": "one"}}
    assert f"the CRD {crd} stays" in failed(deploy(op, helm))
    del op.objects["unknown"]
    succeeded(deploy(op, helm))
    before = kubectl_json("get", "crd", crd)

    other = operator()
    other.objects = {"crd": definition_of(f"{op.ns}.lab.test", "Widget", "widgets", versions=("v1", "v2"))}
    other.objects["widget"] = {**op.objects["widget"], "apiVersion": f"{op.ns}.lab.test/v2"}
    assert re.search("no matches for kind|invalid ownership", failed(deploy(other, helm)))
    assert kubectl_json("get", "crd", crd) == before

    # The release that owns it may add a version, and use it at once.
    op.objects |= other.objects
    succeeded(deploy(op, helm))
    succeeded(op.helm(helm, "uninstall", "op", "--wait"))
    eventually(lambda: not exists("crd", crd))


def test_plain_helm_and_the_relay_take_over_from_each_other(operator, helm):
    op = operator(env=SLOW)
    succeeded(op.helm(helm, "install", "op", op.chart()))
    crd = as_umbrella(op)
    succeeded(deploy(op, helm))
    uid = kubectl_json("get", crd, "one", "-n", op.ns)["metadata"]["uid"]
    op.set_env(LISTEN_AFTER=7)
    succeeded(op.helm(helm, "upgrade", "op", op.chart()))
    succeeded(relay(op, helm, "rollback", "op", 2))
    assert op.admission_works()
    assert kubectl_json("get", crd, "one", "-n", op.ns)["metadata"]["uid"] == uid
    succeeded(op.helm(helm, "uninstall", "op", "--wait"))
    eventually(lambda: not exists("crd", crd))
    assert op.ns not in sh("kubectl", "get", "validatingwebhookconfigurations", "-o", "yaml").stdout


def test_stdin_and_stdout_are_helms_and_a_terminal_shows_what_is_held(operator, helm):
    op = operator(env=SLOW)
    as_umbrella(op)
    op.objects["widget"]["metadata"]["name"] = "{{ .Values.name }}"
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 200))
    command = words(op, helm, "install", "--generate-name", op.chart(), "-f", "-", "-o", "json")
    with ThreadPoolExecutor() as pool:
        shown = pool.submit(subprocess.run, ["cat"], stdin=screen, capture_output=True, text=True)
        done = subprocess.run(
            command, input=b"name: piped", stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
        )
        os.close(terminal)
    os.close(screen)
    assert done.returncode == 0, shown.result().stdout
    assert json.loads(done.stdout)["config"] == {"name": "piped"}
    assert "holding widgets/piped" in shown.result().stdout and "\x1b[2K" in shown.result().stdout
