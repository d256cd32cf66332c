//! All that a look at a stage can find, each with its level and its one remedy.
//!
//! Both probes use this table: the script gets its copy when a gate is written.

/// The levels are listed from the mildest to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    Proved,
    /// The check cannot be made, and waiting would not help.
    Unproved,
    /// It may be on its way, or be meant to stay so. It is awaited for half the limit.
    Slow,
    /// The apiserver does not let us look just now. That is awaited for the whole limit.
    Blind,
    /// A fault was seen.
    Fault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Cause {
    Proved,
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
    /// The backend demands a client certificate, and no twin can tell whether admission has one.
    WantsClientCertificate,
    /// A twin's call shows that admission has no client certificate that the backend takes.
    LacksClientCertificate,
    /// The handler fails both a GET and a review, or only some replicas answer.
    HandlerFails,
    NoCanary,
    CanaryNotCalled,
    NotRouted,
    Headless,
    WrongName,
    Expired,
    BadCertificate,
    NoConfiguration,
    NotRegistered,
    ConfigurationMissing,
    Unavailable,
    EmptyBundle,
    NoEndpoint,
    /// The pods cannot be reached, and the twin that would decide has not been given its CA yet.
    TwinBehind,
    PodsBlocked,
    WrongCa,
    ReplicaNotListening,
    UnknownAlgorithm,
    /// OpenSSL refuses a certificate that the apiserver may accept.
    BeyondCurl,
    NotDialled,
}

const CHECK_PODS: &str = "See whether the webhook's pods run and listen on the Service's targetPort: kubectl describe and logs.";
const CHECK_ACCESS: &str = "Check the prober's RBAC, and that it can reach the apiserver.";
const CHECK_PATH: &str = "Check the path in the configuration against the paths that this version of the webhook serves.";

impl Cause {
    /// Returns the level, the depth and the remedy.
    ///
    /// The depth says how far a look got on its stage's way. A fault ends only with a proof, or with a
    /// look that gets further: an answer shows that a port is open, and a lost connection shows nothing.
    fn row(self) -> (Level, u8, &'static str) {
        use Level::{Blind, Fault, Proved, Slow, Unproved};
        match self {
            Self::Proved | Self::PubliclyTrusted => (Proved, u8::MAX, ""),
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
            Self::BackendError => (Unproved, 5, "See the webhook's log."),
            Self::HandlerFails => (
                Fault,
                5,
                "See the webhook's log: it may lack something that it needs, or demand a client certificate.",
            ),
            Self::WantsClientCertificate => (
                Unproved,
                6,
                "Run webhook-gate wait, which has the apiserver try its own client certificate.",
            ),
            Self::LacksClientCertificate => (
                Fault,
                6,
                "Give the apiserver a client certificate in its AdmissionConfiguration, or have the webhook ask for none.",
            ),
            Self::CanaryNotCalled => (
                Blind,
                0,
                "Check that nothing removes or edits the gate's own ValidatingWebhookConfiguration.",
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
            Self::NoConfiguration => (
                Unproved,
                0,
                "Nothing, if it serves only the conversion of a CRD, or a later hook registers it.",
            ),
            Self::NotRegistered => (
                Slow,
                1,
                "See the operator's log. If its webhook is switched off, pass --skip.",
            ),
            Self::BeyondCurl => (Unproved, 5, "Pass --image."),
            Self::ConfigurationMissing => (Fault, 1, "See the operator's log."),
            Self::Unavailable => (Fault, 2, CHECK_PODS),
            Self::EmptyBundle => (
                Fault,
                2,
                "Check whatever injects it: cert-manager's cainjector, a hook, or the operator.",
            ),
            Self::NoEndpoint => (Slow, 3, CHECK_PODS),
            Self::TwinBehind => (
                Slow,
                3,
                "Check that the injector of the caBundle also serves the gate's own configuration.",
            ),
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

    pub(crate) fn level(self) -> Level {
        self.row().0
    }

    pub(crate) fn depth(self) -> u8 {
        self.row().1
    }

    pub(crate) fn remedy(self) -> &'static str {
        self.row().2
    }

    /// Whether this says that an operator has not registered a configuration yet.
    pub(crate) fn is_about_registering(self) -> bool {
        matches!(self, Self::NotRegistered | Self::ConfigurationMissing)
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
}
