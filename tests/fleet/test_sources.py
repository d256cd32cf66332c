"""Charts and repositories from servers that these tests run on loopback."""

import functools
import http.server
import json
import os
import shutil
import subprocess
import threading
from urllib.request import Request, urlopen

import pytest
from repos import COMMON, layer, release, sh, source

VERSIONS = ["1.0.0", "v1.1.0", "1.2.0-rc.1", "2.0.0"]


@pytest.fixture
def archives(tmp_path):
    for name in (name for name in COMMON if name.startswith("charts/shop/")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(COMMON[name])
    for version in VERSIONS:
        sh("helm", "package", tmp_path / "charts/shop", "--version", version, "-d", tmp_path / "served")
    return tmp_path / "served"


@pytest.fixture
def web(archives):
    """A Helm repository. Below /private it asks for a password."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            if self.path.startswith("/private") and self.headers["Authorization"] != "Basic dXNlcjpwYXNz":
                return self.send_error(401)
            self.path = self.path.removeprefix("/private")
            return super().do_GET()

    sh("helm", "repo", "index", archives)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=archives)) as server:
        server.requests, server.url = 0, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def registry(archives, empty_registry):
    host, server = empty_registry
    push = ["helm", "push", "--plain-http"]
    said = [subprocess.getoutput(" ".join([*push, f"{archives}/shop-{it}.tgz", f"oci://{host}/charts"])) for it in VERSIONS]
    return f"oci://{host}/charts", said[0].split("Digest: ")[1].strip(), server


def from_repository(name, repository, version=None):
    spec = {"chart": "shop", "sourceRef": {"kind": "HelmRepository", "name": repository}} | (
        {"version": version} if version else {}
    )
    return release(f"retail/{name}", chart={"spec": spec})


def versions(report):
    return {
        it["release"].removeprefix("retail/"): it["chart"].removeprefix("shop ").lstrip("v")
        for it in report["clusters"][0]["charts"]
    }


@pytest.mark.parametrize("helm", ["helm3", "helm4"])
def test_a_registry_serves_each_kind_of_reference(repo, registry, tmp_path, monkeypatch, helm):
    url, digest, server = registry
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/helm").symlink_to(shutil.which(helm))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    references = {
        "digest": {"digest": digest, "tag": "2.0.0"},
        "range": {"semver": "1.x", "tag": "2.0.0"},
        "filtered": {"semver": ">=1.0.0-0", "semverFilter": ".*-rc.*"},
        "tag": {"tag": "2.0.0"},
        "absent": {"tag": "9.0.0"},
    }
    objects = [
        source("HelmRepository", "retail/all", type="oci", url=url, insecure=True),
        from_repository("listed", "all", "<1.1"),
    ]
    for name, reference in references.items():
        objects.append(source("OCIRepository", f"retail/{name}", url=f"{url}/shop", ref=reference, insecure=True))
        objects.append(release(f"retail/{name}", chartRef={"kind": "OCIRepository", "name": name}))
    own = repo({"clusters/prod/all.yaml": objects})
    assert len(own.report("--offline")["notAnalysed"]) == 6
    report = own.report()
    assert versions(report) == {"digest": "1.0.0", "range": "1.1.0", "filtered": "1.2.0-rc.1", "tag": "2.0.0", "listed": "1.0.0"}
    assert report["notAnalysed"] == ["retail/absent"] and "retail/range has shop v1.1.0 today" in own.run().stdout
    server.terminate()
    server.wait()
    assert versions(own.report("--offline")) == versions(report)
    assert versions(own.report()) == {"digest": "1.0.0", "tag": "2.0.0"}


def test_tags_are_listed_in_pages_with_a_guests_token(repo):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = 200, {}, {"tags": ["v1.5.0"]}
            if self.path == "/token?service=lab&scope=pull":
                body = {"token": "guest"}
            elif self.headers["Authorization"] != "Bearer guest":
                status, headers = 401, {"WWW-Authenticate": f'Bearer realm="http://{host}/token",service="lab",scope="pull"'}
            elif "/tags/" not in self.path:
                status = 404
            elif "last=" not in self.path:
                headers, body = {"Link": '</v2/shop/tags/list?last=1>; rel="next"'}, {"tags": ["1.0.0"]}
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        declared = source("OCIRepository", "retail/shop", url=f"oci://{host}/shop", ref={"semver": "1.x"}, insecure=True)
        own = repo(
            {"clusters/prod/all.yaml": [declared, release("retail/shop", chartRef={"kind": "OCIRepository", "name": "shop"})]}
        )
        said = own.said()
        server.shutdown()
    assert "v1.5.0" in said


def test_a_helm_repository_is_asked_only_for_what_can_move(repo, web, tmp_path):
    pinned = [source("HelmRepository", "retail/web", url=web.url), from_repository("pinned", "web", "1.1.0")]
    own = repo({"clusters/prod/pinned.yaml": pinned})
    assert versions(own.report()) == {"pinned": "1.1.0"}
    web.requests = 0
    assert (versions(own.report()), web.requests) == ({"pinned": "1.1.0"}, 0)
    shared = source(
        "HelmChart", "retail/shared", chart="shop", version="~1.0", sourceRef={"kind": "HelmRepository", "name": "web"}
    )
    by_reference = release("retail/shared", chartRef={"kind": "HelmChart", "name": "shared"})
    own.write({"clusters/prod/more.yaml": [from_repository("any", "web"), shared, by_reference]})
    assert versions(own.report()) == {"pinned": "1.1.0", "any": "2.0.0", "shared": "1.0.0"}
    assert (tmp_path / "XDG_CACHE_HOME/webhook-gate/fleet-v1").stat().st_mode & 0o077 == 0


def test_helms_own_login_serves_a_private_repository(repo, web):
    private = [source("HelmRepository", "retail/web", url=f"{web.url}/private"), from_repository("shop", "web", "1.0.0")]
    own = repo({"clusters/prod/all.yaml": private})
    assert "401" in own.said()
    sh("helm", "repo", "add", "mine", f"{web.url}/private", "--username=user", "--password=pass")
    assert versions(own.report()) == {"shop": "1.0.0"}


def test_a_local_charts_remote_dependency_is_fetched(repo, web):
    described = {"apiVersion": "v2", "name": "outer", "version": "1.0.0"}
    described["dependencies"] = [{"name": "shop", "version": "1.x", "repository": web.url}]
    own = repo({"charts/outer/Chart.yaml": described, "clusters/prod/all.yaml": release("retail/outer")})
    assert "Widget//outer" in own.saved()


@pytest.mark.parametrize(
    ("reference", "expected"), [({"branch": "main"}, "2.0.0"), ({"tag": "v1.0.0"}, "1.0.0"), ({"semver": ">=1.0.0, <2"}, "1.1.0")]
)
def test_another_git_repository_holds_charts_and_manifests(repo, reference, expected):
    there = {"kind": "GitRepository", "name": "other", "namespace": "flux-system"}
    other = repo(
        {"apps/shop.yaml": release("retail/shop", chart={"spec": {"chart": "charts/shop", "sourceRef": there}})}, "other"
    )
    git = ["git", "-C", other.root, "-c", "user.name=test", "-c", "user.email=test@git.invalid"]
    sh(*git, "init", "-qb", "main")
    for version in VERSIONS:
        other.write({"charts/shop/Chart.yaml": {"apiVersion": "v2", "name": "shop", "version": version}})
        for words in [["add", "."], ["commit", "-qm", version], ["tag", f"v{version.lstrip('v')}"]]:
            sh(*git, *words)
    declared = source("GitRepository", "flux-system/other", url=other.root.as_uri(), ref=reference)
    own = repo({"clusters/prod/all.yaml": [declared, layer("apps", sourceRef=there)]})
    assert versions(own.report()) == versions(own.report("--offline")) == {"shop": expected}


def test_text_from_the_repository_starts_no_program(repo, tmp_path):
    mark = tmp_path / "ran"
    there = {"kind": "GitRepository", "name": "odd"}
    own = repo({
        "clusters/prod/all.yaml": [
            source("GitRepository", "flux-system/odd", url=f"--upload-pack=touch {mark}"),
            layer("apps", sourceRef=there),
            release("retail/shop", releaseName=f"--output-dir={mark}"),
        ]
    })  # fmt: skip
    assert (own.findings(), mark.exists()) == (["error not-analysed"] + ["warning not-analysed"] * 2, False)


def test_an_oci_tag_need_not_be_a_version(repo, registry, tmp_path, monkeypatch):
    url = registry[0]
    manifests = url.replace("oci://", "http://").replace("/charts", "/v2/charts/shop/manifests")
    kind = "application/vnd.oci.image.manifest.v1+json"
    tags = {"latest": "1.0.0", "main": "2.0.0", "1.2.0_b1": "1.2.0-rc.1"}
    objects = []
    for number, (tag, version) in enumerate(tags.items()):
        manifest = urlopen(Request(f"{manifests}/{version}", headers={"Accept": kind})).read()
        urlopen(Request(f"{manifests}/{tag}", manifest, {"Content-Type": kind}, method="PUT"))
        reference = {} if tag == "latest" else {"ref": {"tag": tag}}
        objects.append(source("OCIRepository", f"retail/shop{number}", url=f"{url}/shop", insecure=True, **reference))
        objects.append(release(f"retail/shop{number}", chartRef={"kind": "OCIRepository", "name": f"shop{number}"}))
    own = repo({"clusters/prod/all.yaml": objects})

    for helm in ["helm3", "helm4"]:
        (tmp_path / helm).mkdir()
        (tmp_path / helm / "helm").symlink_to(shutil.which(helm))
        monkeypatch.setenv("PATH", f"{tmp_path / helm}:{os.environ['PATH']}")
        report = own.report("--cache-dir", tmp_path / helm)
        assert list(versions(report).values()) == list(tags.values()), report["findings"]
