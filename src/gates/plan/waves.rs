//! What a host that syncs in waves demands of a gate.

use super::PlanError;
use super::gate::{Gate, Runner};
use crate::k8s::manifest::{ARGO_HOOK, ARGO_WAVE, Manifest, Needs, Object};
use crate::settings::hosts::{ChartHooks, HookDialect};
use crate::targets::{CaSource, Target, may_write_ca};

pub(super) const NEEDS: Needs = Needs {
    words: &[ARGO_WAVE],
    ..Needs::NOTHING
};

/// Whether the chart's own sync has several phases or waves.
///
/// Such a sync waits for its workloads before it reports a refused object, and only then tries again.
/// Where a workload needs that object, this takes ten minutes or never ends. So a gate must not be
/// what gives a sync its second step.
pub(super) fn has_steps(manifest: &Manifest) -> bool {
    manifest
        .objects()
        .any(|object| match object.annotation(ARGO_HOOK) {
            Some(phases) if phases.contains("PreSync") || phases.contains("PostSync") => true,
            None if object.hook().is_some() => object.is_installed(),
            _ => wave_of(object) != 0,
        })
}

fn wave_of(object: &Object) -> i64 {
    let given = object.annotation(ARGO_WAVE);
    let given = given.or_else(|| object.annotation("helm.sh/hook-weight"));
    given.and_then(|wave| wave.parse().ok()).unwrap_or(0)
}

/// Refuses a gate that ends before a hook without which its webhook cannot work. It would pass too early.
pub(super) fn refuse_if_too_early(
    gate: &Gate,
    targets: &[&Target],
    manifest: &Manifest,
) -> Result<(), PlanError> {
    let precedes_hooks = gate.host.hook_dialect == HookDialect::Waves
        && gate.host.chart_hooks == ChartHooks::AfterObjects
        && (gate.runner != Runner::Job || gate.sync_wave.is_some());
    if !precedes_hooks {
        return Ok(());
    }

    let is_post_hook = |object: &Object| object.post_weight(true).is_some();
    let writer = manifest
        .objects()
        .find(|object| is_post_hook(object) && may_write_ca(object));

    for target in targets {
        for (dial, source) in &target.dials {
            let late = if dial.object.comes_late() {
                Some(dial.object)
            } else {
                writer.filter(|_| *source == CaSource::Hook)
            };
            if let Some(hook) = late {
                return Err(PlanError::BeforeNeededHook {
                    target: target.address.to_string(),
                    hook: hook.to_string(),
                });
            }
        }
    }
    Ok(())
}
