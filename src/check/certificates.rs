//! What the rules about certificates share.

use super::release::Release;
use super::serving::Serving;
use crate::k8s::manifest::Dial;
use crate::k8s::pki::{Certificates, Distrust};
use crate::report::finding::Finding;
use crate::settings::rule::Severity;
use crate::targets::{CaSource, Target};

/// The certificates that a target may serve.
#[derive(Default)]
pub(super) struct Candidates<'m> {
    /// The likeliest comes first.
    pub all: Vec<Serving<'m>>,
    /// One of them surely is served, and not a certificate that is made at run time.
    pub is_sure: bool,
}

impl<'m> Candidates<'m> {
    pub(super) fn of(target: &Target<'m>, release: &Release<'m>) -> Self {
        let mut dials = target.dials.iter();
        if dials.all(|(dial, _)| dial.skips_verification()) {
            return Self::default();
        }

        // Pods often mount several certificates. One that covers the name is the webhook's.
        let host = target.address.dns_name();
        let mut all = release.certificates.of(target);
        if all.iter().any(|serving| serving.covers(&host)) {
            all.retain(|serving| serving.covers(&host));
        }
        all.sort_by_key(|serving| !serving.is_named_by(target));

        let mut sources = target.dials.iter().map(|(_, source)| *source);
        let may_make_its_own = sources.any(|source| source == CaSource::Operator)
            || release.certificates.has_blind_spot(target);
        let is_sure = all.first().is_some_and(|likeliest| {
            !may_make_its_own || likeliest.covers(&host) || likeliest.is_named_by(target)
        });

        Self { all, is_sure }
    }
}

/// Leaves a sure finding as it is, and turns any other into a warning that says "may".
pub(super) fn graded(is_sure: bool, mut finding: Finding) -> Finding {
    if !is_sure {
        finding.severity = Severity::Warning;
        finding.message += "; the release may replace it at run time";
    }
    finding
}

/// The target's dials whose caBundle stands in the render and has no injector, each with that bundle.
pub(super) fn inline_bundles<'t, 'm>(
    target: &'t Target<'m>,
) -> impl Iterator<Item = (&'t Dial<'m>, Certificates)> {
    target
        .dials
        .iter()
        .filter(|(_, source)| *source == CaSource::Inline)
        .filter_map(|(dial, _)| Some((dial, Certificates::from_pem(&dial.ca_bundle()?))))
}

/// Whether `bundle` signs `chain`. Dates do not count here, since they have a rule of their own.
pub(super) fn signs(bundle: &Certificates, chain: &Certificates) -> bool {
    let last_valid_moment = chain.expiry().unwrap_or_default();
    !matches!(
        chain.check_authority(bundle, last_valid_moment),
        Err(Distrust::UnknownAuthority { .. } | Distrust::Flawed { .. })
    )
}

/// Each certificate of a bundle, by itself.
pub(super) fn one_by_one(bundle: &Certificates) -> impl Iterator<Item = Certificates> {
    bundle.0.iter().map(|der| Certificates(vec![der.clone()]))
}
