"""The script of docs/hosts/argocd-plugin.yaml, with the variables that Argo CD gives it and the real Helm."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import GATE, ROOT, documents

SETTINGS = """apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
data: {values: {{ toJson .Values.own | quote }}}
"""


@pytest.fixture
def generate(tmp_path):
    repository = tmp_path / "_cmp_server/1"
    chart = shutil.copytree(ROOT / "fixtures/chart", repository / "chart")
    (chart / "templates/settings.yaml").write_text(SETTINGS)
    (repository / "one.yaml").write_text("own: {a: file, b: file}")
    (tmp_path / "outside.yaml").write_text("own: {a: secret}")
    (chart / "link.yaml").symlink_to(tmp_path / "outside.yaml")
    [plugin] = documents((ROOT / "docs/hosts/argocd-plugin.yaml").read_text())
    (tmp_path / "webhook-gate").symlink_to(Path(GATE).resolve())

    def run(**variables):
        given = {"ARGOCD_APP_NAME": "team_op", "ARGOCD_APP_NAMESPACE": "ops", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
        command = ["sh", "-c", plugin["spec"]["generate"]["args"][0]]
        return subprocess.run(command, cwd=chart, env=os.environ | given | variables, text=True, capture_output=True)

    return run


def settings_of(done):
    assert done.returncode == 0, done.stderr
    [settings] = [item for item in documents(done.stdout) if "values" in item.get("data", {})]
    return settings["metadata"], json.loads(settings["data"]["values"])


def test_the_defaults_are_those_of_a_helm_source(generate):
    done = generate(ARGOCD_ENV_VALUES="../one.yaml")
    assert settings_of(done) == ({"name": "op", "namespace": "ops"}, {"a": "file", "b": "file"})
    assert "webhook-gate/targets" in done.stdout


def test_values_are_laid_over_each_other_and_stay_text(generate):
    done = generate(
        PARAM_RELEASENAME="other",
        PARAM_NAMESPACE="elsewhere",
        PARAM_VALUEFILES_0="/o*.yaml",
        PARAM_VALUEFILES_1="absent.yaml",
        PARAM_IGNOREMISSINGVALUEFILES="true",
        PARAM_VALUES="own: {b: inline, c: inline}",
        PARAM_PARAMETERS_0="own.c=x, `y` $$(z) ${ARGOCD_APP_NAMESPACE}$HOME *\n",
        PARAM_PARAMETERS_1="own.d={1,2}",
        PARAM_STRINGPARAMETERS_0="own.e=1",
        PARAM_FILEPARAMETERS_0="own.f=../one.yaml",
    )
    values = {"a": "file", "b": "inline", "c": "x, `y` $(z) ops *\n", "d": [1, 2], "e": "1", "f": "own: {a: file, b: file}"}
    assert settings_of(done) == ({"name": "other", "namespace": "elsewhere"}, values)


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("PARAM_RELEASE", "other", "unknown name"),
        ("PARAM_PARAMETERS_A", "1", "unknown name"),
        ("PARAM_VALUEFILES_0", "absent.yaml", "there is no file"),
        ("PARAM_VALUEFILES_0", "$values/one.yaml", "another source"),
        ("PARAM_VALUEFILES_0", "../../../outside.yaml", "not a file of the repository"),
        ("PARAM_VALUEFILES_0", "link.yaml", "not a file of the repository"),
        ("PARAM_FILEPARAMETERS_0", "a=../../../outside.yaml", "not a file of the repository"),
        ("PARAM_VALUES", "a: [", "failed to parse"),
    ],
)
def test_a_mistake_prints_no_manifest(generate, variable, value, cause):
    done = generate(**{variable: value})
    assert done.returncode and not done.stdout and cause in done.stderr, done.stderr
