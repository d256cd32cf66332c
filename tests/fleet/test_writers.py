"""Commands that write files lose nothing of the user's, and an option means the same in every command."""

import os
import shutil

import pytest
from repos import COMMON, WIDGET, layer, objects_in, operator, sh, text_of

ALL = "clusters/prod/all.yaml"
TEMPLATE = "charts/widget-operator/templates/all.yaml"
VERSION = "apiVersion: webhook-gate/v1\n"
UNSEEN = {"substituteFrom": [{"kind": "ConfigMap", "name": "from-terraform"}]}


@pytest.fixture
def own(repo):
    """A repository in which --fix has a gate and a health check to write."""
    return repo({ALL: [layer("a"), layer("b", ["a"])], "a/operator.yaml": operator(), "b/widget.yaml": WIDGET})


def gates(own):
    return {name: content for name, content in own.files().items() if name.endswith(".gate.yaml")}


def render(own):
    return sh("helm", "template", "widget-operator", own.root / "charts/widget-operator", "-n", "ops")


def flux(own, *flags, **options):
    return own.run("--release=a/operator.yaml", *flags, command="flux", input=render(own), **options)


def test_a_file_that_is_saved_during_fix_keeps_that_edit(own, tmp_path):
    script = tmp_path / "bin/kustomize"
    script.parent.mkdir()
    script.write_text(
        f"#!/bin/sh\nmkdir {tmp_path}/saved 2>/dev/null && echo '# my edit' >>{own.root / ALL}\n"
        f'exec {shutil.which("kustomize")} "$@"\n'
    )
    script.chmod(0o755)
    before = own.files()

    done = own.run("--fix", env=os.environ | {"PATH": f"{script.parent}:{os.environ['PATH']}"})

    assert done.returncode == 2 and f"{ALL} has changed" in done.stderr
    assert own.files() == before | {ALL: before[ALL] + b"# my edit\n"} and not (own.root / "webhook-gate").exists()


def test_an_emptied_cache_changes_no_report_and_removes_no_gate(own, tmp_path):
    def cut_power():
        entries = [path for path in (tmp_path / "XDG_CACHE_HOME").rglob("*") if path.is_file()]
        assert entries
        for path in entries:
            path.write_bytes(b"")

    found = own.findings()
    cut_power()
    assert own.findings() == found != []

    own.report("--fix")
    fixed = own.files()
    cut_power()
    assert (own.findings("--fix"), own.files()) == ([], fixed)


@pytest.mark.parametrize(
    "spec",
    [
        {"valuesFrom": [{"kind": "Secret", "name": "from-terraform"}]},
        {"values": {"webhook": "${WEBHOOK:=false}"}},
        {"values": {"webhook": "ENC[AES256_GCM,data:x]"}},
    ],
)
def test_a_gate_stays_when_the_value_that_turns_its_webhook_on_leaves_git(own, spec):
    definition, rest = COMMON[TEMPLATE].split("---\n", 1)
    own.write({
        ALL: [layer("a", postBuild=UNSEEN), layer("b", ["a"])],
        TEMPLATE: definition + "{{ if .Values.webhook }}\n---\n" + rest + "{{ end }}\n",
        "a/operator.yaml": operator(values={"webhook": True}),
    })  # fmt: skip
    own.report("--fix")
    written = gates(own)

    own.write({"a/operator.yaml": operator(**spec)})

    assert own.findings("--fix") == ["warning not-analysed"] and gates(own) == written != {}


def test_a_gate_stays_when_its_releases_name_leaves_git(own):
    own.write({ALL: [layer("a", wait=True, postBuild=UNSEEN), layer("b", ["a"])]})
    own.report("--fix")
    written = gates(own)

    own.edit("a/operator.yaml", "name: widget-operator", "name: ${NAME}")
    own.report("--fix")

    assert gates(own) == written != {}


