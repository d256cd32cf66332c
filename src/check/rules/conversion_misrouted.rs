//! A CRD converts through a Service that the release does not have.

use crate::check::Release;
use crate::check::conversions::Conversions;
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let conversions = Conversions::new(release);
    let findings = release.dials().filter_map(|(dial, address)| {
        let (sign, words) = conversions.misrouted(&dial, &address)?;
        let name = format!("{}/{}", address.namespace, address.service);
        let message = format!(
            "{} converts through the Service {name}, which is not in the stream, while {sign} {words}",
            dial.object
        );
        let finding = Finding::new(
            RuleId::ConversionMisrouted,
            Severity::Error,
            dial.object,
            dial.path_to(&["service"]),
            message,
        );
        Some(finding.see(sign, path!["metadata", "name"], words).because(name))
    });
    findings.collect()
}
