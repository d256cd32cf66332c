//! The Service selects no workload.

use crate::check::Release;
use crate::k8s::manifest::{Labels, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::json::selects;
use crate::syntax::yaml::path;
use crate::targets::{Origin, Target};

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    // A kind that we do not know may run pods as well as a Deployment does.
    let others = release.manifest.objects().filter(|it| it.pod().is_none());
    let pods = others.map(|it| it.spec()["template"]["metadata"]["labels"].labels());
    let pods: Vec<_> = pods.filter(|labels| !labels.is_empty()).collect();
    release.per_target(|target| in_target(target, &pods))
}

fn in_target<'m>(target: &Target<'m>, other_pods: &[Labels]) -> Option<Finding<'m>> {
    let service = target.service.filter(|_| target.workloads.is_empty())?;
    let selector = service.spec()["selector"].labels();
    if selector.is_empty() || other_pods.iter().any(|labels| selects(&selector, labels)) {
        return None;
    }
    let severity = if target.origin == Origin::Declared {
        Severity::Error
    } else {
        Severity::Warning
    };
    Some(Finding::new(
        RuleId::NoBackend,
        severity,
        service,
        path!["spec", "selector"],
        format!("{service} selects no workload in the stream"),
    ))
}
