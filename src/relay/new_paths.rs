//! Registers a new fail-closed path or rule only once the pods that lack it are gone.
//!
//! Helm writes a configuration right after its workloads, while the old pods still answer. Every
//! other writer would meet their 404 until the rollout ends.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::context::{Context, POLL};
use super::leftovers::{Configuration, service_path};
use super::route::Route;
use super::terminating::is_terminating;
use crate::cluster::api::{self, Api};
use crate::contract::spec::WorkloadKind;
use crate::k8s::manifest::{Address, Dial, View};
use crate::syntax::url::url_segment;
use crate::targets::{Detection, Target};

/// The pods behind one Service, which an upgrade may be replacing.
#[derive(PartialEq)]
struct Backend {
    address: Address,
    workload_paths: Vec<String>,
}

/// For each configuration that gains something, by its plural and name, the backends that must serve that.
#[derive(Default)]
pub(super) struct NewPaths(HashMap<(String, String), Vec<Backend>>);

impl NewPaths {
    pub(super) fn new(detection: &Detection<'_>, live: &[Configuration]) -> Self {
        let mut all = Self::default();
        for target in &detection.targets {
            let gains = target.dials.iter().filter(|(dial, _)| is_gain(dial, live));

            // A hook that comes before the workloads must not wait for them.
            for (dial, _) in gains.filter(|(dial, _)| !dial.object.is_any_hook()) {
                let key = (dial.kind.plural().to_owned(), dial.object.name().to_owned());
                let (backends, backend) = (all.0.entry(key).or_default(), Backend::of(target));
                if !backends.contains(&backend) {
                    backends.push(backend);
                }
            }
        }
        all
    }

    /// Holds the write of such a configuration. After our timeout it goes on, since the new pods
    /// may need the configuration in order to start.
    pub(super) async fn hold(&self, context: &Context, route: &Route) {
        let Some(backends) = self.0.get(&(route.plural.clone(), route.name.clone())) else {
            return;
        };

        let (started, progress) = (Instant::now(), context.progress(route));
        for backend in backends {
            let mut is_replaced = backend.is_replaced(&context.api).await;
            while !is_replaced && started.elapsed() < context.patience() {
                progress.show("has a new path or rule, and waits until the old pods are gone");
                sleep(POLL).await;
                is_replaced = backend.is_replaced(&context.api).await;
            }

            let awaited = format!("the new pods of {}", backend.address);
            let mut report = context.report.borrow_mut();
            report.add(route, &awaited, started.elapsed(), is_replaced);
        }
    }
}

/// Whether `dial` fails closed and has a path or a rule that its live configuration lacks.
///
/// A configuration whose caBundle changes is never held: the new pods fail without it.
fn is_gain(dial: &Dial<'_>, live: &[Configuration]) -> bool {
    if !dial.blocks_when_broken() {
        return false;
    }

    let before = live
        .iter()
        .filter(|configuration| configuration.kind == dial.kind)
        .filter(|configuration| configuration.name() == dial.object.name());
    let entries: Vec<_> = before
        .flat_map(Configuration::dials)
        .filter(|(_, address)| Some(address) == dial.address().as_ref())
        .map(|(entry, _)| entry)
        .collect();

    let bundle = &dial.client["caBundle"];
    let is_same_bundle = |entry: &&Value| entry["clientConfig"]["caBundle"] == *bundle;
    let keeps_trust = match dial.ca_bundle() {
        Some(_) => entries.iter().all(is_same_bundle),
        // An operator that writes its own CA may not turn Ready before its configuration exists.
        None => !entries.is_empty(),
    };
    keeps_trust && !entries.iter().any(|entry| covers(entry, dial.entry))
}

/// Whether the live entry `old` has the path and every rule of `new`. The apiserver adds a
/// default `scope` to a rule, so that is not compared.
fn covers(old: &Value, new: &Value) -> bool {
    let path = |entry: &Value| entry["clientConfig"]["service"]["path"].text().to_owned();
    let has_rule = |rule: &Value| {
        let fields = ["operations", "apiGroups", "apiVersions", "resources"];
        let mut rules = old["rules"].items().iter();
        rules.any(|own| fields.iter().all(|field| own[field] == rule[field]))
    };

    path(old) == path(new) && new["rules"].items().iter().all(has_rule)
}

impl Backend {
    fn of(target: &Target<'_>) -> Self {
        let namespace = &target.address.namespace;
        let paths = target.workloads.iter().filter_map(|workload| {
            let plural = WorkloadKind::from_kind(workload.kind())?.plural();
            let all = api::collection("apis/apps/v1", namespace, plural);
            Some(format!("{all}/{}", url_segment(workload.name())))
        });

        Self {
            address: target.address.clone(),
            workload_paths: paths.collect(),
        }
    }

    async fn is_replaced(&self, api: &Api) -> bool {
        for path in &self.workload_paths {
            if api
                .get(path)
                .await
                .object()
                .is_some_and(|live| has_old_pods(&live))
            {
                return false;
            }
        }

        // The apiserver keeps its connection to a pod that is shutting down.
        let service = api.get(&service_path(&self.address)).await.object();
        let pods = pods_behind(api, &service.unwrap_or_default()).await;
        !pods.iter().any(is_terminating)
    }
}

fn has_old_pods(workload: &Value) -> bool {
    let (spec, status) = (&workload["spec"], &workload["status"]);
    if spec["paused"] == true || spec["updateStrategy"]["type"] == "OnDelete" {
        return false;
    }

    let count = |field: &str| status[field].as_i64().unwrap_or(0);
    count("observedGeneration") < workload["metadata"]["generation"].as_i64().unwrap_or(0)
        || count("updatedReplicas") < count("replicas")
        || count("updatedNumberScheduled") < count("currentNumberScheduled")
}

/// The pods that a live Service selects. A user who may not list them sees none.
pub(super) async fn pods_behind(api: &Api, service: &Value) -> Vec<Value> {
    let selector = service["spec"]["selector"].labels();
    if selector.is_empty() {
        return Vec::new();
    }

    let requirements: Vec<_> = selector
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    let all = api::all::<Pod>(service["metadata"]["namespace"].text());
    let path = format!(
        "{all}?labelSelector={}",
        url_segment(&requirements.join(","))
    );

    let list = api.get(&path).await.object().unwrap_or_default();
    list["items"].items().to_vec()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn entry(path: &str, rule: &Value) -> Value {
        json!({"clientConfig": {"service": {"path": path}}, "rules": [rule]})
    }

    #[test]
    fn a_default_of_the_apiserver_is_no_new_rule() {
        let live = entry("/a", &json!({"resources": ["widgets"], "scope": "*"}));

        assert!(covers(
            &live,
            &entry("/a", &json!({"resources": ["widgets"]}))
        ));
        assert!(!covers(
            &live,
            &entry("/b", &json!({"resources": ["widgets"]}))
        ));
        assert!(!covers(
            &live,
            &entry("/a", &json!({"resources": ["gadgets"]}))
        ));
    }
}
