"""What is reported, and how gravely."""

import json

import pytest
from repos import COMMON, HR, WIDGET, chart, layer, operator, release, sh, text_of, thing

ALL = "clusters/prod/all.yaml"
TEMPLATE = "charts/widget-operator/templates/all.yaml"
TO_OPERATOR = [{"name": "widget-operator", "namespace": "ops"}]
UNGATED = "warning provider-not-gated"


@pytest.mark.parametrize(
    ("spec", "flags", "severity"),
    [
        ({}, [], "error"),
        ({"install": {"remediation": {"retries": 3}}}, [], "error"),
        ({"install": {"remediation": {"retries": -1}}}, [], "warning"),
        ({"install": {"strategy": {"name": "RetryOnFailure"}}}, [], "warning"),
        ({}, ["--retry-by-default"], "warning"),
        ({"install": {"strategy": {"name": "RemediateOnFailure"}}}, ["--retry-by-default"], "error"),
        ({"suspend": True}, [], "warning"),
    ],
)
def test_a_refused_release_is_an_error_unless_flux_tries_again(repo, spec, flags, severity):
    own = repo({ALL: [operator(), release("retail/shop", **spec)]})
    assert own.findings(*flags) == [f"{severity} missing-dependency", UNGATED]


def test_a_missing_kind_is_a_warning_and_a_fail_open_webhook_gets_no_edge(repo):
    fail_open = COMMON[TEMPLATE].replace("sideEffects", "failurePolicy: Ignore\n    sideEffects")
    own = repo({TEMPLATE: fail_open, ALL: [operator(), release("retail/shop")]})
    assert own.findings() == ["warning missing-dependency"] and "15m" in own.said()
    own.edit(ALL, "  namespace: ops\n", "  namespace: ops\n  annotations: {webhook-gate/preinstalled: crds}\n")
    before = own.files()
    assert (own.findings("--fix", notes=True), own.files()) == (["note missing-dependency"], before)
    own.edit(ALL, "crds}", "'true'}")
    assert "all.yaml, line 6" in own.refusal()


def test_a_plain_object_costs_its_retry_interval(repo):
    own = repo({ALL: [layer("a"), layer("b", retryInterval="7m")], "a/all.yaml": operator(), "b/all.yaml": WIDGET})
    finding = own.report()["findings"][0]
    assert (finding["severity"], finding["file"], finding["related"][0]["file"]) == ("warning", ALL, "b/all.yaml")
    assert "after 7m" in finding["message"] and own.run().stdout.startswith("== ops/widget-operator ==")
    assert json.loads(own.run("--format=sarif").stdout)["runs"][0]["results"][0]["ruleId"] == "missing-dependency"
    assert f"::warning file={ALL}," in own.run("--format=github").stdout
    assert '-.->|"missing health check"|' in own.run("--format=mermaid").stdout


def test_what_is_stored_before_a_webhook_exists_is_not_refused_by_it(repo):
    everything = COMMON[TEMPLATE].replace("apiGroups: [widgets.example]", 'apiGroups: ["*"]').replace("[widgets]}", '["*"]}')
    assert (
        repo({TEMPLATE: everything, ALL: layer("a"), "a/all.yaml": operator()}).findings(
            "--ignore=self-deadlock,intercepts-own-object,guards-system-objects", notes=True
        )
        == []
    )


def test_a_cycle_is_found_whichever_levels_it_crosses(repo):
    own = repo({
        ALL: [layer("a", wait=True), layer("b", ["a"])],
        "a/all.yaml": release("ops/first", "shop", dependsOn=[{"name": "second"}]),
        "b/all.yaml": release("ops/second", "shop"),
    })  # fmt: skip
    assert own.findings() == ["error dependency-cycle"]
    own.edit(ALL, "wait: true", "wait: false")
    assert own.findings() == []
    own.write({ALL: layer("a", wait=True), "a/all.yaml": layer("b", ["a"])})
    assert own.findings() == ["error dependency-cycle"]


