//! The chart renders a field that something else also writes.

use std::collections::HashSet;

use crate::check::release::Release;
use crate::check::workloads::{flag, mounted_secrets};
use crate::contract::spec::ConfigurationKind;
use crate::k8s::manifest::{Address, Dial, Manifest, Object, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::{CaSource, Target};

const RULE: RuleId = RuleId::SecondWriter;

const EFFECT: &str =
    "Once that is done, a Helm 4 upgrade fails on the conflict, and other hosts undo it";

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let patched = patched_by_certgen(release.manifest);

    let mut findings = Vec::new();
    for (dial, address) in release.service_dials() {
        let source = release.detection.evidence.source_of(&dial);
        let is_injected = matches!(source, CaSource::CertManager | CaSource::Openshift)
            || (dial.kind.is_admission() && patched.contains(dial.object.name()));
        findings.extend(in_bundle(&dial, &address, is_injected));
    }

    findings.extend(release.per_target(|target| in_secrets(target, release.manifest)));
    findings
}

/// The names of the configurations whose caBundle certgen writes.
fn patched_by_certgen<'m>(manifest: &'m Manifest<'m>) -> HashSet<&'m str> {
    manifest
        .objects()
        .filter(|object| matches!(object.kind(), "Job" | "Pod"))
        .flat_map(Object::containers)
        .filter_map(|container| flag(container, "--webhook-name"))
        .collect()
}

fn in_bundle<'m>(dial: &Dial<'m>, address: &Address, is_injected: bool) -> Option<Finding<'m>> {
    if dial.object.is_any_hook() || dial.skips_verification() {
        return None;
    }
    let written = dial.client.get("caBundle")?;
    let has_certificate = dial.ca_bundle().is_some();
    if has_certificate && !is_injected {
        return None;
    }

    let is_definition = dial.kind == ConfigurationKind::CustomResourceDefinition;
    let (severity, cause, fault) = if has_certificate {
        let fault = format!("a CA that an injector replaces. {EFFECT}");
        (Severity::Warning, "injected", fault)
    } else if is_definition && !written.text().is_empty() {
        let fault = "no certificate, so the CRD is not Established until something replaces it";
        (Severity::Error, "invalid", fault.to_owned())
    } else {
        let fault = format!("a placeholder that something else has to fill. {EFFECT}");
        (Severity::Warning, "placeholder", fault)
    };

    let message = format!("the caBundle of {} is {fault}", dial.object);
    let place = dial.path_to(&["caBundle"]);
    let finding = Finding::new(RULE, severity, dial.object, place, message);
    Some(finding.because(format!("{address} {cause}")))
}

fn in_secrets<'m>(target: &Target<'m>, manifest: &'m Manifest<'m>) -> Vec<Finding<'m>> {
    let namespace = &target.address.namespace;

    let mut findings = Vec::new();
    for name in mounted_secrets(target) {
        if let Some(secret) = manifest.find("", "Secret", namespace, name)
            && !secret.is_any_hook()
            && let Some(key) = empty_key(secret)
        {
            let message =
                format!("{secret} has an empty {key}, which something else has to fill. {EFFECT}");
            let place = path!["metadata", "name"];
            let finding = Finding::new(RULE, Severity::Warning, secret, place, message);
            findings.push(finding.because(format!("{namespace}/{secret}")));
        }
    }
    findings
}

fn empty_key(secret: &Object) -> Option<&'static str> {
    let data = secret.data();
    ["tls.crt", "tls.key"]
        .into_iter()
        .find(|key| data.get(*key).is_some_and(String::is_empty))
}
