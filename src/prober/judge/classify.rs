//! Reads the apiserver's replies to the prober's requests. `fixtures/replies.yaml` has one of each kind.
//!
//! A message holds names that a chart chose, so each pattern has a space, which no name can have.

use crate::cluster::api::Reply;
use crate::contract::cause::Cause;
use crate::contract::spec::Target;

const DENIAL: [&str; 2] = ["denied the request", "denied request"];
const UNKNOWN_AUTHORITY: [&str; 1] = ["signed by unknown authority"];
const ANY_DISTRUST: [&str; 1] = [" x509: "];
const NO_ROOTS: [&str; 1] = ["root certificates"];
const FAILED_CONNECTION: [&str; 2] = [": Post ", "deadline exceeded"];
const HANDSHAKE_FAILURE: [&str; 1] = ["tls: handshake failure"];
const WANTS_CLIENT_CERTIFICATE: [&str; 3] = [
    "tls: certificate required",
    "tls: bad certificate",
    "tls: unknown certificate",
];
/// These are client-go's words for the statuses 500 and 502, 503, 504, and 429.
const SERVER_ERROR: [&str; 4] = [
    "error on the server",
    "unable to handle",
    "unable to return",
    "too many requests",
];

/// The message of the apiserver's `Status`. It is empty where the reply is none.
struct Message(String);

impl Message {
    fn of(reply: &Reply) -> Self {
        Self(reply.status_message().unwrap_or_default())
    }

    fn has(&self, patterns: &[&str]) -> bool {
        patterns.iter().any(|pattern| self.0.contains(pattern))
    }
}

/// Classifies the reply to a plain GET. With `needs_handler` false, a 404 will do.
pub(crate) fn reach(reply: &Reply, needs_handler: bool) -> Cause {
    let (code, body) = match reply {
        Reply::Http { code, body } => (*code, body),
        Reply::TimedOut => return Cause::Firewall,
        // A gate that can see nothing at all must not pass, so here being shut out is a fault.
        Reply::Unreachable(_) => return Cause::ShutOut,
    };

    let message = Message::of(reply);
    let is_lost = message.has(&["EOF", "connection reset", "broken pipe", "stream error"]);
    match code {
        _ if message.has(&DENIAL) => Cause::Denied,
        _ if message.has(&WANTS_CLIENT_CERTIFICATE) => Cause::WantsClientCertificate,
        _ if message.has(&HANDSHAKE_FAILURE) => Cause::HandshakeFailure,
        _ if message.has(&["trying to reach"]) && is_lost => Cause::Dropped,
        _ if message.has(&["trying to reach", "no endpoints", "no service port"]) => {
            connection(&message, Cause::NotListening)
        }
        404 if message.0.starts_with("services") || message.0.starts_with("endpoints") => {
            Cause::NotListening
        }
        403 if message.has(&["services/proxy"]) => Cause::ShutOut,
        401 | 429 | 500.. if !message.0.is_empty() => Cause::ShutOut,
        // The apiserver's flow control answers in plain text.
        429 if body.starts_with("Too many requests, please") => Cause::ShutOut,
        _ => backend(reply, needs_handler),
    }
}

/// Classifies a backend's own answer.
pub(super) fn backend(reply: &Reply, needs_handler: bool) -> Cause {
    let Reply::Http { code, body } = reply else {
        return Cause::Proved;
    };
    match code {
        429 | 502..=504 => Cause::BackendBusy,
        500 => Cause::BackendError,
        404 if needs_handler => not_found(body),
        _ => Cause::Proved,
    }
}

/// Some servers answer 404 to a GET where they would take a POST. The body is all there is to go by
/// where no review can be sent.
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

/// Whether the reply says that the apiserver has called the entry named `webhook`.
pub(crate) fn is_called(reply: &Reply, webhook: &str) -> bool {
    Message::of(reply).has(&[&format!("\"{webhook}\"")])
}

/// Classifies the reply to the request that makes the apiserver call the entry named `canary`.
pub(crate) fn admission(reply: &Reply, canary: &str, target: &Target) -> Cause {
    let message = Message::of(reply);
    // Where the release's own webhook guards our request, its failed call tells as much as the canary's.
    let own_call = format!(": Post \"https://{}:{}/", target.dns_name(), target.port);
    if !is_called(reply, canary) && !message.has(&[&own_call]) {
        return if message.has(&DENIAL) {
            Cause::Denied
        } else {
            Cause::CanaryNotCalled
        };
    }

    if message.has(&ANY_DISTRUST) {
        // Go checks the dates and the name before the chain.
        let is_good = message.has(&UNKNOWN_AUTHORITY) || target.any_certificate;
        return if is_good {
            Cause::Proved
        } else {
            certificate(&message)
        };
    }

    if message.has(&["with ClusterIP"]) {
        Cause::Headless
    } else if message.has(&FAILED_CONNECTION) && !message.has(&WANTS_CLIENT_CERTIFICATE) {
        connection(&message, Cause::NotRouted)
    } else {
        // The handshake got past the served certificate, so the system's roots trust that.
        Cause::PubliclyTrusted
    }
}

