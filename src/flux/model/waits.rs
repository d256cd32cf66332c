//! Reads from a fleet's units what waits for what.

use std::collections::HashMap;

use serde_json::Value;

use super::fleet::{Unit, position};
use super::graph::Event::{self, Applied, Ready};
use super::graph::{Graph, Wait};
use super::key::Key;
use super::unit_id::{Kind, UnitId};
use crate::syntax::json::View;
use crate::syntax::yaml::{Step, path};

/// A wait that a user wrote: an entry of `dependsOn`, or a health check of another unit.
pub(crate) struct Reference {
    /// The event that it holds back.
    pub held: Event,
    /// Where it stands in the declaration.
    pub path: Vec<Step<'static>>,
    pub target: UnitId,
    /// This is `None` where the fleet has no such unit.
    pub to: Option<usize>,
    /// An entry of `dependsOn` may test something else, and so wait for nothing.
    pub awaits_ready: bool,
}

impl Reference {
    pub(crate) fn from(&self) -> usize {
        self.held.unit()
    }

    pub(crate) fn is_health_check(&self) -> bool {
        matches!(self.held, Ready(_))
    }

    /// Whether it may lead anywhere, because of a variable that is not in Git.
    pub(crate) fn is_unknown(&self) -> bool {
        self.to.is_none() && self.target.is_unknown()
    }
}

pub(crate) fn references(units: &[Unit]) -> Vec<Reference> {
    let mut all = Vec::new();
    for (place, unit) in units.iter().enumerate() {
        for (index, entry) in unit.spec()["dependsOn"].items().iter().enumerate() {
            if let Some(target) = dependency(&unit.id, entry) {
                all.push(Reference {
                    held: Applied(place),
                    path: path!["spec", "dependsOn", index],
                    to: position(units, &target),
                    target,
                    awaits_ready: awaits_ready(unit.id.kind, entry),
                });
            }
        }

        for (index, check) in unit.health_checks().iter().enumerate() {
            if let Some(kind) = Kind::of(check) {
                let target = UnitId::new(kind, check["namespace"].text(), check["name"].text());
                all.push(Reference {
                    held: Ready(place),
                    path: path!["spec", "healthChecks", index],
                    to: position(units, &target),
                    target,
                    awaits_ready: true,
                });
            }
        }
    }
    all
}

/// The unit that an entry of `dependsOn` names. Only a ResourceSet can name another kind than its own.
pub(crate) fn dependency(own: &UnitId, entry: &Value) -> Option<UnitId> {
    let kind = if own.kind == Kind::ResourceSet {
        Kind::of(entry)?
    } else {
        own.kind
    };
    let namespace = entry["namespace"].nonempty().unwrap_or(&own.namespace);
    Some(UnitId::new(kind, namespace, entry["name"].text()))
}

fn awaits_ready(kind: Kind, entry: &Value) -> bool {
    let tests_ready =
        |expression: &str| expression.contains("'Ready'") || expression.contains("\"Ready\"");
    let waits_at_all = kind != Kind::ResourceSet || entry["ready"].is_true();
    waits_at_all && entry["readyExpr"].nonempty().is_none_or(tests_ready)
}

/// The object that a health check names. It has no default namespace.
pub(crate) fn checked(check: &Value) -> Key<'_> {
    Key {
        kind: check["kind"].text(),
        namespace: check["namespace"].text(),
        name: check["name"].text(),
    }
}

pub(crate) fn graph(units: &[Unit], references: &[Reference]) -> Graph {
    let mut waits = Vec::new();
    for (child, unit) in units.iter().enumerate() {
        if let Some(parent) = unit.parent {
            waits.push(Wait {
                from: Applied(child),
                to: Applied(parent),
            });
            if units[parent].waits_for_all() {
                waits.push(Wait {
                    from: Ready(parent),
                    to: Ready(child),
                });
            }
        }
    }

    for reference in references.iter().filter(|reference| reference.awaits_ready) {
        if let Some(target) = reference.to {
            waits.push(Wait {
                from: reference.held,
                to: Ready(target),
            });
        }
    }

    waits.extend(waits_for_objects(units));
    Graph::new(units.len(), waits)
}

/// A health check of one object waits at least until the unit that holds the object is applied.
fn waits_for_objects(units: &[Unit]) -> Vec<Wait> {
    let mut checkers: HashMap<Key, Vec<usize>> = HashMap::new();
    for (place, unit) in units.iter().enumerate() {
        for check in unit.health_checks() {
            checkers.entry(checked(check)).or_default().push(place);
        }
    }

    let mut waits = Vec::new();
    for (holder, unit) in units.iter().enumerate() {
        for &checker in unit
            .objects()
            .filter_map(|object| checkers.get(&unit.key_of(object)))
            .flatten()
        {
            waits.push(Wait {
                from: Ready(checker),
                to: Applied(holder),
            });
        }
    }
    waits
}
