"""Strings come back from the real tools as they went in."""

import json
import random

import pytest
import two_pass
from faults import sh
from kit import GATE, ROOT, documents

OPERATOR = (ROOT / "fixtures/operator.yaml").read_text()
AWKWARD = [
    "no",
    "on",
    "y",
    "N",
    "Off",
    "~",
    "null",
    "1e3",
    "1_000",
    "0x1F",
    "0o17",
    "017",
    "0b1",
    "1:30",
    ".inf",
    ".NaN",
    "+1",
    "1.",
    "2001-01-01",
    "2001-01-01T00:00:00Z",
    "=",
    "<<",
    "",
    " a",
    "a ",
    "a\n",
    "\ta\nb",
    "a\n\n",
    "a\n---\nb",
    "- a",
    "a: b",
    "#",
    "*a",
    "&a",
    "!a",
    "%a",
    "@a",
    "`a`",
    "'",
    '"',
    "\\",
    "${HOME}",
    "$$",
    "$(id)",
    "{{ . }}",
    "\x85",
    "\u2028",
    "\ufeff",
    "é",
]


def notes():
    chance = random.Random(7)
    return {f"k{n}": text for n, text in enumerate(AWKWARD + ["".join(chance.choices(AWKWARD, k=2)) for _ in range(200)])}


def config_file(tmp_path, annotations):
    (tmp_path / "gate.json").write_text(json.dumps({"apiVersion": "webhook-gate/v1", "annotations": annotations}))
    return f"--config={tmp_path / 'gate.json'}"


def job_notes(stream):
    job = next(item for item in stream.split("\n---\n") if "\nkind: Job\n" in item)
    read = json.loads(sh("kubectl", "annotate", "--local", "-f", "-", "-o=json", "seen=1", stdin=job).stdout)
    return {key: value for key, value in read["metadata"]["annotations"].items() if key.startswith("k")}


@pytest.mark.parametrize("helm", [3, 4])
@pytest.mark.parametrize("which", ["single-line", "all"])
def test_through_helm(operator, tmp_path, helm, which):
    wanted = {key: text for key, text in notes().items() if which == "all" or "\n" not in text}
    op = operator()
    done = op.helm(helm, "template", "op", op.chart(), *op.post_renderer(helm, "--delivery=job", config_file(tmp_path, wanted)))
    assert job_notes(done.stdout) == wanted


# A JSON patch in kustomize loses NEL, and fails on several lines that start with a tab, whoever wrote the patch.
PATCHABLE = {key: text for key, text in notes().items() if not {"\t", "\x85"} & set(text)}


@pytest.mark.parametrize("annotations", [{}, PATCHABLE], ids=["plain", "awkward"])
def test_through_flux_envsubst_and_kustomize(tmp_path, annotations):
    release = two_pass.generate(GATE, OPERATOR, config_file(tmp_path, annotations))
    assert sh("flux", "envsubst", "--strict", stdin=release).stdout == release
    assert job_notes(two_pass.build(two_pass.first_pass(release, OPERATOR))) == annotations


def test_the_patch_leaves_no_trace_on_the_service():
    """Looks after the first pass, since helm-controller's second does not strip kustomize's annotations."""
    patched = documents(two_pass.first_pass(two_pass.generate(GATE, OPERATOR), OPERATOR))
    service = next(item for item in patched if item["kind"] == "List")["items"][0]
    assert not service["metadata"].pop("annotations", None)
    assert service == documents(OPERATOR)[0]


@pytest.mark.parametrize("spelling", ["no final newline", "json", "json stream", "crlf and bom"])
def test_kubectl_reads_the_output_as_it_read_the_input(spelling):
    as_json = [json.dumps(item) for item in documents(OPERATOR)]
    text = {
        "no final newline": OPERATOR + "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  a: |\n    end",
        "json": '{"apiVersion": "v1", "kind": "List", "items": [' + ",".join(as_json) + "]}",
        "json stream": "\n".join(as_json),
        "crlf and bom": "\ufeff" + OPERATOR.replace("\n", "\r\n"),
    }[spelling]

    def read(stream):
        return sh("kubectl", "annotate", "--local", "-f", "-", "-o=json", "seen=1", stdin=stream).stdout

    gated = read(sh(GATE, stdin=text).stdout)
    assert gated.startswith(read(text)) and '"kind": "Job"' in gated


def test_a_terminal_on_stdin_gets_help():
    assert "Usage:" in sh("script", "-qec", GATE, "/dev/null", check=False).stdout


def test_a_rename_that_kustomize_does_not_follow_is_refused(tmp_path):
    homeless = OPERATOR.replace("  namespace: widgets\n", "", 1)
    configuration = documents(two_pass.build(homeless, namePrefix="pre-"))[-1]
    assert configuration["webhooks"][0]["clientConfig"]["service"]["name"] == "widget-webhook"
    function = {"config.kubernetes.io/function": json.dumps({"exec": {"path": GATE}})}
    gate = {"apiVersion": "webhook-gate/v1", "kind": "GateConfig", "metadata": {"name": "gate", "annotations": function}}
    (tmp_path / "all.yaml").write_text(homeless)
    (tmp_path / "gate.yaml").write_text(json.dumps(gate))
    (tmp_path / "kustomization.yaml").write_text("{resources: [all.yaml], namePrefix: pre-, transformers: [gate.yaml]}")
    done = sh("kustomize", "build", "--enable-alpha-plugins", "--enable-exec", tmp_path, check=False)
    assert done.returncode and "renamed to pre-widget-webhook" in done.stderr
