//! The rules of `check`. One slug names a rule's file, its test and its page in `templates/rules.md`.

mod ca_changed_without_restart;
mod ca_mismatch;
mod ca_source_missing;
mod certificate_expired;
mod certificate_too_late;
mod conversion_misrouted;
mod crd_in_same_release;
mod gate_missing;
mod intercepts_own_object;
mod kubelet_port;
mod left_after_uninstall;
mod no_backend;
mod policy_blocks_apiserver;
mod port_missing;
mod readiness_off_port;
mod rule_matches_nothing;
mod san_mismatch;
mod second_writer;
mod selector_too_wide;
mod self_deadlock;
mod service_missing;
mod service_renamed;

use super::Release;
use crate::report::finding::Finding;
use crate::settings::rule::RuleId;

type Find = for<'m> fn(&Release<'m>) -> Vec<Finding<'m>>;

/// Findings of one severity are reported in this order.
pub(super) const TABLE: &[(RuleId, Find)] = &[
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
];