def test_wait_turns_health_checks_off_and_they_have_no_default_namespace(repo):
    check = {"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "name": "widget-operator"}

    def findings(**spec):
        return repo(
            {
                ALL: [layer("a", **spec), layer("b", ["a"])],
                "a/all.yaml": layer("c"),
                "c/all.yaml": operator(),
                "b/all.yaml": WIDGET,
            }
        ).findings()

    assert findings(healthChecks=[check | {"namespace": "ops"}]) == [UNGATED]
    assert findings(healthChecks=[check | {"namespace": "ops"}], wait=True) == ["warning missing-health-check", UNGATED]
    assert "error dangling-dependency" in findings(healthChecks=[check])


def test_a_ready_expression_orders_only_if_it_tests_ready(repo):
    def with_(expression):
        return repo({ALL: [operator(), release("retail/shop", dependsOn=[TO_OPERATOR[0] | {"readyExpr": expression}])]})

    assert with_("dep.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')").findings() == [UNGATED]
    own = with_("dep.spec.values.version == self.spec.values.version")
    before = own.files()
    assert (own.fix(), own.files()) == (["error missing-dependency"], before)


def test_nothing_is_made_to_wait_for_what_is_suspended(repo):
    own = repo({ALL: [layer("a", suspend=True), layer("b")], "a/all.yaml": operator(), "b/all.yaml": release("retail/shop")})
    before = own.files()
    assert (own.fix(), own.files()) == (["warning missing-dependency"], before) and "suspended" in own.said()


def test_what_is_suspended_gives_a_warning_at_most(repo):
    layers = [layer("a", ["b", "gone"], suspend=True), layer("b", ["a"], suspend=True)]
    own = repo({ALL: layers, "a/all.yaml": thing("v1", "Namespace", "a"), "b/all.yaml": thing("v1", "Namespace", "b")})
    assert own.findings() == ["warning dangling-dependency", "warning dependency-cycle"]


def test_a_second_declaration_and_a_default_that_may_not_hold_are_said(repo):
    own = repo({
        ALL: [layer("a", postBuild={"substituteFrom": [{"kind": "Secret", "name": "terraform"}]}), layer("b")],
        "a/all.yaml": operator(values={"suffix": "${SUFFIX:=usual}"}),
        "b/all.yaml": operator(),
    })  # fmt: skip
    assert own.findings() == ["warning not-analysed"]
    assert "is declared by both" in own.said() and "the default is taken for SUFFIX" in own.said()


def test_each_render_is_checked_as_the_post_renderers_leave_it(repo):
    other_port = {"target": {"kind": "Service"}, "patch": '[{"op": "replace", "path": "/spec/ports/0/port", "value": 8443}]'}
    own = repo({ALL: operator(postRenderers=[{"kustomize": {"patches": [other_port]}}])})
    assert (own.findings(), own.findings("--ignore=port-missing")) == (["error port-missing"], [])


def test_hook_crashes_flux(repo):
    hook = thing("batch/v1", "Job", "migrate")
    hook["metadata"]["annotations"] = {"helm.sh/hook": "pre-install", "helm.sh/hook-output-log-policy": "hook-failed"}
    own = repo(chart("jobs", hook) | {ALL: release("ops/jobs")})
    assert own.findings() == ["error hook-crashes-flux"]
    removal = [{"op": "remove", "path": "/metadata/annotations/helm.sh~1hook-output-log-policy"}]
    patches = [{"target": {"kind": "Job"}, "patch": json.dumps(removal)}]
    own.write({ALL: release("ops/jobs", postRenderers=[{"kustomize": {"patches": patches}}])})
    assert own.findings() == []


def test_a_gate_apart_from_its_release_counts(repo):
    own = repo(
        {ALL: [layer("a"), layer("b", ["widget-operator-gate"]), layer("gates")], "a/all.yaml": operator(), "b/all.yaml": WIDGET}
    )
    render = sh("helm", "template", "widget-operator", own.root / "charts/widget-operator", "-n", "ops")
    own.run("--release=a/all.yaml", "--standalone=gates", "--write", command="flux", input=render)
    assert own.findings() == []


def test_flux_check_fails_where_the_patch_would_not_apply(repo):
    def check(spec, name):
        own = repo({ALL: operator(**spec)})
        render = sh("helm", "template", name, own.root / "charts/widget-operator", "-n", "ops")
        assert own.run("--release", ALL, "--write", command="flux", input=render).returncode == 0
        done = own.run("--release", ALL, "--check", command="flux", input=render)
        assert bool(own.cluster().gated()) == (done.returncode == 0) == (own.findings() == [])
        return done.stderr

    def patched(path, value):
        patch = {"target": {"kind": "Service"}, "patch": json.dumps([{"op": "add", "path": path, "value": value}])}
        return {"postRenderers": [{"kustomize": {"patches": [patch]}}]}

    for spec, name in ({"targetNamespace": "ops"}, "ops-widget-operator"), (patched("/spec/type", "NodePort"), "widget-operator"):
        assert check(spec, name) == f"webhook-gate: gating ops/{name}-webhook:443 with a hook Job\n"

    assert "Flux names this release ops-widget-operator" in check({"targetNamespace": "ops"}, "widget-operator")
    assert "dropped in silence" in check(patched("/metadata/name", "renamed"), "widget-operator")


@pytest.mark.parametrize("head", ["", "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n"])
def test_order_sees_the_kustomizations_that_it_is_given(repo, head):
    def fixed(layers, **spec):
        own = repo({
            ALL: layers,
            "a/kustomization.yaml": head + "resources: [../base]\n",
            "base/all.yaml": release("widget-operator", **spec),
            "b/all.yaml": release("retail/shop"),
            "renders/retail/shop.yaml": text_of(WIDGET),
        })  # fmt: skip
        own.write(
            {"renders/ops/widget-operator.yaml": sh("helm", "template", "op", own.root / "charts/widget-operator", "-n", "ops")}
        )
        done = own.run("clusters", "a", "b", "base", "--rendered=renders", "--fix", command="order")
        assert done.returncode < 2, done.stderr
        return "dependsOn" in (own.root / "b/all.yaml").read_text(), done.returncode

    first = {"targetNamespace": "ops", "wait": True}
    assert fixed([layer("a", **first), layer("b")]) == (True, 0)
    assert fixed([layer("a", **first), layer("b", ["a"])]) == (False, 0)
    assert fixed([layer("a", ["b"], **first), layer("b", wait=True)]) == (False, 1)
    assert fixed([layer("a", **first), layer("b")], suspend=True) == (False, 0)


def test_require_gate_wants_one_where_nothing_depends_on_it(repo):
    own = repo({ALL: layer("a"), "a/all.yaml": operator(), "gate.yaml": {"apiVersion": "webhook-gate/v1", "requireGate": True}})
    assert (own.findings(), own.findings("--config=gate.yaml"), own.fix("--config=gate.yaml")) == ([], ["error gate-missing"], [])
    assert [HR + key for key in own.cluster().gated()] == [HR + "ops/widget-operator"]


def test_a_long_first_report_is_a_list_to_paste_and_what_that_would_not_settle(repo):
    """Each operator lies beside an object of its own kind, which only a script can have installed."""
    files = {ALL: [layer("a")], "a/all.yaml": []}
    for name, users in {"common": 4, "rare": 0}.items():
        definition = {"group": f"{name}.example", "scope": "Namespaced", "names": {"kind": "Gadget", "plural": "gadgets"}}
        files |= chart(name, thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=definition))
        files["a/all.yaml"] += [release(f"ops/{name}"), thing(f"{name}.example/v1", "Gadget", "ops/own")]
        for number in range(users):
            files[ALL].append(layer(f"user{number}", dependsOn=[{"name": "absent"}] * (number == 0)))
            files[f"user{number}/all.yaml"] = thing(f"{name}.example/v1", "Gadget", f"ops/user{number}")
    files[ALL] += [layer(f"lost{number}", path="./nowhere") for number in range(3)]
    own = repo(files)

    first = own.run()
    assert first.returncode == 1 and "\n2 errors," in first.stdout
    assert "missing-dependency" not in first.stdout and "dangling-dependency" in first.stdout

    own.write({".webhook-gate.yaml": "apiVersion: webhook-gate/v1\npreinstalled: []\n"})
    assert own.run().stdout.count("error[missing-dependency]") == 2

    own.write({".webhook-gate.yaml": first.stdout.split("\n\n")[1]})
    assert not [finding for finding in own.findings() if "missing-dependency" in finding]
