"""What --fix writes, and when it writes nothing."""

import json
import re
import shutil

import pytest
from repos import CASES, COMMON, HR, KS, WIDGET, chart, layer, objects_in, operator, release, sh, text_of, thing

ALL = "clusters/prod/all.yaml"
IMAGE = "registry.example/widget-operator"
OPERATOR, SHOP = HR + "ops/widget-operator", HR + "retail/shop"
GATED = {"ops/widget-operator": ["widget-operator-webhook"]}
MIRROR = [{"kustomize": {"images": [{"name": "registry.example/widget-operator", "newName": "mirror.example/widget-operator"}]}}]
LAYERED = {ALL: [layer("a", wait=True), layer("b", ["a"])], "a/operator.yaml": operator(), "b/widget.yaml": WIDGET}
INDEXED = LAYERED | {"a/kustomization.yaml": "resources:\n  - operator.yaml\n"}


def second_cluster(*objects):
    sync = COMMON["clusters/prod/flux-system/gotk-sync.yaml"].replace("clusters/prod", "clusters/test")
    return {"clusters/test/flux-system/gotk-sync.yaml": sync, "clusters/test/all.yaml": list(objects)}


def replacing(kind, **spec):
    return [{"target": {"kind": kind}, "patch": text_of(thing("any/v1", kind, "any", spec=spec))}]


def defining(kind):
    names = {"kind": kind, "plural": kind.lower()}
    return thing(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        f"{kind.lower()}.kinds.example",
        spec={"group": "kinds.example", "names": names},
    )


def using(kind):
    return thing("kinds.example/v1", kind, "one")


def test_one_edge_serves_a_whole_layer(repo):
    shops = {f"b/{number}.yaml": release(f"retail/shop-{number}", "shop") for number in range(4)}
    own = repo({ALL: [layer("a"), layer("b")], "a/all.yaml": operator()} | shops)
    assert own.fix() == []
    cluster = own.cluster()
    assert cluster.edges() == 1 and all(cluster.orders(f"{SHOP}-{number}", OPERATOR) for number in range(4))
    assert "wait" not in cluster.units[KS + "a"]["spec"] and cluster.gated() == GATED


def test_a_coarse_edge_never_blocks_a_need_that_runs_the_other_way(repo):
    own = repo(chart("low", defining("Low")) | chart("user", using("Low")) | {
        ALL: [layer("a"), layer("b")],
        "a/all.yaml": [operator(), release("ops/user")],
        "b/all.yaml": [release("retail/shop"), release("retail/outlet", "shop"), release("retail/low")],
    })  # fmt: skip
    assert own.fix() == []
    cluster = own.cluster()
    assert cluster.can_come_up() and cluster.orders(SHOP, OPERATOR) and cluster.orders(HR + "ops/user", HR + "retail/low")


def test_an_edge_that_would_close_a_cycle_through_kustomizations_is_not_added(repo):
    own = repo({ALL: [layer("a", ["b"]), layer("b", wait=True)], "a/all.yaml": operator(), "b/all.yaml": release("retail/shop")})
    before = own.files()
    assert (own.fix(), own.files()) == (["error missing-dependency"], before)


def test_the_users_own_post_renderers_can_come_and_go(repo):
    own = repo(INDEXED)
    assert own.fix() == [] and own.files()["a/kustomization.yaml"].endswith(b"operator.yaml\ntransformers:\n  - webhook-gate\n")
    own.write({"a/operator.yaml": operator(postRenderers=MIRROR)})
    cluster = own.cluster()
    assert cluster.units[OPERATOR]["spec"]["postRenderers"][:1] == MIRROR and cluster.gated() == GATED and own.findings() == []
    own.write({"a/operator.yaml": release("ops/other", "shop"), "b/widget.yaml": thing("v1", "Namespace", "x")})
    assert own.fix() == [] and not [name for name in own.files() if name.endswith(".gate.yaml")]
    assert own.cluster().gated() == {}


