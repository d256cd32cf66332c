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
    /// One of our own webhook configurations.
    Canary,
    /// The workload without pods that a sentinel deletes when it gives up.
    Tripwire,
    /// Any other object that must exist before the runner starts.
    Support,
}

const DRIFT_DETECTION: &str = "helm.toolkit.fluxcd.io/driftDetection";

pub(super) fn of(gate: &Gate, part: Part) -> BTreeMap<String, String> {
    let mut all: BTreeMap<_, _> = gate.pod.annotations.clone().into_iter().collect();
    let mut set = |key: &str, value: &str| all.insert(key.to_owned(), value.to_owned());

    if part == Part::Runner {
        let entries = gate.fingerprints.iter();
        let entries = entries.map(|(address, fingerprint)| format!("{address}={fingerprint}"));
        set(TARGETS_ANNOTATION, &entries.collect::<Vec<_>>().join(" "));

        // Flux would take a Job that is gone, or replicas that are zero, for drift, and run the gate
        // again and again.
        if gate.job_lifetime_seconds.is_some() {
            set(DRIFT_DETECTION, "disabled");
        }
    }
    if let Some(wave) = gate.sync_wave {
        // Objects of one wave are ordered by kind, which puts the RBAC first.
        set(ARGO_WAVE, &wave.to_string());
    }

    let is_hook = match part {
        Part::Runner => gate.runner == Runner::Job,
        // As a hook it goes when the probe ends. OpenShift's operator reports a canary that lasts.
        Part::Canary => gate.runs_as_hook() || gate.support_is_hook,
        Part::Support => gate.support_is_hook,
        Part::Tripwire => false,
    };
    if is_hook {
        add_hook(&mut all, gate, part == Part::Runner);
    }
    all
}

fn add_hook(all: &mut BTreeMap<String, String>, gate: &Gate, is_runner: bool) {
    let mut set = |key: &str, value: &str| all.insert(key.to_owned(), value.to_owned());
    let has_waves = gate.host.hook_dialect == HookDialect::Waves;
    let weight = gate.position.weight.saturating_sub(i64::from(!is_runner));
    let stays_on_failure = is_runner && gate.keeps_failure;

    // Helm leaves hooks behind when it is killed or cannot create the Job. Running them once more on
    // uninstall removes them.
    let mut events = POST_EVENTS.to_vec();
    if !is_runner && !has_waves {
        events.push("post-delete");
    }
    set("helm.sh/hook", &events.join(","));
    set("helm.sh/hook-weight", &weight.to_string());
    let deletions = if stays_on_failure {
        "before-hook-creation,hook-succeeded"
    } else {
        "before-hook-creation,hook-succeeded,hook-failed"
    };
    set("helm.sh/hook-delete-policy", deletions);

    if is_runner && gate.host.prints_hook_log {
        // A pass may hold a warning or an unproved stage. Helm only remarks on a log that it cannot read then.
        set(LOG_POLICY_ANNOTATION, "hook-failed,hook-succeeded");
        set(HOST_ANNOTATION, gate.host.name);
    }

    if has_waves {
        let phase = match gate.sync_wave {
            Some(_) => "Sync",
            None => "PostSync",
        };
        set(ARGO_HOOK, phase);
        let deletions = if stays_on_failure {
            "BeforeHookCreation,HookSucceeded"
        } else {
            "BeforeHookCreation,HookSucceeded,HookFailed"
        };
        set("argocd.argoproj.io/hook-delete-policy", deletions);
        all.entry(ARGO_WAVE.to_owned())
            .or_insert(weight.to_string());
    }
}
