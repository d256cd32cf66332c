//! Nothing brings the CA to a caBundle: the Certificate, its issuer or the annotation is not there.

use crate::check::release::Release;
use crate::check::serving::{CERT_MANAGER, Issuer};
use crate::check::workloads::mounted_secrets;
use crate::k8s::manifest::{Dial, Manifest, Object, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::{CaSource, INJECT_FROM_CERTIFICATE, Target};

const RULE: RuleId = RuleId::CaSourceMissing;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.per_target(|target| in_target(target, release))
}

fn in_target<'m>(target: &Target<'m>, release: &Release<'m>) -> Vec<Finding<'m>> {
    let namespace = &target.address.namespace;
    let mut findings = Vec::new();

    for (dial, _) in &target.dials {
        findings.extend(broken_reference(dial, namespace, release.manifest));
    }

    if let Some(certificate) = served_certificate(target, release) {
        for (dial, source) in &target.dials {
            if *source == CaSource::Unknown {
                findings.push(missing_annotation(dial.object, certificate, namespace));
            }
        }
        findings.extend(misplaced_issuer(certificate, namespace, release.manifest));
    }

    findings
}

/// Finds an injection annotation that names no Certificate of the stream.
fn broken_reference<'m>(
    dial: &Dial<'m>,
    service_namespace: &str,
    manifest: &Manifest,
) -> Option<Finding<'m>> {
    if dial.skips_verification() {
        return None;
    }
    let reference = dial.object.annotation(INJECT_FROM_CERTIFICATE)?;

    let (severity, fault) = match reference.split_once('/') {
        None => (Severity::Error, "is not NAMESPACE/NAME"),
        Some((namespace, name)) => {
            let namesakes = manifest.named(CERT_MANAGER, "Certificate", name);
            let is_there = |certificate: &&Object| manifest.may_be_in(certificate, namespace);
            if namesakes.iter().any(is_there) {
                return None;
            }

            let belongs_to_release = namespace == service_namespace || !namesakes.is_empty();
            if belongs_to_release && dial.ca_bundle().is_none() {
                (Severity::Error, "is not in the stream")
            } else {
                let fault = "is not in the stream, but may come with another release";
                (Severity::Warning, fault)
            }
        }
    };

    let configuration = dial.object;
    let message =
        format!("{configuration} takes its CA from the Certificate {reference}, which {fault}");
    let place = path!["metadata", "annotations", INJECT_FROM_CERTIFICATE];
    Some(Finding::new(RULE, severity, configuration, place, message).because(&reference))
}

/// The Certificate for the Service's name whose Secret the pods mount.
fn served_certificate<'m>(target: &Target<'m>, release: &Release<'m>) -> Option<&'m Object<'m>> {
    let host = target.address.dns_name();
    let mounted = mounted_secrets(target);

    let served = release
        .certificates
        .of(target)
        .into_iter()
        .find(|serving| {
            serving.issuer == Issuer::CertManager
                && serving.covers(&host)
                && mounted.contains(serving.secret.as_str())
        })?;
    Some(served.object)
}

fn missing_annotation<'m>(
    configuration: &'m Object<'m>,
    certificate: &'m Object<'m>,
    namespace: &str,
) -> Finding<'m> {
    let message = format!(
        "{configuration} has no caBundle, and no annotation that injects the CA of {certificate}"
    );
    let remedy = format!(
        "Give it the annotation `{INJECT_FROM_CERTIFICATE}: {namespace}/{}`, by a value of the \
         chart or by a patch.",
        certificate.name()
    );

    let name = path!["metadata", "name"];
    Finding::new(
        RULE,
        Severity::Warning,
        configuration,
        name.clone(),
        message,
    )
    .see(certificate, name, "the pods serve this")
    .remedy(remedy)
}

/// Finds a Certificate whose issuer is in the stream only with the other kind, or in another namespace.
fn misplaced_issuer<'m>(
    certificate: &'m Object<'m>,
    namespace: &str,
    manifest: &'m Manifest<'m>,
) -> Option<Finding<'m>> {
    let reference = &certificate.spec()["issuerRef"];
    let group = reference["group"].nonempty().unwrap_or(CERT_MANAGER);
    let kind = reference["kind"].nonempty().unwrap_or("Issuer");
    let name = reference["name"].text();

    let mut namesakes = manifest.named(CERT_MANAGER, "Issuer", name);
    namesakes.extend(manifest.named(CERT_MANAGER, "ClusterIssuer", name));
    let is_the_one_named = |issuer: &&Object| {
        issuer.kind() == kind && (kind == "ClusterIssuer" || manifest.may_be_in(issuer, namespace))
    };
    if group != CERT_MANAGER || namesakes.iter().any(is_the_one_named) {
        return None;
    }

    let namesake = namesakes.first()?;
    let fault = if namesake.kind() == kind {
        "is in another namespace"
    } else {
        "is of the other kind"
    };
    let message = format!(
        "{certificate} names the {kind} {name}, which is not in the stream, while {namesake} {fault}"
    );
    let remedy = "Make `issuerRef` name that issuer's kind, in its namespace, by a value of the \
                  chart or by a patch.";

    let place = path!["spec", "issuerRef"];
    let finding = Finding::new(RULE, Severity::Warning, certificate, place, message)
        .see(namesake, path!["kind"], fault)
        .remedy(remedy)
        .because(certificate);
    Some(finding)
}
