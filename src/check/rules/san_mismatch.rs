//! The serving certificate does not cover the name that the apiserver dials.

use crate::check::certificates::{Candidates, graded};
use crate::check::release::Release;
use crate::k8s::pki;
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::targets::Target;

const RULE: RuleId = RuleId::SanMismatch;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.per_target(|target| in_target(target, release))
}

fn in_target<'m>(target: &Target<'m>, release: &Release<'m>) -> Option<Finding<'m>> {
    let candidates = Candidates::of(target, release);
    let likeliest = candidates.all.first()?;
    let distrust = pki::check_names(likeliest.names.clone(), &target.address.dns_name()).err()?;

    let (source, place) = (likeliest.object, likeliest.path.clone());
    let message = format!("{source}: {distrust}");
    let finding = Finding::new(RULE, Severity::Error, source, place, message);

    let (dial, _) = target.dials.first()?;
    let name = dial.path_to(&["service", "name"]);
    let finding = finding.see(dial.object, name, "the apiserver verifies this name");
    Some(graded(candidates.is_sure, finding))
}
