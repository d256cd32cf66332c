//! A CRD converts through a Service that the release does not have.

use crate::check::conversions::{Conversions, Sign};
use crate::check::release::Release;
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

const RULE: RuleId = RuleId::ConversionMisrouted;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let conversions = Conversions::new(release);

    let mut findings = Vec::new();
    for (dial, address) in release.service_dials() {
        let Some(Sign { object, words }) = conversions.misrouted(&dial, &address) else {
            continue;
        };

        let definition = dial.object;
        let service = format!("{}/{}", address.namespace, address.service);
        let message = format!(
            "{definition} converts through the Service {service}, which is not in the stream, \
             while {object} {words}"
        );
        let place = dial.path_to(&["service"]);
        let finding = Finding::new(RULE, Severity::Error, definition, place, message)
            .see(object, path!["metadata", "name"], words)
            .because(service);
        findings.push(finding);
    }
    findings
}
