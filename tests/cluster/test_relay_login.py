"""`webhook-gate helm` reaches the cluster that Helm would have, as the same user, and lets no one else in."""

import json
import os
import select
import socket
import socketserver
import ssl
import subprocess
import threading
import urllib.error
import urllib.request
from base64 import b64decode
from pathlib import Path

import pytest
import yaml
from faults import sh
from kit import GATE, SLOW, eventually, failed, succeeded

LAB = Path(os.environ["KUBECONFIG"]).parent
SERVER, CA = "https://127.0.0.1:6443", str(LAB / "ca.crt")
ADMIN = yaml.safe_load((LAB / "kubeconfig").read_text())["users"][0]["user"]


class Tunnel(socketserver.StreamRequestHandler):
    """A proxy, and the only one to know where the apiserver's name leads."""

    def handle(self):
        assert self.rfile.readline().startswith(b"CONNECT kubernetes.default.svc:6443 ")
        while self.rfile.readline().strip():
            pass
        with socket.create_connection(("127.0.0.1", 6443)) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            peers = {far: self.connection, self.connection: far}
            while data := (ready := select.select(list(peers), [], [])[0][0]).recv(65536):
                peers[ready].sendall(data)


@pytest.fixture
def proxy():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


@pytest.fixture
def decoy():
    """Another cluster's address, which nothing may dial."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield {"server": f"https://127.0.0.1:{listener.getsockname()[1]}"}
        assert not select.select([listener], [], [], 0)[0], "the wrong cluster was dialled"


def kubeconfig(path, **contexts):
    """Each context is a cluster and a user. The first is the current one."""
    path.write_text(
        json.dumps(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": next(iter(contexts)),
                "clusters": [{"name": name, "cluster": cluster} for name, (cluster, _) in contexts.items()],
                "users": [{"name": name, "user": user} for name, (_, user) in contexts.items()],
                "contexts": [{"name": name, "context": {"cluster": name, "user": name}} for name in contexts],
            }
        )
    )
    path.chmod(0o600)
    return str(path)


@pytest.mark.parametrize("helm", [3, 4])
def test_each_way_of_logging_in_reaches_the_right_cluster_as_the_right_user(operator, tmp_path, proxy, decoy, helm):
    op = operator()
    op.objects = {"ConfigMap": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "{{ .Release.Name }}"}}}
    op.kubectl("create", "serviceaccount", "own")
    user, token = f"system:serviceaccount:{op.ns}:own", op.kubectl("create", "token", "own").stdout.strip()
    key, certificate, plugin = tmp_path / "user.key", tmp_path / "user.crt", tmp_path / "plugin"
    issuer = ["-CA", CA, "-CAkey", LAB / "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    sh(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa",
        "-nodes",
        *issuer,
        "-subj",
        f"/CN={user}",
        "-keyout",
        key,
        "-out",
        certificate,
    )
    version = "client.authentication.k8s.io/v1"
    plugin.write_text(
        f"#!/bin/sh\necho '{json.dumps({'apiVersion': version, 'kind': 'ExecCredential', 'status': {'token': token}})}'"
    )
    plugin.chmod(0o755)
    lab, own = {"server": SERVER, "certificate-authority": CA}, {"token": token}
    both = kubeconfig(tmp_path / "both", decoy=(decoy, ADMIN), own=(lab, own), admin=(lab, ADMIN))

    def alone(name, cluster, login):
        return [], {"KUBECONFIG": kubeconfig(tmp_path / name, own=(cluster, login))}

    ways = {
        "token": alone("token", lab, own),
        "certificate": alone("certificate", lab, {"client-certificate": str(certificate), "client-key": str(key)}),
        "exec": alone("exec", lab, {"exec": {"apiVersion": version, "command": str(plugin), "interactiveMode": "Never"}}),
        "proxy": alone("proxy", {**lab, "server": "https://kubernetes.default.svc:6443", "proxy-url": proxy}, own),
        "as-in-file": alone("as", lab, {**ADMIN, "as": user}),
        "file": ([f"--kubeconfig={tmp_path / 'token'}"], {}),
        "context": (["--kube-context", "own"], {"HELM_KUBECONTEXT": "decoy"}),
        "as": (["--kube-context=admin", "--kube-as-user", user], {}),
        "flags": (["--kube-apiserver", SERVER, "--kube-ca-file", CA, "--kube-token", token], {}),
        "variables": ([], {"HELM_KUBEAPISERVER": SERVER, "HELM_KUBECAFILE": CA, "HELM_KUBETOKEN": token}),
        "as-variable": ([], {"HELM_KUBECONTEXT": "admin", "HELM_KUBEASUSER": user}),
    }

    def install(name, flags, variables):
        command = [GATE, "helm", "--helm", f"helm{helm}", "install", name, op.chart(), "-n", op.ns, *flags]
        return subprocess.run(command, env=os.environ | {"KUBECONFIG": both} | variables, text=True, capture_output=True)

    # A refusal names whom the apiserver took us for.
    for name, way in ways.items():
        said = failed(install(name, *way))
        assert f'User "{user}" cannot' in said and token not in said, name
    op.kubectl("create", "rolebinding", "own", "--clusterrole=admin", f"--user={user}", "--group=team")
    ways["group"] = (["--kube-context=admin", "--kube-as-user=other", "--kube-as-group=team"], {})
    for name, way in ways.items():
        succeeded(install(name, *way))
    assert set(op.kubectl("get", "configmaps", "-o", "jsonpath={.items[*].metadata.name}").stdout.split()) >= set(ways)
    assert "cannot be honoured" in failed(install("new", ["--kube-proxy=x"], {}))


@pytest.mark.parametrize("helm", [3, 4])
def test_the_relay_lets_no_one_else_in_and_leaves_nothing(operator, tmp_path, helm):
    op, private = operator(env=SLOW), tmp_path / "tmp"
    private.mkdir()
    command = [GATE, "helm", "--helm", f"helm{helm}", "install", "op", op.chart(), "-n", op.ns, "--kube-token", ADMIN["token"]]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(private)}, text=True, stderr=subprocess.PIPE) as process:
        (file,) = eventually(lambda: list(private.glob("*/kubeconfig")))
        assert [path.stat().st_mode & 0o777 for path in (file.parent, file)] == [0o700, 0o600]
        assert ADMIN["token"] not in file.read_text()
        config = json.loads(file.read_text())
        cluster, token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
        host, port = cluster["server"].removeprefix("https://").split(":")
        trust = ssl.create_default_context(cadata=b64decode(cluster["certificate-authority-data"]).decode())
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust))

        def status(headers):
            try:
                return opener.open(urllib.request.Request(f"{cluster['server']}/api/v1/namespaces", headers=headers)).status
            except urllib.error.HTTPError as error:
                return error.code

        wrong = ["", token[:-1], token + "a", ADMIN["token"]]
        assert [status({}), *(status({"Authorization": f"Bearer {it}"}) for it in wrong)] == [401] * 5
        assert status({"Authorization": f"Bearer {token}"}) == 200
        assert sh("ss", "-Hltn", f"sport = :{port}").stdout.split()[3] == f"127.0.0.1:{port}"
        arguments = eventually(lambda: sh("pgrep", "-af", f"^[^ ]*helm{helm} install .*{op.ns}", check=False).stdout)
        said = process.communicate()[1]
    assert process.returncode == 0, said
    assert not any(secret in arguments + said for secret in (token, ADMIN["token"]))
    assert not list(private.iterdir())
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((host, int(port)))
