//! Certificate signatures, in the algorithms that Go accepts.

use aws_lc_rs::signature::{self as aws, UnparsedPublicKey, VerificationAlgorithm};
use x509_parser::prelude::X509Certificate;

use super::Distrust;

/// Go refuses a signature with MD5 or SHA-1.
pub(super) fn is_weak(certificate: &X509Certificate) -> bool {
    let algorithm = certificate.signature_algorithm.algorithm.to_id_string();
    [
        "1.2.840.113549.1.1.4",
        "1.2.840.113549.1.1.5",
        "1.2.840.10045.4.1",
    ]
    .contains(&&*algorithm)
}

pub(super) fn is_signed_by(
    child: &X509Certificate,
    parent: &X509Certificate,
) -> Result<bool, Distrust> {
    // Each family is tried whole: only the member that fits the key can verify.
    let family: &[&'static dyn VerificationAlgorithm] =
        match &*child.signature_algorithm.algorithm.to_id_string() {
            "1.2.840.10045.4.3.2" => &[
                &aws::ECDSA_P256_SHA256_ASN1,
                &aws::ECDSA_P384_SHA256_ASN1,
                &aws::ECDSA_P521_SHA256_ASN1,
            ],
            "1.2.840.10045.4.3.3" => &[
                &aws::ECDSA_P256_SHA384_ASN1,
                &aws::ECDSA_P384_SHA384_ASN1,
                &aws::ECDSA_P521_SHA384_ASN1,
            ],
            "1.2.840.10045.4.3.4" => &[
                &aws::ECDSA_P256_SHA512_ASN1,
                &aws::ECDSA_P384_SHA512_ASN1,
                &aws::ECDSA_P521_SHA512_ASN1,
            ],
            "1.2.840.113549.1.1.11" => &[&aws::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY],
            "1.2.840.113549.1.1.12" => &[&aws::RSA_PKCS1_2048_8192_SHA384],
            "1.2.840.113549.1.1.13" => &[&aws::RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY],
            "1.2.840.113549.1.1.10" => &[
                &aws::RSA_PSS_2048_8192_SHA256,
                &aws::RSA_PSS_2048_8192_SHA384,
                &aws::RSA_PSS_2048_8192_SHA512,
            ],
            "1.3.101.112" => &[&aws::ED25519],
            _ if is_weak(child) => &[],
            _ => return Err(Distrust::UnknownAlgorithm),
        };
    let key = &parent.public_key().subject_public_key.data;
    let (message, signature) = (child.tbs_certificate.as_ref(), &child.signature_value.data);
    Ok(family.iter().any(|&algorithm| {
        UnparsedPublicKey::new(algorithm, key)
            .verify(message, signature)
            .is_ok()
    }))
}
