"""`webhook-gate wait`. Runs that create a canary clear each other's, which they must survive."""

import json
import os
import signal
import subprocess
from datetime import UTC, datetime

import pytest
from faults import sh
from kit import GATE, SLOW, eventually, failed, kubectl_json, succeeded


def states(done):
    [target] = json.loads(done.stdout)["targets"]
    return {stage: result["state"] for stage, result in target["stages"].items()}


def canaries(op):
    found = kubectl_json("get", "validatingwebhookconfigurations", "-l", "webhook-gate/gate=wait")["items"]
    return [item for item in found if op.ns in json.dumps(item)]


def test_all_five_stages_are_proved_from_outside(operator):
    op = operator(env=SLOW, replicas=2)
    op.apply()
    done = op.wait("--format=json")
    assert "\x1b" not in succeeded(done)
    assert set(states(done).values()) == {"proved"} and len(states(done)) == 5
    assert op.admission_works()
    assert not canaries(op)


def test_a_service_by_name(operator):
    op = operator(ca="wrong")
    op.apply()
    done = sh(GATE, "wait", "-n", op.ns, "--service=op-webhook", "--timeout=15s", "--format=json", check=False)
    assert done.returncode == 1
    assert states(done) == {
        "rollout": "proved",
        "reach": "proved",
        "admission": "proved",
        "trust": "failed",
        "replicas": "failed",
    }


def test_a_service_is_found_past_the_first_page(operator):
    op = operator()
    op.objects |= {n: {**op.objects["Service"], "metadata": {"name": f"a-{n}"}, "spec": {"clusterIP": "None"}} for n in range(60)}
    op.apply()
    done = sh(GATE, "wait", "--service", f"{op.ns}/op-webhook", "--strict", "--format=json", check=False)
    assert set(states(done).values()) == {"proved"}


@pytest.mark.alone
def test_all(operator):
    sh("kubectl", "delete", "validatingwebhookconfigurations,mutatingwebhookconfigurations", "--all")  # of earlier tests
    good, gone = operator(env=SLOW), operator()
    good.apply()
    assert good.ns in succeeded(sh(GATE, "wait", "--all", check=False))
    assert good.admission_works()
    gone.kubectl("apply", "-f", "-", stdin=json.dumps(gone.objects["ValidatingWebhookConfiguration"]))
    done = sh(GATE, "wait", "--all", "--timeout=3s", "--format=json", check=False)
    assert {target["namespace"]: target["ready"] for target in json.loads(done.stdout)["targets"]} == {
        good.ns: True,
        gone.ns: False,
    }


def test_without_the_right_or_the_wish_admission_is_unproved(operator):
    op = operator()
    op.apply()
    assert states(op.wait("--read-only", "--format=json"))["admission"] == "unproved"
    op.kubectl("create", "role", "proxy", "--verb=get", "--resource=services/proxy")
    op.kubectl("create", "rolebinding", "proxy", "--role=proxy", f"--serviceaccount={op.ns}:default")
    config = kubectl_json("config", "view", "--raw")
    config["users"].append({"name": "small", "user": {"token": op.kubectl("create", "token", "default").stdout.strip()}})
    config["contexts"].append({"name": "small", "context": {"cluster": "lab", "user": "small"}})
    (op.work / "kubeconfig").write_text(json.dumps(config))
    as_small = ["--kubeconfig", op.work / "kubeconfig", "--context=small", "--format=json"]
    done = op.wait(*as_small)
    assert done.returncode == 0
    assert [stage for stage, state in states(done).items() if state == "proved"] == ["reach"]
    assert op.wait(*as_small, "--strict", "--timeout=2s").returncode == 1


@pytest.mark.alone
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_canary_does_not_outlast_its_run(operator, how):
    op = operator(ca="wrong")
    op.apply()
    with subprocess.Popen([GATE, "wait", "--service", f"{op.ns}/op-webhook"], stderr=subprocess.DEVNULL) as waiting:
        eventually(lambda: canaries(op))
        waiting.send_signal(how)
    assert waiting.returncode != 0
    if how == signal.SIGKILL:
        assert canaries(op)
        op.wait("--timeout=1s")
    assert not canaries(op)


def test_a_timeout_names_the_pod_the_event_the_service_and_the_lease(operator):
    op = operator()
    op.pod["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": 1}, "periodSeconds": 1}
    op.objects["twin"] = {**op.objects["Service"], "metadata": {"name": "renamed"}}
    op.apply()
    pod = eventually(lambda: kubectl_json("get", "pods", "-n", op.ns)["items"])[0]["metadata"]["name"]
    eventually(lambda: "Unhealthy" in op.kubectl("get", "events").stdout)
    renewed = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    for name, when in (("leader", renewed), ("abandoned", "2020-01-01T00:00:00.000000Z")):
        op.kubectl(
            "create",
            "-f",
            "-",
            stdin=json.dumps(
                {
                    "apiVersion": "coordination.k8s.io/v1",
                    "kind": "Lease",
                    "metadata": {"name": name},
                    "spec": {"holderIdentity": f"{pod}_1234", "leaseDurationSeconds": 60, "renewTime": when},
                }
            ),
        )
    log = failed(op.wait("--timeout=3s"))
    assert f"pod {pod} is not Ready" in log
    assert "Unhealthy: Readiness probe failed" in log
    assert "no configuration dials the Service renamed" in log
    assert f"the Lease leader is held and renewed by pod {pod}" in log and "abandoned" not in log


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_a_live_line(operator, no_color):
    op = operator()
    command = f"stty cols 200; {GATE} wait --service {op.ns}/op-webhook --read-only --timeout 2s"
    env = {key: value for key, value in os.environ.items() if key != "NO_COLOR"} | {"TERM": "xterm"}
    screen = subprocess.run(
        ["script", "-qec", command, "/dev/null"],
        env=env | ({"NO_COLOR": "1"} if no_color else {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    ).stdout
    assert "\x1b[2K" in screen and "reach: waiting" in screen
    assert ("\x1b[36m" in screen) == (not no_color)


def test_an_inferred_target_is_proved_in_full_once_it_is_registered(operator):
    op = operator(ca="wrong")
    configuration = op.objects.pop("ValidatingWebhookConfiguration")
    binding = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": op.ns}}
    binding["roleRef"] = {"kind": "ClusterRole", "name": "cluster-admin"}
    binding["subjects"] = [{"kind": "ServiceAccount", "name": "default", "namespace": op.ns}]
    op.kubectl("apply", "-f", "-", stdin=op.yaml())
    op.objects["ClusterRoleBinding"] = binding

    def trust():
        done = op.wait("--timeout=16s", "--format=json")
        return done.returncode, json.loads(done.stdout)["targets"][0]["stages"]["trust"]["state"]

    assert trust() == (0, "unproved")
    op.kubectl("apply", "-f", "-", stdin=json.dumps(configuration))
    assert trust() == (1, "failed")
