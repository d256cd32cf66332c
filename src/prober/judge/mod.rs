//! Verdicts, as pure functions of what was observed. `templates/probe.sh` follows the same rules.

mod proxy;
mod rollout;
mod survey;

pub use proxy::{admission, name_pod, reach, streak};
pub use rollout::rollout;
pub use survey::{Endpoint, Survey, Visit, dialled_services, expiry_warnings, ready_endpoints, replicas, trust};

use super::Vantage;
use super::verdict::{Level, Verdict};
use crate::cluster::api::Reply;

const CHECK_PODS: &str =
    "See whether the webhook's pods run and listen on the Service's targetPort: kubectl describe and logs.";
const CHECK_ACCESS: &str = "Check the prober's RBAC, and that it can reach the apiserver (in a pod: --network-policy).";

/// The apiserver did not show us `what`.
fn unseen(what: &str, reply: &Reply, vantage: Vantage) -> Verdict {
    let is_final = vantage == Vantage::Outside && reply.code() == Some(403);
    let level = if is_final { Level::Unproved } else { Level::Blind };
    level.because(format!("cannot read {what}: {reply}"), CHECK_ACCESS)
}
