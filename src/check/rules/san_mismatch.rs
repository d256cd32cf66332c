//! The serving certificate does not cover the name that the apiserver dials.

use crate::check::Release;
use crate::check::certificates::{candidates, graded};
use crate::k8s::pki::{self};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::targets::Target;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.per_target(|target| in_target(target, release))
}

fn in_target<'m>(target: &Target<'m>, release: &Release<'m>) -> Option<Finding<'m>> {
    let (all, is_sure) = candidates(target, release);
    let (serving, (dial, _)) = (all.first()?, target.dials.first()?);
    let distrust = pki::check_names(serving.names.clone(), &target.address.dns_name()).err()?;
    let finding = Finding::new(
        RuleId::SanMismatch,
        Severity::Error,
        serving.object,
        serving.path.clone(),
        format!("{}: {distrust}", serving.object),
    );
    Some(graded(
        is_sure,
        finding.see(
            dial.object,
            dial.path_to(&["service", "name"]),
            "the apiserver verifies this name",
        ),
    ))
}
