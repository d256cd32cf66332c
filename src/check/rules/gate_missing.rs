//! A target has no gate, a stale one, or one that crashes Flux.

use crate::check::Release;
use crate::contract::marks::LOG_POLICY_ANNOTATION;
use crate::contract::patch;
use crate::k8s::manifest::Object;
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::{CRASHES_FLUX, Coverage, Target, asks_for_log, may_crash_flux};

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    if !release.requires_gate {
        return Vec::new();
    }
    release
        .targets()
        .flat_map(|target| in_target(target, release))
        .chain(crashing_flux(release))
        .collect()
}

fn in_target<'m>(target: &Target<'m>, release: &Release<'m>) -> Option<Finding<'m>> {
    let message = match release.gates.coverage_of(target) {
        Coverage::Current => return None,
        Coverage::Missing => format!("{} has no gate", target.address),
        Coverage::Stale => format!(
            "the gate of {} is stale: its port, paths, workloads or configurations have changed",
            target.address
        ),
    };
    let object = target
        .service
        .or_else(|| Some(target.dials.first()?.0.object))?;
    Some(Finding::new(
        RuleId::GateMissing,
        Severity::Error,
        object,
        path!["metadata", "name"],
        message,
    ))
}

/// Finds the gates that would crash Flux: in the render itself, or in the patch of a HelmRelease.
fn crashing_flux<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let finding = |object: &'m Object<'m>, path, remedy: &str| {
        let message = format!("the gate in {object} {CRASHES_FLUX}");
        Finding::new(RuleId::GateMissing, Severity::Error, object, path, message).remedy(remedy)
    };
    let rendered = release.manifest.all().iter().filter(|object| may_crash_flux(object)).map(|job| {
        let remedy = "Make the gate again with this version: `webhook-gate template` for a chart's own gate.";
        finding(job, path!["metadata", "annotations", LOG_POLICY_ANNOTATION], remedy)
    });
    let helm_releases = release.manifest.of_kind(patch::GROUP, patch::KIND);
    let patched = helm_releases.filter_map(|object| {
        let (path, stored) = patch::gate_patches(object.spec()).next()?;
        let crashes = patch::objects_in(stored).iter().any(asks_for_log);
        crashes.then(|| finding(object, path, "Run `webhook-gate flux --write`."))
    });
    rendered.chain(patched).collect()
}
