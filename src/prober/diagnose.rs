//! After a timeout: what else the cluster shows about a target. What cannot be read is left out.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Event, Pod, Service};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::judge::dialled_services;
use crate::cluster::api::{self, Api};
use crate::contract::marks::GATE_LABEL;
use crate::contract::spec::{ConfigurationKind, Target};
use crate::syntax::json::{View, selects};
use crate::syntax::url::url_segment;

/// Adds to each target that has failed what else the cluster shows of it.
pub(crate) async fn complete(api: &Api, targets: &[Target], summary: &mut super::summary::Summary) {
    if summary.ready {
        return;
    }

    let configurations = configurations(api).await;
    for (target, result) in targets.iter().zip(&mut summary.targets) {
        if !result.ready {
            let around = look(api, &target.namespace, configurations.as_deref()).await;
            result.diagnosis = diagnose(target, &around);
        }
    }
}

const MAX_EVENTS: usize = 5;

/// The target's namespace, and what dials into it.
#[derive(Debug, Default)]
pub(crate) struct Surroundings {
    pub services: Vec<Value>,
    pub pods: Vec<Value>,
    pub events: Vec<Value>,
    pub leases: Vec<Value>,
    /// The names of its Services that a configuration dials. `None` if that cannot be read.
    pub dialled: Option<BTreeSet<String>>,
    /// The time of the look, as Unix time.
    pub now: i64,
}

/// Every configuration in the cluster, unless one kind cannot be listed.
pub(crate) async fn configurations(api: &Api) -> Option<Vec<Value>> {
    let paths = ConfigurationKind::ALL.map(ConfigurationKind::url);
    let lists = futures_util::future::try_join_all(paths.iter().map(|path| api.list(path)))
        .await
        .ok()?;
    Some(
        lists
            .into_iter()
            .flatten()
            .filter(|object| object["metadata"]["labels"][GATE_LABEL].is_null())
            .collect(),
    )
}

/// Reads the [`Surroundings`] in `namespace`. A list that cannot be read counts as empty.
pub(crate) async fn look(
    api: &Api,
    namespace: &str,
    configurations: Option<&[Value]>,
) -> Surroundings {
    let list = async |path: String| api.list(&path).await.unwrap_or_default();
    let (services, pods, events, leases) = tokio::join!(
        list(api::all::<Service>(namespace)),
        list(api::all::<Pod>(namespace)),
        list(api::all::<Event>(namespace)),
        list(api::all::<Lease>(namespace))
    );

    let dialled = configurations.map(|all| {
        all.iter()
            .flat_map(dialled_services)
            .filter(|(own, _)| *own == namespace)
            .map(|(_, name)| name.to_owned())
            .collect()
    });

    Surroundings {
        services,
        pods,
        events,
        leases,
        dialled,
        now: Timestamp::now().as_second(),
    }
}

/// Says why a gate in `namespace` has no running pod. Its host sees only that time runs out.
pub(crate) async fn stuck_gates(api: &Api, namespace: &str) -> Vec<String> {
    let events_path = format!(
        "{}?fieldSelector=reason%3DFailedCreate",
        api::all::<Event>(namespace)
    );
    let pods_path = format!(
        "{}?labelSelector={}",
        api::all::<Pod>(namespace),
        url_segment(GATE_LABEL)
    );
    let events = api.get(&events_path).await.object().unwrap_or_default();
    let pods = api.get(&pods_path).await.object().unwrap_or_default();

    let has_pod = |owner: &str| {
        pods["items"]
            .items()
            .iter()
            .any(|pod| name(pod).starts_with(owner))
    };
    // Each owner keeps the last of its events in the list.
    let mut refusals = BTreeMap::new();
    for event in events["items"].items() {
        refusals.insert(
            event["involvedObject"]["name"].text(),
            event["message"].text(),
        );
    }

    let mut facts = Vec::new();
    for (owner, message) in refusals {
        if owner.contains("webhook-gate-") && !has_pod(owner) {
            facts.push(format!(
                "the cluster has refused the pod of the gate {owner}: {message}"
            ));
        }
    }
    for pod in pods["items"].items() {
        if pod["status"]["phase"] == "Pending" {
            facts.push(format!(
                "the gate's pod {} has not started: {}",
                name(pod),
                trouble(pod)
            ));
        }
    }
    facts
}

/// The facts that may explain why `target` failed, one sentence each.
pub(crate) fn diagnose(target: &Target, around: &Surroundings) -> Vec<String> {
    let service = around
        .services
        .iter()
        .find(|service| name(service) == target.service);
    let pods: Vec<_> = around
        .pods
        .iter()
        .filter(|pod| service.is_some_and(|service| backs(pod, service)))
        .collect();

    let mut facts: Vec<_> = pods
        .iter()
        .filter(|pod| !is_ready(pod))
        .map(|pod| format!("pod {} is not Ready: {}", name(pod), trouble(pod)))
        .collect();
    if service.is_some() && pods.is_empty() {
        facts.push(format!("the Service {} selects no pod", target.service));
    }

    facts.extend(warnings(target, &pods, around));
    facts.extend(undialled(target, service, &pods, around));
    facts.extend(
        around
            .leases
            .iter()
            .filter_map(|lease| stuck_lease(lease, around)),
    );
    facts
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].text()
}

