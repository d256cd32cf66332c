//! Verifies a serving certificate as Go's `crypto/x509` does, which is what the apiserver runs.
//!
//! webpki would refuse certificates that Go accepts, such as a self-signed one with `CA:TRUE`.

mod certificate;
mod chain;
mod distrust;
mod signature;

use x509_parser::prelude::{FromDer, X509Certificate};

pub(crate) use distrust::Distrust;

/// A certificate that expires sooner than this is worth a warning.
pub(crate) const EXPIRY_WARNING_SECONDS: i64 = 7 * 24 * 60 * 60;

/// Certificates in DER. In a served chain, the first is the server's own.
///
/// Every time that the methods take or return is in seconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Certificates(pub Vec<Vec<u8>>);

impl Certificates {
    /// Like Go, this skips other kinds of block, and blocks that do not parse.
    pub(crate) fn from_pem(text: &[u8]) -> Self {
        let certificates = memchr::memmem::find_iter(text, b"-----BEGIN CERTIFICATE-----")
            .filter_map(|start| pem::parse(&text[start..]).ok())
            .map(pem::Pem::into_contents)
            .filter(|der| parse(der).is_some());
        Self(certificates.collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The DNS names of the first certificate.
    pub(crate) fn dns_names(&self) -> Vec<String> {
        match self.first() {
            Some(first) => certificate::dns_names(&first),
            None => Vec::new(),
        }
    }

    /// When the first certificate expires.
    pub(crate) fn expiry(&self) -> Option<i64> {
        Some(self.first()?.validity().not_after.timestamp())
    }

    /// Checks the dates, the name and the authority, in the order in which Go does.
    pub(crate) fn verify(&self, bundle: &Self, host: &str, now: i64) -> Result<(), Distrust> {
        self.check_dates(now)?;
        check_names(self.dns_names(), host)?;
        self.check_authority(bundle, now)
    }

    /// Checks that the first certificate is valid at `now`.
    pub(crate) fn check_dates(&self, now: i64) -> Result<(), Distrust> {
        let first = self.first().ok_or(Distrust::Unreadable)?;
        certificate::check_dates(&first, now)
    }

    /// Checks that a CA in `bundle` signs this chain.
    pub(crate) fn check_authority(&self, bundle: &Self, now: i64) -> Result<(), Distrust> {
        chain::verify(&self.parsed(), &bundle.parsed(), now)
    }

    fn first(&self) -> Option<X509Certificate<'_>> {
        parse(self.0.first()?)
    }

    /// The certificates up to the first that does not parse.
    fn parsed(&self) -> Vec<X509Certificate<'_>> {
        self.0.iter().map_while(|der| parse(der)).collect()
    }
}

fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    let (_rest, certificate) = X509Certificate::from_der(der).ok()?;
    Some(certificate)
}

/// Checks that one of a certificate's DNS `names` is valid for `host`.
pub(crate) fn check_names(names: Vec<String>, host: &str) -> Result<(), Distrust> {
    if names.iter().any(|name| covers(name, host)) {
        return Ok(());
    }

    Err(Distrust::WrongName {
        names,
        wanted: host.to_owned(),
    })
}

fn covers(name: &str, host: &str) -> bool {
    // A wildcard stands for exactly one label, the first.
    if let Some(domain) = name.strip_prefix("*.")
        && let Some((_first_label, host_domain)) = host.split_once('.')
    {
        return domain.eq_ignore_ascii_case(host_domain);
    }

    name.eq_ignore_ascii_case(host)
}

#[cfg(test)]
mod tests;
