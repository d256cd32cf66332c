"""How a repository is read."""

import base64
import os
import shutil

import pytest
from repos import CHECKOUT, HR, KS, WIDGET, chart, layer, operator, release, sh, source, thing

LAYERS = "clusters/prod/layers.yaml"
SEALED = {"sops": {"mac": "ENC[AES256_GCM,data:x]"}}


def settings(key, kind="ConfigMap", **data):
    return thing("v1", kind, key, **{"data" if kind == "ConfigMap" else "stringData": data})


def echo(expression):
    return chart(
        "echo", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: echo}\ndata:\n  said: {{ " + expression + " | quote }}\n"
    )


def echoed(own, *flags):
    return own.saved(*flags)["ConfigMap//echo"]["data"]["said"]


def test_builds_give_the_same_specs_as_the_flux_program(repo):
    patch = {"target": {"kind": "HelmRelease"}, "patch": '[{"op": "add", "path": "/spec/timeout", "value": "${T:=3m}"}]'}
    variables = {"substitute": {"NAME": "web.shop", "ON": "true"}}
    kept = release("retail/kept", "shop", values={"a": "${NAME}"})
    kept["metadata"]["annotations"] = {"kustomize.toolkit.fluxcd.io/substitute": "disabled"}
    own = repo({
        LAYERS: [
            layer("apps", targetNamespace="ops", namePrefix="a-", patches=[patch], components=["../parts"], postBuild=variables),
            layer("loose", postBuild={"substitute": {}}),
            layer("again", path="./apps", targetNamespace="retail", nameSuffix="-b"),
        ],
        "apps/kustomization.yaml": {"namespace": "x", "namePrefix": "x-", "resources": ["../base"]},
        "base/kustomization.yml": {"resources": ["all.yaml"]},
        "base/all.yaml": [release("shop", values={"host": "${NAME/./-}", "on": "${ON}", "kept": "$${NAME} $NAME"}), kept],
        "parts/kustomization.yaml": "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, resources: [one.yaml]}",
        "parts/one.yaml": release("part", "shop"),
        "loose/deep/er.yml": release("ops/loose", "shop", values={"a": "${LEFT}"}),
        "loose/notes.txt": "not a manifest",
        "loose/whole/Kustomization": {"resources": ["in.yaml"]},
        "loose/whole/in.yaml": release("ops/in", "shop"),
        "loose/whole/out.yaml": release("ops/out", "shop"),
    })  # fmt: skip
    expected = {key: it["spec"] for key, it in own.cluster().units.items()}
    assert {key: it["spec"] for key, it in own.saved().items() if key.startswith(("Kustomization", HR))} == expected
    assert HR + "ops/a-part" in expected and HR + "ops/out" not in expected and len(expected) == 11


def test_the_entry_is_found_or_asked_for(repo):
    own = repo({LAYERS: layer("apps"), "apps/shop.yaml": release("retail/shop")})
    assert own.report()["clusters"][0]["helmReleases"] == {"found": 1, "analysed": 1, "edges": 0}
    assert own.report("clusters/prod")["clusters"] == own.report("--entry", own.root / "clusters/prod")["clusters"]
    assert "no folder" in own.refusal("--entry", "clusters/typo")
    own.write({"clusters/test/flux-system/gotk-sync.yaml": "# flux bootstrap fills this in.\n"})
    assert "clusters/prod, clusters/test" in own.refusal()
    for name in ["test", "prod"]:
        shutil.rmtree(own.root / f"clusters/{name}/flux-system")
    assert "It may be: clusters/prod" in own.refusal()
    own.write({"apps/flux.yaml": release("flux-system/flux", "shop", values={"instance": {"sync": {"path": "clusters/prod"}}})})
    assert own.report()["clusters"][0]["entry"] == "clusters/prod"
    own.write({"clusters/prod/broken.yaml": "a: [\n"})
    assert "broken.yaml" in own.refusal()


def test_a_missing_program_is_named_and_kubectl_will_do(repo, tmp_path):
    own, folder = repo({"clusters/prod/shop.yaml": release("retail/shop")}), tmp_path / "bin"
    folder.mkdir()
    bare = os.environ | {"PATH": str(folder)}
    assert "neither kustomize nor kubectl" in own.refusal(env=bare)
    (folder / "kubectl").symlink_to(shutil.which("kubectl"))
    assert "helm.sh/docs/intro/install" in own.refusal(env=bare)
    (folder / "helm").symlink_to(shutil.which("helm3"))
    assert "1 of 1 HelmReleases" in own.run(env=bare).stdout


