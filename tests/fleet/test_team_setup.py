"""What a team sets up once, with the real programs: the config file's variable, its schema, and the pre-commit hooks."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from harness import GATE, ROOT, failed, run, succeeded
from repos import operator, release

FUNCTION = """
apiVersion: webhook-gate/v1
kind: GateConfig
metadata:
  name: gate
  annotations:
    config.kubernetes.io/function: "exec: {path: webhook-gate}"
labels: {layer: own}
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Puts the program on the PATH, and keeps every tool's state in the test's folder."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/webhook-gate").symlink_to(GATE)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    for name in ["HELM_PLUGINS", "PRE_COMMIT_HOME", "XDG_CACHE_HOME"]:
        monkeypatch.setenv(name, str(tmp_path / name))


@pytest.fixture
def team_file(tmp_path, monkeypatch):
    (tmp_path / "team.yaml").write_text("apiVersion: webhook-gate/v1\nlabels: {team: platform}\n")
    monkeypatch.setenv("WEBHOOK_GATE_CONFIG", str(tmp_path / "team.yaml"))


def gate_labels(done):
    succeeded(done)
    labels = [item["metadata"].get("labels", {}) for item in yaml.safe_load_all(done.stdout) if item]
    return next(own for own in labels if "webhook-gate/gate" in own)


@pytest.mark.parametrize("helm", ["helm3", "helm4"])
def test_helm_passes_the_variable_on(team_file, tmp_path, helm):
    if helm == "helm4":
        succeeded(run(GATE, "plugin", "install", "--dir", tmp_path / "HELM_PLUGINS"))

    done = run(helm, "template", "op", ROOT / "fixtures/chart", "--post-renderer", "webhook-gate")
    assert gate_labels(done)["team"] == "platform"


def test_kustomize_merges_the_functions_options_with_the_file(team_file, tmp_path):
    shutil.copy(ROOT / "fixtures/operator.yaml", tmp_path)
    (tmp_path / "gate.yaml").write_text(FUNCTION)
    (tmp_path / "kustomization.yaml").write_text("resources: [operator.yaml]\ntransformers: [gate.yaml]\n")

    labels = gate_labels(run("kustomize", "build", "--enable-alpha-plugins", "--enable-exec", tmp_path))
    assert (labels["team"], labels["layer"]) == ("platform", "own")


def test_the_schema_and_the_program_agree(tmp_path):
    schema = json.loads((ROOT / "docs/config.schema.json").read_text())
    jsonschema.Draft7Validator.check_schema(schema)
    mistakes = ["timout: 5s", "host: helm5", "ignore: [no-backnd]", "strict: 3", "knownOperators: [{name: a, imge: b}]"]
    good = [FUNCTION, *(path.read_text() for path in (ROOT / "fixtures/v1").glob("config*.yaml"))]
    bad = ["timeout: 5s", *(f"apiVersion: webhook-gate/v1\n{mistake}" for mistake in mistakes)]

    for text in good + bad:
        (tmp_path / "gate.yaml").write_text(text)
        is_read = run(GATE, "list", "--config", tmp_path / "gate.yaml").returncode == 0
        assert is_read == jsonschema.Draft7Validator(schema).is_valid(yaml.safe_load(text)) == (text in good), text


def git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    return run("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.test", *arguments)


def commit(folder: Path) -> subprocess.CompletedProcess[str]:
    succeeded(git(folder, "add", "--all"))
    return git(folder, "commit", "--message=change")


def install_hook(tmp_path: Path, project: Path, hook: dict) -> None:
    """pre-commit clones the hooks from a local repository that has the working tree's copy of them."""
    source = tmp_path / "hooks"
    for folder in (source, project):
        succeeded(run("git", "init", folder))
    shutil.copy(ROOT / ".pre-commit-hooks.yaml", source)
    succeeded(commit(source))

    config = {"repos": [{"repo": str(source), "rev": git(source, "rev-parse", "HEAD").stdout.strip(), "hooks": [hook]}]}
    (project / ".pre-commit-config.yaml").write_text(json.dumps(config))
    succeeded(run(sys.executable, "-m", "pre_commit", "install", cwd=project))


@pytest.mark.parametrize(("folder", "options"), [(".", {}), ("charts/op", {"args": ["charts/op", "--namespace=ops"]})])
def test_pre_commit_stops_a_commit_that_breaks_a_webhook(tmp_path, folder, options):
    project = tmp_path / "project"
    shutil.copytree(ROOT / "fixtures/chart", project / folder)
    install_hook(tmp_path, project, {"id": "webhook-gate-check", **options})
    assert "Passed" in succeeded(commit(project))

    template = project / folder / "templates/operator.yaml"
    template.write_text(template.read_text().replace("port: 443", "port: 8443"))
    assert "error[port-missing]" in failed(commit(project))


def test_pre_commit_stops_a_commit_until_the_fleet_is_fixed(tmp_path, repo):
    own = repo({"clusters/prod/all.yaml": [operator(), release("retail/shop")]})
    install_hook(tmp_path, own.root, {"id": "webhook-gate-fleet"})
    assert "missing-dependency" in failed(commit(own.root))

    succeeded(own.run("--fix"))
    assert "Passed" in succeeded(commit(own.root))
