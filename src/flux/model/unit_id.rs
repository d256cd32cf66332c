//! What names a unit: an object that Flux reconciles, and that applies other objects.

use serde_json::Value;

use super::key::{Key, group_of};
use super::substitute::UNKNOWN;
use super::{helm_release, instance, kustomization};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    HelmRelease,
    Kustomization,
    ResourceSet,
}

impl Kind {
    /// The kind of an object, or of a reference that has an `apiVersion`.
    pub(crate) fn of(object: &Value) -> Option<Self> {
        [Self::HelmRelease, Self::Kustomization, Self::ResourceSet]
            .into_iter()
            .find(|kind| object["kind"] == kind.name() && group_of(object) == kind.group())
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::HelmRelease => helm_release::KIND,
            Self::Kustomization => kustomization::KIND,
            Self::ResourceSet => "ResourceSet",
        }
    }

    pub(crate) fn group(self) -> &'static str {
        match self {
            Self::HelmRelease => helm_release::GROUP,
            Self::Kustomization => kustomization::GROUP,
            Self::ResourceSet => instance::GROUP,
        }
    }
}

/// The order of the fields is the order of a fleet's units.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct UnitId {
    pub namespace: String,
    pub name: String,
    pub kind: Kind,
}

impl UnitId {
    pub(crate) fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            kind,
        }
    }

    /// Returns `None` for an object that is no unit.
    pub(crate) fn of(object: &Value) -> Option<Self> {
        let Key {
            namespace, name, ..
        } = Key::of(object);
        Some(Self::new(Kind::of(object)?, namespace, name))
    }

    pub(crate) fn is_release(&self) -> bool {
        self.kind == Kind::HelmRelease
    }

    /// Whether it rests on a variable that is not in Git.
    pub(crate) fn is_unknown(&self) -> bool {
        self.namespace.contains(UNKNOWN) || self.name.contains(UNKNOWN)
    }

    /// Any unit but a release is named with its kind, since it often shares its name with one.
    pub(crate) fn title(&self) -> String {
        if self.is_release() {
            self.to_string()
        } else {
            format!("{} {self}", self.kind.name())
        }
    }
}

impl std::fmt::Display for UnitId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
