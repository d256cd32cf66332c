//! The rendered certificate, or the CA that it needs, is outside its dates.

use crate::check::Release;
use crate::check::certificates::{candidates, graded, inline_bundles};
use crate::check::serving::Serving;
use crate::k8s::pki::{Certificates, Distrust};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::targets::Target;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.per_target(|target| in_target(target, release))
}

fn in_target<'m>(target: &Target<'m>, release: &Release<'m>) -> Vec<Finding<'m>> {
    let now = release.now;
    let (all, is_sure) = candidates(target, release);
    let finding = |object, path, what: String, distrust| {
        Finding::new(
            RuleId::CertificateExpired,
            Severity::Error,
            object,
            path,
            format!("{what}: {distrust}"),
        )
    };
    let is_rewritable = target
        .dials
        .iter()
        .any(|(dial, _)| release.detection.evidence.may_rewrite(dial));
    let expired: Option<Vec<_>> = all
        .iter()
        .map(|serving| Some((serving, serving.chain()?.check_dates(now).err()?)))
        .collect();
    if let Some((serving, distrust)) = expired.into_iter().flatten().next() {
        return vec![graded(
            is_sure && !is_rewritable,
            finding(
                serving.object,
                serving.path.clone(),
                serving.object.to_string(),
                distrust,
            ),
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
            finding(
                dial.object,
                dial.path_to(&["caBundle"]),
                format!("the caBundle of {}", dial.object),
                distrust?,
            ),
        ))
    });
    findings.collect()
}
