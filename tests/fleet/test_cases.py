"""The repositories in cases/. Each holds its own expectations, which are model-labelled, as rounds in expected.json."""

import fnmatch
import json
import re

import pytest
from repos import cases

ADDED = ["dependsOn", "healthChecks", "components", "postRenderers", "timeout"]
# A health check takes six lines with its timeout, and the wiring of a gate two.
MOST_NEW_LINES = 8


def matches(pattern, finding):
    return (
        re.fullmatch(pattern.get("id", ".*"), finding["id"])
        and all(re.search(name, finding["message"]) for name in pattern.get("names", []))
        and finding["severity"] in pattern.get("severity", "error warning")
    )


def without_fixes(cluster):
    return {
        key: it | {"spec": {k: v for k, v in it.get("spec", {}).items() if k not in ADDED}} for key, it in cluster.objects.items()
    }


@pytest.mark.parametrize("files", cases("rounds"))
def test_case(repo, files):
    expected, own = json.loads(files["expected.json"]), repo(files)
    for step in expected["rounds"]:
        if "edit" in step:
            own.edit(*step["edit"])
        flags = [] if step.get("found") else ["--entry", step["entry"]]
        others = {it["entry"]: own.cluster(it["entry"]).objects for it in expected["rounds"] if it["entry"] != step["entry"]}
        before, texts, found = own.cluster(step["entry"]), own.files(), own.report(*flags)["findings"]
        assert all(any(matches(must, it) for it in found) for must in step["must"]), found
        own.fix(*flags)
        after, left = own.cluster(step["entry"]), own.report(*flags)["findings"]

        assert not [it for it in found + left for pattern in step["must_not"] if matches(pattern, it)]
        for must in step["must"]:
            assert any(matches(must, it) for it in left) == (must.get("fix") == "no")
        for pair in [must["order"] for must in step["must"] if "order" in must] + step.get("ordered", []):
            assert after.orders(*pair)
        assert {key: it for key, it in after.gated().items() if key not in step.get("either", [])} == step["gated"]
        assert after.edges() - before.edges() <= step["edges"] and after.can_come_up()
        assert without_fixes(after) == without_fixes(before)
        assert others == {entry: own.cluster(entry).objects for entry in others}
        for path, old in texts.items():
            new = own.files().get(path, b"")
            if any(fnmatch.fnmatch(path, pattern) for pattern in expected["untouched"]):
                assert new == old
            if "webhook-gate/" not in path:
                assert (
                    re.findall(b"#.*", new) == re.findall(b"#.*", old) and new.count(b"\n") <= old.count(b"\n") + MOST_NEW_LINES
                )
