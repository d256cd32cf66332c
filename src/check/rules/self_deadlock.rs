//! A fail-closed webhook intercepts the creation of its own pods.

use crate::check::Release;
use crate::check::interception::{blocking, rules_path, surest, verb};
use crate::check::workloads::backends;
use crate::k8s::admission::Match;
use crate::k8s::manifest::Object;
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::Target;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.per_target(|target| in_target(target, release))
}

fn in_target<'m>(target: &Target<'m>, release: &Release<'m>) -> Vec<Finding<'m>> {
    let finding = |workload: &'m Object<'m>| {
        let (dial, answer) = surest(
            blocking(target),
            &release
                .catalog
                .pod_creation(workload, Some(&target.address.namespace))?,
        )?;
        let severity = if answer == Match::Yes {
            Severity::Error
        } else {
            Severity::Warning
        };
        let message = format!(
            "the fail-closed {dial} {} the pods of {workload}, which serve it: with none running, none can start",
            verb(answer)
        );
        Some(
            Finding::new(
                RuleId::SelfDeadlock,
                severity,
                dial.object,
                rules_path(dial),
                message,
            )
            .see(workload, path!["metadata", "name"], "its own pods"),
        )
    };
    backends(target).filter_map(finding).collect()
}
