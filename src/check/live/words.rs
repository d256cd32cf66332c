//! What a live entry blocks, whose it is, and the commands that would mend it. None of them is ever run here.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::contract::spec::ConfigurationKind;
use crate::k8s::manifest::{Dial, Object, View};
use crate::syntax::yaml::pointer;

/// The entries of this configuration that share the fault of `dial`, as far as the Service goes.
fn siblings<'m>(dial: &Dial<'m>) -> Vec<Dial<'m>> {
    dial.object
        .dials()
        .into_iter()
        .filter(|it| it.address() == dial.address())
        .collect()
}

/// The requests that go to the Service of `dial` through its configuration.
pub(super) fn matched(dial: &Dial) -> String {
    const MAX_NAMED: usize = 6;
    let (entry, group) = (dial.entry, dial.entry["group"].text());
    match dial.kind {
        ConfigurationKind::APIService => {
            format!(
                "the API {group}/{}, and the deletion of any namespace",
                entry["version"].text()
            )
        }
        ConfigurationKind::CustomResourceDefinition => {
            format!(
                "each request for {} that needs another version",
                dial.object.name()
            )
        }
        _ => {
            let alike: Vec<_> = siblings(dial)
                .into_iter()
                .filter(|it| it.fails_closed() == dial.fails_closed())
                .collect();
            let words = |key: &str| {
                let all: BTreeSet<_> = alike
                    .iter()
                    .flat_map(|it| it.entry["rules"].items())
                    .flat_map(|it| it[key].items())
                    .map(View::text)
                    .collect();
                let more = if all.len() > MAX_NAMED {
                    " and more"
                } else {
                    ""
                };
                Vec::from_iter(all.into_iter().take(MAX_NAMED)).join(", ") + more
            };
            let is_narrowed = |it: &Dial| {
                ["namespaceSelector", "objectSelector", "matchConditions"]
                    .iter()
                    .any(|key| it.entry[key].any_text(&|_| true))
            };
            let place = if alike.iter().all(is_narrowed) {
                "where its selectors match"
            } else {
                "in the whole cluster"
            };
            format!(
                "{} of {} {place}",
                words("operations").replace('*', "every write"),
                words("resources")
            )
        }
    }
}

pub(super) fn owner(object: &Object) -> String {
    let labels = object.labels();
    let by_flux = |kind: &str, group: &str| {
        let label = |key| labels.get(&format!("{group}.toolkit.fluxcd.io/{key}"));
        Some(format!(
            "the {kind} {}/{}",
            label("namespace")?,
            label("name")?
        ))
    };
    let by_helm = object.annotation("meta.helm.sh/release-name").map(|name| {
        format!(
            "the Helm release {}/{name}",
            object
                .annotation("meta.helm.sh/release-namespace")
                .unwrap_or_default()
        )
    });
    let by_argo = object
        .annotation("argocd.argoproj.io/tracking-id")
        .map(|id| {
            format!(
                "the Application {}",
                id.split(':').next().unwrap_or_default()
            )
        });
    let by_label = labels
        .get("app.kubernetes.io/instance")
        .map(|name| format!("the release {name}, by its label"));
    let owner = by_flux("HelmRelease", "helm")
        .or(by_helm)
        .or(by_flux("Kustomization", "kustomize"))
        .or(by_argo)
        .or(by_label);
    owner.map_or("No release claims it".to_owned(), |owner| {
        format!("It belongs to {owner}")
    })
}

/// The flags by which kubectl reaches the same cluster as we did.
pub(crate) struct Kubectl(pub Vec<String>);

impl Kubectl {
    fn line(&self, words: &[&str]) -> String {
        let all = std::iter::once("kubectl")
            .chain(self.0.iter().map(String::as_str))
            .chain(words.iter().copied());
        shlex::try_join(all).unwrap_or_default()
    }

    fn patch(&self, dial: &Dial, operations: Vec<Value>) -> String {
        self.line(&[
            "patch",
            &resource(dial),
            "--type=json",
            "--patch",
            &json!(operations).to_string(),
        ])
    }

