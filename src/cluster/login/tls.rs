//! TLS to the apiserver. It accepts two things that Go does and stock rustls does not: a client
//! certificate of X.509 version 1, and the server's own certificate in place of its CA.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use super::LoginError;
use super::kubeconfig::Cluster;
use crate::k8s::pki::Certificates;
use crate::syntax::json::decode_base64;

/// A client certificate and its key, as PEM.
#[derive(Clone, PartialEq)]
pub(super) struct Identity {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

/// A kubeconfig holds each certificate and key either in base64 or as a path.
pub(super) fn data_or_file(
    data: &Option<String>,
    file: &Option<PathBuf>,
) -> Result<Option<Vec<u8>>, LoginError> {
    match (data, file) {
        (Some(data), _) => Ok(Some(decode_base64(data))),
        (None, Some(file)) => Ok(Some(fs_err::read(file)?)),
        (None, None) => Ok(None),
    }
}

pub(super) fn verifier(cluster: &Cluster) -> Result<Arc<dyn ServerCertVerifier>, LoginError> {
    let authority = data_or_file(
        &cluster.certificate_authority_data,
        &cluster.certificate_authority,
    )?;

    let trust = match (authority, cluster.insecure_skip_tls_verify) {
        (None, false) => return system_verifier(),
        (None, true) => Trust::Anyone,
        (Some(pem), false) => Trust::bundle(&pem)?,
        (Some(_), true) => {
            return Err(LoginError::Invalid(
                "pairing of a certificate authority with insecure-skip-tls-verify",
            ));
        }
    };
    Ok(Arc::new(Verifier {
        trust,
        algorithms: default_provider().signature_verification_algorithms,
    }))
}

fn system_verifier() -> Result<Arc<dyn ServerCertVerifier>, LoginError> {
    let verifier = rustls_platform_verifier::Verifier::new(default_provider().into());
    Ok(Arc::new(verifier.map_err(LoginError::Tls)?))
}

/// Trusts no server. It serves where no TLS is spoken, and needs no roots on the system.
pub(super) fn no_verifier() -> Arc<dyn ServerCertVerifier> {
    Arc::new(Verifier {
        trust: Trust::Bundle {
            certificates: Certificates::default(),
            roots: RootCertStore::empty(),
        },
        algorithms: default_provider().signature_verification_algorithms,
    })
}

pub(super) fn config(
    verifier: Arc<dyn ServerCertVerifier>,
    identity: Option<&Identity>,
) -> Result<ClientConfig, LoginError> {
    let builder = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(LoginError::Tls)?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let Some(identity) = identity else {
        return Ok(builder.with_no_client_auth());
    };

    let chain = Certificates::from_pem(&identity.certificate);
    if chain.is_empty() {
        return Err(LoginError::Invalid("client certificate"));
    }
    let key = PrivateKeyDer::from_pem_slice(&identity.key)
        .ok()
        .and_then(|key| default_provider().key_provider.load_private_key(key).ok())
        .ok_or(LoginError::Invalid("client key"))?;

    // `with_client_auth_cert` would parse the certificate, and refuse one of version 1.
    let chain = chain.0.into_iter().map(CertificateDer::from).collect();
    let resolver = SingleCertAndKey::from(CertifiedKey::new(chain, key));
    Ok(builder.with_client_cert_resolver(Arc::new(resolver)))
}

#[derive(Debug)]
enum Trust {
    /// The user has turned verification off.
    Anyone,
    Bundle {
        certificates: Certificates,
        roots: RootCertStore,
    },
}

impl Trust {
    fn bundle(pem: &[u8]) -> Result<Self, LoginError> {
        let certificates = Certificates::from_pem(pem);
        if certificates.is_empty() {
            return Err(LoginError::Invalid("certificate authority"));
        }

        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.0.iter().cloned().map(CertificateDer::from));
        Ok(Self::Bundle {
            certificates,
            roots,
        })
    }
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        served: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Trust::Bundle {
            certificates,
            roots,
        } = &self.trust
        else {
            return Ok(ServerCertVerified::assertion());
        };

        let parsed = ParsedCertificate::try_from(served)?;
        let is_pinned = certificates.0.iter().any(|der| der[..] == served[..]);
        if is_pinned {
            Certificates(vec![served.to_vec()])
                .check_dates(now.as_secs().cast_signed())
                .map_err(|_| CertificateError::Expired)?;
        } else {
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
        }

        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pinned_certificate_counts_only_for_itself_and_its_own_name() {
        let issue = || rcgen::generate_simple_self_signed(["api.lab.test".to_owned()]).unwrap();
        let (pinned, other) = (issue().cert, issue().cert);
        let verifier = Verifier {
            trust: Trust::bundle(pinned.pem().as_bytes()).unwrap(),
            algorithms: default_provider().signature_verification_algorithms,
        };
        let accepts = |served: &rcgen::Certificate, name: &str| {
            let name = ServerName::try_from(name).unwrap();
            let verdict =
                verifier.verify_server_cert(served.der(), &[], &name, &[], UnixTime::now());
            verdict.is_ok()
        };

        assert!(accepts(&pinned, "api.lab.test"));
        assert!(!accepts(&pinned, "other.lab.test"));
        assert!(!accepts(&other, "api.lab.test"));
    }
}