def test_flux_sees_no_link_and_nothing_ignored(repo):
    own = repo({
        LAYERS: layer("apps"),
        "apps/linked.yaml": {"link": "../elsewhere.yaml"},
        "elsewhere.yaml": release("retail/linked", "shop"),
        "apps/draft.yaml": release("retail/draft", "shop"),
        "apps/local.yaml": "this is: [not YAML",
        "apps/shop.yaml": release("retail/shop"),
        ".sourceignore": "/*\n!/apps/\n!/charts/\n!/clusters/prod\ndraft.*\n",
        ".gitignore": "local.yaml\n",
    })  # fmt: skip
    sh("git", "init", "-q", own.root)
    assert [key for key in own.saved() if key.startswith(HR)] == [HR + "retail/shop"]
    assert own.findings(notes=True) == ["note not-analysed"] and "apps/draft.yaml, which is excluded" in own.said()
    own.write({"apps/kustomization.yaml": {"resources": ["linked.yaml"]}, "apps/draft.yaml": None})
    assert own.findings() == ["warning not-analysed"] and "apps/linked.yaml, which is a symbolic link" in own.said()


def test_nothing_outside_the_source_is_loaded(repo, tmp_path):
    (tmp_path / "outside.yaml").write_text("{apiVersion: v1, kind: ConfigMap, metadata: {name: outside}}")
    outside = "../" * 20 + str(tmp_path / "outside.yaml")
    own = repo(
        {LAYERS: [layer("apps"), layer("up", path="../"), layer("gone")], "apps/kustomization.yaml": {"resources": [outside]}}
    )
    assert own.findings() == ["warning not-analysed"] * 3
    assert all(words in own.said() for words in ["outside its source", "leads out of its source", "does not exist"])


def test_variables_come_from_git_and_then_from_the_user(repo):
    sources = [
        {"kind": "ConfigMap", "name": "first"},
        {"kind": "Secret", "name": "second"},
        {"kind": "Secret", "name": "terraform"},
    ]
    own = repo(echo(".Values.text") | {
        LAYERS: [layer("apps", postBuild={"substitute": {"A": "own"}, "substituteFrom": sources}), layer("z")],
        "z/all.yaml": [
            settings("flux-system/first", A="1", B="1", C="1"),
            thing("v1", "Secret", "flux-system/second", data={"B": base64.b64encode(b"2").decode(), "D": "ENC[AES256_GCM]"}),
        ],
        "apps/all.yaml": release("retail/echo", values={"text": "${A} ${B} ${C} ${D}"}, targetNamespace="${NAMESPACE}"),
    })  # fmt: skip
    assert own.findings() == ["error not-analysed", "warning not-analysed"] and "no readable value for D, NAMESPACE" in own.said()
    own.write({"gate.yaml": "apiVersion: webhook-gate/v1\nvariables: {NAMESPACE: retail, C: 8, D: 9}\nhelmController: 1.6\n"})
    assert (echoed(own, "--config=gate.yaml"), echoed(own, "--config=gate.yaml", "--var=D=x")) == ("own 2 1 9", "own 2 1 x")


def test_values_merge_as_in_helm_controller(repo):
    values_from = [
        {"kind": "ConfigMap", "name": "one"},
        {"kind": "Secret", "name": "two", "valuesKey": "more"},
        {"kind": "Secret", "name": "two", "valuesKey": "count", "targetPath": "d.count"},
        {"kind": "Secret", "name": "sealed"},
    ]
    own = repo(echo("toJson .Values") | {
        "charts/echo/values.yaml": {"default": True},
        "clusters/prod/all.yaml": [
            release("retail/echo", valuesFrom=values_from, values={"c": 3, "d": {"count": 0}}),
            settings("retail/one", **{"values.yaml": "{a: 1, b: 1, c: 1}"}),
            settings("retail/two", "Secret", more="b: 2", count="7"),
            settings("retail/sealed", "Secret", **{"values.yaml": "ENC[AES256_GCM,data:x]"}) | SEALED,
        ],
    })  # fmt: skip
    assert echoed(own) == '{"a":1,"b":2,"c":3,"d":{"count":7},"default":true}'
    assert own.findings(notes=True) == ["note not-analysed"] and "Secret retail/sealed, which is encrypted" in own.said()


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, "echo retail"),
        ({"targetNamespace": "ops"}, "ops-echo ops"),
        ({"targetNamespace": "ops", "releaseName": "mine"}, "mine ops"),
        ({"targetNamespace": "n" * 50}, "n" * 40 + "-a9a5b5dd43a1 " + "n" * 50),
    ],
)
def test_the_release_is_named_as_flux_names_it(repo, spec, expected):
    own = repo(echo('print .Release.Name " " .Release.Namespace') | {"clusters/prod/all.yaml": release("retail/echo", **spec)})
    assert echoed(own) == expected


