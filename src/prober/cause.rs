//! All that a look at a stage can find, each with its level and its one remedy.
//!
//! `templates/probe.sh` has the same table. Tests compare the two, and play the same replies to both.

use super::verdict::{Level, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Cause {
    Proved,
    /// The backend demands a client certificate. It listens, and no further GET can tell more.
    WantsClientCertificate,
    /// The canary's call passed with no caBundle, so the system's roots trust the certificate.
    PubliclyTrusted,
    Unseen,
    LeftOut,
    OutOfTime,
    NoWorkload,
    WorkloadMissing,
    Rolling,
    Paused,
    ShortOfReplicas,
    ShutOut,
    Denied,
    NotListening,
    Firewall,
    HttpProxy,
    NoWayToPods,
    NotTls,
    /// A handler may drop a GET, and so may a proxy with nothing behind it.
    Dropped,
    /// Over TLS 1.2, a server says this where it wants a client certificate, and also where no cipher fits.
    HandshakeFailure,
    BackendBusy,
    NoHandler,
    UnknownNotFound,
    PostOnly,
    BackendError,
    NoCanary,
    CanaryNotCalled,
    NotRouted,
    Headless,
    WrongName,
    Expired,
    BadCertificate,
    NoConfiguration,
    ConfigurationMissing,
    Unavailable,
    EmptyBundle,
    NoEndpoint,
    PodsBlocked,
    WrongCa,
    ReplicaNotListening,
    UnknownAlgorithm,
    NotDialled,
}

const CHECK_PODS: &str = "See whether the webhook's pods run and listen on the Service's targetPort: kubectl describe and logs.";
const CHECK_ACCESS: &str =
    "Check the prober's RBAC, and that it can reach the apiserver (in a pod: --network-policy).";
const CHECK_PATH: &str =
    "Check the path in the configuration. If the handler takes only POST, pass --accept-404.";

impl Cause {
    /// Returns the level, the depth and the remedy.
    ///
    /// The depth says how far a look got on its stage's way. A fault ends only with a proof, or with a
    /// look that gets further: an answer shows that a port is open, and a lost connection shows nothing.
    fn row(self) -> (Level, u8, &'static str) {
        use Level::{Blind, Fault, Proved, Slow, Unproved};
        match self {
            Self::Proved | Self::WantsClientCertificate | Self::PubliclyTrusted => {
                (Proved, u8::MAX, "")
            }
            Self::LeftOut => (Unproved, 0, "Drop --proxy-only."),
            Self::OutOfTime => (Fault, 0, "Check the apiserver's load, or raise --timeout."),
            Self::NoCanary => (
                Unproved,
                0,
                "Run without --read-only, with the right to create a ValidatingWebhookConfiguration.",
            ),
            Self::UnknownAlgorithm => (
                Unproved,
                5,
                "Issue the certificate with RSA, ECDSA or Ed25519.",
            ),
            Self::Unseen => (Blind, 0, CHECK_ACCESS),
            Self::NoWorkload => (Unproved, 0, "Nothing, if something else runs its pods."),
            Self::WorkloadMissing => (
                Fault,
                1,
                "Check that it is applied, and that nothing renames it after the gate is made.",
            ),
            Self::Rolling => (Fault, 1, CHECK_PODS),
            Self::Paused => (Unproved, 2, "Replace its pods."),
            Self::ShortOfReplicas => (Slow, 2, CHECK_PODS),
            Self::ShutOut => (Fault, 0, CHECK_ACCESS),
            Self::Denied => (Unproved, 1, "Exempt the prober from that policy."),
            Self::NotListening => (Fault, 2, CHECK_PODS),
            Self::Firewall => (
                Fault,
                2,
                "A firewall between the control plane and the pods usually causes this: open the webhook's container port.",
            ),
            Self::HttpProxy => (
                Fault,
                2,
                "The apiserver dials through an HTTP proxy: add .svc and the pod and Service networks to its NO_PROXY.",
            ),
            Self::NoWayToPods => (
                Fault,
                2,
                "The control plane has no way to this pod: check its tunnel's agents, or put the webhook on the host's network.",
            ),
            Self::NotTls => (
                Fault,
                2,
                "Point the Service at the webhook's TLS port, and offer a version and ciphers that Go accepts.",
            ),
            Self::Dropped | Self::HandshakeFailure => (Slow, 3, CHECK_PODS),
            Self::BackendBusy => (Slow, 3, CHECK_PODS),
            Self::NoHandler => (Fault, 4, CHECK_PATH),
            Self::UnknownNotFound => (Slow, 5, CHECK_PATH),
            Self::PostOnly => (Unproved, 5, CHECK_PATH),
            Self::BackendError => (
                Unproved,
                5,
                "See the webhook's log. If it answers 500 only to a GET, drop --strict.",
            ),
            Self::CanaryNotCalled => (
                Blind,
                0,
                "The canary needs Kubernetes 1.30. On older clusters pass --proxy-only.",
            ),
            Self::NotRouted => (
                Fault,
                2,
                "Check that each replica listens. If they do, the ClusterIP is not routed: check kube-proxy or the CNI.",
            ),
            Self::Headless => (
                Fault,
                2,
                "Give the Service a ClusterIP: this apiserver cannot dial a headless one.",
            ),
            Self::WrongName => (
                Fault,
                4,
                "Issue the certificate for the name that is dialled. After a rename, delete the old certificate's Secret.",
            ),
            Self::Expired => (
                Fault,
                4,
                "Renew the certificate, and restart the webhook if it does not reload it.",
            ),
            Self::BadCertificate => (
                Fault,
                4,
                "Issue a new certificate, and restart the webhook if it does not reload it.",
            ),
            Self::NoConfiguration => (Unproved, 0, "Name its configurations under knownOperators."),
            Self::ConfigurationMissing => (Fault, 1, "See the operator's log."),
            Self::Unavailable => (Fault, 2, CHECK_PODS),
            Self::EmptyBundle => (
                Fault,
                2,
                "Check whatever injects it: cert-manager's cainjector, a hook, or the operator.",
            ),
            Self::NoEndpoint => (Slow, 3, CHECK_PODS),
            Self::PodsBlocked => (
                Unproved,
                3,
                "Let the gate's pod reach the webhook's pods, or, for wait, allow a port-forward.",
            ),
            Self::WrongCa => (
                Fault,
                4,
                "Put the issuing CA in the caBundle, or restart a webhook that serves an old certificate.",
            ),
            Self::ReplicaNotListening => (Fault, 4, CHECK_PODS),
            Self::NotDialled => (Unproved, 5, "Check whether the operator rewrote it."),
        }
    }

    pub(crate) fn depth(self) -> u8 {
        self.row().1
    }

    /// Whether a connection to the webhook failed. One such fault shows in several stages.
    pub(crate) fn is_about_connecting(self) -> bool {
        use Cause::*;
        matches!(
            self,
            NotListening
                | Firewall
                | HttpProxy
                | NoWayToPods
                | NotTls
                | NotRouted
                | NoEndpoint
                | PodsBlocked
                | ReplicaNotListening
        )
    }

    /// The verdict of a look that found this, with words for what it saw.
    pub(crate) fn seen(self, text: impl Into<String>) -> Verdict {
        let (level, _, remedy) = self.row();
        Verdict {
            cause: self,
            level,
            text: text.into(),
            remedy: remedy.into(),
        }
    }
}
