//! A configuration dials a Service that is not in the stream.

use std::collections::HashMap;

use crate::check::Release;
use crate::check::conversions::Conversions;
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let conversions = Conversions::new(release);
    let misnamed: HashMap<_, _> = release
        .detection
        .misnamed
        .iter()
        .map(|it| (&it.address, it))
        .collect();
    let lost = release
        .dials()
        .filter(|(_, address)| release.service(address).is_none());
    let findings = lost
        .filter(|(dial, address)| conversions.misrouted(dial, address).is_none())
        .map(|(dial, address)| {
            let name = format!("{}/{}", address.namespace, address.service);
            let finding = |severity, message| {
                Finding::new(
                    RuleId::ServiceMissing,
                    severity,
                    dial.object,
                    dial.path_to(&["service", "name"]),
                    message,
                )
            };
            let finding = match misnamed.get(&address) {
                Some(it) => finding(Severity::Error, it.to_string()).see(
                    it.service,
                    path!["metadata", "name"],
                    "its Service",
                ),
                None => finding(
                    Severity::Warning,
                    format!(
                        "{} dials the Service {name}, which is not in the stream",
                        dial.object
                    ),
                ),
            };
            match release
                .manifest
                .named("", "Service", &address.service)
                .first()
            {
                Some(namesake) => finding.see(
                    namesake,
                    path!["metadata", "namespace"],
                    "this one is in another namespace",
                ),
                None => finding,
            }
            .because(name)
        });
    findings.collect()
}
