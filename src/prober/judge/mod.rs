//! Verdicts, as pure functions of what was observed. `templates/probe.sh` follows the same rules.

mod classify;
mod dialling;
mod endpoints;
mod proxy;
mod rollout;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod trust;

pub(crate) use classify::{Review, is_called, review_by_twin};
pub(crate) use dialling::{Dialling, Entry, Readings, dialled_services};
pub(crate) use endpoints::{Endpoint, Visit, last_change, ready_endpoints};
pub(crate) use proxy::{
    admission, after_review, all_answer, call_error, is_doubt, joint_review, name_pod, reach,
    streak, uneven,
};
pub(crate) use rollout::{release, rollout};
pub(crate) use trust::{Heard, Survey, expiry_warnings, replicas, trust};

use super::Vantage;
use super::verdict::Verdict;
use crate::cluster::api::Reply;
use crate::contract::cause::{Cause, Level};
use crate::contract::spec::Arrival;

/// The apiserver did not show us `what`.
fn unseen(what: &str, reply: &Reply, vantage: Vantage) -> Verdict {
    let verdict = Cause::Unseen.seen(format!("cannot read {what}: {reply}"));
    if vantage == Vantage::Outside && reply.code() == Some(403) {
        verdict.at_most(Level::Unproved)
    } else {
        verdict
    }
}

/// A configuration, or its caBundle, is not there yet.
fn absent(arrival: Arrival, cause: Cause, text: String) -> Verdict {
    match arrival {
        Arrival::Certain => cause.seen(text),
        Arrival::Likely => cause.seen(text).at_most(Level::Slow),
        Arrival::Later => cause
            .seen(format!("{text}; a later hook may write it"))
            .at_most(Level::Unproved),
    }
}
