"""The prober's trust stage and the apiserver give the same answer for the same certificates."""

import base64
import json

import pytest
from faults import sh
from kit import eventually

EC, P521, RSA = ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"], ["ec", "-pkeyopt", "ec_paramgen_curve:P-521"], ["rsa:2048"]
CA = "basicConstraints=critical,CA:TRUE"
LEAF = "basicConstraints=CA:FALSE"


@pytest.mark.parametrize(
    ("case", "is_trusted"),
    [
        ("rsa wildcard", True),
        ("p521 intermediate, two CAs", True),
        ("self-signed CA:TRUE", True),
        ("name only in the CN", False),
        ("intermediate not served", False),
        ("signer is no CA", False),
    ],
)
def test_trust_agrees_with_go(operator, case, is_trusted):
    op = operator()
    host = f"op-webhook.{op.ns}.svc"

    def make(name, key, *extensions, signer=None):
        signing = ["-CA", op.work / f"{signer}.crt", "-CAkey", op.work / f"{signer}.key"] if signer else []
        sh(
            "openssl",
            "req",
            "-x509",
            "-newkey",
            *key,
            "-nodes",
            "-subj",
            f"/CN={host if name == 'leaf' else name}",
            *signing,
            "-keyout",
            op.work / f"{name}.key",
            "-out",
            op.work / f"{name}.crt",
            *(word for it in extensions for word in ("-addext", it)),
        )
        return (op.work / f"{name}.crt").read_text()

    key = RSA if "rsa" in case else P521 if "p521" in case else EC
    names = [] if "CN" in case else [f"subjectAltName=DNS:{f'*.{op.ns}.svc' if 'wildcard' in case else host}"]
    bundle = make("unrelated", EC, CA) + make("root", key, LEAF if "no CA" in case else CA)
    middle = make("middle", key, CA, signer="root") if "intermediate" in case else ""
    if "self-signed" in case:
        chain = bundle = make("leaf", key, CA, *names)
    else:
        chain = make("leaf", key, LEAF, *names, signer="middle" if middle else "root")
    chain += "" if "not served" in case else middle

    def encoded(text):
        return base64.b64encode(text.encode()).decode()

    op.objects["Secret"]["data"] = {"tls.crt": encoded(chain), "tls.key": encoded((op.work / "leaf.key").read_text())}
    op.webhook["clientConfig"]["caBundle"] = encoded(bundle)
    op.apply()
    probe = json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "probe", "labels": {"for": op.ns}}})
    op.kubectl("rollout", "status", "deploy/op")

    def handshake():
        done = op.kubectl("create", "--dry-run=server", "-f", "-", stdin=probe, check=False)
        return "trusted" if done.returncode == 0 else "refused" if "x509" in done.stderr else None

    assert eventually(handshake) == ("trusted" if is_trusted else "refused")
    [target] = json.loads(op.wait("--read-only", "--timeout=2s", "--format=json").stdout)["targets"]
    assert target["stages"]["trust"]["state"] == ("proved" if is_trusted else "failed")
