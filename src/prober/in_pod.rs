//! The prober's life in a gate's pod. As a Job it probes once. As a sentinel it probes until it
//! passes, and then turns Ready or scales itself away.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};

use serde_json::json;
use tokio::net::TcpListener;

use super::summary::{Summary, TargetSummary};
use super::{Listener, Vantage, alarms, outcome};
use crate::cluster::api::Api;
use crate::contract::spec::{PASSED_FILE, PROGRESS_FILE, READY_PORT, SCRATCH_DIR, Spec};

/// It holds the last line of the probe that made this container exit.
const FAILED_FILE: &str = "failed";
/// It says that a probe has failed for another cause than the rollout.
const BROKEN_FILE: &str = "broken";
const TRIPPED_FILE: &str = "tripped";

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
    let listener = |index, target: &TargetSummary| {
        if !target.ready {
            let line = format!("{} {}", target.name(), target.status());
            let _ = fs::write(scratch(PROGRESS_FILE), outcome::plain(&line));
        }
        listener(index, target);
    };

    // The host's wait ends only now, so that whoever then looks finds the cause in the log and in the pod's status.
    if let Ok(line) = fs::read_to_string(scratch(FAILED_FILE)) {
        let _ = writeln!(io::stderr(), "before the restart: webhook-gate: {line}");
        trip_once(api, spec).await;
    }

    loop {
        let summary = super::run(api, spec, Vantage::Pod, &listener).await;
        let line = outcome::last_line(&summary, spec);
        let _ = fs::write("/dev/termination-log", format!("webhook-gate: {line}\n"));
        report(&summary);
        alarms::leave_events(api, spec, &summary).await;

        if summary.ready || spec.warn_only {
            break;
        }
        if alarms::is_broken(&summary) {
            let _ = File::create(scratch(BROKEN_FILE));
        }

        // A sentinel exits once, to leave its message. After that, restarts would only add back-off.
        if !spec.sentinel || !scratch(FAILED_FILE).exists() {
            let _ = fs::write(scratch(FAILED_FILE), line);
            return Ok(false);
        }
        trip_once(api, spec).await;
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

/// A second failure is no verdict on a deploy that has just begun.
async fn trip_once(api: &Api, spec: &Spec) {
    let is_due = scratch(BROKEN_FILE).exists() && !scratch(TRIPPED_FILE).exists();
    if is_due && alarms::trip(api, spec).await {
        let _ = File::create(scratch(TRIPPED_FILE));
    }
}

/// What the prober in this container waits for.
pub(crate) fn progress() -> String {
    fs::read_to_string(scratch(PROGRESS_FILE)).unwrap_or_default()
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
