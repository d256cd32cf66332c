//! A fleet: the units that Flux reconciles, each with the objects that it applies.

use serde_json::Value;

use super::helm_release::HelmRelease;
use super::key::Key;
use super::kustomization;
use super::unit_id::{Kind, UnitId};
use crate::k8s::manifest::{Manifest, Object, View};
use crate::settings::Preinstalled;

/// On a provider, this says what is installed before Flux starts: `crds`, or the whole `release`.
pub(crate) const PREINSTALLED_ANNOTATION: &str = "webhook-gate/preinstalled";

/// Where a change to a unit's declaration has to be made. The easiest is first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Home {
    /// It stands in one of the user's files.
    File,
    /// Its parent's chart renders it, and a patch in that parent can change it.
    Chart,
    /// `--fix` cannot reach it.
    Elsewhere,
}

/// What Flux does when one of a unit's objects is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retry<'m> {
    /// A release stays failed.
    Never,
    /// A release is installed again.
    Endlessly,
    /// Plain objects are applied again after this time.
    After(&'m str),
}

pub(crate) struct Unit<'m> {
    pub id: UnitId,
    /// The Flux object that declares this unit.
    pub declaration: &'m Object<'m>,
    /// What the unit applies, where that is known.
    pub render: Option<&'m Manifest<'m>>,
    /// The place in the fleet of the unit that creates this one.
    pub parent: Option<usize>,
    pub home: Home,
    pub preinstalled: Option<Preinstalled>,
}

impl<'m> Unit<'m> {
    pub(crate) fn objects(&self) -> impl Iterator<Item = &'m Object<'m>> + use<'m> {
        let objects = self.render.into_iter().flat_map(Manifest::objects);
        objects.filter(|object| object.is_installed())
    }

    pub(crate) fn namespace_of(&self, object: &'m Object<'m>) -> &'m str {
        self.render
            .and_then(|render| render.namespace_of(object))
            .unwrap_or_default()
    }

    /// How a health check names one of this unit's objects.
    pub(crate) fn key_of(&self, object: &'m Object<'m>) -> Key<'m> {
        Key {
            kind: object.kind(),
            namespace: self.namespace_of(object),
            name: object.name(),
        }
    }

    pub(crate) fn spec(&self) -> &'m Value {
        self.declaration.spec()
    }

    /// Whether it applies plain objects, and is Ready only when they all are.
    pub(crate) fn waits_for_all(&self) -> bool {
        !self.id.is_release() && self.spec()["wait"].is_true()
    }

    pub(crate) fn health_checks(&self) -> &'m [Value] {
        kustomization::health_checks(self.spec())
    }

    pub(crate) fn is_suspended(&self) -> bool {
        self.spec()["suspend"].is_true()
    }

    pub(crate) fn on_failure(&self, cluster: Cluster) -> Retry<'m> {
        match self.id.kind {
            Kind::HelmRelease if self.release().keeps_retrying(cluster.retries_by_default) => {
                Retry::Endlessly
            }
            Kind::HelmRelease => Retry::Never,
            _ => Retry::After(kustomization::retry_interval(self.spec()).unwrap_or("its interval")),
        }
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

/// What a declaration's annotation says is preinstalled. A value that means nothing gives `None` too.
pub(crate) fn annotated_as_preinstalled(declaration: &Object) -> Option<Preinstalled> {
    declaration
        .annotation(PREINSTALLED_ANNOTATION)?
        .parse()
        .ok()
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

/// The unit itself, and then the units that create it, nearest first. Loose files can make that a circle.
pub(crate) fn lineage(units: &[Unit], unit: usize) -> Vec<usize> {
    std::iter::successors(Some(unit), |&child| units[child].parent)
        .take(units.len())
        .collect()
}
