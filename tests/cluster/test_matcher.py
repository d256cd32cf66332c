"""A seeded differential test of the rule matcher against the real apiserver."""

import json
import random
import re

from faults import sh
from kit import GATE, define, eventually, output

GROUP = "matcher.lab.test"
RBAC = "rbac.authorization.k8s.io"
SUBJECTS = [
    ("v1", "ConfigMap", "configmaps", {}),
    ("v1", "ServiceAccount", "serviceaccounts", {}),
    ("v1", "Namespace", "namespaces", {}),
    ("v1", "Endpoints", "endpoints", {}),
    (f"{RBAC}/v1", "ClusterRole", "clusterroles", {}),
    (f"{RBAC}/v1", "Role", "roles", {}),
    ("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies", {"spec": {"podSelector": {}}}),
    ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", {}),
    (
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        "horizontalpodautoscalers",
        {"spec": {"maxReplicas": 1, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"}}},
    ),
    (f"{GROUP}/v1", "Mouse", "mice", {}),
    (f"{GROUP}/v2", "Mouse", "mice", {}),
    (f"{GROUP}/v1", "Nest", "nests", {}),
]
NAMESPACES = {"matcher-a": {"tier": "a"}, "matcher-b": {"tier": "b", "extra": "x"}, "matcher-c": {}}


def generated_pair(chance, number):
    api_version, kind, plural, body = chance.choice(SUBJECTS)
    group, _, version = api_version.rpartition("/")

    def mostly(likely, others):
        return chance.choice(likely if chance.random() < 0.8 else others)

    def selector(keys):
        key, values = chance.choice(keys)
        operator = chance.choice(["In", "NotIn", "Exists", "DoesNotExist"])
        expression = {"key": key, "operator": operator, **({"values": chance.sample(values, 2)} if "In" in operator else {})}
        return chance.choice(
            [{}, {}, {}, {"matchLabels": {key: chance.choice(values)}}, *[{"matchExpressions": [expression]}] * 2]
        )

    def rule():
        return {
            "apiGroups": mostly([[group], ["*"], ["apps", group]], [["apps"], [""], [GROUP]]),
            "apiVersions": mostly([[version], ["*"]], [["v1"], ["v2"], ["v1beta1"]]),
            "operations": mostly([["CREATE"], ["*"], ["UPDATE", "CREATE"]], [["UPDATE"], ["DELETE", "CONNECT"], ["*"]]),
            "resources": mostly(
                [[plural], ["*"], ["*/*"], [f"{plural}/*"]], [[f"{plural}/status"], ["*/status"], ["pods"], [f"{kind.lower()}s"]]
            ),
            "scope": chance.choice(["*", "*", "*", "Namespaced", "Cluster"]),
        }

    tiers = ("tier", ["a", "b", "c"])
    labels = {"pair": str(number), **chance.choice([{}, {"tier": "a"}, {"tier": "b"}])}
    item = {"apiVersion": api_version, "kind": kind, "metadata": {"name": f"pair-{number}", "labels": labels}, **body}
    if kind not in ("Namespace", "ClusterRole", "Nest", "MutatingWebhookConfiguration"):
        item["metadata"]["namespace"] = chance.choice(list(NAMESPACES))
    own = selector([tiers])
    own["matchLabels"] = {**own.get("matchLabels", {}), "pair": str(number)}  # keeps the pairs apart
    webhook = {
        "name": f"pair-{number}.lab.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "objectSelector": own,
        "matchPolicy": chance.choice(["Exact", "Equivalent"]),
        "rules": [rule() for _ in range(chance.choice([1, 1, 2]))],
        "namespaceSelector": selector([tiers, ("kubernetes.io/metadata.name", [*NAMESPACES, f"pair-{number}"])]),
        "clientConfig": {"service": {"namespace": "matcher-a", "name": "absent"}},
    }
    return webhook, item


def test_the_matcher_agrees_with_the_apiserver():
    chance = random.Random(7)
    pairs = [generated_pair(chance, number) for number in range(600)]
    known = [define(GROUP, "Mouse", "mice", versions=("v1", "v2")), define(GROUP, "Nest", "nests", scope="Cluster")]
    known += [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        for name, labels in NAMESPACES.items()
    ]
    known.append(
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "matcher"},
            "webhooks": [webhook for webhook, _ in pairs],
        }
    )
    items = [item for _, item in pairs]
    # Only `check` sees the Service. To the apiserver it is absent, so each call fails at once.
    service = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"namespace": "matcher-a", "name": "absent"},
        "spec": {"selector": {"a": "b"}},
    }
    report = sh(GATE, "check", "--format=json", stdin="\n".join(map(json.dumps, [*known, service, *items])), check=False)
    findings = [finding for finding in json.loads(report.stdout)["findings"] if finding["id"] == "intercepts-own-object"]
    assert not [finding for finding in findings if "may intercept" in finding["message"]]
    # One finding stands for all the objects that a configuration intercepts, and each has its webhook's number.
    places = [place["object"] for finding in findings for place in [finding, *finding["related"]]]
    ours = set(re.findall(r"pair-\d+", " ".join(places)))

    def intercepted():
        done = sh(
            "kubectl",
            "create",
            "--dry-run=server",
            "--validate=false",
            "-f",
            "-",
            stdin="\n".join(map(json.dumps, items)),
            check=False,
        )
        refused = set(re.findall(r'failed calling webhook "(pair-\d+)\.lab', done.stderr))
        assert len(refused) + done.stdout.count("created") == len(pairs), output(done)
        return refused

    sh("kubectl", "apply", "--server-side", "-f", "-", stdin="\n".join(map(json.dumps, known)))
    try:
        eventually(intercepted)
        assert [pairs[int(name[5:])] for name in ours ^ intercepted()] == []
    finally:
        sh("kubectl", "delete", "validatingwebhookconfiguration", "matcher")
    assert 100 < len(ours) < 500
