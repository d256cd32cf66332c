#!/usr/bin/env python3
"""Draws charts and command lines, runs each through plain Helm and through an installer, and compares.

    [DRAWS=4] [FIRST_SEED=0] cluster run draws.py [--helm 3|4] [--only seed-7] -- webhook-gate helm --helm helm4

A draw is the life of one release, in up to three commands. After each, the exit code, stdout, the records and the
live objects have to be the same. The charts have no webhook, since plain Helm is no oracle for one that starts.
"""

import base64
import gzip
import json
import os
import random
import re
import subprocess
import sys

from twin import AMBIENT, Scenario, Site, api, as_yaml, configmap, invalid_hook, main
from umbrella import thing

SCALARS = [
    "|\n    line\n",
    "|+\n    kept\n\n",
    "|-\n    stripped\n",
    ">\n    first\n      indented\n    last\n",
    "'0644'\n",
    '"tab\\tand \\u00e9"\n',
    "{{ .Values.word | default 7 | quote }}\n",
    "{{ .Release.Revision | quote }}\n",
]
TIMES = re.compile(r"LAST DEPLOYED: .*|\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-][\d:]+)")


def template(s: Site, chance: random.Random, has_crd: bool) -> str:
    pieces = []
    for name in chance.sample("abcde", chance.randrange(4)):
        data = "".join(f"  key{number}: {chance.choice(SCALARS)}" for number in range(chance.randint(1, 3)))
        pieces.append(f"---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n{data}")

    kept, hook = configmap("kept"), configmap("hook")
    kept["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
    hook["metadata"]["annotations"] = {"helm.sh/hook": chance.choice(["pre-install", "post-upgrade", "pre-delete"])}
    odds = [
        (0.3, kept),
        (0.3, hook),
        (0.3, thing("v1", "Secret", "word", stringData={"status": "failed"})),
        (0.3, thing("v1", "Service", "plain", spec={"clusterIP": "None"})),
        (0.8 * has_crd, s.widget("first", size=chance.randrange(3))),
        (0.2, thing("v1", "List", "", items=[configmap("listed")])),
        (0.1, thing("v1", "Service", "invalid", spec={"ports": [{"port": 99999}]})),
        (0.1, invalid_hook(chance.choice(["pre-upgrade", "post-install", "post-upgrade"]))),
        (0.05, thing("none.lab.test/v1", "Unknown", "one")),
    ]
    pieces += [as_yaml(item) for odd, item in odds if chance.random() < odd]

    chance.shuffle(pieces)
    return "".join(pieces)


def command(s: Site, chance: random.Random, is_first: bool, has_crd: bool) -> list[str]:
    later = ["upgrade", "upgrade --install", "rollback", "uninstall", "install --replace"]
    verb = chance.choice(["install", "upgrade -i"] if is_first else later)
    operands, flags = [s.ns], ["--no-hooks", "--timeout=1m", "--timeout 0.5m", "--wait", "-v 1", "--kube-as-user="]
    if verb == "uninstall":
        flags += ["--keep-history", "--cascade foreground --wait", "--dry-run"]
    elif verb != "rollback":
        crds = [s.definition("v1")] if has_crd else []
        operands.append(str(s.chart(text=template(s, chance, has_crd), crds=crds)))
        flags += [s.atomic, "-f -", "--set word=set", "--description --wait", "-l status-of=failed", "--skip-crds", "-o table"]

    namespace = chance.choice([f"-n {s.ns}", f"-n{s.ns}", f"--namespace={s.ns}"])
    before = [namespace] if chance.random() < 0.3 else []
    after = chance.sample(flags, chance.randrange(4)) + ([] if before else [namespace])
    return " ".join([*before, verb, *operands, *after]).split()


def record(secret: dict) -> dict:
    release = json.loads(gzip.decompress(base64.b64decode(base64.b64decode(secret["data"]["release"]))))
    return {
        "status": release["info"]["status"],
        "description": release["info"].get("description"),
        "manifest": release.get("manifest"),
        "values": release.get("config"),
    }


def state(s: Site) -> dict:
    found: dict[str, object] = {}
    for path in f"{s.core}/configmaps", f"{s.core}/services", f"{s.core}/secrets", s.widgets():
        for item in api(path).get("items", []):
            metadata = item["metadata"]
            if item.get("type") == "helm.sh/release.v1":
                found[metadata["name"]] = record(item)
            elif metadata["name"] != "kube-root-ca.crt":
                marks = metadata.get("labels"), metadata.get("annotations")
                found[f"{path}/{metadata['name']}"] = [item.get("data"), item.get("spec"), *marks]
    return found


def draw(seed: int) -> Scenario:
    def life(s: Site) -> object:
        chance, steps = random.Random(seed), []
        env = {name: value for name, value in os.environ.items() if not AMBIENT.match(name)}
        env["KUBECACHEDIR"] = env["XDG_CACHE_HOME"] = str(s.work / "cache")
        env["GOGC"] = "off"  # Helm is short-lived, and collecting its garbage only takes time

        # Each CRD makes the apiserver build its schemas again, which costs more than the rest of a draw.
        has_crd = chance.random() < 0.25

        for number in range(chance.randint(1, 3)):
            words = [*(s.prefix or [f"helm{s.helm}"]), *command(s, chance, number == 0, has_crd)]
            done = subprocess.run(words, input="word: piped", env=env, text=True, capture_output=True)
            steps.append({"code": done.returncode, "stdout": TIMES.sub("", done.stdout), "cluster": state(s)})
        return steps

    life.__name__ = f"seed_{seed}"
    return life


if __name__ == "__main__":
    first = int(os.environ.get("FIRST_SEED", "0"))
    sys.exit(main([draw(seed) for seed in range(first, first + int(os.environ.get("DRAWS", "4")))], __doc__))
