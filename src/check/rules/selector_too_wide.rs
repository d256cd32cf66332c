//! The Service also selects pods that do not serve this webhook.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use crate::check::release::Release;
use crate::check::workloads::{backends, declares, served_port};
use crate::k8s::manifest::{Object, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::{Target, image_name};

const RULE: RuleId = RuleId::SelectorTooWide;

/// Comparing sets of images costs the square of their number.
const MAX_IMAGE_SETS: usize = 100;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.per_target(in_target)
}

fn in_target<'m>(target: &Target<'m>) -> Option<Finding<'m>> {
    let service = target.service?;
    let declares_port = |workload: &&Object| {
        served_port(target, workload).is_some_and(|port| declares(workload, port))
    };
    let (listeners, others): (Vec<_>, Vec<_>) = backends(target).partition(declares_port);

    let (severity, server, stranger, fault) = if let Some(&other) = others.first() {
        let fault = "does not declare that port, so some calls are refused";
        (Severity::Error, *listeners.first()?, other, fault)
    } else {
        let (server, other) = two_programs(&listeners)?;
        let fault = "runs another program on that port, so some calls may reach the wrong one";
        (Severity::Warning, server, other, fault)
    };

    let port = served_port(target, server)?;
    let message = format!(
        "{service} leads to port {port} of {server}, but also selects {stranger}, which {fault}"
    );
    let labels = path!["spec", "template", "metadata", "labels"];
    let finding = Finding::new(RULE, severity, service, path!["spec", "selector"], message);
    Some(finding.see(stranger, labels, "selected too"))
}

/// Two of `workloads` that share no image.
fn two_programs<'m>(workloads: &[&'m Object<'m>]) -> Option<(&'m Object<'m>, &'m Object<'m>)> {
    let by_images: IndexMap<_, _> = workloads
        .iter()
        .map(|&workload| (running_images(workload), workload))
        .collect();

    for (images, &workload) in by_images.iter().take(MAX_IMAGE_SETS) {
        for (other_images, &other) in &by_images {
            if images != other_images && images.is_disjoint(other_images) {
                return Some((workload, other));
            }
        }
    }
    None
}

/// The names of the images that keep running. An init container that has ended serves nothing.
fn running_images<'m>(workload: &'m Object<'m>) -> BTreeSet<&'m str> {
    let spec = workload.pod_spec();
    let init_containers = spec["initContainers"].items().iter();
    let sidecars = init_containers.filter(|container| container["restartPolicy"] == "Always");

    let running = spec["containers"].items().iter().chain(sidecars);
    running
        .map(|container| image_name(container["image"].text()))
        .collect()
}
