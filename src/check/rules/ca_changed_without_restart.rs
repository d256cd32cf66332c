//! The inline caBundle has a new CA, and nothing rolls the pods.

use crate::check::certificates::{inline_bundles, signs};
use crate::check::release::Release;
use crate::check::serving::Serving;
use crate::check::workloads::{backends, pods_roll};
use crate::k8s::pki::Certificates;
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::Target;

const RULE: RuleId = RuleId::CaChangedWithoutRestart;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    let Some(previous) = &release.previous else {
        return Vec::new();
    };
    let old_targets = previous.targets_by_host();

    release
        .targets()
        .filter_map(|target| {
            let old = old_targets.get(&target.address.dns_name())?;
            in_target(target, old, previous)
        })
        .collect()
}

fn in_target<'m>(target: &Target<'m>, old: &Target, previous: &Release) -> Option<Finding<'m>> {
    if pods_roll(old, target) {
        return None;
    }

    let (_, old_bundle) = inline_bundles(old).next()?;
    let still_served = previous.certificates.of(old);
    let trusts_old_pods = |bundle: &Certificates| {
        let keeps_old_cas = old_bundle.0.iter().all(|ca| bundle.0.contains(ca));
        let mut chains = still_served.iter().filter_map(Serving::chain);
        keeps_old_cas || chains.any(|chain| signs(bundle, chain))
    };
    let (dial, _) = inline_bundles(target).find(|(_, bundle)| !trusts_old_pods(bundle))?;

    let (configuration, workload) = (dial.object, backends(target).next()?);
    let message = format!(
        "{configuration} has a new CA, and nothing rolls the pods of {workload}: admission fails \
         until they load the new certificate"
    );
    let place = dial.path_to(&["caBundle"]);
    let finding = Finding::new(RULE, Severity::Warning, configuration, place, message);
    Some(finding.see(workload, path!["spec", "template"], "unchanged"))
}
