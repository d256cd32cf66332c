//! The annotations by which Helm and Argo CD run a gate and clean up after it.

use std::collections::BTreeMap;

use crate::config::{Config, Delivery, Host};
use crate::manifest::{ARGO_HOOK, ARGO_WAVE, POST_EVENTS};
use crate::plan::{Gate, TARGETS_ANNOTATION};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// The Job or the sentinel.
    Runner,
    /// What must exist before it.
    Support,
}

pub(super) fn of(gate: &Gate, config: &Config, role: Role) -> BTreeMap<String, String> {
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
    let keeps_failure = is_runner && config.keep_failed;
    let deletions = |policies: [&str; 3]| policies[..if keeps_failure { 2 } else { 3 }].join(",");
    set("helm.sh/hook", &POST_EVENTS.join(","));
    set("helm.sh/hook-weight", &weight.to_string());
    set("helm.sh/hook-delete-policy", &deletions(["before-hook-creation", "hook-succeeded", "hook-failed"]));
    if is_runner {
        // Helm fails a release whose hook log it cannot read, so a pass prints none unless it
        // may hold a warning.
        set(
            "helm.sh/hook-output-log-policy",
            if config.warn_only { "hook-failed,hook-succeeded" } else { "hook-failed" },
        );
    }
    if gate.host == Host::Argocd {
        set(ARGO_HOOK, if config.sync_wave.is_some() { "Sync" } else { "PostSync" });
        set("argocd.argoproj.io/hook-delete-policy", &deletions(["BeforeHookCreation", "HookSucceeded", "HookFailed"]));
        all.entry(ARGO_WAVE.to_owned()).or_insert(weight.to_string());
    }
    all
}