def test_a_chart_is_told_the_version_and_the_fleets_apis(repo):
    asked = 'print .Capabilities.KubeVersion.Minor (.Capabilities.APIVersions.Has "widgets.example/v1/Widget")'
    own = repo(
        echo(asked + ' (.Capabilities.APIVersions.Has "cloud.example/v1")') | {"clusters/prod/all.yaml": release("retail/echo")}
    )
    assert echoed(own) == "34false false"
    own.write({"clusters/prod/operator.yaml": operator()})
    assert echoed(own, "--kube-version=1.31", "--api-versions=cloud.example/v1") == "31true true"


def test_a_local_chart_gets_its_dependencies_and_its_values_files(repo):
    wrapper = release("retail/wrapper")
    wrapper["spec"]["chart"]["spec"]["valuesFiles"] = ["./settings/prod.yaml"]
    needs = [{"name": "echo", "version": "1.0.0", "repository": "file://../echo"}]
    own = repo(echo("print .Values.a .Values.b") | {
        "charts/wrapper/Chart.yaml": {"apiVersion": "v2", "name": "wrapper", "version": "1.0.0", "dependencies": needs},
        "charts/wrapper/values.yaml": {"echo": {"a": "default", "b": "default"}},
        "settings/prod.yaml": {"echo": {"b": "prod"}},
        "clusters/prod/all.yaml": wrapper,
    })  # fmt: skip
    assert echoed(own) == "<nil>prod"


def test_an_artifact_generator_moves_folders_and_a_gate_still_arrives(repo):
    copies = [{"from": "@git/infra/**", "to": "@artifact/"}]
    spec = {"sources": [CHECKOUT | {"alias": "git"}], "artifacts": [{"name": "infra", "copy": copies}]}
    made = {"kind": "ExternalArtifact", "name": "infra"}
    own = repo({
        LAYERS: [
            thing("source.extensions.fluxcd.io/v1beta1", "ArtifactGenerator", "flux-system/all", spec=spec),
            layer("controllers", sourceRef=made, wait=True),
            layer("configs", ["controllers"], sourceRef=made),
        ],
        "infra/controllers/operator.yaml": operator(),
        "infra/configs/widget.yaml": WIDGET,
    })  # fmt: skip
    assert [(it["id"], it["file"]) for it in own.report()["findings"]] == [
        ("provider-not-gated", "infra/controllers/operator.yaml")
    ]
    assert own.fix() == []
    assert own.saved()[KS + "controllers"]["spec"]["components"] == ["../webhook-gate/prod.flux-system.controllers"]


def test_what_cannot_be_seen_is_said_and_makes_no_false_error(repo):
    own = repo({
        LAYERS: [
            source("Bucket", "flux-system/bucket"),
            layer("far", sourceRef={"kind": "Bucket", "name": "bucket"}, path="./"),
            layer("remote", kubeConfig={"secretRef": {"name": "other"}}),
            thing("fluxcd.controlplane.io/v1", "ResourceSet", "flux-system/tenants"),
            release("retail/shop", dependsOn=[{"name": "widget-operator", "namespace": "ops"}]),
        ],
        "bucket/operator.yaml": operator(),
    })  # fmt: skip
    assert own.findings() == ["warning dangling-dependency"] + ["warning not-analysed"] * 3
    assert "0 of 2 Kustomizations" in own.run().stdout
    assert own.fix("--source=flux-system/bucket=bucket") == ["warning not-analysed"] * 2 + ["warning provider-not-gated"]
    assert "not in this repository" in own.run("--fix", "--source=flux-system/bucket=bucket").stderr


def test_an_edit_builds_only_what_reads_the_file(repo):
    apps = {f"{name}/shop.yaml": release(f"retail/{name}", "shop") for name in ["a", "b"]}
    own = repo({LAYERS: [layer("a"), layer("b")]} | apps)
    own.report()
    own.edit("a/shop.yaml", "1h", "2h")
    log = own.run("--verbose").stderr
    assert (log.count("kustomize build"), log.count("helm template")) == (1, 0)


def test_a_provider_of_many_is_one_finding_and_heads_the_report_as_a_list_to_paste(repo):
    own = repo({LAYERS: [operator()] + [release(f"retail/shop-{number}", "shop") for number in range(4)]})
    assert own.findings() == ["error missing-dependency", "warning provider-not-gated"]
    own.write({".webhook-gate.yaml": own.run().stdout.split("\n\n")[1] + "\n"})
    assert own.findings() == []


def test_what_argo_cd_deploys_is_not_analysed(repo):
    own = repo({LAYERS: [thing("argoproj.io/v1alpha1", "Application", f"argocd/{name}") for name in ["a", "b"]]})
    [finding] = own.report()["findings"]
    assert (finding["id"], "argocd.md" in finding["remedy"]) == ("not-analysed", True)
