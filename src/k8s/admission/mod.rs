//! Decides, as the apiserver does, whether a webhook intercepts the creation or update of an object.

mod index;
mod resources;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube_core::{Selector, SelectorExt};
use serde_json::Value;

pub(crate) use index::RuleIndex;
pub(crate) use resources::CATALOG;
pub(crate) use resources::{Catalog, Resource};

use crate::k8s::manifest::{Labels, View};

const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// The apiserver never sends these to a webhook, so that a broken one can always be removed.
const EXEMPT_GROUP: &str = "admissionregistration.k8s.io";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Match {
    No,
    /// It depends on something that the stream does not show.
    May,
    Yes,
}

impl From<bool> for Match {
    fn from(matches: bool) -> Self {
        if matches { Self::Yes } else { Self::No }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Request<'a> {
    pub operation: &'a str,
    pub resource: Resource,
    pub subresource: &'a str,
    /// This is `None` where the release's namespace is not known.
    pub namespace: Option<&'a str>,
    /// This is `None` where the Namespace is not in the stream.
    pub namespace_labels: Option<Labels>,
    pub labels: Labels,
}

/// `webhook` is one entry of a configuration's `webhooks`.
pub(crate) fn intercepts(webhook: &Value, request: &Request) -> Match {
    if request.resource.group == EXEMPT_GROUP {
        return Match::No;
    }
    let exact = webhook["matchPolicy"] == "Exact";
    let rules = webhook["rules"]
        .items()
        .iter()
        .map(|rule| rule_matches(rule, request, exact));
    let by_rules = rules.max().unwrap_or(Match::No);
    if by_rules == Match::No {
        return Match::No;
    }
    let by_conditions = if webhook["matchConditions"].items().is_empty() {
        Match::Yes
    } else {
        Match::May
    };
    by_rules
        .min(namespace_matches(&webhook["namespaceSelector"], request))
        .min(selects(&webhook["objectSelector"], &request.labels, |_| {
            true
        }))
        .min(by_conditions)
}

fn rule_matches(rule: &Value, request: &Request, exact: bool) -> Match {
    let lists = |field: &str, word: &str| rule[field].has_item("*") || rule[field].has_item(word);
    let resource = &request.resource;
    if !lists("operations", request.operation) || !lists("apiGroups", &resource.group) {
        return Match::No;
    }
    let by_version = match &resource.versions {
        _ if lists("apiVersions", &resource.version) => Match::Yes,
        _ if exact => Match::No,
        Some(served) => served
            .iter()
            .any(|version| lists("apiVersions", version))
            .into(),
        None => Match::May,
    };
    let by_scope = match (rule["scope"].text(), resource.namespaced) {
        ("" | "*", _) => Match::Yes,
        (_, None) => Match::May,
        (scope, Some(namespaced)) => (namespaced == (scope == "Namespaced")).into(),
    };
    let by_resource = rule["resources"].items().iter().map(|pattern| {
        let (name, subresource) = pattern
            .text()
            .split_once('/')
            .unwrap_or((pattern.text(), ""));
        match name {
            _ if subresource != "*" && subresource != request.subresource => Match::No,
            "*" => Match::Yes,
            _ => (name == resource.plural).into(),
        }
    });
    by_version
        .min(by_scope)
        .min(by_resource.max().unwrap_or(Match::No))
}

fn namespace_matches(selector: &Value, request: &Request) -> Match {
    let resource = &request.resource;
    if resource.group.is_empty() && resource.plural == "namespaces" {
        return selects(selector, &request.labels, |_| true);
    }
    if resource.namespaced == Some(false) {
        return Match::Yes;
    }
    let mut labels = request.namespace_labels.clone().unwrap_or_default();
    labels.extend(
        request
            .namespace
            .map(|name| (NAMESPACE_NAME.to_owned(), name.to_owned())),
    );
    let is_known = |key: &str| request.namespace_labels.is_some() || labels.contains_key(key);
    match selects(selector, &labels, is_known) {
        // A cluster-scoped object would pass every namespace selector.
        Match::No if resource.namespaced.is_none() => Match::May,
        answer => answer,
    }
}

/// Whether a label selector, as a NetworkPolicy has one, matches `labels`. An empty one matches all.
pub(crate) fn selector_matches(selector: &Value, labels: &Labels) -> bool {
    selects(selector, labels, |_| true) != Match::No
}

/// Takes the selector one requirement at a time, since only some keys may be known.
fn selects(selector: &Value, labels: &Labels, is_known: impl Fn(&str) -> bool) -> Match {
    let equalities = selector["matchLabels"]
        .labels()
        .into_iter()
        .map(|(key, value)| LabelSelectorRequirement {
            key,
            operator: "In".to_owned(),
            values: Some(vec![value]),
        });
    let expressions =
        selector["matchExpressions"]
            .items()
            .iter()
            .map(|item| LabelSelectorRequirement {
                key: item["key"].text().to_owned(),
                operator: item["operator"].text().to_owned(),
                values: Some(
                    item["values"]
                        .items()
                        .iter()
                        .filter_map(View::scalar)
                        .collect(),
                ),
            });
    let answers = equalities.chain(expressions).map(|requirement| {
        let known = is_known(&requirement.key);
        match Selector::try_from(LabelSelector {
            match_expressions: Some(vec![requirement]),
            match_labels: None,
        }) {
            Ok(selector) if known => selector.matches(labels).into(),
            _ => Match::May,
        }
    });
    answers.min().unwrap_or(Match::Yes)
}
