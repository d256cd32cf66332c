//! The Service also selects pods that do not serve this webhook.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use crate::check::Release;
use crate::check::workloads::{backends, declarations, pod_spec, served_port};
use crate::k8s::manifest::{Object, View};
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;
use crate::targets::{Target, image_name};

/// Comparing sets of images costs the square of their number.
const MAX_IMAGE_SETS: usize = 100;

pub(super) fn find<'m>(release: &Release<'m>) -> Vec<Finding<'m>> {
    release.per_target(in_target)
}

fn in_target<'m>(target: &Target<'m>) -> Option<Finding<'m>> {
    let service = target.service.filter(|_| target.workloads.len() > 1)?;
    let declares = |workload: &&Object| {
        served_port(target, workload).is_some_and(|it| declarations(workload, it).next().is_some())
    };
    let (serving, others): (Vec<&Object>, Vec<_>) = backends(target).partition(declares);
    let (severity, own, stranger, fault) = match (serving.first()?, others.first()) {
        (own, Some(other)) => (
            Severity::Error,
            *own,
            *other,
            "does not declare that port, so some calls are refused",
        ),
        (_, None) => {
            let (own, other) = with_other_images(&serving)?;
            (
                Severity::Warning,
                own,
                other,
                "runs another program on that port, so some calls may reach the wrong one",
            )
        }
    };
    let message = format!(
        "{service} leads to port {} of {own}, but also selects {stranger}, which {fault}",
        served_port(target, own)?
    );
    let finding = Finding::new(
        RuleId::SelectorTooWide,
        severity,
        service,
        path!["spec", "selector"],
        message,
    );
    Some(finding.see(
        stranger,
        path!["spec", "template", "metadata", "labels"],
        "selected too",
    ))
}

fn with_other_images<'m>(workloads: &[&'m Object<'m>]) -> Option<(&'m Object<'m>, &'m Object<'m>)> {
    // An init container that has ended serves nothing.
    let images = |it: &'m Object<'m>| -> BTreeSet<_> {
        let sidecars = pod_spec(it)["initContainers"]
            .items()
            .iter()
            .filter(|own| own["restartPolicy"] == "Always");
        pod_spec(it)["containers"]
            .items()
            .iter()
            .chain(sidecars)
            .map(|own| image_name(own["image"].text()))
            .collect()
    };
    let sets: IndexMap<_, _> = workloads.iter().map(|&it| (images(it), it)).collect();
    let mut pairs = sets
        .iter()
        .take(MAX_IMAGE_SETS)
        .flat_map(|own| sets.iter().map(move |other| (own, other)));
    pairs
        .find(|(own, other)| own.0 != other.0 && own.0.is_disjoint(other.0))
        .map(|(own, other)| (*own.1, *other.1))
}
