//! What Go demands of one certificate, apart from its signature.

use x509_parser::prelude::{GeneralName, GeneralSubtree, X509Certificate, X509Version};

use super::distrust::{Distrust, Flaw};

/// The extensions that Go reads. It refuses a certificate in which any other is critical.
const KNOWN_EXTENSIONS: [&str; 12] = [
    "2.5.29.14", // subjectKeyIdentifier
    "2.5.29.15", // keyUsage
    "2.5.29.17", // subjectAltName
    "2.5.29.19", // basicConstraints
    "2.5.29.30", // nameConstraints
    "2.5.29.31", // cRLDistributionPoints
    "2.5.29.32", // certificatePolicies
    "2.5.29.33", // policyMappings
    "2.5.29.35", // authorityKeyIdentifier
    "2.5.29.36", // policyConstraints
    "2.5.29.37", // extKeyUsage
    "2.5.29.54", // inhibitAnyPolicy
];

/// The subject in quotes, as messages show it.
pub(super) fn quoted_subject(certificate: &X509Certificate) -> String {
    format!("\"{}\"", certificate.subject())
}

pub(super) fn dns_names(certificate: &X509Certificate) -> Vec<String> {
    let Ok(Some(extension)) = certificate.subject_alternative_name() else {
        return Vec::new();
    };

    let names = extension.value.general_names.iter();
    names.filter_map(as_dns_name).map(str::to_owned).collect()
}

fn as_dns_name<'a>(name: &GeneralName<'a>) -> Option<&'a str> {
    match name {
        GeneralName::DNSName(name) => Some(name),
        _ => None,
    }
}

pub(super) fn check_dates(certificate: &X509Certificate, now: i64) -> Result<(), Distrust> {
    let validity = certificate.validity();

    if now > validity.not_after.timestamp() {
        return Err(Distrust::Expired {
            subject: quoted_subject(certificate),
            date: validity.not_after.to_string(),
        });
    }
    if now < validity.not_before.timestamp() {
        return Err(Distrust::NotYetValid {
            subject: quoted_subject(certificate),
            date: validity.not_before.to_string(),
        });
    }
    Ok(())
}

/// A flaw in the certificate's own fields, for which Go refuses it even as a trusted root.
pub(super) fn flaw(certificate: &X509Certificate) -> Option<Flaw> {
    const SIGN_BIT: u8 = 0x80;
    if let Some(first_byte) = certificate.raw_serial().first()
        && first_byte & SIGN_BIT != 0
    {
        return Some(Flaw::NegativeSerial);
    }

    for extension in certificate.extensions() {
        let oid = extension.oid.to_id_string();
        if extension.critical && !KNOWN_EXTENSIONS.contains(&oid.as_str()) {
            return Some(Flaw::UnknownCriticalExtension);
        }
    }
    None
}

/// Whether `ca` may sign a chain that has `intermediates` between it and the server's certificate.
pub(super) fn may_sign(ca: &X509Certificate, intermediates: u32) -> bool {
    let is_ca_for_chain = match ca.basic_constraints() {
        Ok(Some(constraints)) => {
            let limit = constraints.value.path_len_constraint;
            constraints.value.ca && limit.is_none_or(|limit| intermediates <= limit)
        }
        // Before version 3 a certificate had no way to say that it is a CA.
        _ => ca.version() != X509Version::V3,
    };
    let key_may_sign = match ca.key_usage() {
        Ok(Some(usage)) => usage.value.flags == 0 || usage.value.key_cert_sign(),
        _ => true,
    };

    is_ca_for_chain && key_may_sign
}

pub(super) fn allows_server_use(certificate: &X509Certificate) -> bool {
    match certificate.extended_key_usage() {
        Ok(Some(usage)) => usage.value.any || usage.value.server_auth,
        _ => true,
    }
}

/// Whether the name constraints of `ca` allow all of `names`. Go checks every DNS name of the
/// server's certificate, and not only the one that was dialled.
pub(super) fn permits_names(ca: &X509Certificate, names: &[String]) -> bool {
    let Ok(Some(constraints)) = ca.name_constraints() else {
        return true;
    };
    let permitted = domains(constraints.value.permitted_subtrees.as_deref());
    let excluded = domains(constraints.value.excluded_subtrees.as_deref());

    names.iter().all(|name| {
        let name = name.to_lowercase();
        let is_in_any = |domains: &[String]| domains.iter().any(|domain| is_within(&name, domain));
        (permitted.is_empty() || is_in_any(&permitted)) && !is_in_any(&excluded)
    })
}

fn domains(subtrees: Option<&[GeneralSubtree]>) -> Vec<String> {
    subtrees
        .unwrap_or_default()
        .iter()
        .filter_map(|subtree| as_dns_name(&subtree.base))
        .map(str::to_lowercase)
        .collect()
}

fn is_within(name: &str, domain: &str) -> bool {
    let suffix = format!(".{}", domain.trim_start_matches('.'));
    domain.is_empty() || name == domain || name.ends_with(&suffix)
}
