//! `webhook-gate order`, on a small fleet.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::assert_has;
use crate::kit::*;

pub fn release(key: &str, depends_on: &[&str]) -> Value {
    let reference = |key: &&str| {
        key.split_once('/')
            .map(|(namespace, name)| json!({"name": name, "namespace": namespace}))
    };
    let mut release = json!({"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": reference(&key), "spec": {"interval": "10m"}});
    if !depends_on.is_empty() {
        release["spec"]["dependsOn"] = depends_on.iter().filter_map(reference).collect();
    }
    release
}

/// Binds the object's top-level fields as variables, as Flux and the apiserver do.
pub fn evaluate(expression: &str, object: &Value) -> Option<bool> {
    let environment = Arc::new(cel::Env::stdlib());
    let program = environment.compile(expression).unwrap();
    let mut context = cel::Context::with_env(environment);
    object
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(name, value)| context.add_variable(name.as_str(), value).unwrap());
    program
        .execute(&context)
        .ok()
        .map(|value| value == true.into())
}

struct Fleet(Folder);

impl Fleet {
    fn of(members: &[(Value, &str)]) -> Self {
        let folder = Folder::new();
        for (release, render) in members {
            let key = format!(
                "{}/{}",
                release["metadata"]["namespace"].text(),
                release["metadata"]["name"].text()
            );
            folder.write(
                &format!("fleet/{key}.yaml"),
                &format!("# keep me\n{}", stream(std::slice::from_ref(release))),
            );
            folder.write(&format!("renders/{key}.yaml"), render);
        }
        Self(folder)
    }

    fn order(&self, flags: &[&str]) -> Run {
        self.0.run(
            &[&["order", "fleet", "--rendered=renders"], flags].concat(),
            "",
        )
    }

    fn findings(&self) -> Vec<String> {
        self.order(&["--format=json"]).findings()
    }

    /// A release's spec after `--fix`.
    fn fixed(&self, key: &str) -> Value {
        let done = self.order(&["--fix", "--format=json"]);
        assert_eq!(
            done.code,
            i32::from(
                done.findings()
                    .iter()
                    .any(|finding| finding.starts_with("error"))
            ),
            "{}",
            done.stderr
        );
        let text = self.0.read(&format!("fleet/{key}.yaml"));
        assert!(text.starts_with("# keep me\n"));
        objects(&text)[0]["spec"].clone()
    }
}

const WIDGET: &str = "apiVersion: widgets.example/v1\nkind: Widget\nmetadata: {name: w}\n";
const PLAIN: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\n";
const CLUSTER: &str = "apiVersion: postgresql.cnpg.io/v1\nkind: Cluster\nmetadata: {name: pg}\n";

fn gated(operator: &str) -> String {
    run(&["--host=helm4"], operator).ok()
}

fn defining(kind: &str) -> String {
    let mut crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", kind);
    crd["spec"] =
        json!({"group": "kinds.example", "names": {"kind": kind, "plural": kind.to_lowercase()}});
    stream(&[crd])
}

fn using(kinds: &[&str]) -> String {
    stream(
        &kinds
            .iter()
            .map(|kind| object("kinds.example/v1", kind, "one"))
            .collect::<Vec<_>>(),
    )
}

fn consumer(variable: Value) -> String {
    let mut web = object("apps/v1", "Deployment", "web");
    web["spec"] = json!({"template": {"spec": {"containers": [{"env": [variable]}]}}});
    stream(&[web])
}

#[test]
fn missing_dependency() {
    let with = |operator: &str, edges: &[&str]| {
        Fleet::of(&[
            (release("widgets/op", &[]), &gated(operator)),
            (release("shop/base", &["widgets/op"]), PLAIN),
            (release("shop/web", edges), WIDGET),
        ])
    };
    let fleet = with(OPERATOR, &[]);
    insta::assert_snapshot!("order_text", fleet.order(&[]).stdout.replace('\\', "/"));
    insta::assert_snapshot!("order_mermaid", fleet.order(&["--format=mermaid"]).stdout);
    assert_eq!(fleet.order(&[]).code, 1);
    assert_eq!(
        fleet.fixed("shop/web")["dependsOn"],
        json!([{"name": "op", "namespace": "widgets"}])
    );
    assert!(fleet.findings().is_empty());
    assert!(with(OPERATOR, &["shop/base"]).findings().is_empty());
    assert_eq!(
        with(
            &OPERATOR.replace("sideEffects", "failurePolicy: Ignore\n    sideEffects"),
            &[]
        )
        .findings(),
        ["warning missing-dependency"]
    );
    let doubtful = with(
        &OPERATOR.replace("sideEffects", "matchConditions: [{}]\n    sideEffects"),
        &[],
    );
    assert_eq!(
        (
            doubtful.fixed("shop/web")["dependsOn"].clone(),
            doubtful.findings()
        ),
        (Value::Null, vec!["note missing-dependency".to_owned()])
    );
}

