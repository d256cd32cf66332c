//! Trust, by Go's rules. The cluster tests compare the same cases with the apiserver.

use rcgen::{
    BasicConstraints, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, GeneralSubtree, IsCa,
    KeyPair, NameConstraints,
};

use super::{Certificates, Distrust};
use crate::testing::*;

const NOW: i64 = 1_800_000_000;

fn verify(chain: &str, bundle: &str) -> Result<(), Distrust> {
    Certificates::from_pem(chain.as_bytes()).verify(
        &Certificates::from_pem(bundle.as_bytes()),
        HOST,
        NOW,
    )
}

fn changed_authority(change: impl FnOnce(&mut rcgen::CertificateParams)) -> Authority {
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

#[test]
fn a_self_signed_certificate_passes_with_or_without_ca_true() {
    for is_ca in [
        IsCa::Ca(BasicConstraints::Unconstrained),
        IsCa::ExplicitNoCa,
    ] {
        let own = changed_authority(|it| {
            (it.subject_alt_names, it.is_ca) = (
                vec![rcgen::SanType::DnsName(HOST.try_into().unwrap())],
                is_ca,
            )
        })
        .pem();
        assert_eq!(verify(&own, &own), Ok(()));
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
        assert_eq!(
            verify(&issue(&ca, name, |_| {}), &ca.pem()).is_ok(),
            covers,
            "{name}"
        );
    }
    let only_cn = issue(&ca, HOST, |it| {
        it.subject_alt_names.clear();
        it.distinguished_name.push(DnType::CommonName, HOST);
    });
    assert!(matches!(
        verify(&only_cn, &ca.pem()),
        Err(Distrust::WrongName { .. })
    ));
}

#[test]
fn chains_and_bundles() {
    let below = |root: &Authority| {
        CertifiedIssuer::signed_by(ca_params("middle"), KeyPair::generate().unwrap(), root).unwrap()
    };
    let root = authority("root");
    let middle = below(&root);
    let leaf = issue(&middle, HOST, |_| {});
    let bundle = format!(
        "{}junk\n-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----\n{}",
        authority("old").pem(),
        root.pem()
    );
    assert_eq!(verify(&(leaf.clone() + &middle.pem()), &bundle), Ok(()));
    assert_eq!(verify(&leaf, &middle.pem()), Ok(()));
    assert!(is_unknown(verify(&leaf, &bundle)));
    let no_intermediates =
        changed_authority(|it| it.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)));
    let middle = below(&no_intermediates);
    assert!(is_unknown(verify(
        &(issue(&middle, HOST, |_| {}) + &middle.pem()),
        &no_intermediates.pem()
    )));
}

#[test]
fn a_signer_must_be_a_valid_ca_for_the_name() {
    let under = |ca: Authority| verify(&issue(&ca, HOST, |_| {}), &ca.pem());
    let only = |domain: &str| {
        Some(NameConstraints {
            permitted_subtrees: vec![GeneralSubtree::DnsName(domain.to_owned())],
            excluded_subtrees: vec![],
        })
    };
    assert!(is_unknown(under(changed_authority(
        |it| it.is_ca = IsCa::NoCa
    ))));
    assert!(is_unknown(under(changed_authority(|it| it
        .name_constraints =
        only("example")))));
    assert_eq!(
        under(changed_authority(|it| it.name_constraints = only("svc"))),
        Ok(())
    );
    assert!(matches!(
        under(changed_authority(
            |it| it.not_after = rcgen::date_time_ymd(2020, 1, 1)
        )),
        Err(Distrust::Expired { .. })
    ));
    let ca = authority("ca");
    assert_eq!(
        verify(
            &issue(&ca, HOST, |it| it.extended_key_usages =
                vec![ExtendedKeyUsagePurpose::ClientAuth]),
            &ca.pem()
        ),
        Err(Distrust::WrongUsage)
    );
}
