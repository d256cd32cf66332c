//! The prober's life in a gate's pod. As a Job it probes once. As a sentinel it probes until it
//! passes, and then turns Ready or scales itself away.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::Event;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::net::TcpListener;

use super::patience::State;
use super::summary::{Summary, TargetSummary};
use super::{Listener, Vantage};
use crate::cluster::api::{self, Api};
use crate::contract::spec::{PASSED_FILE, READY_PORT, SCRATCH_DIR, Spec};

/// The apiserver refuses a longer message.
const MAX_EVENT_CHARS: usize = 1000;

fn scratch(name: &str) -> PathBuf {
    Path::new(SCRATCH_DIR).join(name)
}

/// Returns whether the release may go on. A sentinel that has passed does not return.
pub(crate) async fn run(
    api: &Api,
    spec: &Spec,
    listener: Listener<'_>,
    report: &dyn Fn(&Summary),
) -> io::Result<bool> {
    // The folder outlives a restart of the container, and the last pass must not.
    let _ = fs::remove_file(scratch(PASSED_FILE));
    loop {
        let summary = super::run(api, spec, Vantage::Pod, listener).await;
        if !summary.ready {
            let _ = fs::write("/dev/termination-log", summary.failures());
        }
        report(&summary);
        if !spec.proxy_only {
            for target in &summary.targets {
                leave_event(api, target).await;
            }
        }

        if summary.ready || spec.warn_only {
            break;
        }
        // A sentinel exits once, to leave its message. After that, restarts would only add back-off.
        if !spec.sentinel || File::create_new(scratch("failed")).is_ok() {
            return Ok(false);
        }
    }
    if !spec.sentinel {
        return Ok(true);
    }

    // The host takes a workload without replicas for ready, and gives it one again on the next deploy.
    if let Some(scale) = &spec.scale {
        api.patch(scale, &json!({"spec": {"replicas": 0}})).await;
    }
    if spec.host_network {
        File::create(scratch(PASSED_FILE))?;
    }
    match stay_ready().await? {}
}

/// Leaves a Warning on the Service of a target that is not proved. It outlives this pod and its log.
async fn leave_event(api: &Api, target: &TargetSummary) {
    let (reason, state) = if target.ready {
        ("WebhookUnproved", State::Unproved)
    } else {
        ("WebhookNotReady", State::Failed)
    };
    let sentences = target.sentences(state).join(" ");
    if sentences.is_empty() {
        return;
    }

    let event = json!({
        "metadata": {"generateName": "webhook-gate-"},
        "type": "Warning",
        "reason": reason,
        "message": sentences.chars().take(MAX_EVENT_CHARS).collect::<String>(),
        "lastTimestamp": format!("{:.0}", Timestamp::now()),
        "source": {"component": "webhook-gate"},
        "involvedObject": {
            "apiVersion": "v1",
            "kind": "Service",
            "namespace": target.namespace,
            "name": target.service,
        },
    });
    api.post(&api::all::<Event>(&target.namespace), &event)
        .await;
}

/// Answers the kubelet for a sentinel on the host's network, where it cannot open a port.
pub(crate) fn has_passed() -> bool {
    scratch(PASSED_FILE).exists()
}

async fn stay_ready() -> io::Result<Infallible> {
    if has_passed() {
        return std::future::pending().await;
    }
    let listener = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, READY_PORT)).await {
        Ok(dual_stack) => dual_stack,
        Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, READY_PORT)).await?,
    };
    loop {
        let _ = listener.accept().await;
    }
}
