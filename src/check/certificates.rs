//! What the rules about certificates share.

use crate::check::Release;
use crate::check::serving::Serving;
use crate::k8s::manifest::Dial;
use crate::k8s::pki::{Certificates, Distrust};
use crate::report::finding::Finding;
use crate::settings::rule::Severity;
use crate::targets::{CaSource, Target};

/// The certificates that the target may serve, and whether one of them surely is the one.
pub(super) fn candidates<'m>(
    target: &Target<'m>,
    release: &Release<'m>,
) -> (Vec<Serving<'m>>, bool) {
    if target
        .dials
        .iter()
        .all(|(dial, _)| dial.skips_verification())
    {
        return (Vec::new(), false);
    }
    let mut all = release.certificates.of(target);
    let host = target.address.dns_name();
    if all.iter().any(|serving| serving.covers(&host)) {
        all.retain(|serving| serving.covers(&host));
    }
    all.sort_by_key(|serving| !serving.is_named_by(target));
    let may_mint = target
        .dials
        .iter()
        .any(|(_, source)| *source == CaSource::Operator)
        || release.certificates.has_blind_spot(target);
    let is_sure = all
        .first()
        .is_some_and(|first| !may_mint || first.covers(&host) || first.is_named_by(target));
    (all, is_sure)
}

/// Turns the error into a warning that says "may", unless it is sure.
pub(super) fn graded<'m>(is_sure: bool, finding: Finding<'m>) -> Finding<'m> {
    match is_sure {
        true => finding,
        false => Finding {
            severity: Severity::Warning,
            message: format!(
                "{}; the release may replace it at run time",
                finding.message
            ),
            ..finding
        },
    }
}

pub(super) fn inline_bundles<'t, 'm>(
    target: &'t Target<'m>,
) -> impl Iterator<Item = (&'t Dial<'m>, Certificates)> {
    let inline = target
        .dials
        .iter()
        .filter(|(_, source)| *source == CaSource::Inline);
    inline.filter_map(|(dial, _)| Some((dial, Certificates::from_pem(&dial.ca_bundle()?))))
}

/// Whether `bundle` signs `chain` at some time, which leaves dates to their own check.
pub(super) fn signs(bundle: &Certificates, chain: &Certificates) -> bool {
    let outcome = chain.check_authority(bundle, chain.expiry().unwrap_or_default());
    !matches!(
        outcome,
        Err(Distrust::UnknownAuthority { .. } | Distrust::Flawed { .. })
    )
}
