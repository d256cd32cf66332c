//! How one Flux object names another.

use serde_json::Value;

use crate::syntax::json::View;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key<'a> {
    pub kind: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> Key<'a> {
    pub(crate) fn of(object: &'a Value) -> Self {
        Self {
            kind: object["kind"].text(),
            namespace: object["metadata"]["namespace"].text(),
            name: object["metadata"]["name"].text(),
        }
    }

    /// What `reference` names. It stands in `owner`, whose namespace is the default.
    pub(crate) fn named_by(reference: &'a Value, owner: &'a Value) -> Self {
        Self {
            kind: reference["kind"].text(),
            namespace: reference["namespace"]
                .nonempty()
                .unwrap_or(Self::of(owner).namespace),
            name: reference["name"].text(),
        }
    }
}

impl std::fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// The API group of an object, or of a reference that has an `apiVersion`.
pub(crate) fn group_of(object: &Value) -> &str {
    object["apiVersion"]
        .text()
        .split_once('/')
        .map_or("", |(group, _)| group)
}
