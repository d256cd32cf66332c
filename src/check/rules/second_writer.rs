//! The chart renders a field that something else also writes.

use std::collections::HashSet;

use crate::check::Release;
use crate::check::serving::mounted_secrets;
use crate::check::workloads::flag;
use crate::contract::spec::ConfigurationKind;
use crate::k8s::manifest::{Address, Dial, Object, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::{CaSource, Target};

const EFFECT: &str =
    "Once that is done, a Helm 4 upgrade fails on the conflict, and other hosts undo it";

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let containers = release
        .manifest
        .objects()
        .filter(|it| matches!(it.kind(), "Job" | "Pod"))
        .flat_map(Object::containers);
    let patched: HashSet<_> = containers
        .filter_map(|container| flag(container, "--webhook-name"))
        .collect();
    let bundles = release
        .dials()
        .filter_map(|(dial, address)| in_bundle(&dial, &address, &patched, release));
    bundles
        .chain(release.per_target(|target| in_secrets(target, release)))
        .collect()
}

/// `patched` holds the configurations that certgen writes to.
fn in_bundle<'m>(
    dial: &Dial<'m>,
    address: &Address,
    patched: &HashSet<&str>,
    release: &Release,
) -> Option<Finding<'m>> {
    let bundle = dial
        .client
        .get("caBundle")
        .filter(|_| !dial.object.is_any_hook() && !dial.skips_verification())?;
    let is_injected = matches!(
        release.detection.evidence.source_of(dial),
        CaSource::CertManager | CaSource::Openshift
    ) || dial.kind.is_admission() && patched.contains(dial.object.name());
    let (severity, cause, fault) = match dial.ca_bundle() {
        Some(_) if is_injected => (
            Severity::Warning,
            "injected",
            format!("a CA that an injector replaces. {EFFECT}"),
        ),
        Some(_) => return None,
        None if dial.kind == ConfigurationKind::CustomResourceDefinition
            && !bundle.text().is_empty() =>
        {
            (
                Severity::Error,
                "invalid",
                "no certificate, so the CRD is not Established until something replaces it"
                    .to_owned(),
            )
        }
        None => (
            Severity::Warning,
            "placeholder",
            format!("a placeholder that something else has to fill. {EFFECT}"),
        ),
    };
    let message = format!("the caBundle of {} is {fault}", dial.object);
    let finding = Finding::new(
        RuleId::SecondWriter,
        severity,
        dial.object,
        dial.path_to(&["caBundle"]),
        message,
    );
    Some(finding.because(format!("{address} {cause}")))
}

fn in_secrets<'m>(target: &Target<'m>, release: &Release<'m>) -> Vec<Finding<'m>> {
    let secrets = mounted_secrets(target).into_iter();
    let secrets = secrets.filter_map(|name| {
        release
            .manifest
            .find("", "Secret", &target.address.namespace, name)
    });
    let findings = secrets
        .filter(|secret| !secret.is_any_hook())
        .filter_map(|secret| {
            let data = secret.data();
            let key = ["tls.crt", "tls.key"]
                .into_iter()
                .find(|key| data.get(*key).is_some_and(String::is_empty))?;
            let message =
                format!("{secret} has an empty {key}, which something else has to fill. {EFFECT}");
            Some(
                Finding::new(
                    RuleId::SecondWriter,
                    Severity::Warning,
                    secret,
                    path!["metadata", "name"],
                    message,
                )
                .because(format!("{}/{secret}", target.address.namespace)),
            )
        });
    findings.collect()
}