#[test]
fn a_database_is_needed_by_its_services_and_its_secret() {
    let needs = |namespace: &str, variable: Value| {
        let fleet = Fleet::of(&[
            (release("shop/db", &[]), CLUSTER),
            (
                release(&format!("{namespace}/web"), &[]),
                &consumer(variable),
            ),
        ]);
        fleet
            .findings()
            .contains(&"error missing-dependency".to_owned())
    };
    let secret = json!({"valueFrom": {"secretKeyRef": {"name": "pg-app"}}});
    assert!(needs("shop", secret.clone()) && !needs("other", secret));
    for (namespace, host, expected) in [
        ("shop", "pg-rw", true),
        ("shop", "postgres://u@pg-r:5432/db", true),
        ("other", "pg-ro.shop.svc", true),
        ("other", "pg-rw", false),
        ("shop", "my-pg-rw", false),
        ("shop", "pg-rw.shop.example", false),
    ] {
        assert_eq!(
            needs(namespace, json!({"value": host})),
            expected,
            "{host} from {namespace}"
        );
    }
}

#[test]
fn a_database_is_needed_through_a_config_map() {
    let settings = "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: web\ndata:\n  web.ini: \"[db]\\npg-rw:5432\"\n";
    let web = consumer(json!({"valueFrom": {"configMapKeyRef": {"name": "web"}}})) + settings;
    let fleet = Fleet::of(&[
        (release("shop/db", &[]), CLUSTER),
        (release("shop/web", &[]), &web),
    ]);
    assert_has!(
        fleet.order(&[]).stdout,
        "Deployment/web uses its database Cluster/pg"
    );
}

#[test]
fn fix_writes_the_fewest_edges() {
    let fleet = Fleet::of(&[
        (release("a/app", &[]), &using(&["Low", "High"])),
        (release("a/base", &[]), &defining("Low")),
        (
            release("a/middle", &[]),
            &(defining("High") + &using(&["Low"])),
        ),
    ]);
    assert_eq!(fleet.findings().len(), 3);
    assert_eq!(
        fleet.fixed("a/app")["dependsOn"],
        json!([{"name": "middle"}])
    );
    assert_eq!(
        fleet.order(&["--format=json"]).json(),
        json!({"findings": [], "notAnalysed": [], "waves": [["a/base"], ["a/middle"], ["a/app"]]})
    );
}

#[test]
fn a_broad_webhook_is_one_finding_for_each_release() {
    let everything = gated(&Operator::with(|operator| operator.intercept("", "*")).yaml());
    let many = stream(
        &(0..50)
            .map(|n| object("v1", "ConfigMap", &format!("c{n}")))
            .collect::<Vec<_>>(),
    );
    let report = Fleet::of(&[
        (release("widgets/op", &[]), &everything),
        (release("shop/web", &[]), &many),
    ])
    .order(&["--format=json"]);
    assert_eq!(report.findings(), ["error missing-dependency"]);
    assert_has!(report.stdout, "and 47 more");
}

#[test]
fn dangling_dependency() {
    let fleet = Fleet::of(&[
        (release("root/ingress", &[]), PLAIN),
        (release("tenant/web", &["tenant/ingress"]), PLAIN),
    ]);
    assert_eq!(fleet.findings(), ["error dangling-dependency"]);
    assert_has!(fleet.order(&[]).stdout, "there is root/ingress");
    assert_eq!(
        fleet
            .order(&["--rendered=tenant/ingress=renders/root/ingress.yaml"])
            .code,
        1
    );
}