fn backs(pod: &Value, service: &Value) -> bool {
    selects(
        &service["spec"]["selector"].labels(),
        &pod["metadata"]["labels"].labels(),
    )
}

fn is_ready(pod: &Value) -> bool {
    pod["status"]["conditions"]
        .items()
        .iter()
        .any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// The pod's phase, and the first reason that a container or a condition gives for it.
fn trouble(pod: &Value) -> String {
    let status = &pod["status"];
    let containers = status["initContainerStatuses"]
        .items()
        .iter()
        .chain(status["containerStatuses"].items());
    let stopped = containers.flat_map(|container| {
        [
            &container["state"]["waiting"],
            &container["state"]["terminated"],
        ]
    });
    let unmet = status["conditions"]
        .items()
        .iter()
        .filter(|condition| condition["status"] == "False");

    let mut reasons = stopped.chain(unmet).filter(|state| {
        state["reason"]
            .nonempty()
            .is_some_and(|reason| reason != "Completed")
    });
    let reason = reasons
        .next()
        .map(|state| format!(", {} {}", state["reason"].text(), state["message"].text()));
    format!(
        "{}{}",
        status["phase"].text(),
        reason.unwrap_or_default().trim_end()
    )
}

/// The latest warning events on the target's Service, workloads and pods.
fn warnings(target: &Target, pods: &[&Value], around: &Surroundings) -> Vec<String> {
    let is_related = |subject: &Value| {
        let subject_name = subject["name"].text();
        let is_owned = |workload: &str| {
            subject_name == workload
                || subject["kind"] == "ReplicaSet" && subject_name.starts_with(workload)
        };
        subject_name == target.service
            || pods.iter().any(|pod| name(pod) == subject_name)
            || target
                .workloads
                .iter()
                .any(|workload| is_owned(&workload.name))
    };

    let mut events: Vec<_> = around
        .events
        .iter()
        .filter(|event| event["type"] == "Warning" && is_related(&event["involvedObject"]))
        .collect();
    events.sort_by_key(|event| {
        std::cmp::Reverse(
            event["lastTimestamp"]
                .nonempty()
                .unwrap_or(event["eventTime"].text()),
        )
    });

    let describe = |event: &&Value| {
        format!(
            "event on {}: {}: {}",
            event["involvedObject"]["name"].text(),
            event["reason"].text(),
            event["message"].text().trim()
        )
    };
    events.iter().take(MAX_EVENTS).map(describe).collect()
}

/// Names each Service that no configuration dials, among the target's own and any other that leads
/// to the same port of the same pods. A renamed Service leaves that behind.
fn undialled(
    target: &Target,
    service: Option<&Value>,
    pods: &[&Value],
    around: &Surroundings,
) -> Vec<String> {
    let Some(dialled) = &around.dialled else {
        return Vec::new();
    };

    let own_port = service.and_then(|service| {
        service["spec"]["ports"]
            .items()
            .iter()
            .find(|port| port["port"] == target.port)
    });
    let is_twin = |other: &&Value| {
        let has_port = other["spec"]["ports"]
            .items()
            .iter()
            .any(|port| own_port.is_some_and(|own| own["targetPort"] == port["targetPort"]));
        name(other) == target.service || has_port && pods.iter().any(|pod| backs(pod, other))
    };

    let names = Vec::from_iter(dialled.iter().cloned()).join(", ");
    let instead = if names.is_empty() {
        String::new()
    } else {
        format!(
            "; in this namespace they dial {names}. After a rename, the certificate may still hold the other name"
        )
    };
    let forgotten = around
        .services
        .iter()
        .filter(is_twin)
        .map(name)
        .filter(|name| !dialled.contains(*name));
    forgotten
        .map(|name| format!("no configuration dials the Service {name} any more{instead}"))
        .collect()
}

/// A leader that never turns Ready keeps the pod that could mend the certificate from leading.
fn stuck_lease(lease: &Value, around: &Surroundings) -> Option<String> {
    let spec = &lease["spec"];
    let holder = spec["holderIdentity"].nonempty()?;
    // client-go's identity is the pod's name, an underscore and a UUID.
    let pod = around
        .pods
        .iter()
        .find(|pod| holder.split('_').next() == Some(name(pod)))?;

    let renewed: Timestamp = spec["renewTime"].text().parse().ok()?;
    let age = around.now - renewed.as_second();
    let is_held = age <= 2 * spec["leaseDurationSeconds"].as_i64().unwrap_or(15);
    (is_held && !is_ready(pod)).then(|| {
        let pod = name(pod);
        format!("the Lease {} is held and renewed by pod {pod}, which is not Ready, so no other pod can lead. Delete {pod} to free it", name(lease))
    })
}
