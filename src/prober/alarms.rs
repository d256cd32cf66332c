//! What a gate's pod does in the cluster to make a failure known.

use k8s_openapi::api::core::v1::Event;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::outcome::plain;
use super::patience::State;
use super::summary::{Summary, TargetSummary};
use super::verdict::Stage;
use crate::cluster::api::{self, Api};
use crate::contract::marks::REVISION_ANNOTATION;
use crate::contract::patch;
use crate::contract::spec::Spec;
use crate::syntax::json::View;

/// Leaves a Warning for each target that is not proved. It outlives this pod and its log.
pub(super) async fn leave_events(api: &Api, spec: &Spec, summary: &Summary) {
    if spec.proxy_only {
        return;
    }

    let now = format!("{:.0}", Timestamp::now());
    for target in &summary.targets {
        let (reason, state) = if target.ready {
            ("WebhookUnproved", State::Unproved)
        } else {
            ("WebhookNotReady", State::Failed)
        };
        let message = plain(&target.sentences(state).join(" "));
        if message.is_empty() {
            continue;
        }

        for object in involved_objects(spec, target) {
            let event = json!({
                "metadata": {"generateName": "webhook-gate-"},
                "type": "Warning",
                "reason": reason,
                "message": message,
                "firstTimestamp": now,
                "lastTimestamp": now,
                "source": {"component": "webhook-gate"},
                "involvedObject": object,
            });
            let events = api::all::<Event>(object["namespace"].text());
            api.post(&events, &event).await;
        }
    }
}

fn involved_objects(spec: &Spec, target: &TargetSummary) -> Vec<Value> {
    let mut objects = vec![json!({
        "apiVersion": "v1",
        "kind": "Service",
        "namespace": target.namespace,
        "name": target.service,
    })];

    if let Some(release) = &spec.informed {
        objects.push(json!({
            "apiVersion": format!("{}/v2", patch::GROUP),
            "kind": patch::KIND,
            "namespace": release.namespace,
            "name": release.name,
        }));
    }
    objects
}

/// Whether the host's wait should end. New pods may take as long as the host allows.
pub(super) fn is_broken(summary: &Summary) -> bool {
    let mut targets = summary.targets.iter();
    targets.any(|target| !target.ready && target.stages[&Stage::Rollout].state != State::Failed)
}

/// Deletes the tripwire, which ends the host's wait. Returns whether it has tried to.
pub(super) async fn trip(api: &Api, spec: &Spec) -> bool {
    let Some(tripwire) = &spec.tripwire else {
        return false;
    };
    let Some(live) = api.get(&tripwire.url).await.object() else {
        return false;
    };
    let revision = &live["spec"]["template"]["metadata"]["annotations"][REVISION_ANNOTATION];
    if *revision != tripwire.revision {
        return false;
    }

    let version = live["metadata"]["resourceVersion"].text();
    api.delete_version(&tripwire.url, version).await;
    true
}
