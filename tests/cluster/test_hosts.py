"""Runs the commands of each page under docs/hosts, against a slow webhook."""

import functools
import http.server
import json
import os
import re
import shutil
import subprocess
import threading
from pathlib import Path

import faults
import pytest
import two_pass
from faults import sh
from kit import GATE, ROOT, SLOW, documents, failed, succeeded

PAGES = ROOT / "docs/hosts"


def blocks(page, language):
    return re.findall(rf"^```{language} ?(\S*)\n(.*?)^```", (PAGES / page).read_text(), re.M | re.S)


def shell(op, helm, script, **variables):
    """Runs `script` in the operator's folder, with its namespace for "operators" and this Helm for `helm`."""
    programs = op.work / f"bin{helm}"
    if not programs.exists():
        programs.mkdir()
        (programs / "helm").symlink_to(shutil.which(f"helm{helm}"))
    env = {
        **os.environ,
        "PATH": f"{programs}:{Path(GATE).parent}:{os.environ['PATH']}",
        "HELM_PLUGINS": str(op.work / f"plugins{helm}"),
        **variables,
    }
    return subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script.replace("operators", op.ns)],
        cwd=op.work,
        env=env,
        text=True,
        capture_output=True,
        check=False,
    )


def follow(op, page, helm=4, steps=slice(None)):
    op.chart()
    for name, text in (block for block in blocks(page, "yaml") if block[0]):
        (op.work / name).write_text(text.replace("operators", op.ns))
    scripts = [script for _, script in blocks(page, "sh")][steps]
    assert scripts
    for script in scripts:
        succeeded(shell(op, helm, script))


def apply_and_await(op, manifests):
    op.kubectl("apply", "-f", "-", stdin=manifests)
    op.kubectl("wait", "job", "-l", "webhook-gate/gate", "--for=condition=Complete", "--timeout=90s")


@pytest.mark.parametrize(("helm", "steps"), [(4, slice(0, 1)), (3, slice(1, 2))])
def test_helm(operator, helm, steps):
    op = operator(env=SLOW)
    follow(op, "helm.md", helm, steps)
    assert op.admission_works()


@pytest.mark.parametrize("helm", [3, 4])
def test_helmfile(operator, helm):
    op = operator(env=SLOW)
    if helm == 4:
        succeeded(shell(op, helm, "webhook-gate plugin install"))
    follow(op, "helmfile.md", helm)
    assert op.admission_works()


def test_kustomize(operator):
    op = operator(env=SLOW)
    (op.work / "operator.yaml").write_text(op.yaml())
    follow(op, "kustomize.md")
    assert op.admission_works()


@pytest.mark.parametrize(("helm", "origin"), [(3, "helmCharts"), (4, "helmCharts"), (4, "resources")])
def test_kustomize_after_renames(operator, helm, origin):
    op = operator(env=SLOW)
    op.rename_service("webhook")  # the prefix restores the name in the certificate
    namespace = "before" if origin == "resources" else op.ns  # kustomize leaves the namespaces of a chart's objects alone
    op.objects["Service"]["metadata"]["namespace"] = op.webhook["clientConfig"]["service"]["namespace"] = namespace
    base = op.work / "base"
    base.mkdir()
    op.chart().rename(base / "op")
    (base / "op/values.yaml").write_text("{}")
    content = [{"name": "op"}] if origin == "helmCharts" else ["op/templates/all.yaml"]
    (base / "kustomization.yaml").write_text(json.dumps({"helmGlobals": {"chartHome": "."}, origin: content}))
    (op.work / "gate.yaml").write_text(blocks("kustomize.md", "yaml")[0][1])
    (op.work / "kustomization.yaml").write_text(
        json.dumps({"resources": ["base"], "namespace": op.ns, "namePrefix": "op-", "transformers": ["gate.yaml"]})
    )
    built = shell(op, helm, "kustomize build --enable-helm --enable-alpha-plugins --enable-exec .")
    succeeded(built)
    apply_and_await(op, built.stdout)
    assert op.admission_works()
    sh("kubectl", "delete", "validatingwebhookconfiguration", f"op-{op.ns}")


def test_argocd(operator):
    """tests/lab/argo.py has the real Argo CD. Here kubectl applies the parent's gate before its release."""
    op = operator(env=SLOW)
    (op.work / "apps").mkdir()
    follow(op, "argocd.md")
    assert "kind: Deployment" in (op.work / "manifests.yaml").read_text()

    gate = (op.work / "apps/op-gate.yaml").read_text()
    apply_and_await(op, f"{gate}\n---\n{op.yaml()}")
    assert op.admission_works()


