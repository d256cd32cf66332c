"""Nothing leaves through `fleet` or `check`: no login, no file outside the repository, no Secret, no request."""

import base64
import http.server
import json
import os
import threading

import pytest
from repos import HR, chart, layer, release, sh, source, thing

ALL = "clusters/prod/all.yaml"
WORD = "made-up-word"
NOTE = "{apiVersion: v1, kind: ConfigMap, metadata: {name: note}}"


@pytest.fixture
def serve():
    """Starts a server on loopback that answers with its `body`, and keeps each request's Authorization header."""
    servers = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.seen.append(self.headers.get("Authorization", ""))
            self.send_response_only(200 if self.server.body else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="test"')
            self.send_header("Content-Length", str(len(self.server.body)))
            self.end_headers()
            self.wfile.write(self.server.body.encode())

    def start(body=""):
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.body, server.seen, server.url = body, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()


def got_word(server):
    assert server.seen
    return any(WORD.encode() in base64.b64decode(header.split()[-1]) for header in server.seen if header)


@pytest.mark.parametrize("login", ["GIT_ASKPASS", "core.askPass", "credential.helper", "http.extraHeader", ".netrc"])
def test_a_git_login_goes_only_to_the_origin_or_to_the_host_that_it_names(repo, serve, tmp_path, monkeypatch, login):
    origin, named, stranger, base = serve(), serve(), serve(), serve()
    askpass, helper = tmp_path / "askpass", f"!f() {{ echo username=ci; echo password={WORD}; }}; f"
    askpass.write_text(f"#!/bin/sh\necho {WORD}\n")
    askpass.chmod(0o755)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    sh("git", "config", "--global", f"credential.{named.url}.helper", helper)
    if login == "GIT_ASKPASS":
        monkeypatch.setenv(login, str(askpass))
    elif login == ".netrc":
        # A netrc file knows no ports, so the origin needs a host name of its own. Git's settings lie beside the file.
        origin.url = origin.url.replace("127.0.0.1", "localhost")
        (tmp_path / ".netrc").write_text(f"default login ci password {WORD}\n")
        (tmp_path / "gitconfig").rename(tmp_path / ".gitconfig")
        monkeypatch.delenv("GIT_CONFIG_GLOBAL")
        monkeypatch.setenv("HOME", str(tmp_path))
    else:
        header = "Authorization: Basic " + base64.b64encode(WORD.encode()).decode()
        sh("git", "config", "--global", login, {"core.askPass": askpass, "credential.helper": helper}.get(login, header))

    objects = [layer("apps")]
    for name, server in {"origin": origin, "named": named, "stranger": stranger}.items():
        objects.append(source("GitRepository", f"flux-system/{name}", url=f"{server.url}/a/b.git"))
        objects.append(layer(name, sourceRef={"kind": "GitRepository", "name": name}))
    own = repo({ALL: objects, "apps/kustomization.yaml": {"resources": [f"{base.url}/a/b.git//base?ref=main"]}})
    sh("git", "init", "-q", own.root)
    sh("git", "-C", own.root, "remote", "add", "origin", f"{origin.url}/fleet.git")
    own.report()

    assert [got_word(server) for server in (origin, named, stranger, base)] == [True, True, False, False]


def test_helms_login_for_one_repository_does_not_go_to_another(repo, serve):
    mine, other = serve("apiVersion: v1\nentries: {}\n"), serve()
    wanted = {"spec": {"chart": "web", "sourceRef": {"kind": "HelmRepository", "name": "other"}}}
    own = repo({ALL: [source("HelmRepository", "retail/other", url=other.url), release("retail/web", chart=wanted)]})
    sh("helm", "repo", "add", "mine", mine.url, "--username=ci", f"--password={WORD}")
    own.report()
    assert not got_word(other)


@pytest.mark.parametrize("way", ["generator", "patched plugin"])
def test_a_generator_reads_no_file_outside_the_repository(repo, tmp_path, way):
    (tmp_path / "outside.txt").write_text(WORD)
    files = [f"note={tmp_path}/outside.txt"]
    plugin = {"apiVersion": "builtin", "kind": "ConfigMapGenerator", "metadata": {"name": "extra"}}
    patch = {"target": {"name": "extra"}, "patch": json.dumps([{"op": "add", "path": "/files", "value": files}])}
    index = {"configMapGenerator": [{"name": "extra", "files": files}]} if way == "generator" else {"generators": ["made"]}
    own = repo({
        ALL: layer("apps"),
        "apps/kustomization.yaml": index,
        "apps/made/kustomization.yaml": {"resources": ["plugin.yaml"], "patches": [patch]},
        "apps/made/plugin.yaml": plugin,
    })  # fmt: skip
    assert "outside its source" in own.said() and WORD not in json.dumps(own.saved())


def test_a_url_is_analysed_and_fetched_in_each_run_but_never_offline(repo, serve):
    server = serve(json.dumps(release("retail/shop")))
    own = repo({ALL: layer("apps"), "apps/kustomization.yaml": {"resources": [f"{server.url}/latest.yaml"]}})
    assert (own.findings("--offline"), server.seen) == (["warning not-analysed"], [])
    assert own.findings() == [] and HR + "retail/shop" in own.saved()

    server.body = json.dumps(release("retail/shop", dependsOn=[{"name": "gone"}]))
    assert own.findings() == ["error dangling-dependency"]
    server.seen.clear()
    assert (own.findings("--offline"), server.seen) == (["error dangling-dependency"], [])


def test_a_remote_base_on_a_branch_is_fetched_in_each_run(repo):
    base = repo({"apps/kustomization.yaml": {"resources": ["shop.yaml"]}}, "base.git")
    own = repo({ALL: layer("apps"), "apps/kustomization.yaml": {"resources": [f"file://{base.root}//apps?ref=main"]}})
    git = ["git", "-C", base.root, "-c", "user.name=test", "-c", "user.email=test@git.invalid"]
    for spec, expected in [({}, []), ({"dependsOn": [{"name": "gone"}]}, ["error dangling-dependency"])]:
        base.write({"apps/shop.yaml": release("retail/shop", **spec)})
        for words in [["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "shop"]]:
            sh(*git, *words)
        assert own.findings() == expected


@pytest.mark.parametrize("way", ["file", "target path", "variable", "flag"])
def test_a_charts_message_quotes_no_secret_in_any_form(repo, way):
    secret = thing("v1", "Secret", "flux-system/db", stringData={"values.yaml": f"dsn: {WORD}", "DSN": WORD})
    reference = {"kind": "Secret", "name": "db"}
    spec = {
        "file": {"valuesFrom": [reference]},
        "target path": {"valuesFrom": [reference | {"valuesKey": "DSN", "targetPath": "dsn"}]},
        "variable": {"values": {"dsn": "${DSN}"}},
        "flag": {"values": {"dsn": "${GIVEN}"}},
    }[way]
    own = repo(
        chart("web", '{{ fail (print "bad dsn " .Values.dsn " " (upper .Values.dsn)) }}')
        | chart("picky", '{{ if hasPrefix "made" .Values.dsn }}{{ fail .Values.dsn }}{{ end }}')
        | {
            ALL: [secret, layer("apps", postBuild={"substituteFrom": [reference]})],
            "apps/all.yaml": [release(f"flux-system/{name}", **spec) for name in ["web", "picky"]],
        }
    )
    done = own.run("--verbose", *[f"--var=GIVEN={WORD}"] * (way == "flag"))
    assert WORD not in (done.stdout + done.stderr).lower()
    assert "bad dsn" in done.stdout and "message is left out" in done.stdout


def test_saved_secrets_lie_in_a_new_private_folder(repo, tmp_path):
    own = repo({ALL: thing("v1", "Secret", "retail/db", stringData={"password": WORD})})
    own.report("--save", tmp_path / "saved")
    assert os.stat(tmp_path / "saved").st_mode & 0o077 == 0
    assert "new folder" in own.refusal("--save", tmp_path / "saved")


def test_a_url_in_a_charts_schema_is_not_fetched(repo, serve):
    server = serve('{"type": "object"}')
    own = repo(chart("web", NOTE) | {"charts/web/values.schema.json": json.dumps({"$ref": f"{server.url}/schema.json"})})
    sh("helm", "package", "charts/web", "-d", "charts", cwd=own.root)
    own.write({ALL: [release("retail/web"), release("retail/packed", "web-1.0.0.tgz")]})
    server.seen.clear()

    assert [own.run(place, command="check").returncode for place in ["charts/web", "charts/web-1.0.0.tgz"]] == [0, 0]
    assert (own.findings(), server.seen) == ([], [])
