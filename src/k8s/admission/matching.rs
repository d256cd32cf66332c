//! Holds a request against a webhook's rules, selectors and conditions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube_core::{Selector, SelectorExt};
use serde_json::Value;

use super::request::{NAMESPACE_NAME, Request, Resource, split_resource};
use crate::k8s::manifest::{Labels, View};

/// The apiserver never sends these to a webhook, so that a broken one can always be removed.
const EXEMPT_GROUP: &str = "admissionregistration.k8s.io";

/// An answer in three-valued logic. The order makes `min` an "and", and `max` an "or".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Match {
    No,
    /// It depends on something that the stream does not show.
    May,
    Yes,
}

impl Match {
    fn all(answers: impl IntoIterator<Item = Self>) -> Self {
        answers.into_iter().min().unwrap_or(Self::Yes)
    }

    fn any(answers: impl IntoIterator<Item = Self>) -> Self {
        answers.into_iter().max().unwrap_or(Self::No)
    }
}

impl From<bool> for Match {
    fn from(matches: bool) -> Self {
        if matches { Self::Yes } else { Self::No }
    }
}

/// Whether `webhook`, one entry of a configuration's `webhooks`, is called for `request`.
pub(crate) fn intercepts(webhook: &Value, request: &Request) -> Match {
    if request.resource.group == EXEMPT_GROUP {
        return Match::No;
    }

    let rules = webhook["rules"].items().iter();
    let by_rules = Match::any(rules.map(|rule| rule_matches(webhook, rule, request)));
    if by_rules == Match::No {
        return Match::No;
    }

    let by_namespace = namespace_matches(&webhook["namespaceSelector"], request);
    let by_labels = selects(&webhook["objectSelector"], &request.labels);
    // The conditions are CEL, which only the apiserver evaluates.
    let by_conditions = match webhook["matchConditions"].items() {
        [] => Match::Yes,
        _ => Match::May,
    };

    Match::all([by_rules, by_namespace, by_labels, by_conditions])
}

fn rule_matches(webhook: &Value, rule: &Value, request: &Request) -> Match {
    let resource = &request.resource;
    if !lists(&rule["operations"], request.operation) || !lists(&rule["apiGroups"], &resource.group)
    {
        return Match::No;
    }

    let mut patterns = rule["resources"].items().iter();
    let names_resource = patterns.any(|pattern| names(pattern.text(), request));

    Match::all([
        names_resource.into(),
        version_matches(webhook, rule, resource),
        scope_matches(rule, resource),
    ])
}

/// Whether one of a rule's lists has `word`, or the wildcard.
fn lists(list: &Value, word: &str) -> bool {
    list.has_item("*") || list.has_item(word)
}

/// Whether `pattern`, such as `pods`, `*` or `*/scale`, names what `request` writes.
fn names(pattern: &str, request: &Request) -> bool {
    let (resource, subresource) = split_resource(pattern);

    (resource == "*" || resource == request.resource.plural)
        && (subresource == "*" || subresource == request.subresource)
}

fn version_matches(webhook: &Value, rule: &Value, resource: &Resource) -> Match {
    let is_listed = |version: &String| lists(&rule["apiVersions"], version);
    if is_listed(&resource.version) {
        return Match::Yes;
    }
    if webhook["matchPolicy"] == "Exact" {
        return Match::No;
    }

    // By default the apiserver converts the object to any served version that the rule lists.
    match &resource.versions {
        Some(served) => served.iter().any(is_listed).into(),
        None => Match::May,
    }
}

fn scope_matches(rule: &Value, resource: &Resource) -> Match {
    match (rule["scope"].text(), resource.namespaced) {
        ("" | "*", _) => Match::Yes,
        (_, None) => Match::May,
        ("Namespaced", Some(is_namespaced)) => is_namespaced.into(),
        (_, Some(is_namespaced)) => (!is_namespaced).into(),
    }
}

