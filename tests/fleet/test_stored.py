"""What an earlier version wrote, and only Helm or kustomize can open. `fixtures/v1/README.md` lists it all."""

import json
import shutil

import pytest
from harness import GATE, ROOT, documents, run, succeeded
from repos import HR

STORED = ROOT / "fixtures/v1"


@pytest.mark.parametrize("helm", ["helm3", "helm4"])
def test_a_template_renders_a_gate_that_counts(tmp_path, helm):
    chart = shutil.copytree(ROOT / "fixtures/chart", tmp_path / "chart")

    def render():
        done = run(helm, "template", "other", chart, "--namespace=elsewhere")
        succeeded(done)
        return done.stdout

    def missing_gates():
        report = json.loads(run(GATE, "check", "--require-gate", "--format=json", "-n", "elsewhere", stdin=render()).stdout)
        return [finding["message"] for finding in report["findings"] if finding["id"] == "gate-missing"]

    assert missing_gates()
    shutil.copy(STORED / "template.yaml", chart / "templates/gate.yaml")
    assert not missing_gates()

    regated = run(GATE, "-n", "elsewhere", stdin=render())
    assert [item["kind"] for item in documents(succeeded(regated) and regated.stdout)].count("Job") == 1


def test_a_fixed_repository_is_understood_and_brought_up_to_date_in_place(repo):
    source = STORED / "repository"
    own = repo({str(path.relative_to(source)): path.read_text() for path in source.rglob("*") if path.is_file()})
    entry, names, edges = "--entry=clusters/prod", set(own.files()), own.cluster().edges()

    assert own.findings(entry) == []
    assert own.fix(entry) == []

    cluster = own.cluster()
    assert set(own.files()) == names and cluster.edges() == edges
    assert cluster.gated() == {"ops/widget-operator": ["widget-operator-webhook"], "ops/second": ["second-webhook"]}
    assert cluster.orders(HR + "retail/shop", HR + "ops/second")