@pytest.mark.parametrize("helm", [3, 4])
def test_a_charts_own_gate(operator, helm):
    op = operator(env=SLOW, ca="post-install-hook")
    follow(op, "chart-authors.md", helm)
    succeeded(op.helm(helm, "install", "op", op.work / "chart", "--timeout=90s"))
    assert op.admission_works()


def test_a_charts_own_gate_leaves_out_what_values_turn_off(operator, probe):
    op = operator(env=SLOW)
    chart = op.chart()
    optional = {**op.objects["ValidatingWebhookConfiguration"], "kind": "MutatingWebhookConfiguration"}
    text = json.dumps(optional).replace("/validate", "/absent")
    (chart / "templates/optional.yaml").write_text("{{ if .Values.mutating }}\n" + text + "\n{{ end }}")
    rendered = succeeded(op.helm(3, "template", "op", chart, "--set=mutating=true"))
    (chart / "templates/gate.yaml").write_text(sh(GATE, "template", "--timeout=40s", "--strict", *probe, stdin=rendered).stdout)
    succeeded(op.helm(3, "install", "op", chart, "--timeout=90s"))
    assert op.admission_works()


@pytest.mark.parametrize("helm", ["helm3", "helm4"])
def test_a_charts_own_gate_follows_the_release(tmp_path, helm):
    chart = shutil.copytree(ROOT / "fixtures/chart", tmp_path / "chart")
    template = sh(GATE, "template", "--annotation=note={{ fail 1 }}", stdin=sh(helm, "template", "first", chart).stdout).stdout
    (chart / "templates/gate.yaml").write_text(template)

    def gate(*flags):
        rendered = sh(helm, "template", "second", chart, *flags).stdout
        assert sh(GATE, stdin=rendered).stdout == rendered
        return [item for item in documents(rendered) if item["kind"] == "Job"]

    [job] = gate("-n", "no", "--set=fullnameOverride=123,metrics=true,tolerations[0].operator=Exists")
    pod = job["spec"]["template"]["spec"]
    assert (job["metadata"]["namespace"], job["metadata"]["annotations"]["note"]) == ("no", "{{ fail 1 }}")
    assert pod["containers"][0]["args"][0].startswith("namespace no service 123-webhook port 443 ")
    assert pod["tolerations"] == [{"operator": "Exists"}]
    assert job["metadata"]["name"] != gate()[0]["metadata"]["name"]
    assert not gate("--set=mutating=false,validating=false")


def test_flux(operator):
    op = operator(env=SLOW)
    release = (ROOT / "fixtures/helmrelease.yaml").read_text().replace("widgets", op.ns).replace("widget-operator", "op")
    (op.work / "helmrelease.yaml").write_text(release)
    follow(op, "flux.md", steps=slice(1, None))
    definitions = [
        item for item in documents(sh("flux", "install", "--export").stdout) if item["kind"] == "CustomResourceDefinition"
    ]
    for definition in definitions:
        sh("kubectl", "apply", "--server-side", "-f", "-", stdin=json.dumps(definition))
        sh("kubectl", "wait", "--for=condition=Established", "crd", definition["metadata"]["name"])
    sh("kubectl", "create", "namespace", "flux-system")
    sync = sh("kustomize", "build", op.work / "gates/op").stdout
    for text in ((op.work / "helmrelease.yaml").read_text(), sync):
        sh("kubectl", "create", "--dry-run=server", "--validate=strict", "-f", "-", stdin=text)
    # As the two controllers would: each at its own pace, with no order between them.
    op.kubectl("apply", "-f", op.work / documents(sync)[0]["spec"]["path"])
    succeeded(op.helm(4, "install", "op", op.work / "chart"))
    op.kubectl("wait", "deployment", "-l", "webhook-gate/gate", "--for=condition=Available", "--timeout=90s")
    assert op.admission_works()


def test_the_release_archive_is_signed_and_installs_as_a_helm4_plugin(operator):
    op = operator()
    op.chart()
    archive = "webhook-gate-0.1.0-linux-amd64.tgz"
    pack = f"""export GNUPGHOME=$(mktemp -d); trap 'gpgconf --kill gpg-agent; rm -r "$GNUPGHOME"' EXIT
        gpg --batch --passphrase word --pinentry-mode loopback --quick-generate-key lab@sign.invalid rsa2048
        gpg --export >public.gpg
        export PLUGIN_SIGNING_PASSPHRASE=word
        PLUGIN_SIGNING_KEY=$(gpg --batch --passphrase word --pinentry-mode loopback --armor --export-secret-keys) \\
          {ROOT}/.ci/package-plugin {GATE} 0.1.0 {archive}"""
    succeeded(shell(op, 4, pack))
    install = f"""unset HELM_PLUGINS; helm plugin install --keyring public.gpg {archive}
                  helm template op chart --namespace operators --post-renderer webhook-gate"""
    said = succeeded(shell(op, 4, install, HELM_DATA_HOME=str(op.work / "data")))
    assert "Signed by" in said and "webhook-gate/targets" in said
    assert "sha256" in failed(shell(op, 4, f"echo >>{archive}; {install}", HELM_DATA_HOME=str(op.work / "other")))