fn namespace_matches(selector: &Value, request: &Request) -> Match {
    let resource = &request.resource;
    // A Namespace is judged by its own labels. Any other cluster-scoped object always passes.
    if resource.group.is_empty() && resource.plural == "namespaces" {
        return selects(selector, &request.labels);
    }
    if resource.namespaced == Some(false) {
        return Match::Yes;
    }

    let mut labels = request.namespace_labels.clone().unwrap_or_default();
    if let Some(name) = request.namespace {
        labels.insert(NAMESPACE_NAME.to_owned(), name.to_owned());
    }
    let is_known = |key: &str| request.namespace_labels.is_some() || labels.contains_key(key);

    let answer = selects_by_known_keys(selector, &labels, is_known);
    let may_be_cluster_scoped = resource.namespaced.is_none();
    if answer == Match::No && may_be_cluster_scoped {
        return Match::May;
    }
    answer
}

/// Whether a label selector, as a NetworkPolicy has one, matches `labels`. An empty one matches all.
pub(crate) fn selector_matches(selector: &Value, labels: &Labels) -> bool {
    selects(selector, labels) != Match::No
}

fn selects(selector: &Value, labels: &Labels) -> Match {
    selects_by_known_keys(selector, labels, |_| true)
}

/// Judges one requirement at a time, so that one on a key that is not known gives only a "may".
fn selects_by_known_keys(
    selector: &Value,
    labels: &Labels,
    is_known: impl Fn(&str) -> bool,
) -> Match {
    Match::all(requirements(selector).into_iter().map(|requirement| {
        if !is_known(&requirement.key) {
            return Match::May;
        }

        let alone = LabelSelector {
            match_expressions: Some(vec![requirement]),
            match_labels: None,
        };
        match Selector::try_from(alone) {
            Ok(selector) => selector.matches(labels).into(),
            Err(_malformed) => Match::May,
        }
    }))
}

/// The selector's `matchLabels` and `matchExpressions`, all in the form of the latter.
fn requirements(selector: &Value) -> Vec<LabelSelectorRequirement> {
    let mut requirements = Vec::new();

    for (key, value) in selector["matchLabels"].labels() {
        requirements.push(LabelSelectorRequirement {
            key,
            operator: "In".to_owned(),
            values: Some(vec![value]),
        });
    }

    for expression in selector["matchExpressions"].items() {
        let values = expression["values"].items().iter().filter_map(View::scalar);
        requirements.push(LabelSelectorRequirement {
            key: expression["key"].text().to_owned(),
            operator: expression["operator"].text().to_owned(),
            values: Some(values.collect()),
        });
    }

    requirements
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::admission::Catalog;

    fn answer(webhook: Value, api_version: &str, kind: &str) -> Match {
        let object = json!({"apiVersion": api_version, "kind": kind});
        intercepts(&webhook, &Catalog::default().creation(&object, Some("ops")))
    }

    fn on(resource: &str) -> Value {
        json!({"rules": [{
            "operations": ["*"], "apiGroups": ["*"], "apiVersions": ["v1"], "resources": [resource],
        }]})
    }

    #[test]
    fn a_subresource_is_not_its_resource() {
        assert_eq!(answer(on("pods"), "v1", "Pod"), Match::Yes);
        assert_eq!(answer(on("pods/*"), "v1", "Pod"), Match::Yes);
        assert_eq!(answer(on("pods/exec"), "v1", "Pod"), Match::No);
    }

    #[test]
    fn another_version_counts_unless_the_policy_is_exact() {
        let mut exact = on("*");
        exact["matchPolicy"] = "Exact".into();
        let scaler = "HorizontalPodAutoscaler";

        assert_eq!(answer(on("*"), "autoscaling/v2", scaler), Match::Yes);
        assert_eq!(answer(exact, "autoscaling/v2", scaler), Match::No);
        assert_eq!(answer(on("*"), "example.test/v2", "Widget"), Match::May);
    }

    #[test]
    fn only_a_namespaces_name_is_known_without_the_namespace() {
        let selecting = |labels: Value| {
            let mut webhook = on("*");
            webhook["namespaceSelector"] = json!({"matchLabels": labels});
            webhook
        };
        let elsewhere = selecting(json!({NAMESPACE_NAME: "other"}));

        assert_eq!(answer(elsewhere.clone(), "v1", "Pod"), Match::No);
        assert_eq!(answer(elsewhere, "v1", "Node"), Match::Yes);
        assert_eq!(
            answer(selecting(json!({"a": "b"})), "v1", "Pod"),
            Match::May
        );
    }
}
