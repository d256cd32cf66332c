//! Databases that an operator runs, and the workloads that use them.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use crate::flux::model::fleet::Unit;
use crate::k8s::manifest::{Object, View};
use crate::settings::DatabaseKind;
use crate::syntax::yaml;

pub(super) fn built_in_kinds() -> Vec<DatabaseKind> {
    yaml::embedded(include_str!("../../../templates/backends.yaml"))
}

pub(super) struct Database<'m> {
    pub unit: usize,
    pub object: &'m Object<'m>,
    pub kind: DatabaseKind,
}

impl Database<'_> {
    /// Its entry for `healthCheckExprs`.
    pub(super) fn health_check(&self) -> Value {
        let mut entry = json!({"apiVersion": self.kind.api_version, "kind": self.kind.kind});
        for (key, expression) in json!(self.kind.health).labels().into_iter().rev() {
            entry[key] = expression.into();
        }
        entry
    }

    pub(super) fn is_checked_by(&self, entry: &Value) -> bool {
        let group = entry["apiVersion"].text().split('/').next();
        group == Some(self.object.group())
            && entry["kind"]
                .nonempty()
                .is_none_or(|kind| kind == self.object.kind())
    }
}

#[derive(Default)]
pub(super) struct Databases<'m> {
    pub all: Vec<Database<'m>>,
    suffixes: BTreeSet<String>,
    /// These give the place in `all` for a namespace and a name.
    services: HashMap<(String, String), usize>,
    secrets: HashMap<(String, String), usize>,
}

impl<'m> Databases<'m> {
    /// Of two entries for one kind, the first counts.
    pub(super) fn new(releases: &[Unit<'m>], kinds: &[DatabaseKind]) -> Self {
        let mut databases = Self::default();
        for (index, release) in releases.iter().enumerate() {
            for object in release.objects() {
                let is_its = |kind: &&DatabaseKind| {
                    object.is(
                        kind.api_version.split('/').next().unwrap_or_default(),
                        &kind.kind,
                    )
                };
                let Some(kind) = kinds.iter().find(is_its) else {
                    continue;
                };
                let position = databases.all.len();
                let entry = |suffix| {
                    (
                        (
                            release.namespace_of(object).to_owned(),
                            format!("{}{suffix}", object.name()),
                        ),
                        position,
                    )
                };
                databases
                    .services
                    .extend(kind.service_suffixes.iter().map(entry));
                databases.suffixes.extend(kind.service_suffixes.clone());
                databases
                    .secrets
                    .extend(kind.secret_suffixes.iter().map(entry));
                databases.all.push(Database {
                    unit: index,
                    object,
                    kind: kind.clone(),
                });
            }
        }
        databases
    }

    /// A quick test that spares splitting every dashboard and script into words.
    fn may_name_a_service(&self, text: &str) -> bool {
        let ends_word = |at: usize| {
            text.as_bytes()
                .get(at)
                .is_none_or(|byte| !byte.is_ascii_alphanumeric())
        };
        self.suffixes.iter().any(|suffix| {
            memchr::memmem::find_iter(text.as_bytes(), suffix)
                .any(|at| ends_word(at + suffix.len()))
        })
    }

    /// A workload uses a database if it reads its Secret, or has its host name in a setting.
    pub(super) fn used_by(
        &self,
        workload: &'m Object<'m>,
        release: &Unit<'m>,
    ) -> Vec<&Database<'m>> {
        // A CronJob holds no release back.
        let Some(pod) = workload
            .pod()
            .filter(|_| workload.kind() != "CronJob" && !self.all.is_empty())
        else {
            return Vec::new();
        };
        let namespace = release.namespace_of(workload);
        let mut found = BTreeSet::new();
        let mut settings: Vec<String> = Vec::new();
        for container in workload.containers() {
            let words = container["command"]
                .items()
                .iter()
                .chain(container["args"].items());
            settings.extend(
                words
                    .chain(container["env"].items().iter().map(|it| &it["value"]))
                    .filter_map(View::scalar),
            );
        }
        let mut references = Vec::new();
        collect_references(&pod["spec"], &mut references);
        for (kind, name) in references {
            found.extend(
                self.secrets
                    .get(&(namespace.to_owned(), name.to_owned()))
                    .filter(|_| kind == "Secret"),
            );
            let object = release
                .render
                .and_then(|render| render.find("", kind, namespace, name));
            let telling = object.filter(|object| {
                kind == "Secret" || self.may_name_a_service(object.document.body())
            });
            settings.extend(
                telling
                    .into_iter()
                    .flat_map(|object| object.complete_data().into_values()),
            );
        }
        settings.retain(|text| self.may_name_a_service(text));
        for host in settings
            .iter()
            .flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c)))
        {
            let mut labels = host.trim_end_matches('.').split('.');
            let (name, its_namespace) = (
                labels.next().unwrap_or_default(),
                labels.next().unwrap_or(namespace),
            );
            found.extend(
                self.services
                    .get(&(its_namespace.to_owned(), name.to_owned()))
                    .filter(|_| matches!(labels.next(), None | Some("svc"))),
            );
        }
        found
            .into_iter()
            .map(|&position: &usize| &self.all[position])
            .collect()
    }
}

/// The kind and name of each Secret and ConfigMap that a pod spec reads.
fn collect_references<'v>(value: &'v Value, references: &mut Vec<(&'static str, &'v str)>) {
    value
        .items()
        .iter()
        .for_each(|item| collect_references(item, references));
    for (key, inner) in value.as_object().into_iter().flatten() {
        let name = inner["name"].nonempty().or(inner["secretName"].nonempty());
        match (key.as_str(), name) {
            ("secret" | "secretRef" | "secretKeyRef", Some(name)) => {
                references.push(("Secret", name))
            }
            ("configMap" | "configMapRef" | "configMapKeyRef", Some(name)) => {
                references.push(("ConfigMap", name))
            }
            _ => collect_references(inner, references),
        }
    }
}

/// How to move a live database into a release of its own, without deleting it on the way.
pub(super) fn split_steps(database: &Database, release: &Unit, plural: &str) -> String {
    let word = |text: &str| shlex::try_quote(text).map(String::from).unwrap_or_default();
    let object = database.object;
    let new = format!("{}-db", release.id.name);
    let helm_namespace = release
        .render
        .and_then(|render| render.namespace.as_deref())
        .unwrap_or_default();
    let flux = format!(
        "helmrelease --namespace={} -- {}",
        word(&release.id.namespace),
        word(&release.id.name)
    );
    let annotate = [
        format!(
            "kubectl annotate --overwrite --namespace={}",
            word(release.namespace_of(object))
        ),
        word(&format!("{plural}.{}/{}", object.group(), object.name())),
        "helm.sh/resource-policy=keep".to_owned(),
        format!("meta.helm.sh/release-name={}", word(&new)),
        format!("meta.helm.sh/release-namespace={}", word(helm_namespace)),
    ];
    format!(
        "Give {object} a release of its own. In this order, or Helm deletes the database:\n\
         1. Keep Flux from touching the old release:\n     flux suspend {flux}\n\
         2. Protect the live object, and hand it to the new release:\n     {}\n\
         3. In Git, move it unchanged into a new chart. Give that a HelmRelease with `releaseName: {new}` that installs into\n   \
         {helm_namespace}, then run `webhook-gate order --fix` for the edge and the health check.\n\
         4. When the new release is Ready:\n     flux resume {flux}",
        annotate.join(" ")
    )
}
