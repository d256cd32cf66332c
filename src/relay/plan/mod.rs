//! Which of Helm's writes must wait, and for which webhooks. It touches no cluster.
//!
//! A write is never held for something that Helm applies later.

mod contents;
mod guards;
pub(super) mod order;

use std::collections::HashMap;

use serde_json::Value;

pub(super) use contents::{Contents, Item, Turn};

use super::route::Route;
use crate::k8s::admission::{self, Match, Request, Resource};
use crate::k8s::manifest::{Labels, Manifest, Object};
use crate::targets::{Detection, Target};
use guards::{feeds, guards, missing_secrets};

/// One target of the release.
struct Webhook {
    guards: Vec<Value>,
    /// The positions of its Service, workloads and configurations, and of what makes its Secret.
    parts: Vec<usize>,
    /// It cannot work until the write of this turn is through.
    complete_after: Turn,
}

/// A target is known by its index in the [`Detection`].
pub(super) struct Plan {
    pub contents: Contents,
    webhooks: Vec<Webhook>,
    /// The labels of each Namespace that the release holds.
    namespaces: HashMap<String, Labels>,
}

impl Plan {
    pub(super) fn new(manifest: &Manifest<'_>, detection: &Detection<'_>) -> Self {
        let contents = Contents::new(manifest);

        let mut webhooks = Vec::new();
        for target in &detection.targets {
            let parts = parts_of(target, manifest);
            let turns = parts.iter().map(|&position| contents.items[position].turn);
            webhooks.push(Webhook {
                guards: guards(target, manifest),
                complete_after: turns.max().unwrap_or(Turn::PreHook),
                parts,
            });
        }

        let namespaces = manifest
            .of_kind("", "Namespace")
            .map(|namespace| (namespace.name().to_owned(), namespace.labels()))
            .collect();
        Self {
            contents,
            webhooks,
            namespaces,
        }
    }

    pub(super) fn target_count(&self) -> usize {
        self.webhooks.len()
    }

    /// The targets that this write may set back.
    pub(super) fn disturbed_by(&self, route: &Route) -> Vec<usize> {
        match self.contents.position(route) {
            Some(position) => self.targets_where(|webhook| webhook.parts.contains(&position)),
            None => Vec::new(),
        }
    }

    /// The targets that have to work before this write is forwarded.
    pub(super) fn awaited_by(&self, route: &Route) -> Vec<usize> {
        let Some(item) = self.contents.find(route) else {
            return Vec::new();
        };

        self.targets_where(|webhook| {
            let mut guards = webhook.guards.iter();
            webhook.complete_after < item.turn && guards.any(|entry| self.may_judge(entry, route))
        })
    }

    fn targets_where(&self, test: impl Fn(&Webhook) -> bool) -> Vec<usize> {
        (0..self.webhooks.len())
            .filter(|&target| test(&self.webhooks[target]))
            .collect()
    }

    /// Whether the webhook `entry` may be asked about this write to an object of the release.
    pub(super) fn may_judge(&self, entry: &Value, route: &Route) -> bool {
        let Some(item) = self.contents.find(route) else {
            return false;
        };

        let namespace = route.namespace.as_deref();
        let mut request = Request {
            operation: "",
            resource: Resource {
                group: route.group.clone(),
                version: route.version.clone(),
                plural: route.plural.clone(),
                namespaced: Some(namespace.is_some()),
                versions: None,
            },
            subresource: "",
            namespace,
            namespace_labels: namespace
                .and_then(|name| self.namespaces.get(name))
                .cloned(),
            labels: route.labels.as_ref().unwrap_or(&item.labels).clone(),
        };

        route.verb.operations().iter().any(|operation| {
            request.operation = operation;
            admission::intercepts(entry, &request) != Match::No
        })
    }
}

fn parts_of(target: &Target<'_>, manifest: &Manifest<'_>) -> Vec<usize> {
    let secrets = missing_secrets(target, manifest);
    let mut own: Vec<&Object<'_>> = target.workloads.clone();
    own.extend(target.service);
    own.extend(target.dials.iter().map(|(dial, _)| dial.object));

    let is_part = |object: &Object<'_>| {
        own.iter().any(|part| std::ptr::addr_eq(*part, object)) || feeds(object, &secrets)
    };
    manifest
        .objects()
        .enumerate()
        .filter(|(_, object)| is_part(object))
        .map(|(position, _)| position)
        .collect()
}

#[cfg(test)]
mod tests;
