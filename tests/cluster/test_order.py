"""The steps that `order` prints, followed with real Helm. Flux's suspend and resume have no controller here."""

import copy
import json
import re

import faults
import pytest
from faults import sh
from kit import GATE, define, kubectl_json, succeeded


@pytest.mark.parametrize("helm", [3, 4])
def test_the_split_steps_keep_the_database(operator, helm):
    op = operator()
    define("postgresql.cnpg.io", "Cluster", "clusters")
    database = {"apiVersion": "postgresql.cnpg.io/v1", "kind": "Cluster", "metadata": {"name": "pg"}}
    user = copy.deepcopy(op.objects["Deployment"])
    user["spec"]["replicas"] = 0
    user["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "HOST", "value": "pg-rw"}]

    def deploy(release, *objects):
        succeeded(op.helm(helm, "upgrade", "--install", release, faults.write_chart(objects, op.work / release)))
        return kubectl_json("get", "clusters.postgresql.cnpg.io/pg", "-n", op.ns)["metadata"]

    uid = deploy("web", database, user)["uid"]
    (op.work / "web.yaml").write_text(
        json.dumps(
            {"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": {"name": "web", "namespace": op.ns}}
        )
    )
    report = sh(GATE, "order", op.work / "web.yaml", f"--rendered={op.ns}/web={op.work}/web/chart/templates", "--format=json")
    [steps] = [finding["remedy"] for finding in json.loads(report.stdout)["findings"]]
    [command] = re.findall(r"^ +(kubectl .*)$", steps, re.M)
    sh("sh", "-c", command)
    new_release = re.search(r"releaseName: ([\w-]+)", steps)[1]
    assert deploy(new_release, database)["uid"] == uid
    after = deploy("web", user)
    assert (after["uid"], after["annotations"]["meta.helm.sh/release-name"]) == (uid, new_release)
    assert deploy(new_release, database)["uid"] == uid