def test_argocds_plugin_fetches_locked_dependencies(operator):
    op = operator()
    sh("helm4", "package", op.chart(), "-d", op.work / "served")
    sh("helm4", "repo", "index", op.work / "served")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=op.work / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        wrapper = wrapper_of(
            op.work, {"name": "op", "version": ">= 0.1, < 2", "repository": f"http://127.0.0.1:{server.server_port}"}
        )
        sh("helm4", "dependency", "update", wrapper)
        [plugin] = documents((PAGES / "argocd-plugin.yaml").read_text())
        for helm in (3, 4):
            shutil.rmtree(wrapper / "charts")
            succeeded(shell(op, helm, f"cd wrapper; {plugin['spec']['init']['args'][0]}"))
            assert (wrapper / "charts/op-0.1.0.tgz").exists()
        server.shutdown()


def wrapper_of(folder, *dependencies):
    (folder / "wrapper/templates").mkdir(parents=True)
    described = {"apiVersion": "v2", "name": "wrapper", "version": "1.0.0", "dependencies": dependencies}
    (folder / "wrapper/Chart.yaml").write_text(json.dumps(described))
    return folder / "wrapper"


@pytest.mark.parametrize("helm", ["helm3", "helm4"])
def test_a_wrappers_gate_follows_its_subcharts(tmp_path, helm):
    name = documents((ROOT / "fixtures/chart/Chart.yaml").read_text())[0]["name"]
    aliases = ({"name": name, "version": "*", "alias": alias, "condition": f"{alias}.enabled"} for alias in ("one", "two-b"))
    inner = wrapper_of(tmp_path, *aliases)
    shutil.copytree(ROOT / "fixtures/chart", inner / "charts/op")
    (inner / "values.yaml").write_text("{one: {fullnameOverride: a}, two-b: {fullnameOverride: b}}")
    outer = wrapper_of(tmp_path / "outer", {"name": "wrapper", "version": "*", "alias": "middle", "condition": "middle.enabled"})
    shutil.copytree(inner, outer / "charts/wrapper")

    def reached(chart, values):
        rendered = documents(sh(helm, "template", "second", chart, "-n", "there", f"--set={values}").stdout)
        checks = [
            word for it in rendered if it["kind"] == "Job" for word in it["spec"]["template"]["spec"]["containers"][0]["args"]
        ]
        return [" ".join(check.split()[1:4:2]) for check in checks if " service - " not in check]

    for chart, prefix in [(inner, ""), (outer, "middle.")]:
        (chart / "templates/gate.yaml").write_text(sh(GATE, "template", stdin=sh(helm, "template", "first", chart).stdout).stdout)
        assert reached(chart, f"{prefix}two-b.fullnameOverride=c") == ["there a-webhook", "there c-webhook"]
        assert reached(chart, f"{prefix}one.enabled=false") == ["there b-webhook"]
    assert reached(outer, "middle.enabled=false") == []


@pytest.mark.parametrize("helm", ["helm3", "helm4"])
def test_each_subchart_has_a_gate_that_follows_its_own_values(tmp_path, helm):
    operator = (ROOT / "fixtures/operator.yaml").read_text().split("---\n")[:2]
    rights = {
        "apiGroups": ["admissionregistration.k8s.io"],
        "resources": ["*"],
        "verbs": ["create"],
        "resourceNames": ["widget-check"],
    }
    account = {"kind": "ServiceAccount", "name": "default", "namespace": "widgets"}
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "widget-role"}}
    roles = [
        rbac | {"kind": "ClusterRole", "rules": [rights]},
        rbac | {"kind": "ClusterRoleBinding", "roleRef": {"name": "widget-role"}, "subjects": [account]},
    ]
    text = "---\n".join(operator + [json.dumps(it) + "\n" for it in roles])
    for old, new in [
        ("widgets", "{{ .Values.place | default .Release.Namespace }}"),
        ("widget-", "{{ .Release.Name }}-{{ .Chart.Name }}-"),
        ("replicas: 2", "replicas: {{ .Values.replicas }}"),
        ("      containers:", "      nodeSelector: {pool: {{ .Chart.Name }} }\n      containers:"),
    ]:
        text = text.replace(old, new)
    chart = wrapper_of(tmp_path, *({"name": "wrapper", "version": "*", "alias": alias} for alias in "ab"))
    (wrapper_of(chart / "charts") / "templates/all.yaml").write_text(text)
    (chart / "values.yaml").write_text("{a: {replicas: 1}, b: {replicas: 1}}")
    (chart / "templates/gate.yaml").write_text(sh(GATE, "template", stdin=sh(helm, "template", "first", chart).stdout).stdout)

    def gates(values):
        rendered = documents(sh(helm, "template", "second", chart, "-n", "there", f"--set={values}").stdout)
        pods = [(it["metadata"]["namespace"], it["spec"]["template"]["spec"]) for it in rendered if it["kind"] == "Job"]
        pools = [(pod["nodeSelector"]["pool"], place, str(pod)) for place, pod in pods]
        return sorted((pool, place, f"second-{pool}-check" in text) for pool, place, text in pools)

    assert gates("b.place=away") == [("a", "there", True), ("b", "away", True)]
    assert gates("a.replicas=0") == [("b", "there", True)]


