//! Nothing brings the CA to a caBundle: the Certificate, its issuer or the annotation is not there.

use crate::check::Release;
use crate::check::serving::{Issuer, mounted_secrets};
use crate::k8s::manifest::{Object, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::{CaSource, INJECT_FROM_CERTIFICATE, Target};

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.per_target(|target| {
        [
            in_target(target, release),
            in_mounted_certificate(target, release),
        ]
        .concat()
    })
}

fn in_target<'m>(target: &Target<'m>, release: &Release<'m>) -> Vec<Finding<'m>> {
    let findings = target
        .dials
        .iter()
        .filter(|(dial, _)| !dial.skips_verification())
        .filter_map(|(dial, _)| {
            let reference = dial.object.annotation(INJECT_FROM_CERTIFICATE)?;
            let (severity, fault) = match reference.split_once('/') {
                None => (Severity::Error, "is not NAMESPACE/NAME"),
                Some((namespace, name))
                    if release
                        .manifest
                        .find("cert-manager.io", "Certificate", namespace, name)
                        .is_some() =>
                {
                    return None;
                }
                Some((namespace, name)) => {
                    let is_misplaced = !release
                        .manifest
                        .named("cert-manager.io", "Certificate", name)
                        .is_empty();
                    match (namespace == target.address.namespace || is_misplaced)
                        && dial.ca_bundle().is_none()
                    {
                        true => (Severity::Error, "is not in the stream"),
                        false => (
                            Severity::Warning,
                            "is not in the stream, but may come with another release",
                        ),
                    }
                }
            };
            let message = format!(
                "{} takes its CA from the Certificate {reference}, which {fault}",
                dial.object
            );
            Some(
                Finding::new(
                    RuleId::CaSourceMissing,
                    severity,
                    dial.object,
                    path!["metadata", "annotations", INJECT_FROM_CERTIFICATE],
                    message,
                )
                .because(&reference),
            )
        });
    findings.collect()
}

/// Looks at the Certificate for the Service's name whose Secret the pods mount.
fn in_mounted_certificate<'m>(target: &Target<'m>, release: &Release<'m>) -> Vec<Finding<'m>> {
    let (host, mounted) = (target.address.dns_name(), mounted_secrets(target));
    let mut all = release.certificates.of(target).into_iter();
    let served = all.find(|it| {
        it.issuer == Issuer::CertManager && it.covers(&host) && mounted.contains(&*it.secret)
    });
    let Some(certificate) = served.map(|it| it.object) else {
        return Vec::new();
    };
    let bare = target
        .dials
        .iter()
        .filter(|(_, source)| *source == CaSource::Unknown)
        .map(|(dial, _)| {
            let message = format!(
                "{} has no caBundle, and no annotation that injects the CA of {certificate}",
                dial.object
            );
            let annotation = format!(
                "{INJECT_FROM_CERTIFICATE}: {}/{}",
                target.address.namespace,
                certificate.name()
            );
            Finding::new(
                RuleId::CaSourceMissing,
                Severity::Warning,
                dial.object,
                path!["metadata", "name"],
                message,
            )
            .see(
                certificate,
                path!["metadata", "name"],
                "the pods serve this",
            )
            .remedy(format!(
                "Give it the annotation `{annotation}`, by a value of the chart or by a patch."
            ))
        });
    bare.chain(misplaced_issuer(
        certificate,
        &target.address.namespace,
        release,
    ))
    .collect()
}

fn misplaced_issuer<'m>(
    certificate: &'m Object<'m>,
    namespace: &str,
    release: &Release<'m>,
) -> Option<Finding<'m>> {
    const GROUP: &str = "cert-manager.io";
    let reference = &certificate.spec()["issuerRef"];
    let (kind, name) = (
        reference["kind"].nonempty().unwrap_or("Issuer"),
        reference["name"].text(),
    );
    let namesakes = ["Issuer", "ClusterIssuer"]
        .map(|kind| release.manifest.named(GROUP, kind, name))
        .concat();
    let is_it = |it: &&Object| {
        it.kind() == kind && (kind == "ClusterIssuer" || release.manifest.may_be_in(it, namespace))
    };
    let is_lost = reference["group"]
        .nonempty()
        .is_none_or(|group| group == GROUP)
        && !namesakes.iter().any(is_it);
    let namesake = namesakes.first().filter(|_| is_lost)?;
    let fault = if namesake.kind() == kind {
        "is in another namespace"
    } else {
        "is of the other kind"
    };
    let message = format!(
        "{certificate} names the {kind} {name}, which is not in the stream, while {namesake} {fault}"
    );
    let finding = Finding::new(
        RuleId::CaSourceMissing,
        Severity::Warning,
        certificate,
        path!["spec", "issuerRef"],
        message,
    );
    let remedy = "Make `issuerRef` name that issuer's kind, in its namespace, by a value of the chart or by a patch.";
    Some(
        finding
            .see(namesake, path!["kind"], fault)
            .remedy(remedy)
            .because(certificate),
    )
}
