//! What the tests beside the code share with `tests/offline`, which includes this file.

use base64::Engine;
use proptest::prelude::*;
use proptest::test_runner::{Config as Runs, RngSeed};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub(crate) const OPERATOR: &str = include_str!("../fixtures/operator.yaml");
pub(crate) const HOST: &str = "widget-webhook.widgets.svc";

pub(crate) fn base64(text: &str) -> String {
    base64::engine::general_purpose::STANDARD.encode(text)
}

pub(crate) type Authority = CertifiedIssuer<'static, KeyPair>;

pub(crate) fn ca_params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

pub(crate) fn authority(name: &str) -> Authority {
    CertifiedIssuer::self_signed(ca_params(name), KeyPair::generate().unwrap()).unwrap()
}

pub(crate) fn issue(
    authority: &Authority,
    host: &str,
    change: impl FnOnce(&mut CertificateParams),
) -> String {
    let mut params = CertificateParams::new([host.to_owned()]).unwrap();
    change(&mut params);
    params
        .signed_by(&KeyPair::generate().unwrap(), authority)
        .unwrap()
        .pem()
}

/// The seed is fixed, so a run is quick and repeatable.
pub(crate) fn runs(cases: u32) -> Runs {
    Runs {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Runs::default()
    }
}

pub(crate) fn hostile() -> impl Strategy<Value = String> {
    let pieces = [
        "no",
        "1e3",
        "~",
        "'",
        "\"",
        "\\",
        "\n",
        "\r",
        " ",
        "$(id)",
        "${x}",
        "$$",
        "`",
        ";",
        "#",
        ": ",
        "---",
        "{{",
        "%",
        "?",
        "/",
        "..",
        "\u{1b}[2J",
        "\u{2028}",
        "\u{85}",
        "é",
        "*",
        "\t",
        "-",
        "|",
    ];
    prop::collection::vec(prop::sample::select(pieces.to_vec()), 1..6)
        .prop_map(|pieces| pieces.concat())
}
