//! The two stages that go through `services/proxy`.

use super::{Endpoint, classify};
use crate::cluster::api::Reply;
use crate::contract::spec::{Canary, Target};
use crate::prober::cause::Cause;
use crate::prober::verdict::{Level, Verdict};

/// How many requests in a row have to pass. The apiserver picks a pod at random, so there are 12 for
/// each pod. That leaves at most 1 chance in 300,000 of missing a given one, for up to 10 pods.
pub(crate) fn streak(endpoints: Option<&[Endpoint]>) -> usize {
    match endpoints.map_or(3, <[_]>::len) {
        0 | 1 => 3,
        pods => (12 * pods).min(120),
    }
}

/// `path` is `None` where any answer will do.
pub(crate) fn reach(target: &Target, path: Option<&str>, reply: &Reply) -> Verdict {
    let verdict = in_words(classify::reach(reply, path.is_some()), path, reply);
    // The canary tells what these two mean, so they need not hold the gate.
    match verdict.cause {
        Cause::Dropped if target.canary.is_some() => verdict.at_most(Level::Unproved),
        Cause::HandshakeFailure if target.canary.is_some() => {
            Cause::WantsClientCertificate.seen("")
        }
        _ => verdict,
    }
}

/// Judges a backend's own answer.
pub(super) fn handler(path: Option<&str>, reply: &Reply) -> Verdict {
    in_words(classify::backend(reply, path.is_some()), path, reply)
}

fn in_words(cause: Cause, path: Option<&str>, reply: &Reply) -> Verdict {
    let path = path.unwrap_or("/");
    cause.seen(match cause {
        Cause::Proved | Cause::WantsClientCertificate => String::new(),
        Cause::ShutOut => format!("the apiserver gave no answer to the prober: {reply}"),
        Cause::BackendBusy | Cause::BackendError => {
            format!("{path} answers {}", reply.code().unwrap_or_default())
        }
        Cause::NoHandler => format!("no handler on {path} (404)"),
        Cause::PostOnly | Cause::UnknownNotFound => {
            format!("{path} answers 404 to a GET, but may take a POST")
        }
        _ => reply
            .status_message()
            .unwrap_or_else(|| "no answer from the Service".to_owned()),
    })
}

pub(crate) fn admission(target: &Target, canary: &Canary, reply: &Reply) -> Verdict {
    let cause = classify::admission(reply, &canary.webhook, target.any_certificate);
    let message = reply.status_message().unwrap_or_default();
    let error = message
        .rsplit_once("failed to call webhook: ")
        .map_or(&*message, |(_, rest)| rest);
    let error = error
        .strip_prefix("Post \"")
        .and_then(|rest| rest.split_once("\": "))
        .map_or(error, |(_, rest)| rest);
    cause.seen(match cause {
        Cause::Proved | Cause::PubliclyTrusted => String::new(),
        Cause::CanaryNotCalled => format!("the apiserver has not called the canary: {reply}"),
        _ => error.to_owned(),
    })
}

/// Adds the name of the pod that `text` speaks of. The apiserver gives only its address.
pub(crate) fn name_pod(text: String, endpoints: &[Endpoint]) -> String {
    let is_meant = |it: &&Endpoint| {
        text.contains(&format!(" {}:", it.address)) || text.contains(&format!("[{}]:", it.address))
    };
    match endpoints.iter().find(is_meant) {
        Some(endpoint) => format!("pod {}: {text}", endpoint.pod),
        None => text,
    }
}
