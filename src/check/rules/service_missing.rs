//! A configuration dials a Service that is not in the stream.

use std::collections::HashMap;

use crate::check::conversions::Conversions;
use crate::check::release::Release;
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

const RULE: RuleId = RuleId::ServiceMissing;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let conversions = Conversions::new(release);
    let misnamed = release.detection.misnamed.iter();
    let misnamed: HashMap<_, _> = misnamed.map(|slip| (&slip.address, slip)).collect();

    let mut findings = Vec::new();
    for (dial, address) in release.service_dials() {
        // A misrouted conversion has a rule of its own.
        if release.service(&address).is_some() || conversions.misrouted(&dial, &address).is_some() {
            continue;
        }

        let caller = dial.object;
        let name = format!("{}/{}", address.namespace, address.service);
        let place = dial.path_to(&["service", "name"]);
        let mut finding = if let Some(slip) = misnamed.get(&address) {
            let finding = Finding::new(RULE, Severity::Error, caller, place, slip.to_string());
            finding.see(slip.service, path!["metadata", "name"], "its Service")
        } else {
            let message = format!("{caller} dials the Service {name}, which is not in the stream");
            Finding::new(RULE, Severity::Warning, caller, place, message)
        };

        if let Some(namesake) = release.namesake(&address) {
            let place = path!["metadata", "namespace"];
            finding = finding.see(namesake, place, "this one is in another namespace");
        }
        findings.push(finding.because(name));
    }
    findings
}
