//! What a live entry blocks, and whose it is.

use std::collections::BTreeSet;

use crate::contract::spec::ConfigurationKind;
use crate::k8s::manifest::{Dial, Object, View};

/// How many operations or resources a message names.
const MAX_NAMED: usize = 6;

/// The entries of this configuration that go to the same address as `dial`, itself included.
pub(super) fn siblings<'m>(dial: &Dial<'m>) -> Vec<Dial<'m>> {
    let mut dials = dial.object.dials();
    dials.retain(|other| other.address() == dial.address() && other.url() == dial.url());
    dials
}

/// The requests that go to the Service of `dial` through its configuration.
pub(super) fn matched(dial: &Dial) -> String {
    match dial.kind {
        ConfigurationKind::APIService => {
            let (group, version) = (dial.entry["group"].text(), dial.entry["version"].text());
            format!("the API {group}/{version}, and the deletion of any namespace")
        }
        ConfigurationKind::CustomResourceDefinition => {
            let resource = dial.object.name();
            format!("each request for {resource} that needs another version")
        }
        _ => intercepted(dial),
    }
}

fn intercepted(dial: &Dial) -> String {
    let mut alike = siblings(dial);
    alike.retain(|other| other.fails_closed() == dial.fails_closed());

    let operations = listed(&alike, "operations").replace('*', "every write");
    let resources = listed(&alike, "resources");
    let place = if alike.iter().all(is_narrowed) {
        "where its selectors match"
    } else {
        "in the whole cluster"
    };
    format!("{operations} of {resources} {place}")
}

/// The first few words that the webhooks' rules have under `field`.
fn listed(webhooks: &[Dial], field: &str) -> String {
    let words: BTreeSet<_> = webhooks
        .iter()
        .flat_map(|webhook| webhook.entry["rules"].items())
        .flat_map(|rule| rule[field].items())
        .map(View::text)
        .collect();

    let more = if words.len() > MAX_NAMED {
        " and more"
    } else {
        ""
    };
    Vec::from_iter(words.into_iter().take(MAX_NAMED)).join(", ") + more
}

/// The apiserver stores an absent selector as an empty one, which holds no text.
fn is_narrowed(webhook: &Dial) -> bool {
    ["namespaceSelector", "objectSelector", "matchConditions"]
        .iter()
        .any(|field| webhook.entry[field].any_text(&|_| true))
}

/// A sentence that says who has applied `object`.
pub(super) fn owner(object: &Object) -> String {
    let owner = flux_owner(object, "HelmRelease", "helm")
        .or_else(|| helm_owner(object))
        .or_else(|| flux_owner(object, "Kustomization", "kustomize"))
        .or_else(|| argo_owner(object))
        .or_else(|| labelled_owner(object));

    match owner {
        Some(owner) => format!("It belongs to {owner}"),
        None => "No release claims it".to_owned(),
    }
}

fn flux_owner(object: &Object, kind: &str, controller: &str) -> Option<String> {
    let labels = object.labels();
    let namespace = labels.get(&format!("{controller}.toolkit.fluxcd.io/namespace"))?;
    let name = labels.get(&format!("{controller}.toolkit.fluxcd.io/name"))?;
    Some(format!("the {kind} {namespace}/{name}"))
}

fn helm_owner(object: &Object) -> Option<String> {
    let name = object.annotation("meta.helm.sh/release-name")?;
    let namespace = object.annotation("meta.helm.sh/release-namespace");
    let namespace = namespace.unwrap_or_default();
    Some(format!("the Helm release {namespace}/{name}"))
}

fn argo_owner(object: &Object) -> Option<String> {
    let id = object.annotation("argocd.argoproj.io/tracking-id")?;
    Some(format!("the Application {}", id.split(':').next()?))
}

fn labelled_owner(object: &Object) -> Option<String> {
    let name = object.labels().remove("app.kubernetes.io/instance")?;
    Some(format!("the release {name}, by its label"))
}
