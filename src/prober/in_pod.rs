//! The prober's life in a gate's pod. As a Job it probes once, and as a sentinel it then stays Ready.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};

use tokio::net::TcpListener;

use super::summary::Summary;
use super::{Listener, Vantage};
use crate::cluster::api::Api;
use crate::contract::brief::{Brief, PASSED_FILE};
use crate::contract::spec::{READY_PORT, SCRATCH_DIR};
use crate::system::programs;

fn scratch(name: &str) -> PathBuf {
    Path::new(SCRATCH_DIR).join(name)
}

/// Returns whether the release may go on. A sentinel that has passed does not return.
pub(crate) async fn run(
    api: &Api,
    brief: &Brief,
    listener: Listener<'_>,
    report: &dyn Fn(&Summary),
) -> io::Result<bool> {
    let spec = &brief.spec;
    // The folder outlives a restart of the container, and the last pass must not.
    let _ = fs::remove_file(scratch(PASSED_FILE));
    loop {
        let summary = super::run(api, brief, Vantage::Pod, listener).await;
        if !summary.ready {
            let _ = fs::write("/dev/termination-log", summary.failures());
        }
        report(&summary);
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
    if brief.host_network {
        File::create(scratch(PASSED_FILE))?;
    }
    // A fresh process gives back the memory that probing has touched. If that fails, this one stays.
    programs::restart_with(&["probe", "--passed"]);
    match stay_ready().await? {}
}

/// Answers the kubelet for a sentinel on the host's network, where it cannot open a port.
pub(crate) fn has_passed() -> bool {
    scratch(PASSED_FILE).exists()
}

pub(crate) async fn stay_ready() -> io::Result<Infallible> {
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
