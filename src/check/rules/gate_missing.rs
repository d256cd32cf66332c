//! A target has no gate, a stale one, or one that crashes Flux.

use crate::check::release::Release;
use crate::contract::marks::LOG_POLICY_ANNOTATION;
use crate::contract::patch;
use crate::k8s::manifest::{Manifest, Object};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::{Step, path};
use crate::targets::{CRASHES_FLUX, Coverage, Target, asks_for_log, may_crash_flux};

const RULE: RuleId = RuleId::GateMissing;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    if !release.requires_gate {
        return Vec::new();
    }

    release
        .targets()
        .filter_map(|target| in_target(target, release))
        .chain(crashing_flux(release.manifest))
        .collect()
}

fn in_target<'m>(target: &Target<'m>, release: &Release<'m>) -> Option<Finding<'m>> {
    let address = &target.address;
    let message = match release.gates.coverage_of(target) {
        Coverage::Current => return None,
        Coverage::Missing => format!("{address} has no gate"),
        Coverage::Stale => format!(
            "the gate of {address} is stale: its port, paths, workloads or configurations have \
             changed"
        ),
    };

    let first_caller = target.dials.first().map(|(dial, _)| dial.object);
    let object = target.service.or(first_caller)?;
    let place = path!["metadata", "name"];
    Some(Finding::new(RULE, Severity::Error, object, place, message))
}

/// Finds the gates that would crash Flux: in the render itself, or in the patch of a HelmRelease.
fn crashing_flux<'m>(manifest: &'m Manifest<'m>) -> Vec<Finding<'m>> {
    let mut findings = Vec::new();

    for job in manifest.all().iter().filter(|job| may_crash_flux(job)) {
        let place = path!["metadata", "annotations", LOG_POLICY_ANNOTATION];
        let remedy = "Make the gate again with this version: `webhook-gate template` for a \
                      chart's own gate.";
        findings.push(crash(job, place).remedy(remedy));
    }

    for helm_release in manifest.of_kind(patch::GROUP, patch::KIND) {
        if let Some((place, stored)) = patch::gate_patches(helm_release.spec()).next()
            && patch::objects_in(stored).iter().any(asks_for_log)
        {
            findings.push(crash(helm_release, place).remedy("Run `webhook-gate flux --write`."));
        }
    }

    findings
}

fn crash<'m>(object: &'m Object<'m>, place: Vec<Step<'m>>) -> Finding<'m> {
    let message = format!("the gate in {object} {CRASHES_FLUX}");
    Finding::new(RULE, Severity::Error, object, place, message)
}
