//! The dialled name changed, while the certificate's Secret stays.

use crate::check::release::Release;
use crate::check::serving::{Issuer, Serving};
use crate::check::workloads::{mounted_secrets, pods_roll};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::Target;

const RULE: RuleId = RuleId::ServiceRenamed;

const KEPT_BY_CERTGEN: &str = "certgen keeps an existing Secret, so the upgrade serves the old name \
    and admission fails. A rollback works until the Secret is made anew, and fails after that";
const NOT_COVERED: &str =
    "It does not cover the new name, so admission fails after the upgrade, until a rollback";
const ISSUED_LATER: &str = "On upgrade, and again on rollback, admission fails until the new \
    certificate is issued and the pods have loaded it";

/// What a rename does to admission.
struct Effect {
    severity: Severity,
    /// The rest of the sentence that names the two hosts.
    words: String,
}

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let Some(previous) = &release.previous else {
        return Vec::new();
    };
    let dropped = only_in(previous, release);
    let added = only_in(release, previous);
    let is_only_change = dropped.len() == 1 && added.len() == 1;

    let renames = added.into_iter().filter_map(|new| {
        let old = dropped.iter().find(|old| {
            // A Secret does not follow its Service into another namespace.
            old.address.namespace == new.address.namespace
                && (is_only_change || is_same_webhook(old, new))
        })?;
        finding(old, new, effect_of_rename(old, previous, new, release)?)
    });
    renames.collect()
}

/// The targets of `release` whose host is no target of `other`.
fn only_in<'r, 'm>(release: &'r Release<'m>, other: &Release<'m>) -> Vec<&'r Target<'m>> {
    let others = other.targets_by_host();
    release
        .targets()
        .filter(|target| !others.contains_key(&target.address.dns_name()))
        .collect()
}

/// Whether the two share a configuration's entry, a workload or a mounted Secret.
fn is_same_webhook(old: &Target, new: &Target) -> bool {
    let old_parts = parts(old);
    parts(new).iter().any(|part| old_parts.contains(part))
}

fn parts(target: &Target) -> Vec<String> {
    let dials = target.dials.iter().map(|(dial, _)| dial.to_string());
    let workloads = target.workloads.iter().map(ToString::to_string);
    let secrets = mounted_secrets(target).into_iter().map(str::to_owned);
    dials.chain(workloads).chain(secrets).collect()
}

/// Returns `None` where the certificate follows the name safely in both directions.
fn effect_of_rename(
    old: &Target,
    previous: &Release,
    new: &Target,
    release: &Release,
) -> Option<Effect> {
    if !new.dials.is_empty() && new.dials.iter().all(|(dial, _)| dial.skips_verification()) {
        return None;
    }

    let new_certificates = release.certificates.of(new);
    if new_certificates.is_empty() {
        return effect_on_unrendered_secret(old, new);
    }

    let old_certificates = previous.certificates.of(old);
    let in_kept_secrets = new_certificates.iter().filter_map(|after| {
        let mut earlier = old_certificates.iter();
        let before = earlier.find(|before| before.secret == after.secret)?;
        Some((before, after))
    });
    let old_host = old.address.dns_name();
    let (before, after) = in_kept_secrets.max_by_key(|(before, _)| before.covers(&old_host))?;

    effect_on_kept_secret(old, before, new, after)
}

fn effect_on_kept_secret(
    old: &Target,
    before: &Serving,
    new: &Target,
    after: &Serving,
) -> Option<Effect> {
    let (old_host, new_host) = (old.address.dns_name(), new.address.dns_name());
    let both_cover_both = before.covers(&new_host) && after.covers(&old_host);
    let is_replaced_with_pods = after.chain().is_some() && pods_roll(old, new);

    let (severity, effect) = if after.issuer == Issuer::Certgen && !before.covers(&new_host) {
        (Severity::Error, KEPT_BY_CERTGEN)
    } else if !after.covers(&new_host) {
        (Severity::Error, NOT_COVERED)
    } else if both_cover_both || is_replaced_with_pods {
        return None;
    } else {
        (Severity::Warning, ISSUED_LATER)
    };

    let secret = &after.secret;
    let words = format!("while the certificate stays in the Secret {secret}. {effect}");
    Some(Effect { severity, words })
}

/// Judges a rename where the operator makes its own certificate.
fn effect_on_unrendered_secret(old: &Target, new: &Target) -> Option<Effect> {
    let (before, after) = (mounted_secrets(old), mounted_secrets(new));
    let secret = if after.is_empty() {
        "a Secret".to_owned()
    } else {
        format!("the Secret {}", before.intersection(&after).next()?)
    };

    let words = format!(
        "and the certificate is made at run time, in {secret} that the render cannot show. On \
         upgrade the operator may keep serving the old name. On rollback the old version may find \
         a certificate for the new name, and a leader that never turns Ready can keep the Lease \
         that the repair needs"
    );
    let severity = Severity::Warning;
    Some(Effect { severity, words })
}

fn finding<'m>(old: &Target<'m>, new: &Target<'m>, effect: Effect) -> Option<Finding<'m>> {
    let Effect { severity, words } = effect;
    let (old_host, new_host) = (old.address.dns_name(), new.address.dns_name());
    let message = format!("the dialled name changes from {old_host} to {new_host}, {words}");

    let name = path!["metadata", "name"];
    let finding = Finding::new(RULE, severity, new.service?, name.clone(), message);
    Some(finding.see(old.service?, name, "its previous name"))
}
