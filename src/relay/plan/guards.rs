//! What a webhook of the release judges, and what it needs before it can start.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::contract::spec::ConfigurationKind;
use crate::k8s::manifest::{Dial, Manifest, Object, View};
use crate::targets::{CaSource, Target};

/// The entries by which `target` judges or converts objects, each in the form of a webhook's.
///
/// One whose caBundle has no writer in sight is left out, since a hook may write it only after
/// everything else.
pub(super) fn guards(target: &Target<'_>, manifest: &Manifest<'_>) -> Vec<Value> {
    if target.dials.is_empty() {
        return vec![entry_for(&groups_of_own_chart(target, manifest), "*")];
    }

    target
        .dials
        .iter()
        .filter(|(_, source)| !matches!(source, CaSource::Hook | CaSource::Unknown))
        .filter_map(|(dial, _)| as_entry(dial))
        .collect()
}

fn as_entry(dial: &Dial<'_>) -> Option<Value> {
    match dial.kind {
        ConfigurationKind::APIService => None,
        // Any version may need conversion, since the live objects may be stored in another.
        ConfigurationKind::CustomResourceDefinition => {
            let groups = BTreeSet::from([dial.entry["group"].text()]);
            Some(entry_for(&groups, dial.entry["names"]["plural"].text()))
        }
        _ => {
            let mut entry = dial.entry.clone();
            entry["clientConfig"].take();
            Some(entry)
        }
    }
}

fn entry_for(groups: &BTreeSet<&str>, resource: &str) -> Value {
    json!({"rules": [{
        "operations": ["*"],
        "apiGroups": groups,
        "apiVersions": ["*"],
        "resources": [resource],
    }]})
}

/// A webhook that is registered at run time shows no rules. It most likely guards the kinds that
/// its own chart defines.
fn groups_of_own_chart<'m>(target: &Target<'_>, manifest: &'m Manifest<'_>) -> BTreeSet<&'m str> {
    let template = target
        .service
        .and_then(|service| service.document.template());
    let chart = template.and_then(|file| file.split("/templates/").next());
    let is_own = |object: &&Object<'_>| {
        let file = object.document.template();
        file.is_none_or(|file| file.starts_with(chart.unwrap_or_default()))
    };

    manifest
        .objects()
        .filter(is_own)
        .filter_map(|object| object.defined_kind())
        .map(|(group, _)| group)
        .collect()
}

/// The Secrets that the target's pods cannot start without, and that are no object of the release.
pub(super) fn missing_secrets<'m>(target: &Target<'m>, manifest: &Manifest<'_>) -> Vec<&'m str> {
    let namespace = &target.address.namespace;

    target
        .workloads
        .iter()
        .flat_map(|workload| workload.required_secrets())
        .filter(|name| manifest.find("", "Secret", namespace, name).is_none())
        .collect()
}

/// Whether a custom resource, such as a Certificate, names one of `secrets`, and so may be what makes it.
pub(super) fn feeds(object: &Object<'_>, secrets: &[&str]) -> bool {
    if secrets.is_empty() || object.is_built_in() {
        return false;
    }

    let is_separator = |letter: char| !letter.is_ascii_alphanumeric() && !"-.".contains(letter);
    let mut words = object.document.body().split(is_separator);
    words.any(|word| secrets.contains(&word))
}
