//! What the rules about a webhook that stands in its own release's way share.

use crate::k8s::admission::{self, Match, Request};
use crate::k8s::manifest::Dial;
use crate::syntax::yaml::path;
use crate::targets::Target;

pub(super) fn blocking<'t, 'm>(target: &'t Target<'m>) -> impl Iterator<Item = &'t Dial<'m>> {
    target
        .dials
        .iter()
        .map(|(dial, _)| dial)
        .filter(|dial| dial.blocks_when_broken())
}

/// Returns the webhook that most surely intercepts `request`. Of several, it returns the first.
pub(super) fn surest<'t, 'm>(
    dials: impl Iterator<Item = &'t Dial<'m>>,
    request: &Request,
) -> Option<(&'t Dial<'m>, Match)> {
    let answers = dials
        .map(|dial| (dial, admission::intercepts(dial.entry, request)))
        .filter(|(_, answer)| *answer != Match::No);
    answers.min_by_key(|(_, answer)| std::cmp::Reverse(*answer))
}

pub(super) fn verb(answer: Match) -> &'static str {
    if answer == Match::Yes {
        "intercepts"
    } else {
        "may intercept"
    }
}

pub(super) fn rules_path(dial: &Dial) -> Vec<crate::syntax::yaml::Step<'static>> {
    [&dial.client_path[..2], &path!["rules"]].concat()
}
