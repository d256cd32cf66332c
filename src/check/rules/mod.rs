//! The rules of `check`. One slug names a rule's file, its test and its page in `templates/rules.md`.

mod ca_changed_without_restart;
mod ca_mismatch;
mod ca_source_missing;
mod certificate_expired;
mod certificate_too_late;
mod conversion_misrouted;
mod crd_in_same_release;
mod gate_missing;
mod guards_system_objects;
mod intercepts_own_object;
mod kubelet_port;
mod left_after_uninstall;
mod no_backend;
mod outlives_operator;
mod policy_blocks_apiserver;
mod port_missing;
mod readiness_off_port;
mod rollout_outage;
mod rule_matches_nothing;
mod san_mismatch;
mod second_writer;
mod selector_too_wide;
pub(super) mod self_deadlock;
mod service_missing;
mod service_renamed;

use super::release::Release;
use crate::k8s::manifest::Manifest;
use crate::report::finding::{self, Finding};
use crate::settings::rule::RuleId;
use crate::settings::{LintSettings, TargetSettings};
use crate::targets::DetectError;

type Find = for<'m> fn(&Release<'m>) -> Vec<Finding<'m>>;

/// Findings of one severity are reported in this order.
const TABLE: &[(RuleId, Find)] = &[
    (RuleId::ServiceMissing, service_missing::find),
    (RuleId::PortMissing, port_missing::find),
    (RuleId::NoBackend, no_backend::find),
    (RuleId::ReadinessOffPort, readiness_off_port::find),
    (RuleId::GateMissing, gate_missing::find),
    (RuleId::SanMismatch, san_mismatch::find),
    (RuleId::CaMismatch, ca_mismatch::find),
    (RuleId::CertificateExpired, certificate_expired::find),
    (RuleId::CaSourceMissing, ca_source_missing::find),
    (RuleId::SelfDeadlock, self_deadlock::find),
    (RuleId::InterceptsOwnObject, intercepts_own_object::find),
    (RuleId::ServiceRenamed, service_renamed::find),
    (
        RuleId::CaChangedWithoutRestart,
        ca_changed_without_restart::find,
    ),
    (RuleId::SecondWriter, second_writer::find),
    (RuleId::LeftAfterUninstall, left_after_uninstall::find),
    (RuleId::ConversionMisrouted, conversion_misrouted::find),
    (RuleId::SelectorTooWide, selector_too_wide::find),
    (RuleId::CrdInSameRelease, crd_in_same_release::find),
    (RuleId::PolicyBlocksApiserver, policy_blocks_apiserver::find),
    (RuleId::CertificateTooLate, certificate_too_late::find),
    (RuleId::RuleMatchesNothing, rule_matches_nothing::find),
    (RuleId::KubeletPort, kubelet_port::find),
    (RuleId::OutlivesOperator, outlives_operator::find),
    (RuleId::RolloutOutage, rollout_outage::find),
    (RuleId::GuardsSystemObjects, guards_system_objects::find),
];

/// Runs every rule that is not ignored, and returns one finding for each cause, the gravest first.
///
/// `previous` is the render of the installed version. `now` is Unix time.
pub(crate) fn check<'m>(
    manifest: &'m Manifest<'m>,
    previous: Option<&'m Manifest<'m>>,
    targets: &TargetSettings,
    lint: &LintSettings,
    now: i64,
) -> Result<Vec<Finding<'m>>, DetectError> {
    let resolve = |manifest| Release::resolve(manifest, targets, lint, now);
    let previous = previous.map(resolve).transpose()?;
    let mut release = resolve(manifest)?;
    release.previous = previous.map(Box::new);

    let mut findings = Vec::new();
    for (rule, find) in TABLE {
        if lint.ignore.contains(rule) {
            continue;
        }

        let found = find(&release);
        tracing::debug!(rule = rule.id(), places = found.len(), "ran a rule");
        findings.extend(found);
    }

    Ok(finding::merged(finding::sift(findings, &lint.ignore)))
}
