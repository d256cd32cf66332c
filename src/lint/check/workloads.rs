//! What the rules about a target's pods, and about two versions of them, share.

use std::collections::HashMap;

use crate::k8s::manifest::Object;
use crate::lint::check::Release;
use crate::syntax::yaml::path;
use crate::targets::Target;

pub(super) fn containers_path(workload: &Object) -> Vec<crate::syntax::yaml::Step<'static>> {
    if workload.kind() == "Pod" { path!["spec", "containers"] } else { path!["spec", "template", "spec", "containers"] }
}

pub(super) fn by_host<'r, 'm>(release: &'r Release<'m>) -> HashMap<String, &'r Target<'m>> {
    release.detection.targets.iter().map(|target| (target.address.dns_name(), target)).collect()
}

pub(super) fn pods_roll(old: &Target, new: &Target) -> bool {
    let is_unchanged =
        |workload: &&Object| old.workloads.iter().any(|it| it.name() == workload.name() && it.pod() == workload.pod());
    !new.workloads.iter().any(is_unchanged)
}