def test_a_list_that_is_left_without_a_value_can_come_and_go_too(repo):
    shop = {
        "a/shop.yaml": release(
            "retail/outlet", "shop", postRenderers=None, dependsOn=[{"name": "widget-operator", "namespace": "ops"}]
        )
    }
    own = repo(LAYERED | shop | {"a/operator.yaml": operator(postRenderers=None)})
    assert own.fix() == []
    for renderers in [MIRROR, None]:
        own.write({"a/operator.yaml": operator(postRenderers=renderers)})
        cluster = own.cluster()
        assert cluster.units[OPERATOR]["spec"]["postRenderers"][:-1] == (renderers or []) and cluster.gated() == GATED


def test_components_of_the_users_own_can_come_and_go_beside_a_generated_one(repo):
    def layers(**spec):
        return {"all/layers.yaml": text_of([layer("a", wait=True, **spec), layer("b", ["a"], **spec)]).replace(" null", "")}

    component = {"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "commonAnnotations": {"own": "yes"}}
    own = repo(LAYERED | layers(components=None, patches=None) | second_cluster(layer("all")) | {
        ALL: layer("all"),
        "all/kustomization.yaml": {"resources": ["layers.yaml"]},
        "own/kustomization.yaml": component,
    })  # fmt: skip
    assert own.fix("--entry=clusters/prod") == []
    for spec in [{"components": ["../own"]}, {"components": None}, {}]:
        own.write(layers(**spec))
        cluster = own.cluster()
        assert cluster.units[KS + "a"]["spec"]["components"][:-1] == (spec.get("components") or []) and cluster.gated() == GATED


def test_a_renamed_or_copied_kustomization_gets_its_own_component(repo):
    own = repo(LAYERED | {
        ALL: [layer("a", wait=True, postBuild={"substitute": {"SUFFIX": "one"}}), layer("b", ["a"])],
        "a/operator.yaml": operator(values={"suffix": "${SUFFIX}"}),
    })  # fmt: skip

    def components():
        return {name.split("/")[1] for name in own.files() if name.startswith("webhook-gate/")}

    own.fix()
    own.edit(ALL, "name: a\n", "name: base\n")
    assert own.fix() == [] and components() == {"prod.flux-system.base"}
    own.write(second_cluster(own.files()[ALL].decode()))
    own.edit(ALL, "SUFFIX: one", "SUFFIX: two")
    assert own.fix("--entry=clusters/prod", "--entry=clusters/test") == []
    assert components() == {"prod.flux-system.base", "test.flux-system.base"}
    services = [own.cluster(f"clusters/{name}").gated()["ops/widget-operator"] for name in ["prod", "test"]]
    assert services == [["widget-operator-two"], ["widget-operator-one"]]


def test_a_generated_edge_goes_with_its_provider(repo):
    files = {ALL: [layer("a"), layer("b")], "a/all.yaml": operator(), "b/all.yaml": release("retail/shop")}
    own, entry = repo(files | second_cluster(layer("b"))), "--entry=clusters/prod"
    own.fix(entry)
    own.write({"a/all.yaml": release("ops/successor", "widget-operator")})
    assert "error dangling-dependency" in own.findings(entry) and own.fix(entry) == []
    assert own.cluster().edges() == 1 and own.cluster().orders(SHOP, HR + "ops/successor")


@pytest.mark.parametrize("is_indexed", [True, False])
def test_clusters_that_share_a_path_keep_their_own_gates(repo, is_indexed):
    def layers(suffix):
        return [layer("a", wait=True, postBuild={"substitute": {"SUFFIX": suffix}}), layer("b", ["a"])]

    files = (INDEXED if is_indexed else LAYERED) | {
        ALL: layers("one"),
        "a/operator.yaml": operator(values={"suffix": "${SUFFIX}"}),
    }
    own = repo(files | second_cluster(*layers("two")))
    assert own.fix("--entry=clusters/prod") == [] and own.cluster("clusters/test").gated() == {}
    assert own.fix("--entry=clusters/test") == []
    services = [own.cluster(f"clusters/{name}").gated()["ops/widget-operator"] for name in ["prod", "test"]]
    assert services == [["widget-operator-one"], ["widget-operator-two"]]


def test_a_shared_overlay_that_replaces_the_list_drops_no_gate(repo):
    overlay = {
        "a/kustomization.yaml": {"resources": ["operator.yaml"], "patches": replacing("HelmRelease", postRenderers=MIRROR)}
    }
    own = repo(LAYERED | overlay | second_cluster(*LAYERED[ALL]))
    untouched = own.cluster("clusters/test").objects
    assert own.fix("--entry=clusters/prod") == []
    assert own.cluster().gated() == GATED and own.cluster("clusters/test").objects == untouched
    assert "annotations" not in own.cluster().units[OPERATOR]["metadata"]


def test_a_path_that_comes_to_be_shared_is_fixed_for_both_or_for_none(repo):
    own = repo(INDEXED)
    own.fix()
    renamed = layer("a", wait=True, patches=replacing("HelmRelease", releaseName="other"))
    own.write(second_cluster(renamed, layer("b", ["a"])))
    assert own.findings("--entry=clusters/test") == ["error gate-missing"]
    assert "fix them in one run" in own.refusal("--entry=clusters/test", "--fix")
    assert own.fix("--entry=clusters/prod", "--entry=clusters/test") == []
    assert (own.cluster().gated(), own.cluster("clusters/test").gated()) == (GATED, {"ops/widget-operator": ["other-webhook"]})


def test_an_edge_does_not_dangle_in_a_cluster_that_lacks_its_provider(repo):
    files = {ALL: [layer("a"), layer("b")], "a/all.yaml": operator(), "b/all.yaml": release("retail/shop")}
    own = repo(files | second_cluster(layer("b")))
    assert own.fix("--entry=clusters/prod") == []
    assert own.cluster().orders(SHOP, OPERATOR) and own.cluster("clusters/test").edges() == 0


def test_a_change_that_a_parents_patch_would_undo_is_generated_instead(repo):
    own = repo({
        ALL: layer("all", patches=replacing("Kustomization", components=[], healthChecks=[])),
        "all/kustomization.yaml": {"resources": ["layers.yaml"]},
        "all/layers.yaml": [layer("a"), layer("b", ["a"])],
        "a/all.yaml": operator(),
        "b/all.yaml": WIDGET,
    })  # fmt: skip
    assert own.fix() == [] and not re.search(b"components|healthChecks", own.files()["all/layers.yaml"])
    assert own.cluster().orders(KS + "b", OPERATOR) and own.cluster().gated() == GATED


def test_a_gate_that_cannot_take_effect_is_not_written_and_stops_no_edge(repo):
    own = repo(LAYERED | {ALL: [layer("a", patches=replacing("HelmRelease", postRenderers=MIRROR)), layer("b")]})
    done = own.run("--fix")
    assert "the gate of ops/widget-operator does not take effect" in done.stderr and "with --fix" not in done.stdout
    assert own.cluster().orders(KS + "b", OPERATOR) and not [name for name in own.files() if "webhook-gate/" in name]
    own.write(INDEXED | {"a/webhook-gate/kustomization.yaml": "# Mine.\n"})
    assert "in the way" in own.refusal("--fix")
    shutil.rmtree(own.root / "a/webhook-gate")
    own.write({".gitignore": "webhook-gate\n"})
    sh("git", "init", "-q", own.root)
    assert "Git ignores" in own.refusal("--fix")


def test_a_sops_file_is_never_touched(repo):
    sealed = {"sops": {"mac": "ENC[AES256_GCM,data:x]"}}
    secret = {"values": {"password": "ENC[AES256_GCM,data:x]"}}
    own = repo({ALL: layer("a"), "a/all.yaml": [operator(**secret) | sealed, release("retail/shop", **secret) | sealed]})
    before = own.files()
    assert own.fix() == [] and own.files()["a/all.yaml"] == before["a/all.yaml"]
    assert own.cluster().orders(SHOP, OPERATOR) and own.cluster().gated() == GATED


def test_no_gate_is_made_for_a_guessed_name(repo):
    variables = {"substituteFrom": [{"kind": "Secret", "name": "terraform"}]}
    template = COMMON["charts/widget-operator/templates/all.yaml"].replace(
        ".Release.Name }}-", ".Values.fullnameOverride | default .Release.Name }}-"
    )
    own = repo(LAYERED | {
        ALL: [layer("a", wait=True, postBuild=variables), layer("b", ["a"])],
        "a/operator.yaml": operator(values={"fullnameOverride": "${NAME}"}),
        "charts/widget-operator/templates/all.yaml": template,
    })  # fmt: skip
    before = own.files()
    assert (own.fix(), own.files()) == (["warning provider-not-gated"], before)
    assert own.fix("--var=NAME=mine") == [] and b"mine-webhook" in b"".join(own.files().values())


@pytest.mark.parametrize("way", ["variable", "target path", "sealed file"])
def test_no_gate_is_made_where_any_unknown_value_reaches_a_name(repo, way):
    unseen = {"kind": "Secret", "name": "terraform"}
    sealed = {"values.yaml": text_of({"suffix": "ENC[AES256_GCM,data:x]", "sops": {"mac": "ENC[AES256_GCM,data:y]"}})}
    spec = {
        "variable": {"values": {"suffix": "${SUFFIX}"}},
        "target path": {"valuesFrom": [unseen | {"targetPath": "suffix"}]},
        "sealed file": {"valuesFrom": [{"kind": "Secret", "name": "sealed"}]},
    }[way]
    own = repo(LAYERED | {
        ALL: [layer("a", wait=True, postBuild={"substituteFrom": [unseen]}), layer("b", ["a"])],
        "a/operator.yaml": [operator(**spec), thing("v1", "Secret", "ops/sealed", stringData=sealed)],
    })  # fmt: skip
    before = own.files()
    assert (own.fix(), own.files()) == (["warning provider-not-gated"], before) and "ENC[" not in own.said()


def test_no_edge_is_written_or_blamed_for_a_name_that_git_does_not_hold(repo):
    variables = {"substituteFrom": [{"kind": "ConfigMap", "name": "terraform"}]}
    own = repo({
        ALL: layer("all", postBuild=variables),
        "all/layers.yaml": [layer("a-${ENV}", path="./a", wait=True), layer("b")],
        "a/all.yaml": operator(),
        "b/all.yaml": WIDGET,
    })  # fmt: skip
    before = own.files()
    assert (own.fix(), own.files()) == (["warning missing-dependency", "warning provider-not-gated"], before)
    waiting = release("retail/shop", dependsOn=[{"name": "widget-operator", "namespace": "${OPS}"}])
    own = repo({ALL: layer("a", postBuild=variables), "a/all.yaml": [operator(), waiting]}, "second")
    before = own.files()["a/all.yaml"]
    assert (own.fix(), own.files()["a/all.yaml"]) == (["warning not-analysed"], before)


@pytest.mark.parametrize(("is_shared", "flag"), [(False, "image"), (True, "curl-image")])
def test_a_gate_of_the_flux_command_counts_and_is_replaced_when_stale(repo, is_shared, flag):
    own, entry = repo(INDEXED | (second_cluster(*LAYERED[ALL]) if is_shared else {})), "--entry=clusters/prod"
    render = sh("helm", "template", "widget-operator", own.root / "charts/widget-operator", "-n", "ops")
    own.run(
        "--release=a/operator.yaml", "--write", "--timeout=30s", f"--{flag}=mirror.example/own:1", command="flux", input=render
    )
    before = own.files()
    assert (own.fix(entry), own.files()) == ([], before)
    own.write({ALL: [layer("a", wait=True, patches=replacing("HelmRelease", values={"suffix": "new"})), layer("b", ["a"])]})
    assert (own.findings(entry), own.fix(entry)) == (["error gate-missing"], [])
    assert own.cluster().gated() == {"ops/widget-operator": ["widget-operator-new"]}
    gate = json.dumps(own.cluster().rendered(OPERATOR))
    assert "mirror.example/own:1" in gate and ('"args": ["probe"' in gate) == (flag == "image")
    assert not is_shared or own.cluster("clusters/test").gated() == GATED


def test_a_gate_is_stale_when_it_would_fail_a_healthy_release_or_not_run(repo):
    own, template = repo(INDEXED), "charts/widget-operator/templates/all.yaml"
    own.fix()
    own.edit(template, "widget-operator:1", "widget-operator:2")
    assert (own.findings(), own.findings("--helm-controller=1.4")) == ([], ["error gate-missing"])
    own.edit(template, "kind: Deployment\nmetadata:\n  name: {{ .Release.Name }}", "kind: Deployment\nmetadata:\n  name: manager")
    own.edit(
        template, "Configuration\nmetadata:\n  name: {{ .Release.Name }}", "Configuration\nmetadata:\n  name: widget-operator"
    )
    assert (own.findings(), own.fix()) == (["error gate-missing"], [])
    render = sh("helm", "template", "widget-operator", own.root / "charts/widget-operator", "-n", "ops")
    own.run("--release=a/operator.yaml", "--write", command="flux", input=render)
    assert "there twice" in own.said() and own.fix() == [] and own.cluster().gated() == GATED


def test_the_controller_in_git_decides_the_form(repo):
    pod = {"spec": {"containers": [{"name": "manager", "image": "registry.example/fluxcd/helm-controller:v1.4.5"}]}}
    own = repo(
        INDEXED
        | {"clusters/prod/flux.yaml": thing("apps/v1", "Deployment", "flux-system/helm-controller", spec={"template": pod})}
    )
    assert (own.fix(), own.findings("--helm-controller=1.4")) == ([], [])


def test_a_plain_database_and_a_plain_webhook_get_health_checks(repo):
    client = thing(
        "apps/v1", "Deployment", "web", spec={"template": {"spec": {"containers": [{"name": "web", "args": ["pg-rw"]}]}}}
    )
    own = repo(chart("web", client) | {
        ALL: [layer("a"), layer("b"), layer("db"), layer("web")],
        "b/all.yaml": WIDGET,
        "db/all.yaml": thing("postgresql.cnpg.io/v1", "Cluster", "retail/pg"),
        "web/all.yaml": release("retail/web"),
    })  # fmt: skip
    own.write({"a/all.yaml": sh("helm", "template", "op", own.root / "charts/widget-operator", "-n", "ops")})
    assert own.fix() == []
    cluster = own.cluster()
    assert cluster.orders(HR + "retail/web", KS + "db") and cluster.orders(KS + "b", KS + "a")
    assert [cluster.units[KS + name]["spec"]["healthChecks"][0]["name"] for name in ["a", "db"]] == ["op", "pg"]
    assert cluster.units[KS + "db"]["spec"]["healthCheckExprs"][0]["kind"] == "Cluster"


def test_a_release_that_is_named_by_a_variable_or_lies_in_the_entry_is_gated(repo):
    named = {ALL: [layer("a", wait=True, postBuild={"substitute": {"APP": "widget-operator"}}), layer("b", ["a"])]}
    own = repo(INDEXED | named | {"a/operator.yaml": release("ops/${APP}", "widget-operator")})
    assert own.fix() == [] and own.cluster().gated() == GATED
    own = repo({ALL: [operator(), release("retail/shop")]}, "flat")
    assert own.fix() == [] and "webhook-gate/targets" in json.dumps(own.saved()[OPERATOR])


def test_files_as_windows_saves_them_give_the_same_result(repo):
    files = objects_in((CASES / "edge-without-wait.yaml").read_text())[0] | {
        "controllers/kustomization.yaml": "resources:\n  - widgets/operator.yaml\n"
    }
    clean, own = repo(files, "clean"), repo(files)
    for name, content in own.files().items():
        (own.root / name).write_bytes((b"" if name.startswith("charts") else b"\xef\xbb\xbf") + content.replace(b"\n", b"\r\n"))
    assert (own.findings(), own.fix()) == (clean.findings(), clean.fix()) and own.cluster().gated() == GATED
    assert b"\n" not in own.files()["controllers/kustomization.yaml"].replace(b"\r\n", b"")
    for name, content in own.files().items():
        (own.root / name).write_bytes(content.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    before = own.files()
    assert (own.fix(), own.files()) == ([], before)


@pytest.mark.parametrize("change", [{"namePrefix": "x-"}, {"commonLabels": {"app": "widget-operator"}}])
def test_plain_manifests_get_no_sentinel_that_their_kustomize_file_would_spoil(repo, change):
    own = repo(INDEXED | {ALL: [layer("a"), layer("b")], "a/kustomization.yaml": {"resources": ["operator.yaml"]} | change})
    own.write({"a/operator.yaml": sh("helm", "template", "op", own.root / "charts/widget-operator", "-n", "ops")})
    assert own.findings("--fix") == ["warning provider-not-gated"]
    assert own.cluster().orders(KS + "b", KS + "a") and not [name for name in own.files() if "sentinel" in name]


def test_a_sentinel_keeps_its_options_and_is_never_removed_under_its_health_check(repo):
    own = repo(LAYERED | {ALL: [layer("a"), layer("b")]})
    own.write({"a/operator.yaml": sh("helm", "template", "op", own.root / "charts/widget-operator", "-n", "ops")})
    own.report("--fix", "--curl-image=mirror.example/curl:8")
    own.edit("a/operator.yaml", "name: manager,", "name: manager, args: [--new],")
    assert (own.findings(), own.findings("--fix")) == (["error gate-missing"], [])
    assert "mirror.example/curl:8" in json.dumps(own.cluster().objects)

    own.edit("a/operator.yaml", "op-webhook", "renamed")
    before = own.files()
    assert (own.findings("--fix"), own.files()) == (["error gate-missing"], before)


def plain_operator(repo, **index):
    own = repo(INDEXED | {ALL: [layer("a"), layer("b")], "a/kustomization.yaml": {"resources": ["operator.yaml"]} | index})
    own.write({"a/operator.yaml": sh("helm", "template", "op", own.root / "charts/widget-operator", "-n", "ops")})
    assert own.findings("--fix") == []
    return own


def sentinel_images(own):
    pods = [built["spec"]["template"] for built in own.cluster().objects.values() if built["kind"] == "Deployment"]
    annotations = [pod["metadata"].get("annotations", {}) for pod in pods]
    return [image for own in annotations for key, image in own.items() if key.startswith("webhook-gate/image-")]


def test_a_sentinel_follows_an_image_that_the_kustomize_file_sets_only_by_a_fix(repo):
    own = plain_operator(repo, images=[{"name": IMAGE, "newTag": "7"}])
    own.edit("a/kustomization.yaml", "'7'", "'8'")
    assert (own.findings(), own.findings("--fix")) == (["error gate-missing"], [])
    assert sentinel_images(own) == [f"{IMAGE}:8"]


def test_a_sentinel_whose_operator_is_renamed_is_an_error_with_a_remedy_that_works(repo):
    own = plain_operator(repo)
    objects = objects_in((own.root / "a/operator.yaml").read_text())
    next(built for built in objects if built["kind"] == "Deployment")["metadata"]["name"] = "renamed"
    own.write({"a/operator.yaml": objects})
    [finding] = own.report()["findings"]
    assert (finding["severity"], finding["id"]) == ("error", "gate-missing") and "Delete `replacements`" in finding["remedy"]

    [index] = own.root.rglob("*.sentinel/kustomization.yaml")
    index.write_text(index.read_text().split("replacements:")[0])
    own.report("--fix")
    assert "name: renamed" in index.read_text() and sentinel_images(own) == [f"{IMAGE}:1"]


def test_plain_manifests_of_another_source_get_no_advice_to_fix(repo, tmp_path):
    foreign = layer("a", path="./", wait=True, sourceRef={"kind": "OCIRepository", "name": "operator"})
    own = repo(LAYERED | {ALL: [foreign, layer("b", after=["a"])]})
    (tmp_path / "foreign").mkdir()
    (tmp_path / "foreign/all.yaml").write_text(sh("helm", "template", "op", own.root / "charts/widget-operator", "-n", "ops"))
    [finding] = own.report(f"--source=flux-system/operator={tmp_path}/foreign")["findings"]
    assert finding["id"] == "provider-not-gated" and "--fix" not in finding["remedy"]


def test_what_was_generated_for_a_release_in_a_chart_follows_that_release(repo):
    def platform(*children):
        return chart("platform", *children)

    shop = release("retail/shop")
    own = repo(platform(operator(), shop) | {ALL: layer("a"), "a/platform.yaml": release("ops/platform")})
    own.report("--fix")
    assert own.saved()[HR + "ops/platform"]["spec"]["timeout"] == "15m"

    own.write(platform(release("ops/successor", "widget-operator", values={"suffix": "new"}), shop))
    assert own.findings("--fix") == []
    cluster = own.cluster()
    assert cluster.gated() == {"ops/successor": ["successor-new"]}
    assert cluster.edges() == 1 and cluster.orders(SHOP, HR + "ops/successor")

    written = own.files()
    own.write(platform('{{ fail "broken" }}'))
    own.report("--fix")
    assert own.files().keys() == written.keys()
