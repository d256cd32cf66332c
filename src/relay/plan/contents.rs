//! The objects of one revision, as plain data in which a request can be looked up.

use std::collections::HashMap;

use crate::k8s::manifest::{Labels, Manifest, Object};
use crate::relay::route::Route;

/// When Helm writes an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::relay) enum Turn {
    PreHook,
    /// Its place in the manifest.
    Manifest(usize),
    PostHook,
}

pub(in crate::relay) struct Item {
    pub group: String,
    pub version: String,
    pub kind: String,
    /// An object that names none has the release's, even if its kind is cluster-wide.
    pub namespace: Option<String>,
    pub name: String,
    pub labels: Labels,
    pub turn: Turn,
    pub is_custom: bool,
    pub runs_pods: bool,
}

impl Item {
    fn new(position: usize, object: &Object<'_>, manifest: &Manifest<'_>) -> Self {
        let turn = match object.hook() {
            None => Turn::Manifest(position),
            Some(hook) if hook.events.iter().any(|event| event.starts_with("pre-")) => {
                Turn::PreHook
            }
            Some(_) => Turn::PostHook,
        };

        Self {
            group: object.group().to_owned(),
            version: object.version().to_owned(),
            kind: object.kind().to_owned(),
            namespace: manifest.namespace_of(object).map(str::to_owned),
            name: object.name().to_owned(),
            labels: object.labels(),
            turn,
            is_custom: !object.is_built_in(),
            runs_pods: object.pod().is_some(),
        }
    }

    pub(in crate::relay) fn is_hook(&self) -> bool {
        !matches!(self.turn, Turn::Manifest(_))
    }

    pub(in crate::relay) fn is_service(&self) -> bool {
        self.group.is_empty() && self.kind == "Service"
    }

    pub(in crate::relay) fn is_definition(&self) -> bool {
        self.group == "apiextensions.k8s.io" && self.kind == "CustomResourceDefinition"
    }

    /// Whether writing it can make a webhook judge, or a kind exist, for other releases.
    pub(in crate::relay) fn concerns_others(&self) -> bool {
        let is_configuration = !self.is_custom && self.kind.ends_with("WebhookConfiguration");
        is_configuration || self.is_service() || self.is_definition()
    }

    /// How well the kind fits a request's plural, if it can fit at all. A CRD may choose any
    /// plural, but nearly always one that starts as the kind does.
    fn likeness(&self, plural: &str) -> Option<usize> {
        let kind = kube_core::GroupVersionKind::gvk("", "", &self.kind);
        if kube_core::ApiResource::from_gvk(&kind).plural == plural {
            return Some(usize::MAX);
        }

        let letters = self.kind.bytes().zip(plural.bytes());
        let shared = letters.take_while(|(own, other)| own.eq_ignore_ascii_case(other));
        self.is_custom.then(|| shared.count())
    }
}

/// An item's position is its place among the manifest's objects.
pub(in crate::relay) struct Contents {
    pub items: Vec<Item>,
    by_name: HashMap<String, Vec<usize>>,
}

impl Contents {
    pub(in crate::relay) fn new(manifest: &Manifest<'_>) -> Self {
        let objects = manifest.objects().enumerate();
        let items: Vec<_> = objects
            .map(|(position, object)| Item::new(position, object, manifest))
            .collect();

        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for (position, item) in items.iter().enumerate() {
            by_name.entry(item.name.clone()).or_default().push(position);
        }
        Self { items, by_name }
    }

    fn named(&self, name: &str) -> impl Iterator<Item = (usize, &Item)> {
        let positions = self.by_name.get(name).into_iter().flatten();
        positions.map(|&position| (position, &self.items[position]))
    }

    /// The position of the object that a request is about.
    pub(in crate::relay) fn position(&self, route: &Route) -> Option<usize> {
        self.named(&route.name)
            .filter(|(_, item)| item.group == route.group)
            .filter(|(_, item)| route.namespace.is_none() || item.namespace == route.namespace)
            .filter_map(|(position, item)| Some((item.likeness(&route.plural)?, position)))
            .max()
            .map(|(_, position)| position)
    }

    pub(in crate::relay) fn find(&self, route: &Route) -> Option<&Item> {
        Some(&self.items[self.position(route)?])
    }

    /// Whether it has the same object, in whichever version.
    pub(in crate::relay) fn has(&self, other: &Item) -> bool {
        self.named(&other.name).any(|(_, item)| {
            item.group == other.group
                && item.kind == other.kind
                && item.namespace == other.namespace
        })
    }

    pub(in crate::relay) fn has_service(&self, namespace: &str, name: &str) -> bool {
        self.named(name)
            .any(|(_, item)| item.is_service() && item.namespace.as_deref() == Some(namespace))
    }
}
