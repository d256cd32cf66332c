//! An inline caBundle does not sign the rendered certificate, or one entry has none.

use crate::check::Release;
use crate::check::certificates::{candidates, graded, inline_bundles, signs};
use crate::k8s::manifest::Dial;
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::targets::{CaSource, Target};

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.per_target(|target| [wrong_signer(target, release), left_out(target)].concat())
}

fn wrong_signer<'m>(target: &Target<'m>, release: &Release<'m>) -> Vec<Finding<'m>> {
    let (all, is_sure) = candidates(target, release);
    let Some(serving) = all.first() else {
        return Vec::new();
    };
    let wrong = inline_bundles(target).filter(|(_, bundle)| {
        all.iter()
            .all(|it| it.chain().is_some_and(|chain| !signs(bundle, chain)))
    });
    let findings = wrong.map(|(dial, _)| {
        let message = format!(
            "the caBundle of {dial} does not sign the certificate in {}",
            serving.object
        );
        let finding = Finding::new(
            RuleId::CaMismatch,
            Severity::Error,
            dial.object,
            dial.path_to(&["caBundle"]),
            message,
        );
        graded(
            is_sure && !release.detection.evidence.may_rewrite(dial),
            finding.see(serving.object, serving.path.clone(), "the certificate"),
        )
    });
    findings.collect()
}

/// Finds an entry that was forgotten when its neighbours were given their caBundle.
fn left_out<'m>(target: &Target<'m>) -> Vec<Finding<'m>> {
    let has_inline = |dial: &Dial| {
        target.dials.iter().any(|(other, source)| {
            *source == CaSource::Inline && std::ptr::eq(other.object, dial.object)
        })
    };
    let bare = target
        .dials
        .iter()
        .filter(|(dial, source)| *source != CaSource::Inline && has_inline(dial));
    let findings = bare.map(|(dial, _)| {
        let message = format!("{dial} has no caBundle, though its neighbours do: unless something fills it in, it fails, and so does a gate");
        Finding::new(RuleId::CaMismatch, Severity::Warning, dial.object, dial.path_to(&[]), message).remedy("Give every entry the caBundle.").because(dial.object)
    });
    findings.collect()
}
