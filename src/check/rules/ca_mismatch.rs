//! An inline caBundle does not sign the rendered certificate, or one entry has none.

use crate::check::certificates::{Candidates, graded, inline_bundles, signs};
use crate::check::release::Release;
use crate::check::serving::Serving;
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::targets::{CaSource, Target};

const RULE: RuleId = RuleId::CaMismatch;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.per_target(|target| [wrong_signer(target, release), left_out(target)].concat())
}

fn wrong_signer<'m>(target: &Target<'m>, release: &Release<'m>) -> Vec<Finding<'m>> {
    let candidates = Candidates::of(target, release);
    let Some(likeliest) = candidates.all.first() else {
        return Vec::new();
    };

    let mut findings = Vec::new();
    for (dial, bundle) in inline_bundles(target) {
        // A certificate that is issued later may well be signed by this bundle.
        let may_be_signed =
            |serving: &Serving| serving.chain().is_none_or(|chain| signs(&bundle, chain));
        if candidates.all.iter().any(may_be_signed) {
            continue;
        }

        let secret = likeliest.object;
        let message = format!("the caBundle of {dial} does not sign the certificate in {secret}");
        let place = dial.path_to(&["caBundle"]);
        let finding = Finding::new(RULE, Severity::Error, dial.object, place, message);
        let finding = finding.see(secret, likeliest.path.clone(), "the certificate");

        let is_sure = candidates.is_sure && !release.detection.evidence.may_rewrite(dial);
        findings.push(graded(is_sure, finding));
    }
    findings
}

/// Finds an entry that was forgotten when its neighbours were given their caBundle.
fn left_out<'m>(target: &Target<'m>) -> Vec<Finding<'m>> {
    let mut findings = Vec::new();
    for (dial, source) in &target.dials {
        let has_inline_neighbour = || {
            target.dials.iter().any(|(other, source)| {
                *source == CaSource::Inline && std::ptr::eq(other.object, dial.object)
            })
        };
        if *source == CaSource::Inline || !has_inline_neighbour() {
            continue;
        }

        let message = format!(
            "{dial} has no caBundle, though its neighbours do: unless something fills it in, it \
             fails, and so does a gate"
        );
        let place = dial.path_to(&[]);
        let finding = Finding::new(RULE, Severity::Warning, dial.object, place, message)
            .remedy("Give every entry the caBundle.")
            .because(dial.object);
        findings.push(finding);
    }
    findings
}
