//! The reach stage, which goes through `services/proxy`, and the admission stage.

use super::classify::{self, Review};
use super::{Endpoint, Visit};
use crate::cluster::api::Reply;
use crate::contract::canary::Call;
use crate::contract::cause::{Cause, Level};
use crate::contract::spec::Target;
use crate::prober::verdict::Verdict;

/// How many requests in a row have to pass. The apiserver picks a pod at random, so there are 12 for
/// each pod. That leaves at most 1 chance in 300,000 of missing a given one, for up to 10 pods.
pub(crate) fn streak(endpoints: Option<&[Endpoint]>) -> usize {
    match endpoints.map_or(3, <[_]>::len) {
        0 | 1 => 3,
        pods => (12 * pods).min(120),
    }
}

/// Judges the reply to a GET. `path` is `None` where any answer will do.
pub(crate) fn reach(target: &Target, path: Option<&str>, reply: &Reply) -> Verdict {
    let has_canary = target.canary.is_some();
    let cause = match classify::reach(reply, path.is_some()) {
        // The canary tells whether it is the ciphers that do not fit.
        Cause::HandshakeFailure if has_canary => Cause::WantsClientCertificate,
        cause => cause,
    };

    match cause {
        Cause::WantsClientCertificate if path.is_none() => Verdict::PROVED,
        // The canary tells whether anything listens behind a dropped connection.
        Cause::Dropped if has_canary => in_words(cause, path, reply).at_most(Level::Unproved),
        _ => in_words(cause, path, reply),
    }
}

/// Whether a healthy webhook may answer a GET like this. Only a review then tells.
pub(crate) fn is_doubt(verdict: &Verdict) -> bool {
    matches!(
        verdict.cause,
        Cause::Denied
            | Cause::WantsClientCertificate
            | Cause::HandshakeFailure
            | Cause::Dropped
            | Cause::BackendBusy
            | Cause::BackendError
            | Cause::NoHandler
            | Cause::PostOnly
            | Cause::UnknownNotFound
    )
}

/// Some GETs were answered and others not, so the handler does take a GET, and a replica is broken.
pub(crate) fn uneven(doubt: &Verdict) -> Verdict {
    Cause::HandlerFails.seen(format!("only some requests are answered: {}", doubt.text))
}

/// Settles a doubt about `path` by how a review has fared, and the words for that.
pub(crate) fn after_review(
    doubt: Verdict,
    path: &str,
    review: Option<(Review, String)>,
) -> Verdict {
    let Some((review, words)) = review else {
        return doubt;
    };
    match review {
        Review::Answered => Verdict::PROVED,
        Review::NotFound => Cause::NoHandler.seen(format!("no handler on {path} (404)")),
        Review::Refused => Cause::LacksClientCertificate.seen(words),
        Review::Failed if doubt.cause == Cause::Denied => {
            Cause::HandlerFails.seen(format!("a review fails: {words}"))
        }
        Review::Failed => {
            Cause::HandlerFails.seen(format!("{}, and a review fails too: {words}", doubt.text))
        }
    }
}

/// Joins what a twin's review has shown with the prober's own visits to each ready pod.
///
/// A twin speaks for one pod, which may even be an old one. So a pod's bad answer overrules its good one.
pub(crate) fn joint_review(
    doubt: &Verdict,
    by_twin: Option<(Review, String)>,
    visits: &[Visit],
) -> Option<(Review, String)> {
    let mut joint = by_twin;
    for visit in visits {
        // Only a twin can have the client certificate that a lost connection may be about.
        if joint.is_some()
            && !matches!(
                visit,
                Visit::Served {
                    answer: Some(_),
                    ..
                }
            )
        {
            continue;
        }
        match review_by_visit(doubt, visit) {
            Some(answered @ (Review::Answered, _)) => joint = Some(answered),
            Some(bad) => return Some(bad),
            None => {}
        }
    }
    joint
}

