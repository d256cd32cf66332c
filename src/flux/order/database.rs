//! Databases that an operator runs, and the workloads that use them.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use crate::flux::model::fleet::Unit;
use crate::flux::model::key::group_of;
use crate::k8s::manifest::{Object, View};
use crate::settings::DatabaseKind;
use crate::syntax::yaml;

pub(super) struct Database<'m> {
    /// Its place among all the databases.
    pub id: usize,
    pub unit: usize,
    pub object: &'m Object<'m>,
    kind: DatabaseKind,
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
        group_of(entry) == self.object.group()
            && entry["kind"]
                .nonempty()
                .is_none_or(|kind| kind == self.object.kind())
    }
}

#[derive(Default)]
pub(super) struct Databases<'m> {
    pub all: Vec<Database<'m>>,
    service_suffixes: BTreeSet<String>,
    /// These give a database's id for the namespace and the name of an object that its operator makes.
    services: HashMap<(String, String), usize>,
    secrets: HashMap<(String, String), usize>,
}

impl<'m> Databases<'m> {
    /// The user's kinds win over the built-in ones.
    pub(super) fn new(units: &[Unit<'m>], own_kinds: &[DatabaseKind]) -> Self {
        let built_in: Vec<DatabaseKind> =
            yaml::embedded(include_str!("../../../templates/backends.yaml"));
        let kind_of = |object: &Object| {
            let mut kinds = own_kinds.iter().chain(&built_in);
            kinds.find(|kind| {
                object.is(
                    kind.api_version.split('/').next().unwrap_or_default(),
                    &kind.kind,
                )
            })
        };

        let mut databases = Self::default();
        for (place, unit) in units.iter().enumerate() {
            for object in unit.objects() {
                let Some(kind) = kind_of(object) else {
                    continue;
                };

                let id = databases.all.len();
                let entry = |suffix| {
                    (
                        (
                            unit.namespace_of(object).to_owned(),
                            format!("{}{suffix}", object.name()),
                        ),
                        id,
                    )
                };
                databases
                    .services
                    .extend(kind.service_suffixes.iter().map(entry));
                databases
                    .secrets
                    .extend(kind.secret_suffixes.iter().map(entry));
                databases
                    .service_suffixes
                    .extend(kind.service_suffixes.clone());
                databases.all.push(Database {
                    id,
                    unit: place,
                    object,
                    kind: kind.clone(),
                });
            }
        }
        databases
    }

    /// A workload uses a database if it reads its Secret, or has its host name in a setting.
    pub(super) fn used_by(&self, workload: &'m Object<'m>, unit: &Unit<'m>) -> Vec<&Database<'m>> {
        // A CronJob holds no release back.
        if self.all.is_empty() || workload.kind() == "CronJob" {
            return Vec::new();
        }
        let Some(pod) = workload.pod() else {
            return Vec::new();
        };

        let namespace = unit.namespace_of(workload);
        let mut used: BTreeSet<usize> = BTreeSet::new();
        let mut settings = own_settings(workload);
        for (kind, name) in objects_read_by(&pod["spec"]) {
            if kind == "Secret" {
                used.extend(self.secrets.get(&(namespace.to_owned(), name.to_owned())));
            }
            if let Some(object) = unit
                .render
                .and_then(|render| render.find("", kind, namespace, name))
                && (kind == "Secret" || self.may_name_a_service(object.document.body()))
            {
                settings.extend(object.complete_data().into_values());
            }
        }

        let is_outside_host = |c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c);
        for text in settings.iter().filter(|text| self.may_name_a_service(text)) {
            used.extend(
                text.split(is_outside_host)
                    .filter_map(|host| self.at_host(host, namespace)),
            );
        }
        used.into_iter().map(|id| &self.all[id]).collect()
    }

    /// The database that a pod in `namespace` reaches under a name such as `pg-rw` or `pg-rw.shop.svc`.
    fn at_host(&self, host: &str, namespace: &str) -> Option<usize> {
        let mut labels = host.trim_end_matches('.').split('.');
        let (name, namespace) = (labels.next()?, labels.next().unwrap_or(namespace));
        if labels.next().is_some_and(|zone| zone != "svc") {
            return None;
        }
        self.services
            .get(&(namespace.to_owned(), name.to_owned()))
            .copied()
    }

    /// A quick test that spares splitting every dashboard and script into words.
    fn may_name_a_service(&self, text: &str) -> bool {
        let ends_word = |at: usize| {
            text.as_bytes()
                .get(at)
                .is_none_or(|byte| !byte.is_ascii_alphanumeric())
        };
        self.service_suffixes.iter().any(|suffix| {
            memchr::memmem::find_iter(text.as_bytes(), suffix)
                .any(|at| ends_word(at + suffix.len()))
        })
    }
}

/// The commands, arguments and variables of a workload's containers.
fn own_settings(workload: &Object) -> Vec<String> {
    let mut settings = Vec::new();
    for container in workload.containers() {
        let words = container["command"]
            .items()
            .iter()
            .chain(container["args"].items());
        let variables = container["env"]
            .items()
            .iter()
            .map(|variable| &variable["value"]);
        settings.extend(words.chain(variables).filter_map(View::scalar));
    }
    settings
}

/// The kind and name of each Secret and ConfigMap that a part of a pod spec reads.
fn objects_read_by(value: &Value) -> Vec<(&'static str, &str)> {
    let mut found: Vec<_> = value.items().iter().flat_map(objects_read_by).collect();
    for (key, inner) in value.as_object().into_iter().flatten() {
        let name = inner["name"].nonempty().or(inner["secretName"].nonempty());
        match (key.as_str(), name) {
            ("secret" | "secretRef" | "secretKeyRef", Some(name)) => found.push(("Secret", name)),
            ("configMap" | "configMapRef" | "configMapKeyRef", Some(name)) => {
                found.push(("ConfigMap", name))
            }
            _ => found.extend(objects_read_by(inner)),
        }
    }
    found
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