/// What the apiserver has made of the served certificate, with a twin's caBundle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TwinTrust {
    Verified,
    /// The caBundle holds no certificate.
    NoRoots,
    Refused(Cause),
}

/// Returns `None` where the apiserver has not come as far as the certificate.
pub(super) fn twin_trust(reply: &Reply, twin: &str) -> Option<TwinTrust> {
    let message = twin_message(reply, twin)?;
    if message.has(&NO_ROOTS) {
        return Some(TwinTrust::NoRoots);
    }
    if message.has(&ANY_DISTRUST) {
        return Some(TwinTrust::Refused(certificate(&message)));
    }

    // Go verifies the served certificate before it sends its own, which the server may then refuse.
    let is_refused_later = message.has(&["remote error: tls"]);
    let is_cut_short = message.has(&FAILED_CONNECTION) || message.has(&["with ClusterIP"]);
    (is_refused_later || !is_cut_short).then_some(TwinTrust::Verified)
}

/// How a review that was sent to a handler has fared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Review {
    /// Any answer will do, also a denial: the review is of a kind that the handler does not expect.
    Answered,
    NotFound,
    /// The backend demands a client certificate that the apiserver lacks.
    Refused,
    Failed,
}

/// Returns `None` where the twin's review has not reached the backend for a reason of the twin's own.
pub(crate) fn review_by_twin(reply: &Reply, twin: &str) -> Option<Review> {
    let message = twin_message(reply, twin)?;
    if message.has(&DENIAL) {
        Some(Review::Answered)
    } else if message.has(&ANY_DISTRUST) || message.has(&NO_ROOTS) {
        None
    } else if message.has(&WANTS_CLIENT_CERTIFICATE) || message.has(&HANDSHAKE_FAILURE) {
        Some(Review::Refused)
    } else if message.has(&["could not find the requested resource"]) {
        Some(Review::NotFound)
    } else if message.has(&FAILED_CONNECTION) || message.has(&SERVER_ERROR) {
        Some(Review::Failed)
    } else {
        Some(Review::Answered)
    }
}

/// The message about a twin that is known to be loaded. It is empty where the twin allowed the request.
fn twin_message(reply: &Reply, twin: &str) -> Option<Message> {
    if is_called(reply, twin) {
        return Some(Message::of(reply));
    }
    // A proxy request that admission allows goes on to the backend, which may answer anything.
    let is_allowed = reply.code().is_some() && reply.status_message().is_none();
    is_allowed.then(|| Message(String::new()))
}

fn certificate(message: &Message) -> Cause {
    if message.has(&UNKNOWN_AUTHORITY) {
        Cause::WrongCa
    } else if message.has(&["has expired"]) {
        Cause::Expired
    } else if message.has(&["is valid for", "not valid for any", "Common Name"]) {
        Cause::WrongName
    } else {
        Cause::BadCertificate
    }
}

/// Classifies a connection that failed. `otherwise` is the cause where it was refused or had no route.
fn connection(message: &Message, otherwise: Cause) -> Cause {
    const SIGNS: [(&[&str], Cause); 6] = [
        (&["proxyconnect tcp"], Cause::HttpProxy),
        (
            &["No agent available", "Address is not allowed"],
            Cause::NoWayToPods,
        ),
        (
            &[
                " timeout",
                "timed out",
                "deadline exceeded",
                "Timeout exceeded",
            ],
            Cause::Firewall,
        ),
        (&ANY_DISTRUST, Cause::BadCertificate),
        (&["HTTP response", "TLS handshake", " tls: "], Cause::NotTls),
        (&["no endpoints", "no service port"], Cause::NotListening),
    ];
    // Go gives only the status text of a proxy that refuses to connect.
    const PROXY_REFUSALS: [&str; 4] = [
        ": Forbidden",
        ": Service Unavailable",
        ": Bad Gateway",
        "Proxy Authentication Required",
    ];

    if PROXY_REFUSALS.iter().any(|text| message.0.ends_with(text)) {
        return Cause::HttpProxy;
    }
    let found = SIGNS.iter().find(|(patterns, _)| message.has(patterns));
    found.map_or(otherwise, |(_, cause)| *cause)
}