#[test]
fn dependency_cycle() {
    let fleet = Fleet::of(&[
        (release("a/a", &["a/b"]), PLAIN),
        (release("a/b", &["a/c"]), PLAIN),
        (release("a/c", &["a/a"]), PLAIN),
        (release("a/d", &["a/d"]), PLAIN),
    ]);
    assert_eq!(fleet.findings(), ["error dependency-cycle"; 2]);
    assert_has!(
        fleet.order(&[]).stdout,
        "a/a -> a/b -> a/c -> a/a",
        "a/d -> a/d"
    );
    let would = Fleet::of(&[
        (release("a/app", &[]), &using(&["Low"])),
        (release("a/base", &["a/app"]), &defining("Low")),
    ]);
    assert_eq!(would.fixed("a/app")["dependsOn"], Value::Null);
    assert_has!(
        would.order(&[]).stdout,
        "would close the cycle a/app -> a/base -> a/app"
    );
}

#[test]
fn provider_not_gated() {
    let findings = |provider: Value, render: &str| {
        Fleet::of(&[
            (provider, render),
            (release("shop/web", &["widgets/op"]), WIDGET),
        ])
        .findings()
    };
    let folder = Folder::new();
    let patched = objects(
        &run(
            &[
                "flux",
                "--release",
                &folder.write("op.yaml", &stream(&[release("widgets/op", &[])])),
            ],
            OPERATOR,
        )
        .ok(),
    )
    .remove(0);
    assert_eq!(
        findings(release("widgets/op", &[]), OPERATOR),
        ["warning provider-not-gated"]
    );
    assert!(findings(patched.clone(), OPERATOR).is_empty());
    assert_eq!(
        findings(
            patched.clone(),
            &OPERATOR.replace("widget-webhook", "renamed")
        ),
        ["warning provider-not-gated"]
    );
    for switch in ["disableHooks", "disableWait"] {
        let mut off = patched.clone();
        off["spec"]["upgrade"] = json!({switch: true});
        assert_eq!(findings(off, OPERATOR), ["warning provider-not-gated"]);
    }
}

#[test]
fn backend_in_same_release() {
    let together = |host: &str| {
        Fleet::of(&[(
            release("shop/web", &[]),
            &(CLUSTER.to_owned() + &consumer(json!({"value": host}))),
        )])
    };
    assert_eq!(
        together("pg-rw").findings(),
        ["warning backend-in-same-release"]
    );
    assert_has!(
        together("pg-rw").order(&[]).stdout,
        "clusters.postgresql.cnpg.io/pg",
        "helm.sh/resource-policy=keep",
        "meta.helm.sh/release-name=web-db"
    );
    assert_eq!(
        together("pg-rw").fixed("shop/web"),
        json!({"interval": "10m"})
    );
    assert!(together("other-rw").findings().is_empty());
}

fn awaited_database() -> Fleet {
    Fleet::of(&[
        (release("shop/db", &[]), CLUSTER),
        (release("shop/web", &["shop/db"]), PLAIN),
    ])
}

#[test]
fn missing_health_check() {
    let fleet = awaited_database();
    assert_eq!(fleet.findings(), ["error missing-health-check"]);
    let spec = fleet.fixed("shop/db");
    assert_eq!(
        (
            &spec["waitStrategy"]["name"],
            &spec["timeout"],
            spec["healthCheckExprs"].items().len()
        ),
        (&json!("poller"), &json!("10m"), 1)
    );
    assert!(fleet.findings().is_empty());
    fleet.0.write(
        "fleet/shop/db.yaml",
        &fleet
            .0
            .read("fleet/shop/db.yaml")
            .replace("poller", "legacy"),
    );
    assert_eq!(fleet.findings(), ["error missing-health-check"]);
    assert_eq!(fleet.fixed("shop/db"), spec);
    assert!(
        Fleet::of(&[(release("shop/db", &[]), CLUSTER)])
            .findings()
            .is_empty()
    );
}

