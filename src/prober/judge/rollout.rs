//! Have the workload's new pods replaced the old?

use super::unseen;
use crate::cluster::api::Reply;
use crate::contract::cause::Cause;
use crate::contract::spec::{Workload, WorkloadKind};
use crate::prober::Vantage;
use crate::prober::verdict::Verdict;

/// Has helm-controller finished with the HelmRelease as it is now? Until then the pods are an earlier deploy's.
pub(crate) fn release(reply: &Reply, vantage: Vantage) -> Verdict {
    let Some(release) = reply.object() else {
        return match reply.code() {
            // A Kustomization may have renamed it. Its workload then still holds the gate.
            Some(404) => Verdict::PROVED,
            _ => unseen("the HelmRelease", reply, vantage),
        };
    };

    let is_behind = release["status"]["observedGeneration"].as_i64()
        < release["metadata"]["generation"].as_i64();
    if is_behind && release["spec"]["suspend"] != true {
        Cause::Rolling.seen("helm-controller has not finished with the HelmRelease")
    } else {
        Verdict::PROVED
    }
}

/// A workload's counts of pods.
struct Pods {
    wanted: i64,
    total: i64,
    updated: i64,
    ready: i64,
}

impl Pods {
    fn of(kind: &WorkloadKind, workload: &serde_json::Value) -> Self {
        let count = |field: &str| workload["status"][field].as_i64().unwrap_or(0);
        match kind {
            WorkloadKind::DaemonSet => Self {
                wanted: count("desiredNumberScheduled"),
                total: count("desiredNumberScheduled"),
                updated: count("updatedNumberScheduled"),
                ready: count("numberReady"),
            },
            _ => Self {
                wanted: workload["spec"]["replicas"].as_i64().unwrap_or(1),
                total: count("replicas"),
                updated: count("updatedReplicas"),
                ready: count("readyReplicas"),
            },
        }
    }
}

/// Judges one workload's rollout by the apiserver's `reply` to a request for it.
pub(crate) fn rollout(workload: &Workload, reply: &Reply, vantage: Vantage) -> Verdict {
    let name = format!("{}/{}", workload.kind.plural(), workload.name);
    let Some(object) = reply.object() else {
        return match reply.code() {
            Some(404) => Cause::WorkloadMissing.seen(format!("{name} does not exist")),
            _ => unseen(&name, reply, vantage),
        };
    };

    let Pods {
        wanted,
        total,
        updated,
        ready,
    } = Pods::of(&workload.kind, &object);
    let generation = object["metadata"]["generation"].as_i64().unwrap_or(0);
    let observed = object["status"]["observedGeneration"].as_i64().unwrap_or(0);
    let spec = &object["spec"];
    let is_paused = spec["paused"] == true || spec["updateStrategy"]["type"] == "OnDelete";
    // A StatefulSet's partition keeps this many pods at the old version on purpose.
    let held_back = spec["updateStrategy"]["rollingUpdate"]["partition"]
        .as_i64()
        .unwrap_or(0);
    let counts =
        format!("{name} has {updated} new pods of {total}, and {ready} ready of {wanted} wanted");

    if observed < generation {
        Cause::Rolling.seen(format!("the controller has not seen the change to {name}"))
    } else if updated < total && is_paused {
        Cause::Paused.seen(format!("{name} does not replace its pods by itself"))
    } else if updated + held_back < total || (ready == 0 && wanted > 0) {
        Cause::Rolling.seen(counts)
    } else if ready < wanted {
        // A replica that finds no node must not fail a webhook that works.
        Cause::ShortOfReplicas.seen(counts)
    } else {
        Verdict::PROVED
    }
}
