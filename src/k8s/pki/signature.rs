//! Certificate signatures, in the algorithms that Go accepts.

use aws_lc_rs::signature::{self as aws, UnparsedPublicKey, VerificationAlgorithm};
use x509_parser::prelude::X509Certificate;

use super::distrust::Distrust;

const RSA_MD5: &str = "1.2.840.113549.1.1.4";
const RSA_SHA1: &str = "1.2.840.113549.1.1.5";
const RSA_PSS: &str = "1.2.840.113549.1.1.10";
const RSA_SHA256: &str = "1.2.840.113549.1.1.11";
const RSA_SHA384: &str = "1.2.840.113549.1.1.12";
const RSA_SHA512: &str = "1.2.840.113549.1.1.13";
const ECDSA_SHA1: &str = "1.2.840.10045.4.1";
const ECDSA_SHA256: &str = "1.2.840.10045.4.3.2";
const ECDSA_SHA384: &str = "1.2.840.10045.4.3.3";
const ECDSA_SHA512: &str = "1.2.840.10045.4.3.4";
const ED25519: &str = "1.3.101.112";

/// Whether the certificate is signed with MD5 or SHA-1, which Go refuses.
pub(super) fn is_weak(certificate: &X509Certificate) -> bool {
    [RSA_MD5, RSA_SHA1, ECDSA_SHA1].contains(&algorithm_of(certificate).as_str())
}

pub(super) fn is_signed_by(
    child: &X509Certificate,
    parent: &X509Certificate,
) -> Result<bool, Distrust> {
    if is_weak(child) {
        return Ok(false);
    }

    // The algorithm's id names neither the curve nor the hash of PSS. So each variant is tried,
    // and only the one that fits the key can succeed.
    let variants: &[&'static dyn VerificationAlgorithm] = match algorithm_of(child).as_str() {
        ECDSA_SHA256 => &[
            &aws::ECDSA_P256_SHA256_ASN1,
            &aws::ECDSA_P384_SHA256_ASN1,
            &aws::ECDSA_P521_SHA256_ASN1,
        ],
        ECDSA_SHA384 => &[
            &aws::ECDSA_P256_SHA384_ASN1,
            &aws::ECDSA_P384_SHA384_ASN1,
            &aws::ECDSA_P521_SHA384_ASN1,
        ],
        ECDSA_SHA512 => &[
            &aws::ECDSA_P256_SHA512_ASN1,
            &aws::ECDSA_P384_SHA512_ASN1,
            &aws::ECDSA_P521_SHA512_ASN1,
        ],
        RSA_SHA256 => &[&aws::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY],
        RSA_SHA384 => &[&aws::RSA_PKCS1_2048_8192_SHA384],
        RSA_SHA512 => &[&aws::RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY],
        RSA_PSS => &[
            &aws::RSA_PSS_2048_8192_SHA256,
            &aws::RSA_PSS_2048_8192_SHA384,
            &aws::RSA_PSS_2048_8192_SHA512,
        ],
        ED25519 => &[&aws::ED25519],
        _ => return Err(Distrust::UnknownAlgorithm),
    };

    let key = &parent.public_key().subject_public_key.data;
    let message = child.tbs_certificate.as_ref();
    let signature = &child.signature_value.data;
    Ok(variants.iter().any(|&variant| {
        UnparsedPublicKey::new(variant, key)
            .verify(message, signature)
            .is_ok()
    }))
}

fn algorithm_of(certificate: &X509Certificate) -> String {
    certificate.signature_algorithm.algorithm.to_id_string()
}