#[test]
fn the_health_expressions_in_fluxs_order() {
    let written = awaited_database().fixed("shop/db")["healthCheckExprs"][0].clone();
    // Flux keeps waiting both where nothing is true and where an expression cannot be evaluated.
    let health = |object: Value| {
        let decides = |key: &&str| evaluate(written[*key].text(), &object) != Some(false);
        let key = ["inProgress", "failed", "current"]
            .into_iter()
            .find(decides);
        key.filter(|key| evaluate(written[*key].text(), &object).is_some())
            .unwrap_or("keeps waiting")
    };
    let cluster = |phase: &str, status: &str, reason: &str| {
        let conditions = json!([{"type": "ContinuousArchiving", "status": "False", "reason": "Off"}, {"type": "Ready", "status": status, "reason": reason}]);
        json!({"status": {"phase": phase, "conditions": conditions}})
    };
    assert_eq!(health(json!({"spec": {}})), "keeps waiting");
    assert_eq!(health(json!({"status": {}})), "inProgress");
    assert_eq!(health(json!({"status": {"conditions": []}})), "inProgress");
    assert_eq!(
        health(cluster("Setting up primary", "False", "ClusterIsNotReady")),
        "inProgress"
    );
    assert_eq!(
        health(cluster(
            "Cluster has incomplete or invalid image catalog",
            "False",
            "ClusterIsNotReady"
        )),
        "inProgress"
    );
    assert_eq!(
        health(cluster(
            "Cluster in healthy state",
            "True",
            "ClusterIsReady"
        )),
        "current"
    );
    assert_eq!(
        health(cluster("Setting up primary", "False", "SomethingNew")),
        "failed"
    );
    for fatal in [
        "Cluster is unrecoverable and needs manual intervention",
        "Cluster cannot execute instance online upgrade due to missing architecture binary",
    ] {
        assert_eq!(
            health(cluster(fatal, "False", "ClusterIsNotReady")),
            "failed"
        );
    }
}

#[test]
fn users_can_add_a_backend() {
    let cache = "apiVersion: caches.example/v1\nkind: Cache\nmetadata: {name: hot}\n";
    let fleet = Fleet::of(&[
        (release("shop/cache", &[]), cache),
        (
            release("shop/web", &[]),
            &consumer(json!({"value": "hot-primary:6379"})),
        ),
    ]);
    fleet.0.write("gate.yaml", "apiVersion: webhook-gate/v1\nbackends: [{apiVersion: caches.example/v1, kind: Cache, serviceSuffixes: [-primary], health: {current: status.ready}}]");
    assert!(fleet.findings().is_empty());
    assert_eq!(
        fleet
            .order(&["--config=gate.yaml", "--format=json"])
            .findings(),
        ["error missing-dependency", "error missing-health-check"]
    );
}

#[test]
fn not_analysed() {
    let report = Fleet::of(&[
        (release("a/known", &[]), PLAIN),
        (release("a/unknown", &[]), ""),
    ])
    .order(&["--format=json"]);
    assert_eq!(
        (report.findings(), &report.json()["notAnalysed"]),
        (
            vec!["warning not-analysed".to_owned()],
            &json!(["a/unknown"])
        )
    );
    assert_has!(
        Fleet::of(&[(release("a/a", &[]), PLAIN)])
            .order(&["--rendered=a/typo=renders/a/a.yaml"])
            .refused(),
        "a/typo",
        "no such HelmRelease"
    );
}

#[test]
fn a_release_inside_a_render_joins_and_inherits_its_parents_edges() {
    let mut child = release("shop/child", &[]);
    child["metadata"]["namespace"] = Value::Null;
    let render = format!(
        "# Source: parent/templates/child.yaml\n{}",
        &stream(&[child])[4..]
    );
    let with = |edges: &[&str]| {
        let fleet = Fleet::of(&[
            (release("widgets/op", &[]), &gated(OPERATOR)),
            (release("shop/parent", edges), &render),
        ]);
        fleet
            .0
            .write("renders/shop/child/templates/widget.yaml", WIDGET);
        fleet
    };
    assert!(with(&["widgets/op"]).findings().is_empty());
    assert_eq!(with(&[]).findings(), ["error missing-dependency"]);
    assert_has!(
        with(&[]).order(&["--fix"]).stderr,
        "make the same change in parent/templates/child.yaml"
    );
}

#[test]
fn fix_writes_all_files_or_none() {
    let fleet = Fleet::of(&[
        (release("a/base", &[]), &defining("Low")),
        (release("a/one", &[]), &using(&["Low"])),
        (release("a/two", &[]), &using(&["Low"])),
    ]);
    let before = fleet.0.read("fleet/a/one.yaml");
    fleet.0.write(
        "fleet/a/two.yaml",
        &(fleet.0.read("fleet/a/two.yaml") + "  dependsOn: nothing\n"),
    );
    assert_has!(fleet.order(&["--fix"]).refused(), "two.yaml", "cannot edit");
    assert_eq!(fleet.0.read("fleet/a/one.yaml"), before);
}
