//! A fail-closed webhook intercepts the creation of its own pods.

use crate::check::interception::{blocking, rules_path, surest, verb};
use crate::check::release::Release;
use crate::check::workloads::backends;
use crate::k8s::admission::{Catalog, Match};
use crate::k8s::manifest::{Dial, Object};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

const RULE: RuleId = RuleId::SelfDeadlock;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.per_target(|target| {
        let namespace = &target.address.namespace;
        backends(target)
            .filter_map(|workload| in_pods(blocking(target), workload, namespace, &release.catalog))
            .collect::<Vec<_>>()
    })
}

/// Reports the one of `webhooks` that most surely intercepts the pods of `workload`, which serves them.
pub(in crate::check) fn in_pods<'d, 'm: 'd>(
    webhooks: impl Iterator<Item = &'d Dial<'m>>,
    workload: &'m Object<'m>,
    namespace: &str,
    catalog: &Catalog,
) -> Option<Finding<'m>> {
    let request = catalog.pod_creation(workload, Some(namespace))?;
    let (dial, answer) = surest(webhooks, &request)?;

    let severity = match answer {
        Match::Yes => Severity::Error,
        _ => Severity::Warning,
    };
    let verb = verb(answer);
    let message = format!(
        "the fail-closed {dial} {verb} the pods of {workload}, which serve it: with none running, \
         none can start"
    );
    let finding = Finding::new(RULE, severity, dial.object, rules_path(dial), message);
    Some(finding.see(workload, path!["metadata", "name"], "its own pods"))
}
