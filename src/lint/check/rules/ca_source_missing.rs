//! The Certificate that a caBundle is injected from is not there.

use crate::lint::check::Release;
use crate::lint::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::{INJECT_FROM_CERTIFICATE, Target};

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.targets().flat_map(|target| in_target(target, release)).collect()
}

fn in_target<'m>(target: &Target<'m>, release: &Release<'m>) -> Vec<Finding<'m>> {
    let findings = target.dials.iter().filter(|(dial, _)| !dial.skips_verification()).filter_map(|(dial, _)| {
        let reference = dial.object.annotation(INJECT_FROM_CERTIFICATE)?;
        let (severity, fault) = match reference.split_once('/') {
            None => (Severity::Error, "is not NAMESPACE/NAME"),
            Some((namespace, name))
                if release.manifest.find("cert-manager.io", "Certificate", namespace, name).is_some() =>
            {
                return None;
            }
            Some((namespace, name)) => {
                let is_misplaced = !release.manifest.named("cert-manager.io", "Certificate", name).is_empty();
                match (namespace == target.address.namespace || is_misplaced) && dial.ca_bundle().is_none() {
                    true => (Severity::Error, "is not in the stream"),
                    false => (Severity::Warning, "is not in the stream, but may come with another release"),
                }
            }
        };
        let message = format!("{} takes its CA from the Certificate {reference}, which {fault}", dial.object);
        Some(Finding::new(
            RuleId::CaSourceMissing,
            severity,
            dial.object,
            path!["metadata", "annotations", INJECT_FROM_CERTIFICATE],
            message,
        ))
    });
    findings.collect()
}
