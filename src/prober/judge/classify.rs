//! Reads the apiserver's replies to proxy requests. `fixtures/replies.yaml` has one of each kind.
//!
//! A message holds names that a chart chose, so each pattern has a space, which no name can have.

use crate::cluster::api::Reply;
use crate::prober::cause::Cause;

const WANTS_CLIENT_CERTIFICATE: [&str; 3] = [
    "tls: certificate required",
    "tls: bad certificate",
    "tls: unknown certificate",
];

fn has_any(message: &str, patterns: &[&str]) -> bool {
    patterns.iter().any(|pattern| message.contains(pattern))
}

/// Classifies the reply to a plain GET. With `needs_handler` false, a 404 will do.
pub(crate) fn reach(reply: &Reply, needs_handler: bool) -> Cause {
    let (code, body) = match reply {
        Reply::Http { code, body } => (*code, body),
        Reply::TimedOut => return Cause::Firewall,
        // A gate that can see nothing at all must not pass, so here being shut out is a fault.
        Reply::Unreachable(_) => return Cause::ShutOut,
    };
    let message = reply.status_message().unwrap_or_default();
    let has = |patterns: &[&str]| has_any(&message, patterns);
    match code {
        _ if has(&["denied the request", "denied request"]) => Cause::Denied,
        _ if has(&WANTS_CLIENT_CERTIFICATE) => Cause::WantsClientCertificate,
        _ if has(&["tls: handshake failure"]) => Cause::HandshakeFailure,
        _ if has(&["trying to reach"]) && has(&["EOF", "connection reset", "stream error"]) => {
            Cause::Dropped
        }
        _ if has(&["trying to reach", "no endpoints", "no service port"]) => {
            connection(&message, Cause::NotListening)
        }
        404 if message.starts_with("services") || message.starts_with("endpoints") => {
            Cause::NotListening
        }
        403 if has(&["services/proxy"]) => Cause::ShutOut,
        401 | 429 | 500.. if !message.is_empty() => Cause::ShutOut,
        // The apiserver's flow control answers in plain text.
        429 if body.starts_with("Too many requests, please") => Cause::ShutOut,
        _ => backend(reply, needs_handler),
    }
}

/// Classifies a backend's own answer.
pub(super) fn backend(reply: &Reply, needs_handler: bool) -> Cause {
    match reply {
        Reply::Http {
            code: 429 | 502..=504,
            ..
        } => Cause::BackendBusy,
        Reply::Http { code: 500, .. } => Cause::BackendError,
        Reply::Http { code: 404, body } if needs_handler => not_found(body),
        _ => Cause::Proved,
    }
}

/// We may only GET, and some servers answer 404 to that where they would take a POST.
fn not_found(body: &str) -> Cause {
    match body {
        // Go's mux, aiohttp, FastAPI and Flask answer 405 to a wrong method, so their 404 is about the path.
        "404 page not found\n" | "404: Not Found" | r#"{"detail":"Not Found"}"# => Cause::NoHandler,
        _ if body.contains("URL was not found") => Cause::NoHandler,
        // Linkerd's policy controller, Gin, Express and Fastify say this of a route that takes only POST.
        "" | "404 page not found" => Cause::PostOnly,
        _ if body.contains(" GET") => Cause::PostOnly,
        _ => Cause::UnknownNotFound,
    }
}

/// Classifies the reply to a GET of the path that makes the apiserver call the webhook named `canary`.
pub(crate) fn admission(reply: &Reply, canary: &str, takes_any_certificate: bool) -> Cause {
    let message = reply.status_message().unwrap_or_default();
    let has = |patterns: &[&str]| has_any(&message, patterns);
    match () {
        () if !message.contains(&format!("\"{canary}\"")) => Cause::CanaryNotCalled,
        // Go checks the dates and the name before the chain.
        () if has(&["signed by unknown authority"])
            || takes_any_certificate && has(&[" x509: "]) =>
        {
            Cause::Proved
        }
        () if has(&["has expired"]) => Cause::Expired,
        () if has(&["is valid for", "not valid for any", "Common Name"]) => Cause::WrongName,
        () if has(&[" x509: "]) => Cause::BadCertificate,
        () if has(&WANTS_CLIENT_CERTIFICATE) => Cause::PubliclyTrusted,
        () if has(&["with ClusterIP"]) => Cause::Headless,
        () if has(&[": Post ", "deadline exceeded"]) => connection(&message, Cause::NotRouted),
        // No connection failed, so the backend itself has answered.
        () => Cause::PubliclyTrusted,
    }
}

/// Classifies a connection that failed. `otherwise` is the cause where it was refused or had no route.
fn connection(message: &str, otherwise: Cause) -> Cause {
    // Go gives only the status text of a proxy that refuses to connect.
    let proxy_refusals = [
        ": Forbidden",
        ": Service Unavailable",
        ": Bad Gateway",
        "Proxy Authentication Required",
    ];
    let has = |patterns: &[&str]| has_any(message, patterns);
    match () {
        () if has(&["proxyconnect tcp"])
            || proxy_refusals.iter().any(|text| message.ends_with(text)) =>
        {
            Cause::HttpProxy
        }
        () if has(&["No agent available", "Address is not allowed"]) => Cause::NoWayToPods,
        () if has(&[
            " timeout",
            "timed out",
            "deadline exceeded",
            "Timeout exceeded",
        ]) =>
        {
            Cause::Firewall
        }
        () if has(&[" x509: "]) => Cause::BadCertificate,
        () if has(&["HTTP response", "TLS handshake", " tls: "]) => Cause::NotTls,
        () if has(&["no endpoints", "no service port"]) => Cause::NotListening,
        () => otherwise,
    }
}
