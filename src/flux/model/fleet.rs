//! A fleet: the units that Flux reconciles, each with the objects that it applies.

use serde_json::Value;

use super::helm_release::{self, HelmRelease};
use super::key::{Key, group_of};
use super::kustomization;
use crate::k8s::manifest::{Manifest, Object, View};

/// The order of the fields is the order of a fleet's units.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct UnitId {
    pub namespace: String,
    pub name: String,
    pub kind: String,
}

/// On a provider, this says what is installed before Flux starts: `crds`, or the whole `release`.
pub(crate) const PREINSTALLED_ANNOTATION: &str = "webhook-gate/preinstalled";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Preinstalled {
    Nothing,
    Definitions,
    Everything,
}

impl Preinstalled {
    /// Returns `None` for a value that means nothing.
    pub(crate) fn of(declaration: &Object) -> Option<Self> {
        match declaration.annotation(PREINSTALLED_ANNOTATION).as_deref() {
            None => Some(Self::Nothing),
            Some("crds") => Some(Self::Definitions),
            Some("release") => Some(Self::Everything),
            Some(_) => None,
        }
    }
}

impl UnitId {
    /// Returns `None` for an object that is no unit.
    pub(crate) fn of(object: &Value) -> Option<Self> {
        let Key {
            kind,
            namespace,
            name,
        } = Key::of(object);
        let kinds = [
            (helm_release::GROUP, helm_release::KIND),
            (kustomization::GROUP, kustomization::KIND),
        ];
        kinds.contains(&(group_of(object), kind)).then(|| Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            kind: kind.to_owned(),
        })
    }

    pub(crate) fn is_release(&self) -> bool {
        self.kind == helm_release::KIND
    }

    /// A Kustomization is named with its kind, since it often shares its name with a release.
    pub(crate) fn title(&self) -> String {
        if self.is_release() {
            self.to_string()
        } else {
            format!("{} {self}", self.kind)
        }
    }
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
        self.render
            .into_iter()
            .flat_map(Manifest::objects)
            .filter(|object| object.is_installed())
    }

    pub(crate) fn namespace_of(&self, object: &'m Object<'m>) -> &'m str {
        self.render
            .and_then(|render| render.namespace_of(object))
            .unwrap_or_default()
    }

    /// Flux lets a unit depend only on others of its own kind.
    pub(crate) fn depends_on(&self) -> impl Iterator<Item = UnitId> {
        self.declaration.spec()["dependsOn"]
            .items()
            .iter()
            .map(|entry| UnitId {
                namespace: entry["namespace"]
                    .nonempty()
                    .unwrap_or(&self.id.namespace)
                    .to_owned(),
                name: entry["name"].text().to_owned(),
                kind: self.id.kind.clone(),
            })
    }

    pub(crate) fn spec(&self) -> &'m Value {
        self.declaration.spec()
    }

    /// Whether this is a Kustomization that is Ready only when all that it applied is.
    pub(crate) fn waits_for_all(&self) -> bool {
        !self.id.is_release() && self.spec()["wait"].is_true()
    }

    pub(crate) fn health_checks(&self) -> &'m [Value] {
        kustomization::health_checks(self.spec())
    }

    pub(crate) fn is_suspended(&self) -> bool {
        self.spec()["suspend"].is_true()
    }

    pub(crate) fn preinstalled(&self) -> Preinstalled {
        Preinstalled::of(self.declaration).unwrap_or(Preinstalled::Nothing)
    }

    /// The declaration, seen as a HelmRelease. Another kind has none of its switches and no patch.
    pub(crate) fn release(&self) -> HelmRelease<'m> {
        HelmRelease(self.declaration)
    }
}

impl std::fmt::Display for Unit<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.id.title())
    }
}

pub(crate) struct Fleet<'m> {
    /// They are sorted by id.
    pub units: Vec<Unit<'m>>,
    /// The objects that belong to no unit, such as Namespaces.
    pub loose_objects: Vec<&'m Object<'m>>,
    pub scope: Scope,
}

/// How much of a cluster a fleet shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Some files. Their Kustomizations are not built, so they give edges and take none.
    Files,
    Repository(Cluster),
}

/// What is known of the cluster that a repository was walked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cluster {
    pub retries_by_default: bool,
    pub releases_have_health_expressions: bool,
    /// Whether something that was not built may declare more units.
    pub has_unseen_units: bool,
}

pub(crate) fn position(units: &[Unit], id: &UnitId) -> Option<usize> {
    units.binary_search_by(|unit| unit.id.cmp(id)).ok()
}

/// The unit itself, and then the units that create it, nearest first.
pub(crate) fn lineage(units: &[Unit], unit: usize) -> Vec<usize> {
    std::iter::successors(Some(unit), |&child| units[child].parent)
        .take(units.len())
        .collect()
}