@pytest.mark.parametrize("helm", [3, 4])
def test_the_users_own_post_renderer_runs_first(operator, helm):
    op = operator(env=SLOW)
    label = ["--after-arg", '(select(.kind == "Service") | .metadata.labels.own) = "mine"']
    (op.work / "plugins4/own").mkdir(parents=True)
    plugin = {"apiVersion": "v1", "name": "own", "version": "1.0.0", "type": "postrenderer/v1", "runtime": "subprocess"}
    (op.work / "plugins4/own/plugin.yaml").write_text(
        json.dumps(plugin | {"runtimeConfig": {"platformCommand": [{"command": "yq"}]}})
    )
    assert "bad expression" in failed(op.deploy(helm, "--after=yq", "--after-arg=("))
    succeeded(op.deploy(helm, "--after=own" if helm == 4 else "--after=yq", *label))
    assert op.admission_works() and op.kubectl("get", "services", "-l", "own=mine", "-o", "name").stdout


def test_opentofu(operator):
    op = operator(env=SLOW)
    op.chart()
    dependent = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "app", "labels": {"for": op.ns}}}
    faults.write_chart([dependent], op.work / "app").rename(op.work / "app-chart")
    [(_, resources)] = blocks("terraform.md", "hcl")
    provider = f'provider "helm" {{ kubernetes = {{ config_path = "{os.environ["KUBECONFIG"]}" }} }}\n'
    provider += 'terraform {\n required_providers {\n helm = { source = "registry.terraform.io/hashicorp/helm" }\n }\n}\n'
    (op.work / "main.tf").write_text(provider + resources.replace("operators", op.ns))
    plugins = Path(shutil.which("tofu")).resolve().parents[1] / "plugins"
    script = f"tofu init -plugin-dir={plugins}; tofu apply -auto-approve; tofu plan -detailed-exitcode -no-color"
    assert "No changes." in succeeded(shell(op, 3, script))
    assert op.kubectl("get", "deployments", "-l", "webhook-gate/gate", "-o", "name").stdout and op.kubectl(
        "get", "configmap", "app"
    )


def test_helm4_shows_an_unproved_pass_and_needs_no_right_to_read_it(operator):
    op = operator()
    assert f"but unproved: {op.ns}/op-webhook:443 trust" in succeeded(
        op.deploy(4, f"--service={op.ns}/op-webhook:443", "--after=yq", "--after-arg=select(.webhooks == null)")
    )
    groups = ["apps", "batch", "networking.k8s.io", "rbac.authorization.k8s.io", "admissionregistration.k8s.io"]
    core = ["secrets", "services", "serviceaccounts", "configmaps", "pods"]
    rules = [{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}, {"apiGroups": [""], "resources": core, "verbs": ["*"]}]
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": op.ns}, "rules": rules}
    sh("kubectl", "create", "-f", "-", stdin=json.dumps(role))
    sh("kubectl", "create", "clusterrolebinding", f"{op.ns}-user", f"--clusterrole={op.ns}", f"--user={op.ns}")
    assert "failed to stream pod logs" in succeeded(op.deploy(4, helm_flags=("--wait", f"--kube-as-user={op.ns}")))


def test_a_stored_flux_14_patch_gates_a_later_upgrade(operator):
    op = operator()
    release = two_pass.generate(GATE, op.yaml(), "--helm-controller=1.4")

    def deploy():
        # Helm 3 would take hooks in a template for real ones, so the patched stream goes in as a post-renderer's.
        (op.work / "patched.yaml").write_text(two_pass.build(two_pass.first_pass(release, op.yaml())))
        renderer = ["--post-renderer=cat", f"--post-renderer-args={op.work / 'patched.yaml'}"]
        succeeded(op.helm(3, "upgrade", "--install", "op", op.chart(), "--wait", "--wait-for-jobs", *renderer))

    deploy()
    op.set_env(**SLOW)
    deploy()
    assert op.admission_works()
