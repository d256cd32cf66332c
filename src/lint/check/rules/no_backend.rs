//! The Service selects no workload.

use crate::k8s::manifest::{Object, View};
use crate::lint::check::Release;
use crate::lint::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::json::selects;
use crate::syntax::yaml::path;
use crate::targets::{Origin, Target};

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.per_target(|target| in_target(target, release))
}

fn in_target<'m>(target: &Target<'m>, release: &Release<'m>) -> Option<Finding<'m>> {
    let service = target.service.filter(|_| target.workloads.is_empty())?;
    let selector = service.spec()["selector"].labels();
    // An Argo Rollout, say, runs pods as well as a Deployment does.
    let is_backend = |object: &Object| {
        object.pod().is_none() && selects(&selector, &object.spec()["template"]["metadata"]["labels"].labels())
    };
    if selector.is_empty() || release.manifest.objects().any(is_backend) {
        return None;
    }
    let severity = if target.origin == Origin::Declared { Severity::Error } else { Severity::Warning };
    Some(Finding::new(
        RuleId::NoBackend,
        severity,
        service,
        path!["spec", "selector"],
        format!("{service} selects no workload in the stream"),
    ))
}
