//! Narrows many webhooks down to the few whose rules name a request's resource.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::request::{Request, split_resource};
use crate::k8s::manifest::View;

pub(crate) struct RuleIndex<'m, T> {
    owners: Vec<T>,
    /// Positions in `owners`, by API group and resource. Either may be `*`.
    by_resource: HashMap<(&'m str, &'m str), Vec<usize>>,
}

impl<'m, T> RuleIndex<'m, T> {
    /// Takes each webhook entry with its owner, which is whatever the caller wants back for it.
    pub(crate) fn new(webhooks: impl IntoIterator<Item = (&'m Value, T)>) -> Self {
        let mut owners = Vec::new();
        let mut by_resource: HashMap<_, Vec<_>> = HashMap::new();

        for (position, (webhook, owner)) in webhooks.into_iter().enumerate() {
            for key in resources_named_by(webhook) {
                by_resource.entry(key).or_default().push(position);
            }
            owners.push(owner);
        }

        Self {
            owners,
            by_resource,
        }
    }

    /// The owners of the webhooks that may intercept `request`, in the order in which they were
    /// given. [`super::intercepts`] still has to judge each.
    pub(crate) fn candidates(
        &self,
        request: &Request,
    ) -> impl Iterator<Item = &T> + use<'_, 'm, T> {
        let group = request.resource.group.as_str();
        let plural = request.resource.plural.as_str();

        let mut positions = BTreeSet::<usize>::new();
        for key in [(group, plural), (group, "*"), ("*", plural), ("*", "*")] {
            positions.extend(self.by_resource.get(&key).into_iter().flatten());
        }
        positions.into_iter().map(|position| &self.owners[position])
    }
}

/// Each pair of an API group and a resource in the webhook's rules, without subresources.
fn resources_named_by(webhook: &Value) -> Vec<(&str, &str)> {
    let mut pairs = Vec::new();
    for rule in webhook["rules"].items() {
        for group in rule["apiGroups"].items() {
            for pattern in rule["resources"].items() {
                let (resource, _subresource) = split_resource(pattern.text());
                pairs.push((group.text(), resource));
            }
        }
    }
    pairs
}
