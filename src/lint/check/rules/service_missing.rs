//! A configuration dials a Service that is not in the stream.

use crate::k8s::manifest::Object;
use crate::lint::check::Release;
use crate::lint::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let dials = release.manifest.objects().filter(|object| object.is_installed()).flat_map(Object::dials);
    let findings = dials.filter_map(|dial| {
        let address = dial.address().filter(|address| !release.skip.iter().any(|skip| skip.covers(address)))?;
        if release.manifest.find("", "Service", &address.namespace, &address.service).is_some() {
            return None;
        }
        let message = format!(
            "{} dials the Service {}/{}, which is not in the stream",
            dial.object, address.namespace, address.service
        );
        let finding = Finding::new(
            RuleId::ServiceMissing,
            Severity::Warning,
            dial.object,
            dial.path_to(&["service", "name"]),
            message,
        );
        Some(match release.manifest.named("", "Service", &address.service).first() {
            Some(namesake) => finding.see(namesake, path!["metadata", "namespace"], "this one is in another namespace"),
            None => finding,
        })
    });
    findings.collect()
}
