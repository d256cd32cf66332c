//! The two stages that go through `services/proxy`. Both read the apiserver's own words.

use super::{CHECK_ACCESS, CHECK_PODS, Endpoint};
use crate::cluster::api::Reply;
use crate::contract::spec::{Canary, Target};
use crate::prober::verdict::{Level, Verdict};

const CHECK_FIREWALL: &str =
    "A firewall between the control plane and the pods usually causes this: open the webhook's container port.";
const CHECK_PATH: &str = "Check the path in the configuration. If the handler takes only POST, pass --accept-404.";

/// The apiserver picks a pod at random: 12 tries for each leave 1 chance in 100,000 of missing one.
pub fn streak(endpoints: Option<&[Endpoint]>) -> usize {
    match endpoints.map_or(3, <[_]>::len) {
        0 | 1 => 3,
        pods => (12 * pods).min(120),
    }
}

/// `path` is `None` where any answer will do. The verdict is `None` for a backend that demands a
/// client certificate: it listens, and no further GET can tell more.
pub fn reach(target: &Target, path: Option<&str>, reply: &Reply) -> Option<Verdict> {
    let message = reply.status_message().unwrap_or_default();
    let has = |words: &[&str]| words.iter().any(|word| message.contains(word));
    let fault = |remedy| Level::Fault.because(&message, remedy);
    // A gate that can see nothing at all must not pass, so here being shut out is a fault.
    let shut_out =
        || Level::Fault.because(format!("the apiserver gave no answer to the prober: {reply}"), CHECK_ACCESS);
    Some(match reply.code() {
        None if *reply == Reply::TimedOut => Level::Fault.because("no answer from the Service", CHECK_FIREWALL),
        _ if has(&["certificate required", "bad certificate"]) => return None,
        _ if has(&["error trying to reach"]) => match () {
            () if has(&["timeout", "timed out"]) => fault(CHECK_FIREWALL),
            () if has(&["dial"]) => fault(CHECK_PODS),
            () if has(&["HTTP response", "TLS handshake"]) => fault("Point the Service at the webhook's TLS port."),
            // A handler may drop a GET, and so may a proxy with nothing behind it. The canary tells which.
            () if target.canary.is_some() => Level::Unproved.because(&message, CHECK_PODS),
            () => Level::Slow.because(&message, CHECK_PODS),
        },
        _ if has(&["no endpoints", "no service port"]) => fault(CHECK_PODS),
        Some(404) if message.starts_with("services") || message.starts_with("endpoints") => fault(CHECK_PODS),
        _ if has(&["admission webhook"]) && has(&["denied"]) => {
            Level::Unproved.because(&message, "Exempt the prober from that policy.")
        }
        Some(403) if has(&["services/proxy"]) => shut_out(),
        Some(401 | 500..) if !message.is_empty() => shut_out(),
        None | Some(429) => shut_out(),
        Some(_) => handler(path, reply),
    })
}

/// Judges a backend's own answer.
pub(super) fn handler(path: Option<&str>, reply: &Reply) -> Verdict {
    match (path, reply) {
        (_, Reply::Http { code: code @ 502..=504, .. }) => {
            Level::Slow.because(format!("{} answers {code}", path.unwrap_or("/")), CHECK_PODS)
        }
        (Some(path), Reply::Http { code: 404, body }) => not_found(path, body),
        _ => Verdict::PROVED,
    }
}

/// We may only GET, and some servers answer 404 to that where they would take a POST.
fn not_found(path: &str, body: &str) -> Verdict {
    // Go's mux, aiohttp, FastAPI and Flask answer 405 to a wrong method, so their 404 is about the path.
    if ["404 page not found\n", "404: Not Found", r#"{"detail":"Not Found"}"#].contains(&body)
        || body.contains("URL was not found")
    {
        return Level::Fault.because(format!("no handler on {path} (404)"), CHECK_PATH);
    }
    // Linkerd's policy controller, Gin, Express and Fastify say this of a route that takes only POST.
    let is_about_method = ["", "404 page not found"].contains(&body) || body.contains(" GET");
    let level = if is_about_method { Level::Unproved } else { Level::Slow };
    level.because(format!("{path} answers 404 to a GET, but may take a POST"), CHECK_PATH)
}

/// Also tells whether the apiserver trusts the certificate without any caBundle.
pub fn admission(target: &Target, canary: &Canary, reply: &Reply) -> (Verdict, bool) {
    let message = reply.status_message().unwrap_or_default();
    if !message.contains(&format!("\"{}\"", canary.webhook)) {
        let remedy = "The canary needs Kubernetes 1.30. On older clusters pass --proxy-only.";
        return (Level::Blind.because(format!("the apiserver has not called the canary: {reply}"), remedy), false);
    }
    // What comes before the URL's end holds names that a chart chose, which must not pass for a cause.
    let error = message.rsplit_once("failed to call webhook: ").map_or(&*message, |(_, rest)| rest);
    let error = error.strip_prefix("Post \"").and_then(|rest| rest.split_once("\": ")).map_or(error, |(_, rest)| rest);
    let has = |words: &[&str]| words.iter().any(|word| error.contains(word));
    let remedy = match () {
        // Go checks the dates and the name before the chain.
        () if has(&["signed by unknown authority"]) || target.any_certificate && has(&["x509:"]) => {
            return (Verdict::PROVED, false);
        }
        () if has(&["could not find the requested resource", "certificate required", "bad certificate"]) => {
            return (Verdict::PROVED, true);
        }
        () if has(&["has expired"]) => {
            "Renew the certificate, and restart the webhook if it does not reload it.".to_owned()
        }
        () if has(&["x509:"]) => format!(
            "Issue the certificate for {}. After a rename, delete the old certificate's Secret.",
            target.dns_name()
        ),
        () if has(&["timeout", "deadline exceeded"]) => CHECK_FIREWALL.to_owned(),
        () => "Check that each replica listens. If they do, the ClusterIP is not routed: check kube-proxy or the CNI."
            .to_owned(),
    };
    (Level::Fault.because(error, remedy), false)
}

/// The apiserver names a pod by its address.
pub fn name_pod(mut verdict: Verdict, endpoints: &[Endpoint]) -> Verdict {
    let is_meant = |endpoint: &&Endpoint| {
        [format!(" {}:", endpoint.address), format!("[{}]:", endpoint.address)]
            .iter()
            .any(|it| verdict.cause.contains(it))
    };
    if let Some(endpoint) = endpoints.iter().find(is_meant) {
        verdict.cause = format!("pod {}: {}", endpoint.pod, verdict.cause);
    }
    verdict
}