@pytest.mark.parametrize("way", ["value", "release name", "parent's variable"])
def test_no_gate_is_made_for_a_name_that_rests_on_a_default(own, way):
    spec = {"releaseName": "${SITE:=guessed}"} if way == "release name" else {"values": {"suffix": "${SITE:=guessed}"}}
    own.write({ALL: [layer("a", wait=True, postBuild=UNSEEN), layer("b", ["a"])], "a/operator.yaml": operator(**spec)})
    if way == "parent's variable":
        passed_on = layer("a", wait=True, postBuild={"substitute": {"SITE": "${SITE:=guessed}"}})
        own.write({ALL: layer("all", postBuild=UNSEEN), "all/layers.yaml": [passed_on, layer("b", ["a"])]})

    assert own.findings("--fix") and not gates(own)
    assert own.findings("--fix", "--var=SITE=real") == [] and b"real" in b"".join(gates(own).values())


def test_fix_writes_through_no_link_that_git_ignores(own, tmp_path):
    (tmp_path / "outside").mkdir()
    own.write({".gitignore": "/webhook-gate\n", "webhook-gate": {"link": tmp_path / "outside"}})
    sh("git", "init", "-q", own.root)
    assert "symbolic link" in own.refusal("--fix") and not list((tmp_path / "outside").iterdir())


def test_fix_makes_no_second_copy_of_a_file_whose_name_is_not_utf_8(own):
    (own.root / ALL).rename(own.root / "clusters/prod" / os.fsdecode("café.yaml".encode("latin-1")))
    assert "not UTF-8" in own.refusal("--fix")


def test_a_failure_of_git_is_not_taken_for_an_empty_answer(own):
    sh("git", "init", "-q", own.root)
    own.write({".git/index": "damaged"})
    assert "cannot ask Git" in own.refusal()


def test_write_baseline_replaces_only_a_baseline(own):
    def write(name):
        return own.run("--write-baseline", name, command="check", input=render(own)).returncode

    assert [write("baseline.json"), write("baseline.json")] == [0, 0]
    for text in [f"# Baseline for every team\n{VERSION}", f"{VERSION}labels:\n  kind: Baseline\n"]:
        own.write({"config.yaml": text})
        assert (write("config.yaml"), own.files()["config.yaml"]) == (2, text.encode())


def test_standalone_leaves_the_users_kustomization_in_any_encoding(own):
    assert flux(own, "--standalone=new", "--write").returncode == 0
    for encoding in ["utf-8", "latin-1", "utf-16"]:
        (own.root / "new/kustomization.yaml").write_text("# café\nresources: [mine.yaml]\n", encoding)
        before = own.files()
        assert (flux(own, "--standalone=new", "--write").returncode, own.files()) == (2, before)


def test_the_controllers_version_means_the_same_everywhere(own):
    own.write({"config.yaml": VERSION + 'helmController: "1.4"\n'})
    old, new = (flux(own, f"--helm-controller={version}").stdout for version in ["1.4", "1.6.2"])
    assert flux(own, "--config=config.yaml").stdout == old != new != ""
    assert own.run("--helm-controller=1.6.2").returncode == 0


def test_a_function_config_counts_beside_a_config_file(own):
    def gated(function_config, *flags):
        stream = {"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList", "items": objects_in(render(own))}
        stream["functionConfig"] = {"apiVersion": "webhook-gate/v1"} | function_config
        return objects_in(own.run(*flags, command="render", input=text_of(stream)).stdout)[0]["items"]

    own.write({"config.yaml": VERSION + "strict: true\n"})
    assert gated({"timeout": "33s"}, "--config=config.yaml") == gated({}, "--timeout=33s", "--strict") != gated({})


def test_flux_check_does_not_pass_for_want_of_kustomize(own, tmp_path):
    rename = {"target": {"kind": "Service"}, "patch": '[{"op": "replace", "path": "/metadata/name", "value": "other"}]'}
    own.write({"a/operator.yaml": operator(postRenderers=[{"kustomize": {"patches": [rename]}}])})
    flux(own, "--write")
    assert flux(own, "--check").returncode == 1
    assert flux(own, "--check", env={"PATH": str(tmp_path / "empty")}).returncode == 2
