//! Whether a stored patch still does its job.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::release::is_variable;
use crate::contract::marks::{REVISION_ANNOTATION, TARGETS_ANNOTATION};
use crate::contract::patch::objects_in;
use crate::flux::model::helm_release::{HelmRelease, release_name};
use crate::k8s::manifest::{Manifest, View};
use crate::syntax::yaml;
use crate::targets::{CRASHES_FLUX, asks_for_log};

/// What a patch means, so that a formatter's changes are no drift.
pub(crate) fn comparable(patch: Option<&Value>) -> String {
    let Some(patch) = patch else {
        return String::new();
    };
    let mut meaning = json!({"target": patch["target"], "patch": yaml::parse(patch["patch"].text()).unwrap_or_default()});
    meaning.sort_all_objects();
    yaml::to_string(&meaning)
}

/// Says why a stored patch would fail a healthy release, or pass a broken one.
/// A patch that differs only in its options or its script still fits.
pub(super) fn misfit(stored: &Value, fitting: Option<&Value>, render: &Manifest) -> Option<String> {
    let stored = objects_in(stored);
    let fitting = fitting.map(objects_in).unwrap_or_default();
    if stored.iter().any(asks_for_log) {
        return Some(CRASHES_FLUX.to_owned());
    }

    let probed = targets(&fitting);
    if let Some((address, _)) = targets(&stored).difference(&probed).next() {
        return Some(format!(
            "is stale: {address} is no webhook of the chart any more, or its paths or workloads have changed"
        ));
    }

    let is_there = |(resource, name): &(&str, &str)| {
        render.objects().any(|object| {
            object.name() == *name && resource.starts_with(&object.kind().to_lowercase())
        })
    };
    if let Some((resource, name)) = read_names(&stored)
        .difference(&read_names(&fitting))
        .find(|name| !is_there(name))
    {
        return Some(format!(
            "is stale: it waits for {resource}/{name}, which the chart does not have any more"
        ));
    }

    // An ordinary object runs again only when its revision changes, and a hook has none.
    let is_behind = !revisions(&fitting).is_empty() && revisions(&stored) != revisions(&fitting);
    is_behind.then(|| {
        "is stale: it would not run for this version of the chart and of helm-controller".to_owned()
    })
}

/// Each target's address and fingerprint.
fn targets(gate: &[Value]) -> BTreeSet<(&str, &str)> {
    let lists = gate
        .iter()
        .filter_map(|object| object["metadata"]["annotations"][TARGETS_ANNOTATION].as_str());
    lists
        .flat_map(|list| list.split(' '))
        .filter_map(|entry| entry.rsplit_once('='))
        .collect()
}

/// The chart's workloads and configurations that the gate has the right to read.
fn read_names(gate: &[Value]) -> BTreeSet<(&str, &str)> {
    let rules = gate
        .iter()
        .flat_map(|object| object["rules"].items())
        .filter(|rule| !rule["apiGroups"].has_item("") && rule["verbs"].has_item("get"));
    rules
        .flat_map(|rule| {
            rule["resourceNames"]
                .items()
                .iter()
                .map(|name| (rule["resources"][0].text(), name.text()))
        })
        .filter(|(_, name)| gate.iter().all(|own| own["metadata"]["name"] != *name))
        .collect()
}

fn revisions(gate: &[Value]) -> BTreeSet<&str> {
    gate.iter()
        .filter_map(|object| {
            object["spec"]["template"]["metadata"]["annotations"][REVISION_ANNOTATION].as_str()
        })
        .collect()
}

/// The name that Flux gives the release, if the render shows that it was made under another.
pub(crate) fn misnamed(render: &Manifest, release: HelmRelease) -> Option<String> {
    let (expected, own) = (release_name(&release.0.value), release.0.name());
    // Only `helm template` leaves these comments. Other manifests have no release name to get wrong.
    let services: Vec<_> = render
        .of_kind("", "Service")
        .filter(|service| service.document.template().is_some())
        .collect();
    let labelled = services.iter().flat_map(|service| {
        ["app.kubernetes.io/instance", "release"].map(|key| service.labels().remove(key))
    });
    let instances: Vec<_> = labelled.flatten().collect();

    // A Kustomization's prefix or suffix may lengthen the name.
    let is_absent = !render
        .objects()
        .any(|object| object.value["metadata"].any_text(&|text| text.contains(&expected)));
    let has_other =
        !instances.is_empty() || services.iter().any(|service| service.name().contains(own));
    let follows_name = instances
        .iter()
        .any(|name| services.iter().any(|service| service.name().contains(name)));

    let is_wrong = is_absent && has_other && (instances.is_empty() || follows_name);
    (is_wrong && !is_variable(&expected)).then_some(expected)
}