    /// Sets one field of each of these entries. A test of each name keeps a later change of their order from doing harm.
    fn set(&self, dials: &[Dial], field: &str, value: &Value) -> String {
        let operations = dials.iter().flat_map(|dial| {
            let entry = pointer(&dial.client_path[..2]);
            [
                json!({"op": "test", "path": format!("{entry}/name"), "value": dial.entry["name"]}),
                json!({"op": "add", "path": format!("{entry}/{field}"), "value": value}),
            ]
        });
        self.patch(&dials[0], operations.collect())
    }

    fn fail_open(&self, dial: &Dial) -> String {
        self.set(&siblings(dial), "failurePolicy", &"Ignore".into())
    }

    /// `is_whole` says that nothing else in the configuration works either.
    pub(super) fn remove(&self, dial: &Dial, is_whole: bool) -> String {
        let (words, command) = match dial.kind {
            // Deleting a CRD would delete its objects.
            ConfigurationKind::CustomResourceDefinition => {
                let off = json!({"op": "replace", "path": "/spec/conversion", "value": {"strategy": "None"}});
                (
                    "If its versions have the same fields, you can turn conversion off",
                    self.patch(dial, vec![off]),
                )
            }
            _ if is_whole || !dial.kind.is_admission() => (
                "If its operator is gone for good, remove it",
                self.line(&["delete", &resource(dial)]),
            ),
            _ => (
                "Until then, let requests through unchecked",
                self.fail_open(dial),
            ),
        };
        format!("Install or mend the release that serves it. {words}:\n{command}")
    }

    pub(super) fn revive(&self, dial: &Dial, workload: Option<&Object>) -> String {
        let Some(workload) = workload else {
            return self.remove(dial, false);
        };
        let (name, namespace) = (
            workload.to_string().to_lowercase(),
            workload.namespace().unwrap_or_default(),
        );
        if workload.is_scaled_to_zero() {
            return format!(
                "Start its pods:\n{}",
                self.line(&["scale", "-n", namespace, &name, "--replicas=1"])
            );
        }
        let restart = format!(
            "See why its pods are not Ready, or restart them:\n{}",
            self.line(&["rollout", "restart", "-n", namespace, &name])
        );
        match dial.blocks_when_broken() {
            true => format!(
                "{restart}\nUntil then, let requests through unchecked:\n{}",
                self.fail_open(dial)
            ),
            false => restart,
        }
    }

    pub(super) fn trust(
        &self,
        dial: &Dial,
        namespace: &str,
        workload: Option<&Object>,
        is_old: bool,
    ) -> String {
        const PLACE: &str = "CA_BUNDLE";
        let volumes = workload
            .into_iter()
            .flat_map(|it| it.pod_spec()["volumes"].items());
        let secrets: Vec<_> = volumes
            .filter_map(|it| it["secret"]["secretName"].nonempty())
            .collect();
        let secret = secrets
            .iter()
            .find(|name| ["tls", "cert"].iter().any(|word| name.contains(word)))
            .or(secrets.first());
        let template = r#"--template={{or (index .data "ca.crt") (index .data "ca") (index .data "tls.crt")}}"#;
        let read = self.line(&[
            "get",
            "-n",
            namespace,
            &format!("secret/{}", secret.unwrap_or(&"NAME")),
            template,
        ]);
        let operation = |it: &Dial| json!({"op": "add", "path": format!("{}/caBundle", pointer(&it.client_path)), "value": PLACE});
        let operations =
            json!(siblings(dial).iter().map(operation).collect::<Vec<_>>()).to_string();
        let patch = self.line(&["patch", &resource(dial), "--type=json", "--patch"]);
        let first = if is_old {
            "Have the certificate issued again"
        } else {
            "See why nothing injects it"
        };
        // The operations hold no name, and so no quote.
        format!(
            "{first}. This copies the CA from the pods' Secret:\nca=$({read}) && {patch} '{}'",
            operations.replace(PLACE, "'\"$ca\"'")
        )
    }

    pub(super) fn exempt(&self, dial: &Dial, namespace: &str) -> String {
        let mut selector = dial.entry["namespaceSelector"].clone();
        let exemption = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [namespace]});
        selector["matchExpressions"] = [selector["matchExpressions"].items(), &[exemption]]
            .concat()
            .into();
        self.set(std::slice::from_ref(dial), "namespaceSelector", &selector)
    }
}

fn resource(dial: &Dial) -> String {
    format!("{}/{}", dial.kind.plural(), dial.object.name())
}
