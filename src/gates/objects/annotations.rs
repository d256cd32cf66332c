//! The annotations by which a host runs a gate and cleans up after it.

use std::collections::BTreeMap;

use crate::contract::marks::{HOST_ANNOTATION, LOG_POLICY_ANNOTATION, TARGETS_ANNOTATION};
use crate::gates::plan::{Gate, Runner};
use crate::k8s::manifest::{ARGO_HOOK, ARGO_WAVE, POST_EVENTS};
use crate::settings::hosts::HookDialect;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    /// The Job or the sentinel.
    Runner,
    /// An object that must exist before the runner starts.
    Support,
}

pub(super) fn of(gate: &Gate, part: Part) -> BTreeMap<String, String> {
    let mut all: BTreeMap<_, _> = gate.pod.annotations.clone().into_iter().collect();
    let mut set = |key: &str, value: &str| all.insert(key.to_owned(), value.to_owned());
    let is_runner = part == Part::Runner;
    if is_runner {
        let entries = gate
            .fingerprints
            .iter()
            .map(|(address, fingerprint)| format!("{address}={fingerprint}"));
        set(TARGETS_ANNOTATION, &entries.collect::<Vec<_>>().join(" "));
    }
    if let Some(wave) = gate.sync_wave {
        // Objects of one wave are ordered by kind, which puts the RBAC first.
        set(ARGO_WAVE, &wave.to_string());
    }
    if gate.runner != Runner::Job || !is_runner && !gate.support_is_hook {
        return all;
    }
    if is_runner && gate.job_lifetime_seconds.is_some() {
        // Without this, Flux would take the Job's removal for drift, and run it again and again.
        set("helm.toolkit.fluxcd.io/driftDetection", "disabled");
    }
    let has_waves = gate.host.hook_dialect == HookDialect::Waves;
    // Helm leaves hooks behind when it is killed or cannot create the Job. Running them once more on
    // uninstall removes them.
    let last_event = (!is_runner && !has_waves).then_some("post-delete");
    let weight = gate.position.weight.saturating_sub(i64::from(!is_runner));
    let deletions = |policies: [&str; 3]| {
        policies[..if is_runner && gate.keeps_failure {
            2
        } else {
            3
        }]
            .join(",")
    };
    set(
        "helm.sh/hook",
        &POST_EVENTS
            .into_iter()
            .chain(last_event)
            .collect::<Vec<_>>()
            .join(","),
    );
    set("helm.sh/hook-weight", &weight.to_string());
    set(
        "helm.sh/hook-delete-policy",
        &deletions(["before-hook-creation", "hook-succeeded", "hook-failed"]),
    );
    if is_runner && gate.host.prints_hook_log {
        // A pass may hold a warning or an unproved stage. Helm only remarks on a log that it cannot read then.
        set(LOG_POLICY_ANNOTATION, "hook-failed,hook-succeeded");
        set(HOST_ANNOTATION, gate.host.name);
    }
    if has_waves {
        set(
            ARGO_HOOK,
            if gate.sync_wave.is_some() {
                "Sync"
            } else {
                "PostSync"
            },
        );
        set(
            "argocd.argoproj.io/hook-delete-policy",
            &deletions(["BeforeHookCreation", "HookSucceeded", "HookFailed"]),
        );
        all.entry(ARGO_WAVE.to_owned())
            .or_insert(weight.to_string());
    }
    all
}
