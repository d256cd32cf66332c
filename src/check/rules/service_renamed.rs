//! The dialled name changed, while the certificate's Secret stays.

use crate::check::Release;
use crate::check::serving::{Issuer, Serving, mounted_secrets};
use crate::check::workloads::{by_host, pods_roll};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::Target;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let Some(previous) = &release.previous else {
        return Vec::new();
    };
    let only_in = |own: &'_ Release<'m>, other| -> Vec<Target<'m>> {
        let others = by_host(other);
        own.detection
            .targets
            .iter()
            .filter(|target| !others.contains_key(&target.address.dns_name()))
            .cloned()
            .collect()
    };
    let (gone, new) = (only_in(previous, release), only_in(release, previous));
    let findings = new.iter().filter_map(|target| {
        // A Secret does not follow its Service into another namespace.
        let neighbours = || {
            gone.iter()
                .filter(|old| old.address.namespace == target.address.namespace)
        };
        let old = neighbours()
            .find(|old| is_same_webhook(old, target))
            .or(neighbours()
                .next()
                .filter(|_| gone.len() == 1 && new.len() == 1))?;
        let (severity, effect) = effect_of_rename(old, previous, target, release)?;
        let message = format!(
            "the dialled name changes from {} to {}, {effect}",
            old.address.dns_name(),
            target.address.dns_name()
        );
        let finding = Finding::new(
            RuleId::ServiceRenamed,
            severity,
            target.service?,
            path!["metadata", "name"],
            message,
        );
        Some(finding.see(old.service?, path!["metadata", "name"], "its previous name"))
    });
    findings.collect()
}

fn is_same_webhook(old: &Target, new: &Target) -> bool {
    let parts = |target: &Target| -> Vec<String> {
        let dials = target.dials.iter().map(|(dial, _)| dial.to_string());
        dials
            .chain(target.workloads.iter().map(ToString::to_string))
            .chain(mounted_secrets(target).into_iter().map(str::to_owned))
            .collect()
    };
    let old = parts(old);
    parts(new).iter().any(|part| old.contains(part))
}

/// Returns `None` where the certificate follows the name safely in both directions.
fn effect_of_rename(
    old: &Target,
    previous: &Release,
    new: &Target,
    release: &Release,
) -> Option<(Severity, String)> {
    if !new.dials.is_empty() && new.dials.iter().all(|(dial, _)| dial.skips_verification()) {
        return None;
    }
    let (old_host, new_host) = (old.address.dns_name(), new.address.dns_name());
    let (before, after) = (previous.certificates.of(old), release.certificates.of(new));
    let kept = after
        .iter()
        .filter_map(|now| Some((before.iter().find(|then| then.secret == now.secret)?, now)));
    let Some((then, now)) = kept.max_by_key(|(then, _)| then.covers(&old_host)) else {
        return minted_effect(old, new, &after);
    };
    let secret = format!("while the certificate stays in the Secret {}", now.secret);
    let (severity, effect) = match &now.issuer {
        Issuer::Certgen if !then.covers(&new_host) => (
            Severity::Error,
            "certgen keeps an existing Secret, so the upgrade serves the old name and admission fails. A rollback works until the Secret is made anew, and fails after that",
        ),
        _ if !now.covers(&new_host) => (
            Severity::Error,
            "It does not cover the new name, so admission fails after the upgrade, until a rollback",
        ),
        _ if then.covers(&new_host) && now.covers(&old_host) => return None,
        Issuer::Rendered(_) if pods_roll(old, new) => return None,
        _ => (
            Severity::Warning,
            "On upgrade, and again on rollback, admission fails until the new certificate is issued and the pods have loaded it",
        ),
    };
    Some((severity, format!("{secret}. {effect}")))
}

fn minted_effect(old: &Target, new: &Target, rendered: &[Serving]) -> Option<(Severity, String)> {
    let (before, after) = (mounted_secrets(old), mounted_secrets(new));
    let secret = match before.intersection(&after).next() {
        _ if !rendered.is_empty() => return None,
        Some(name) => format!("the Secret {name}"),
        None if after.is_empty() => "a Secret".to_owned(),
        None => return None,
    };
    let effect = format!(
        "and the certificate is made at run time, in {secret} that the render cannot show. On upgrade the operator may keep serving the old name. \
         On rollback the old version may find a certificate for the new name, and a leader that never turns Ready can keep the Lease that the repair needs"
    );
    Some((Severity::Warning, effect))
}
