//! The rendered certificate, or the CA that it needs, is outside its dates.

use crate::check::certificates::{Candidates, graded, inline_bundles, one_by_one};
use crate::check::release::Release;
use crate::check::serving::Serving;
use crate::k8s::pki::{Certificates, Distrust};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::targets::Target;

const RULE: RuleId = RuleId::CertificateExpired;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.per_target(|target| in_target(target, release))
}

fn in_target<'m>(target: &Target<'m>, release: &Release<'m>) -> Vec<Finding<'m>> {
    let candidates = Candidates::of(target, release);
    let mut dials = target.dials.iter();
    let may_be_rewritten = dials.any(|(dial, _)| release.detection.evidence.may_rewrite(dial));

    if let Some(finding) = in_certificates(&candidates.all, release.now) {
        return vec![graded(candidates.is_sure && !may_be_rewritten, finding)];
    }

    let served = candidates.all.first().and_then(Serving::chain);
    let mut findings = Vec::new();
    for (dial, bundle) in inline_bundles(target) {
        if let Some(distrust) = in_bundle(&bundle, served, release.now) {
            let message = format!("the caBundle of {}: {distrust}", dial.object);
            let place = dial.path_to(&["caBundle"]);
            let finding = Finding::new(RULE, Severity::Error, dial.object, place, message);
            findings.push(graded(!may_be_rewritten, finding));
        }
    }
    findings
}

/// Reports the likeliest certificate, if every one that may be served is outside its dates.
fn in_certificates<'m>(candidates: &[Serving<'m>], now: i64) -> Option<Finding<'m>> {
    let fault_of = |serving: &Serving| serving.chain()?.check_dates(now).err();
    if candidates.iter().any(|serving| fault_of(serving).is_none()) {
        return None;
    }

    let likeliest = candidates.first()?;
    let (secret, place) = (likeliest.object, likeliest.path.clone());
    let message = format!("{secret}: {}", fault_of(likeliest)?);
    Some(Finding::new(RULE, Severity::Error, secret, place, message))
}

/// An old CA beside a current one is routine. It counts only where the `served` chain needs it, or
/// where the bundle has no current one.
fn in_bundle(bundle: &Certificates, served: Option<&Certificates>, now: i64) -> Option<Distrust> {
    if let Some(chain) = served {
        return match chain.check_authority(bundle, now) {
            Err(fault @ (Distrust::Expired { .. } | Distrust::NotYetValid { .. })) => Some(fault),
            _ => None,
        };
    }

    let mut last_fault = None;
    for authority in one_by_one(bundle) {
        match authority.check_dates(now) {
            Ok(()) => return None,
            Err(fault) => last_fault = Some(fault),
        }
    }
    last_fault
}
