//! The annotations by which Helm and Argo CD run a gate and clean up after it.

use std::collections::BTreeMap;

use super::Builder;
use crate::contract::marks::{HOST_ANNOTATION, LOG_POLICY_ANNOTATION, TARGETS_ANNOTATION};
use crate::k8s::manifest::{ARGO_HOOK, ARGO_WAVE, POST_EVENTS};
use crate::settings::{Delivery, Host};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// The Job or the sentinel.
    Runner,
    /// What must exist before it.
    Support,
}

pub(super) fn of(&Builder { gate, config, prints_hook_log }: &Builder, role: Role) -> BTreeMap<String, String> {
    let mut all: BTreeMap<_, _> = config.annotations.clone().into_iter().collect();
    let mut set = |key: &str, value: &str| all.insert(key.to_owned(), value.to_owned());
    let is_runner = role == Role::Runner;
    let weight = gate.position.weight.saturating_sub(i64::from(!is_runner));
    if is_runner {
        let entries = gate.fingerprints.iter().map(|(address, fingerprint)| format!("{address}={fingerprint}"));
        set(TARGETS_ANNOTATION, &entries.collect::<Vec<_>>().join(" "));
    }
    if let Some(wave) = config.sync_wave.filter(|_| gate.host == Host::Argocd) {
        // Within one wave Argo CD orders by kind, which puts the RBAC first.
        set(ARGO_WAVE, &wave.to_string());
    }
    if gate.delivery == Delivery::Sentinel {
        return all;
    }
    if is_runner && gate.job_lifetime_seconds.is_some() {
        // Or Flux would take the Job's end for drift, and run it again and again.
        set("helm.toolkit.fluxcd.io/driftDetection", "disabled");
    }
    // Where the host prints no log, the failed Job is the only place that holds the cause.
    let keeps_failure = is_runner && (config.keep_failed || !prints_hook_log);
    let deletions = |policies: [&str; 3]| policies[..if keeps_failure { 2 } else { 3 }].join(",");
    set("helm.sh/hook", &POST_EVENTS.join(","));
    set("helm.sh/hook-weight", &weight.to_string());
    set("helm.sh/hook-delete-policy", &deletions(["before-hook-creation", "hook-succeeded", "hook-failed"]));
    if is_runner && prints_hook_log {
        // Helm fails a release whose hook log it cannot read, so a pass prints none unless it
        // may hold a warning.
        set(LOG_POLICY_ANNOTATION, if config.warn_only { "hook-failed,hook-succeeded" } else { "hook-failed" });
        set(HOST_ANNOTATION, "helm4");
    }
    if gate.host == Host::Argocd {
        set(ARGO_HOOK, if config.sync_wave.is_some() { "Sync" } else { "PostSync" });
        set("argocd.argoproj.io/hook-delete-policy", &deletions(["BeforeHookCreation", "HookSucceeded", "HookFailed"]));
        all.entry(ARGO_WAVE.to_owned()).or_insert(weight.to_string());
    }
    all
}
