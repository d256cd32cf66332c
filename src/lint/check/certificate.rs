//! The serving certificate and the caBundle.

use super::Release;
use super::serving::Serving;
use crate::k8s::manifest::Dial;
use crate::k8s::pki::{self, Certificates, Distrust};
use crate::lint::finding::Finding;
use crate::settings::rule::{Rule, Severity};
use crate::syntax::yaml::path;
use crate::targets::{CaSource, INJECT_FROM_CERTIFICATE, Target};

/// The certificates that the target may serve, and whether one of them surely is the one.
fn candidates<'m>(target: &Target<'m>, release: &Release<'m>) -> (Vec<Serving<'m>>, bool) {
    if target.dials.iter().all(|(dial, _)| dial.skips_verification()) {
        return (Vec::new(), false);
    }
    let mut all = release.certificates.of(target);
    let host = target.address.dns_name();
    if all.iter().any(|serving| serving.covers(&host)) {
        all.retain(|serving| serving.covers(&host));
    }
    all.sort_by_key(|serving| !serving.is_named_by(target));
    let may_mint = target.dials.iter().any(|(_, source)| *source == CaSource::Operator)
        || release.certificates.has_blind_spot(target);
    let is_sure = all.first().is_some_and(|first| !may_mint || first.covers(&host) || first.is_named_by(target));
    (all, is_sure)
}

/// An error, or else a warning that says "may".
fn graded<'m>(is_sure: bool, finding: Finding<'m>) -> Finding<'m> {
    match is_sure {
        true => finding,
        false => Finding {
            severity: Severity::Warning,
            message: format!("{}; the release may replace it at run time", finding.message),
            ..finding
        },
    }
}

pub(super) fn inline_bundles<'t, 'm>(target: &'t Target<'m>) -> impl Iterator<Item = (&'t Dial<'m>, Certificates)> {
    let inline = target.dials.iter().filter(|(_, source)| *source == CaSource::Inline);
    inline.filter_map(|(dial, _)| Some((dial, Certificates::from_pem(&dial.ca_bundle()?))))
}

pub(super) fn san_mismatch<'m>(target: &Target<'m>, release: &Release<'m>) -> Option<Finding<'m>> {
    let (all, is_sure) = candidates(target, release);
    let (serving, (dial, _)) = (all.first()?, target.dials.first()?);
    let distrust = pki::check_names(serving.names.clone(), &target.address.dns_name()).err()?;
    let finding = Finding::new(
        Rule::SanMismatch,
        Severity::Error,
        serving.object,
        serving.path.clone(),
        format!("{}: {distrust}", serving.object),
    );
    Some(graded(
        is_sure,
        finding.see(dial.object, dial.path_to(&["service", "name"]), "the apiserver verifies this name"),
    ))
}

/// Whether `bundle` signs `chain` at some time, which leaves dates to their own check.
pub(super) fn signs(bundle: &Certificates, chain: &Certificates) -> bool {
    let outcome = chain.check_authority(bundle, chain.expiry().unwrap_or_default());
    !matches!(outcome, Err(Distrust::UnknownAuthority { .. }))
}

pub(super) fn ca_mismatch<'m>(target: &Target<'m>, release: &Release<'m>) -> Vec<Finding<'m>> {
    let (all, is_sure) = candidates(target, release);
    let Some(serving) = all.first() else { return Vec::new() };
    let wrong = inline_bundles(target)
        .filter(|(_, bundle)| all.iter().all(|it| it.chain().is_some_and(|chain| !signs(bundle, chain))));
    let findings = wrong.map(|(dial, _)| {
        let message = format!("the caBundle of {dial} does not sign the certificate in {}", serving.object);
        let finding =
            Finding::new(Rule::CaMismatch, Severity::Error, dial.object, dial.path_to(&["caBundle"]), message);
        graded(
            is_sure && !release.evidence.may_rewrite(dial),
            finding.see(serving.object, serving.path.clone(), "the certificate"),
        )
    });
    findings.collect()
}

