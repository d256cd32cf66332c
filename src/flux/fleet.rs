//! A fleet: the units that Flux reconciles, each with the objects that it applies.

use super::helm_release::HelmRelease;
use crate::k8s::manifest::{Manifest, Object, View};

/// The order of the fields is the order of a fleet's units.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct UnitId {
    pub namespace: String,
    pub name: String,
    pub kind: String,
}

impl std::fmt::Display for UnitId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

pub(crate) struct Unit<'m> {
    pub id: UnitId,
    /// The Flux object that declares this unit.
    pub declaration: &'m Object<'m>,
    /// What the unit applies, where that is known.
    pub render: Option<&'m Manifest<'m>>,
    /// The place in the fleet of the unit that creates this one.
    pub parent: Option<usize>,
    /// Whether the declaration was read from another unit's render, where an edit does not last.
    pub is_generated: bool,
}

impl<'m> Unit<'m> {
    pub(crate) fn objects(&self) -> impl Iterator<Item = &'m Object<'m>> + use<'m> {
        self.render.into_iter().flat_map(Manifest::objects).filter(|object| object.is_installed())
    }

    pub(crate) fn namespace_of(&self, object: &'m Object<'m>) -> &'m str {
        self.render.and_then(|render| render.namespace_of(object)).unwrap_or_default()
    }

    /// Flux lets a unit depend only on others of its own kind.
    pub(crate) fn depends_on(&self) -> impl Iterator<Item = UnitId> {
        self.declaration.spec()["dependsOn"].items().iter().map(|entry| UnitId {
            namespace: entry["namespace"].nonempty().unwrap_or(&self.id.namespace).to_owned(),
            name: entry["name"].text().to_owned(),
            kind: self.id.kind.clone(),
        })
    }

    /// The declaration, seen as a HelmRelease. Another kind has none of its switches and no patch.
    pub(crate) fn release(&self) -> HelmRelease<'m> {
        HelmRelease(self.declaration)
    }
}

impl std::fmt::Display for Unit<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.id.fmt(f)
    }
}

pub(crate) struct Fleet<'m> {
    /// They are sorted by id.
    pub units: Vec<Unit<'m>>,
    /// The objects that belong to no unit, such as Namespaces.
    pub loose_objects: Vec<&'m Object<'m>>,
}
