//! The reasons for which the apiserver refuses a serving certificate.

/// Why the apiserver would refuse a certificate.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Distrust {
    #[error("the certificate cannot be parsed")]
    Unreadable,
    #[error("the certificate {subject} expired on {date}")]
    Expired { subject: String, date: String },
    #[error("the certificate {subject} is not valid before {date}")]
    NotYetValid { subject: String, date: String },
    #[error("the certificate is valid for {}, not {wanted}", list_of(names))]
    WrongName { names: Vec<String>, wanted: String },
    #[error("the certificate is not for server authentication")]
    WrongUsage,
    /// Go refuses a certificate of the chain, even if the right CA is in the bundle.
    #[error("the certificate {subject} {flaw}")]
    Flawed { subject: String, flaw: Flaw },
    #[error("no CA in the caBundle signs the certificate, which {issuer} issued")]
    UnknownAuthority { issuer: String },
    /// This does not show that the certificate is bad, since Go may know the algorithm.
    #[error("the certificate is signed with an algorithm that cannot be checked here")]
    UnknownAlgorithm,
}

/// What makes Go refuse a certificate, whoever has signed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Flaw {
    #[error("is signed with SHA-1 or MD5")]
    WeakSignature,
    #[error("has a negative serial number")]
    NegativeSerial,
    #[error("has a critical extension that Go does not know")]
    UnknownCriticalExtension,
}

fn list_of(names: &[String]) -> String {
    if names.is_empty() {
        "no DNS name (the CN does not count)".to_owned()
    } else {
        names.join(", ")
    }
}
