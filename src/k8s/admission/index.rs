//! Narrows many webhooks down to the few whose rules name a request's resource.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::Request;
use crate::k8s::manifest::View;

pub(crate) struct RuleIndex<'m, T> {
    owners: Vec<T>,
    /// The key is a group and a resource, either of which may be `*`.
    by_resource: HashMap<(&'m str, &'m str), Vec<usize>>,
}

impl<'m, T> RuleIndex<'m, T> {
    /// Takes each webhook entry with whatever the caller wants back for it.
    pub(crate) fn new(webhooks: impl IntoIterator<Item = (&'m Value, T)>) -> Self {
        let mut index = Self {
            owners: Vec::new(),
            by_resource: HashMap::new(),
        };
        for (webhook, owner) in webhooks {
            for rule in webhook["rules"].items() {
                for (group, resource) in rule["apiGroups"]
                    .items()
                    .iter()
                    .flat_map(|group| rule["resources"].items().iter().map(move |it| (group, it)))
                {
                    let resource = resource.text().split('/').next().unwrap_or_default();
                    index
                        .by_resource
                        .entry((group.text(), resource))
                        .or_default()
                        .push(index.owners.len());
                }
            }
            index.owners.push(owner);
        }
        index
    }

    /// Returns the owners in the order in which they were given. [`super::intercepts`] still has to judge each.
    pub(crate) fn candidates(
        &self,
        request: &Request,
    ) -> impl Iterator<Item = &T> + use<'_, 'm, T> {
        let (group, plural) = (
            request.resource.group.as_str(),
            request.resource.plural.as_str(),
        );
        let by_resource: &HashMap<(&str, &str), _> = &self.by_resource;
        let keys = [(group, plural), (group, "*"), ("*", plural), ("*", "*")];
        let found: BTreeSet<usize> = keys
            .iter()
            .filter_map(|key| by_resource.get(key))
            .flatten()
            .copied()
            .collect();
        found.into_iter().map(|position| &self.owners[position])
    }
}
