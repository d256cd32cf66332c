//! Trust, by Go's rules. The cluster tests compare the same cases with the apiserver.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, NameConstraints, SanType,
};

use super::Certificates;
use super::distrust::{Distrust, Flaw};
use crate::testing::*;

const NOW: i64 = 1_800_000_000;

fn verify(chain: &str, bundle: &str) -> Result<(), Distrust> {
    Certificates::from_pem(chain.as_bytes()).verify(
        &Certificates::from_pem(bundle.as_bytes()),
        HOST,
        NOW,
    )
}

fn changed_authority(change: impl FnOnce(&mut CertificateParams)) -> Authority {
    let mut params = ca_params("ca");
    change(&mut params);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn is_unknown(outcome: Result<(), Distrust>) -> bool {
    matches!(outcome, Err(Distrust::UnknownAuthority { .. }))
}

#[test]
fn every_key_type_passes() {
    for algorithm in [
        &rcgen::PKCS_ECDSA_P256_SHA256,
        &rcgen::PKCS_ECDSA_P384_SHA384,
        &rcgen::PKCS_ECDSA_P521_SHA512,
        &rcgen::PKCS_ECDSA_P521_SHA256,
        &rcgen::PKCS_RSA_SHA256,
        &rcgen::PKCS_ED25519,
    ] {
        let ca = CertifiedIssuer::self_signed(
            ca_params("ca"),
            KeyPair::generate_for(algorithm).unwrap(),
        )
        .unwrap();
        let leaf = issue(&ca, HOST, |_| {});
        assert_eq!(verify(&leaf, &ca.pem()), Ok(()));
        assert!(
            is_unknown(verify(&leaf, &authority("ca").pem())),
            "a namesake of the CA"
        );
    }
}

/// Verifies a plain serving certificate under a CA that `change` has made unusual.
fn verify_under(change: impl FnOnce(&mut CertificateParams)) -> Result<(), Distrust> {
    let ca = changed_authority(change);
    verify(&issue(&ca, HOST, |_| {}), &ca.pem())
}

fn intermediate_below(root: &Authority) -> Authority {
    CertifiedIssuer::signed_by(ca_params("middle"), KeyPair::generate().unwrap(), root).unwrap()
}

#[test]
fn a_self_signed_certificate_passes_with_or_without_ca_true() {
    for is_ca in [
        IsCa::Ca(BasicConstraints::Unconstrained),
        IsCa::ExplicitNoCa,
    ] {
        let own = changed_authority(|params| {
            params.subject_alt_names = vec![SanType::DnsName(HOST.try_into().unwrap())];
            params.is_ca = is_ca;
        });
        assert_eq!(verify(&own.pem(), &own.pem()), Ok(()));
    }
}

#[test]
fn names_match_as_in_go() {
    let ca = authority("ca");
    for (name, covers) in [
        ("*.widgets.svc", true),
        ("WIDGET-webhook.widgets.svc", true),
        ("*.svc", false),
        ("widget-*.widgets.svc", false),
        ("*.*.svc", false),
        ("widget-webhook.widgets.svc.cluster.local", false),
    ] {
        let outcome = verify(&issue(&ca, name, |_| {}), &ca.pem());
        assert_eq!(outcome.is_ok(), covers, "{name}");
    }
}

#[test]
fn the_common_name_does_not_count() {
    let ca = authority("ca");
    let leaf = issue(&ca, HOST, |params| {
        params.subject_alt_names.clear();
        params.distinguished_name.push(DnType::CommonName, HOST);
    });

    let outcome = verify(&leaf, &ca.pem());
    assert!(matches!(outcome, Err(Distrust::WrongName { .. })));
}

#[test]
fn an_intermediate_must_be_served_or_trusted() {
    let root = authority("root");
    let middle = intermediate_below(&root);
    let leaf = issue(&middle, HOST, |_| {});
    let junk = "junk\n-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----\n";
    let bundle = authority("old").pem() + junk + &root.pem();

    assert_eq!(verify(&(leaf.clone() + &middle.pem()), &bundle), Ok(()));
    assert_eq!(verify(&leaf, &middle.pem()), Ok(()));
    assert!(is_unknown(verify(&leaf, &bundle)));
}

#[test]
fn a_root_may_forbid_intermediates() {
    let root =
        changed_authority(|params| params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)));
    let middle = intermediate_below(&root);
    let chain = issue(&middle, HOST, |_| {}) + &middle.pem();

    assert!(is_unknown(verify(&chain, &root.pem())));
}

#[test]
fn a_signer_must_be_a_ca_that_has_not_expired() {
    assert!(is_unknown(verify_under(|params| params.is_ca = IsCa::NoCa)));

    let expired = verify_under(|params| params.not_after = rcgen::date_time_ymd(2020, 1, 1));
    assert!(matches!(expired, Err(Distrust::Expired { .. })));
}

#[test]
fn a_signer_may_be_limited_to_a_domain() {
    let limited_to = |domain: &str| {
        verify_under(|params| {
            params.name_constraints = Some(NameConstraints {
                permitted_subtrees: vec![GeneralSubtree::DnsName(domain.to_owned())],
                excluded_subtrees: vec![],
            });
        })
    };

    assert_eq!(limited_to("svc"), Ok(()));
    assert!(is_unknown(limited_to("example")));
}

#[test]
fn a_client_certificate_is_refused() {
    let ca = authority("ca");
    let leaf = issue(&ca, HOST, |params| {
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    });

    assert_eq!(verify(&leaf, &ca.pem()), Err(Distrust::WrongUsage));
}

#[test]
fn a_flaw_is_blamed_on_the_certificate_that_has_it() {
    let add_unknown_extension = |params: &mut CertificateParams| {
        let mut extension = CustomExtension::from_oid_content(&[1, 2, 3, 4], vec![5, 0]);
        extension.set_criticality(true);
        params.custom_extensions.push(extension);
    };
    let flawed = |subject: &str| Distrust::Flawed {
        subject: format!("\"CN={subject}\""),
        flaw: Flaw::UnknownCriticalExtension,
    };

    assert_eq!(verify_under(add_unknown_extension), Err(flawed("ca")));

    let ca = authority("ca");
    let leaf = issue(&ca, HOST, |params| {
        params.distinguished_name.push(DnType::CommonName, "leaf");
        add_unknown_extension(params);
    });
    assert_eq!(verify(&leaf, &ca.pem()), Err(flawed("leaf")));
}
