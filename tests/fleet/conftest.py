import json
import socket
import subprocess
import time

import pytest
from repos import Repo


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """Makes a repository from the common files and these. Helm and the cache get a home of their own."""
    for name in ["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"]:
        monkeypatch.setenv(name, str(tmp_path / name))
    return lambda files, name="repo": Repo(tmp_path / name, files)


@pytest.fixture
def empty_registry(tmp_path):
    """An OCI registry on loopback: its host with the port, and its process."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = spare.getsockname()
    host = f"{address[0]}:{address[1]}"
    config = {"version": "0.1", "http": {"addr": host}, "storage": {"filesystem": {"rootdirectory": str(tmp_path / "blobs")}}}
    (tmp_path / "registry.yaml").write_text(json.dumps(config))

    command = ["docker-registry", "serve", tmp_path / "registry.yaml"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(100):
                with socket.socket() as probe:
                    if probe.connect_ex(address) == 0:
                        break
                time.sleep(0.1)
            yield host, server
        finally:
            server.terminate()
