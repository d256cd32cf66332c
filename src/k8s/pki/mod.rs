//! Verifies a serving certificate as Go's `crypto/x509` does, which is what the apiserver runs.
//!
//! webpki would refuse certificates that Go accepts, such as a self-signed one with `CA:TRUE`.

mod chain;
mod signature;

use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

/// Why the apiserver would refuse a certificate.
/// An end that is nearer than this is worth a warning.
pub(crate) const EXPIRY_WARNING_SECONDS: i64 = 7 * 24 * 60 * 60;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Distrust {
    #[error("the certificate cannot be parsed")]
    Unreadable,
    #[error("the certificate {subject} expired on {date}")]
    Expired { subject: String, date: String },
    #[error("the certificate {subject} is not valid before {date}")]
    NotYetValid { subject: String, date: String },
    #[error("the certificate is valid for {}, not {wanted}", if names.is_empty() { "no DNS name (the CN does not count)".to_owned() } else { names.join(", ") })]
    WrongName { names: Vec<String>, wanted: String },
    #[error("the certificate is not for server authentication")]
    WrongUsage,
    #[error("no CA in the caBundle signs the certificate, which {issuer} issued")]
    UnknownAuthority { issuer: String },
    /// This is no verdict, since Go may know the algorithm.
    #[error("the certificate is signed with an algorithm that cannot be checked here")]
    UnknownAlgorithm,
}

/// Certificates in DER. In a served chain, the first is the server's own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Certificates(pub Vec<Vec<u8>>);

impl Certificates {
    /// Like Go, this passes over other kinds of block, and blocks that do not parse.
    pub(crate) fn from_pem(text: &[u8]) -> Self {
        let starts = memchr::memmem::find_iter(text, b"-----BEGIN CERTIFICATE-----");
        let blocks = starts
            .filter_map(|start| pem::parse(&text[start..]).ok())
            .map(pem::Pem::into_contents);
        Self(
            blocks
                .filter(|der| X509Certificate::from_der(der).is_ok())
                .collect(),
        )
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn parsed(&self) -> Vec<X509Certificate<'_>> {
        self.0
            .iter()
            .map_while(|der| Some(X509Certificate::from_der(der).ok()?.1))
            .collect()
    }

    /// The DNS names of the first certificate.
    pub(crate) fn dns_names(&self) -> Vec<String> {
        self.parsed().first().map(dns_names).unwrap_or_default()
    }

    /// When the first certificate expires, in Unix time.
    pub(crate) fn expiry(&self) -> Option<i64> {
        Some(self.parsed().first()?.validity().not_after.timestamp())
    }

    pub(crate) fn check_dates(&self, now: i64) -> Result<(), Distrust> {
        check_dates(self.parsed().first().ok_or(Distrust::Unreadable)?, now)
    }

    pub(crate) fn check_name(&self, host: &str) -> Result<(), Distrust> {
        check_names(self.dns_names(), host)
    }

    /// Whether a CA in `bundle` signs this chain. `now` is Unix time.
    pub(crate) fn check_authority(&self, bundle: &Self, now: i64) -> Result<(), Distrust> {
        let served = self.parsed();
        let (leaf, intermediates) = served.split_first().ok_or(Distrust::Unreadable)?;
        chain::verify(leaf, intermediates, &bundle.parsed(), now)
    }

    /// Why Go refuses this chain although its CA may be in `bundle`.
    pub(crate) fn flaw(&self, bundle: &Self) -> Option<String> {
        let (served, roots) = (self.parsed(), bundle.parsed());
        let signers = roots.iter().filter(|root| {
            served
                .iter()
                .any(|it| it.issuer().as_raw() == root.subject().as_raw())
        });
        let is_weak = |it: &&X509Certificate| {
            signature::is_weak(it) && !roots.iter().any(|root| root.as_raw() == it.as_raw())
        };
        let weak = served
            .iter()
            .find(is_weak)
            .map(|it| (it, "is signed with SHA-1 or MD5"));
        let (certificate, flaw) = weak.or_else(|| {
            served
                .iter()
                .chain(signers)
                .find_map(|it| Some((it, chain::flaw(it)?)))
        })?;
        Some(format!(
            "the certificate \"{}\" {flaw}",
            certificate.subject()
        ))
    }

    /// Makes all three checks, in Go's order.
    pub(crate) fn verify(&self, bundle: &Self, host: &str, now: i64) -> Result<(), Distrust> {
        self.check_dates(now)?;
        self.check_name(host)?;
        self.check_authority(bundle, now)
    }
}

pub(crate) fn check_names(names: Vec<String>, host: &str) -> Result<(), Distrust> {
    // A wildcard stands for exactly the first label.
    let covers = |name: &String| match (name.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, rest))) => domain.eq_ignore_ascii_case(rest),
        _ => name.eq_ignore_ascii_case(host),
    };
    if names.iter().any(covers) {
        Ok(())
    } else {
        Err(Distrust::WrongName {
            names,
            wanted: host.to_owned(),
        })
    }
}

fn dns_names(certificate: &X509Certificate) -> Vec<String> {
    let extension = certificate.subject_alternative_name().ok().flatten();
    let names = extension
        .iter()
        .flat_map(|extension| &extension.value.general_names);
    names
        .filter_map(|name| {
            if let GeneralName::DNSName(name) = name {
                Some((*name).to_owned())
            } else {
                None
            }
        })
        .collect()
}

fn check_dates(certificate: &X509Certificate, now: i64) -> Result<(), Distrust> {
    let validity = certificate.validity();
    let subject = format!("\"{}\"", certificate.subject());
    if now > validity.not_after.timestamp() {
        Err(Distrust::Expired {
            subject,
            date: validity.not_after.to_string(),
        })
    } else if now < validity.not_before.timestamp() {
        Err(Distrust::NotYetValid {
            subject,
            date: validity.not_before.to_string(),
        })
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests;
