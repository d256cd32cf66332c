//! The inline caBundle has a new CA, and nothing rolls the pods.

use crate::check::Release;
use crate::check::certificates::{inline_bundles, signs};
use crate::check::serving::Serving;
use crate::check::workloads::{backends, by_host, pods_roll};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let Some(previous) = &release.previous else {
        return Vec::new();
    };
    let olds = by_host(previous);
    let findings = release.detection.targets.iter().filter_map(|target| {
        let old = olds.get(&target.address.dns_name()).filter(|old| !pods_roll(old, target))?;
        let (_, old_bundle) = inline_bundles(old).next()?;
        let served = previous.certificates.of(old);
        let (dial, _) = inline_bundles(target).find(|(_, bundle)| {
            let keeps_old_ca = old_bundle.0.iter().all(|ca| bundle.0.contains(ca));
            !keeps_old_ca && !served.iter().filter_map(Serving::chain).any(|chain| signs(bundle, chain))
        })?;
        let workload = backends(target).next()?;
        let message = format!("{} has a new CA, and nothing rolls the pods of {workload}: admission fails until they load the new certificate", dial.object);
        let finding = Finding::new(RuleId::CaChangedWithoutRestart, Severity::Warning, dial.object, dial.path_to(&["caBundle"]), message);
        Some(finding.see(workload, path!["spec", "template"], "unchanged"))
    });
    findings.collect()
}