/// An entry that was forgotten when its neighbours were given their caBundle.
pub(super) fn ca_left_out<'m>(target: &Target<'m>) -> Vec<Finding<'m>> {
    let has_inline = |dial: &Dial| {
        target
            .dials
            .iter()
            .any(|(other, source)| *source == CaSource::Inline && std::ptr::eq(other.object, dial.object))
    };
    let bare = target.dials.iter().filter(|(dial, source)| *source != CaSource::Inline && has_inline(dial));
    let findings = bare.map(|(dial, _)| {
        let message = format!("{dial} has no caBundle, though its neighbours do: unless something fills it in, it fails, and so does a gate");
        Finding::new(Rule::CaMismatch, Severity::Warning, dial.object, dial.path_to(&[]), message).remedy("Give every entry the caBundle.")
    });
    findings.collect()
}

pub(super) fn certificate_expired<'m>(target: &Target<'m>, release: &Release<'m>, now: i64) -> Vec<Finding<'m>> {
    let (all, is_sure) = candidates(target, release);
    let finding = |object, path, what: String, distrust| {
        Finding::new(Rule::CertificateExpired, Severity::Error, object, path, format!("{what}: {distrust}"))
    };
    let is_rewritable = target.dials.iter().any(|(dial, _)| release.evidence.may_rewrite(dial));
    let expired: Option<Vec<_>> =
        all.iter().map(|serving| Some((serving, serving.chain()?.check_dates(now).err()?))).collect();
    if let Some((serving, distrust)) = expired.into_iter().flatten().next() {
        return vec![graded(
            is_sure && !is_rewritable,
            finding(serving.object, serving.path.clone(), serving.object.to_string(), distrust),
        )];
    }
    let findings = inline_bundles(target).filter_map(|(dial, bundle)| {
        // An old CA beside a current one is routine, so it counts only where the certificate needs it.
        let distrust = match all.first().and_then(Serving::chain) {
            Some(chain) => chain
                .check_authority(&bundle, now)
                .err()
                .filter(|it| matches!(it, Distrust::Expired { .. } | Distrust::NotYetValid { .. })),
            None => bundle
                .0
                .iter()
                .map(|der| Certificates(vec![der.clone()]).check_dates(now).err())
                .collect::<Option<Vec<_>>>()?
                .pop(),
        };
        Some(graded(
            !is_rewritable,
            finding(dial.object, dial.path_to(&["caBundle"]), format!("the caBundle of {}", dial.object), distrust?),
        ))
    });
    findings.collect()
}

pub(super) fn ca_source_missing<'m>(target: &Target<'m>, release: &Release<'m>) -> Vec<Finding<'m>> {
    let findings = target.dials.iter().filter(|(dial, _)| !dial.skips_verification()).filter_map(|(dial, _)| {
        let reference = dial.object.annotation(INJECT_FROM_CERTIFICATE)?;
        let (severity, fault) = match reference.split_once('/') {
            None => (Severity::Error, "is not NAMESPACE/NAME"),
            Some((namespace, name))
                if release.manifest.find("cert-manager.io", "Certificate", namespace, name).is_some() =>
            {
                return None;
            }
            Some((namespace, name)) => {
                let is_misplaced = !release.manifest.named("cert-manager.io", "Certificate", name).is_empty();
                match (namespace == target.address.namespace || is_misplaced) && dial.ca_bundle().is_none() {
                    true => (Severity::Error, "is not in the stream"),
                    false => (Severity::Warning, "is not in the stream, but may come with another release"),
                }
            }
        };
        let message = format!("{} takes its CA from the Certificate {reference}, which {fault}", dial.object);
        Some(Finding::new(
            Rule::CaSourceMissing,
            severity,
            dial.object,
            path!["metadata", "annotations", INJECT_FROM_CERTIFICATE],
            message,
        ))
    });
    findings.collect()
}
