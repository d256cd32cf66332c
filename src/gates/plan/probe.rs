//! What a gate's probe is asked to prove, and how long it may take.

use super::{Form, Gate};
use crate::contract::canary::{Call, Trigger};
use crate::contract::spec::{Arrival, Spec};
use crate::k8s::manifest::Dial;
use crate::settings::hosts::ChartHooks;
use crate::settings::{Delivery, ProbeSettings};
use crate::targets::{self, CaSource, Evidence, Target};

/// Where the host ends a hook itself, its timeout is the limit for new pods. This one only stops a
/// Job that a killed host has left behind.
const HOSTS_OWN_ROLLOUT_SECONDS: u64 = 3600;

/// Of the host's time, this much is kept for the gate's pod to start and to end.
const POD_SECONDS: u64 = 20;

/// What decides a spec, beside the gate and its targets.
pub(super) struct Terms<'a> {
    pub settings: &'a ProbeSettings,
    pub form: Form,
    /// How long the host waits for this deploy, where that is known.
    pub hosts_timeout_seconds: Option<u64>,
}

pub(super) fn spec(terms: &Terms, gate: &Gate, targets: &[&Target], evidence: &Evidence) -> Spec {
    let settings = terms.settings;
    let mut spec = targets::spec(settings, Vec::new());
    spec.sentinel = gate.delivery == Delivery::Sentinel;
    spec.host_network = gate.pod.host_network;
    set_limits(&mut spec, terms, gate);

    for (place, target) in targets.iter().enumerate() {
        let arrival = |dial: &Dial, source| arrival(gate, dial, source, evidence);
        let mut probed = targets::probe_target(target, settings, arrival);

        // A stored gate may meet a later version of the chart, with other configurations.
        if probed.listed.is_some() || terms.form == Form::Stored {
            probed.listed = Some(arrival_of_unknown(gate));
        }
        if !settings.proxy_only {
            let trigger = Trigger::ConfigMap(gate.support_name());
            probed.canary = Some(Call::canary(&gate.name, place, trigger));
        }
        // Such a configuration is made only after the gate has passed.
        probed.configurations.retain(|configuration| {
            let mut later = gate.runs_before.iter();
            !later.any(|hook| {
                hook.kind() == configuration.kind.kind() && hook.name() == configuration.name
            })
        });
        spec.targets.push(probed);
    }
    spec
}

fn set_limits(spec: &mut Spec, terms: &Terms, gate: &Gate) {
    let settings = terms.settings;
    let own_total = settings.rollout_seconds() + settings.timeout.seconds;
    spec.rollout_seconds = Some(settings.rollout_seconds());

    // A longer timeout of the host's does not show in the gate. `helm diff` is never told of it,
    // and would see a change each time.
    if gate.runs_as_hook() && gate.host.limits_hooks && settings.has_default_limits() {
        spec.rollout_seconds = Some(HOSTS_OWN_ROLLOUT_SECONDS);
        spec.patience_seconds = Some(own_total);
    }
    if let Some(hosts_own) = terms.hosts_timeout_seconds {
        let usable = hosts_own.saturating_sub(POD_SECONDS).max(hosts_own / 2);
        if usable < own_total {
            spec.patience_seconds = Some(usable);
        }
    }
}

/// How sure it is that the caBundle of `dial` arrives while `gate` runs.
fn arrival(gate: &Gate, dial: &Dial, source: CaSource, evidence: &Evidence) -> Arrival {
    let hook_may_write = dial.object.comes_late() || source == CaSource::Hook;
    match gate.host.chart_hooks {
        _ if gate.runs_as_hook() => Arrival::Certain,
        ChartHooks::Apart => Arrival::Certain,
        ChartHooks::AfterObjects if hook_may_write => Arrival::Later,
        _ if source == CaSource::Unknown => Arrival::Later,
        // A blanket right does not show that the workload writes it. A hook that we are not shown may, after the gate.
        _ if source == CaSource::Operator && !evidence.is_meant_to_update(dial.kind) => {
            Arrival::Likely
        }
        _ => Arrival::Certain,
    }
}

/// The same for a configuration that the stream does not show, whose writer is not known either.
fn arrival_of_unknown(gate: &Gate) -> Arrival {
    let precedes_hooks = gate.host.chart_hooks == ChartHooks::AfterObjects && !gate.runs_as_hook();
    if precedes_hooks {
        Arrival::Likely
    } else {
        Arrival::Certain
    }
}
