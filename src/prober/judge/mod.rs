//! Verdicts, as pure functions of what was observed. `templates/probe.sh` follows the same rules.

mod classify;
mod proxy;
mod rollout;
mod survey;
#[cfg(all(test, target_os = "linux"))]
mod tests;

pub(crate) use proxy::streak;
pub(crate) use proxy::{admission, name_pod, reach};
pub(crate) use rollout::rollout;
pub(crate) use survey::{
    Endpoint, Survey, Visit, dialled_services, expiry_warnings, ready_endpoints,
};
pub(crate) use survey::{keep_registered, replicas, trust};

use super::Vantage;
use super::cause::Cause;
use super::verdict::{Level, Verdict};
use crate::cluster::api::Reply;

/// The apiserver did not show us `what`.
fn unseen(what: &str, reply: &Reply, vantage: Vantage) -> Verdict {
    let is_final = vantage == Vantage::Outside && reply.code() == Some(403);
    Cause::Unseen
        .seen(format!("cannot read {what}: {reply}"))
        .at_most(if is_final {
            Level::Unproved
        } else {
            Level::Blind
        })
}
