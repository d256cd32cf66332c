//! What the rules about a webhook that stands in the way of a write share.

use std::cmp::Reverse;

use crate::k8s::admission::{self, Match, Request};
use crate::k8s::manifest::Dial;
use crate::syntax::yaml::{Step, path};
use crate::targets::Target;

/// The target's admission webhooks that fail closed.
pub(super) fn blocking<'t, 'm>(target: &'t Target<'m>) -> impl Iterator<Item = &'t Dial<'m>> {
    let dials = target.dials.iter().map(|(dial, _)| dial);
    dials.filter(|dial| dial.blocks_when_broken())
}

/// The webhook that most surely intercepts `request`. Of several, this returns the first.
pub(super) fn surest<'t, 'm>(
    dials: impl Iterator<Item = &'t Dial<'m>>,
    request: &Request,
) -> Option<(&'t Dial<'m>, Match)> {
    dials
        .map(|dial| (dial, admission::intercepts(dial.entry, request)))
        .filter(|(_, answer)| *answer != Match::No)
        .min_by_key(|(_, answer)| Reverse(*answer))
}

pub(super) fn verb(answer: Match) -> &'static str {
    match answer {
        Match::Yes => "intercepts",
        _ => "may intercept",
    }
}

pub(super) fn rules_path(dial: &Dial) -> Vec<Step<'static>> {
    [dial.entry_path(), path!["rules"]].concat()
}
