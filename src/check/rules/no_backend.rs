//! The Service selects no workload.

use crate::check::release::Release;
use crate::check::writers::Writers;
use crate::k8s::manifest::{Labels, Manifest, Object, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::json::selects;
use crate::syntax::yaml::path;
use crate::targets::{Origin, Target};

const RULE: RuleId = RuleId::NoBackend;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    // A kind that we do not know may run pods as well as a Deployment does.
    let other_pods: Vec<_> = release
        .manifest
        .objects()
        .filter(|object| object.pod().is_none())
        .map(|object| object.spec()["template"]["metadata"]["labels"].labels())
        .filter(|labels| !labels.is_empty())
        .collect();

    release.per_target(|target| in_target(target, &other_pods, release.manifest))
}

/// Whether a workload may give its own pod the labels that it lacks, as a leader often does.
fn may_label_itself(selector: &Labels, target: &Target, manifest: &Manifest) -> bool {
    let lacks_only_some = |workload: &Object| {
        let own = workload.pod_labels();
        let (present, absent): (Vec<_>, Vec<_>) =
            selector.iter().partition(|(key, _)| own.contains_key(*key));
        let agrees = present.iter().all(|(key, value)| own[*key] == **value);
        agrees && !present.is_empty() && !absent.is_empty()
    };

    let writers = Writers::new(manifest).of_pods();
    writers.iter().any(|writer| {
        manifest.may_be_in(writer.workload, &target.address.namespace)
            && lacks_only_some(writer.workload)
    })
}

fn in_target<'m>(
    target: &Target<'m>,
    other_pods: &[Labels],
    manifest: &Manifest,
) -> Option<Finding<'m>> {
    if !target.workloads.is_empty() {
        return None;
    }

    let service = target.service?;
    let selector = service.spec()["selector"].labels();
    if selector.is_empty() || other_pods.iter().any(|labels| selects(&selector, labels)) {
        return None;
    }

    let severity = match target.origin {
        Origin::Declared if !may_label_itself(&selector, target, manifest) => Severity::Error,
        _ => Severity::Warning,
    };
    let message = format!("{service} selects no workload in the stream");
    let place = path!["spec", "selector"];
    Some(Finding::new(RULE, severity, service, place, message))
}