/// Whether each of these visits has had an answer to its GET of `path` that shows a handler.
pub(crate) fn all_answer(path: &str, visits: &[Visit]) -> bool {
    let answers = |visit: &Visit| match visit {
        Visit::Served {
            answer: Some(answer),
            ..
        } => handler(Some(path), answer).is_proved(),
        _ => false,
    };
    !visits.is_empty() && visits.iter().all(answers)
}

/// How a review that the prober has posted itself has fared.
fn review_by_visit(doubt: &Verdict, visit: &Visit) -> Option<(Review, String)> {
    let Visit::Served { answer, .. } = visit else {
        return None;
    };
    let Some(code) = answer.as_ref().and_then(Reply::code) else {
        // The prober has no client certificate, so alone its lost connection shows nothing.
        return (doubt.cause == Cause::Dropped).then(|| (Review::Failed, "no answer".to_owned()));
    };

    let review = match code {
        404 => Review::NotFound,
        429 | 500.. => Review::Failed,
        _ => Review::Answered,
    };
    Some((review, format!("HTTP {code}")))
}

/// Judges a backend's own answer.
pub(super) fn handler(path: Option<&str>, reply: &Reply) -> Verdict {
    in_words(classify::backend(reply, path.is_some()), path, reply)
}

fn in_words(cause: Cause, path: Option<&str>, reply: &Reply) -> Verdict {
    let path = path.unwrap_or("/");
    cause.seen(match cause {
        Cause::Proved => String::new(),
        Cause::ShutOut => format!("the apiserver gave no answer to the prober: {reply}"),
        Cause::BackendBusy | Cause::BackendError => {
            format!("{path} answers {}", reply.code().unwrap_or_default())
        }
        Cause::NoHandler => format!("no handler on {path} (404)"),
        Cause::PostOnly | Cause::UnknownNotFound => format!("{path} answers 404 to a GET"),
        _ => reply
            .status_message()
            .unwrap_or_else(|| "no answer from the Service".to_owned()),
    })
}

pub(crate) fn admission(target: &Target, canary: &Call, reply: &Reply) -> Verdict {
    let cause = classify::admission(reply, &canary.webhook, target);
    cause.seen(match cause {
        Cause::Proved | Cause::PubliclyTrusted => String::new(),
        Cause::CanaryNotCalled if has_gone_through(canary, reply) => {
            "the apiserver is still loading the gate's test webhook".to_owned()
        }
        Cause::CanaryNotCalled => format!("the apiserver has not called the canary: {reply}"),
        _ => call_error(reply),
    })
}

/// Whether the trigger met no webhook. A reserved path then reaches the backend, which does not know it.
fn has_gone_through(canary: &Call, reply: &Reply) -> bool {
    let is_proxied = matches!(canary.trigger, crate::contract::canary::Trigger::Path(_));
    let is_backends = is_proxied && matches!(reply.code(), Some(401 | 403 | 404));
    is_backends || reply.code().is_some() && reply.status_message().is_none()
}

/// The apiserver's words for a call that failed, without the names of the webhook and its URL.
pub(crate) fn call_error(reply: &Reply) -> String {
    let message = reply.status_message().unwrap_or_default();
    let mut error = message.as_str();
    if let Some((_, rest)) = error.rsplit_once("failed to call webhook: ") {
        error = rest;
    }
    if error.starts_with("Post \"")
        && let Some((_, rest)) = error.split_once("\": ")
    {
        error = rest;
    }
    error.to_owned()
}

/// Adds the name of the pod that `text` speaks of. The apiserver gives only its address.
pub(crate) fn name_pod(text: String, endpoints: &[Endpoint]) -> String {
    let is_meant = |endpoint: &&Endpoint| {
        let address = &endpoint.address;
        text.contains(&format!(" {address}:")) || text.contains(&format!("[{address}]:"))
    };
    match endpoints.iter().find(is_meant) {
        Some(endpoint) => format!("pod {}: {text}", endpoint.pod),
        None => text,
    }
}
