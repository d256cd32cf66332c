//! What waits for what. Each unit has two events, and all of them stand in one graph.

use std::collections::HashMap;

use serde_json::Value;

use super::fleet::{Unit, UnitId, position};
use super::graph::Graph;
use super::substitute::UNKNOWN;
use super::{helm_release, kustomization};
use crate::syntax::json::View;
use crate::syntax::yaml::{Step, path};

/// The event at which a unit's objects are stored.
pub(crate) fn applied(unit: usize) -> usize {
    2 * unit
}

/// The event at which Flux calls a unit Ready.
pub(crate) fn ready(unit: usize) -> usize {
    2 * unit + 1
}

pub(crate) fn unit_of(event: usize) -> usize {
    event / 2
}

/// A wait that a user wrote: an entry of `dependsOn`, or a health check of another unit.
pub(crate) struct Reference {
    pub from: usize,
    pub path: Vec<Step<'static>>,
    pub target: UnitId,
    /// This is `None` where the fleet has no such unit.
    pub to: Option<usize>,
    pub is_health_check: bool,
    /// A `readyExpr` replaces the test of Ready, so that entry may wait for nothing.
    pub awaits_ready: bool,
}

impl Reference {
    /// Whether it may lead anywhere, because of a variable that is not in Git.
    pub(crate) fn is_unknown(&self) -> bool {
        self.to.is_none()
            && [&self.target.namespace, &self.target.name]
                .iter()
                .any(|it| it.contains(UNKNOWN))
    }

    /// The event that it holds back.
    pub(crate) fn event(&self) -> usize {
        if self.is_health_check {
            ready(self.from)
        } else {
            applied(self.from)
        }
    }
}

pub(crate) fn references(units: &[Unit]) -> Vec<Reference> {
    let mut all = Vec::new();
    for (from, unit) in units.iter().enumerate() {
        let mut add = |path, target: UnitId, is_health_check, awaits_ready| {
            all.push(Reference {
                from,
                path,
                to: position(units, &target),
                target,
                is_health_check,
                awaits_ready,
            });
        };
        for (index, (target, entry)) in unit
            .depends_on()
            .zip(unit.spec()["dependsOn"].items())
            .enumerate()
        {
            let tests_ready = |expression: &str| {
                ["'Ready'", "\"Ready\""]
                    .iter()
                    .any(|word| expression.contains(word))
            };
            add(
                path!["spec", "dependsOn", index],
                target,
                false,
                entry["readyExpr"].nonempty().is_none_or(tests_ready),
            );
        }
        for (index, check) in unit
            .health_checks()
            .iter()
            .enumerate()
            .filter(|(_, check)| names_a_unit(check))
        {
            let [kind, namespace, name] = checked(check).map(str::to_owned);
            add(
                path!["spec", "healthChecks", index],
                UnitId {
                    namespace,
                    name,
                    kind,
                },
                true,
                true,
            );
        }
    }
    all
}

/// The kind, the namespace and the name in a health check. It has no default namespace.
pub(crate) fn checked(check: &Value) -> [&str; 3] {
    ["kind", "namespace", "name"].map(|key| check[key].text())
}

fn names_a_unit(check: &Value) -> bool {
    let is = |group: &str, kind: &str| {
        check["kind"] == kind && check["apiVersion"].text().starts_with(group)
    };
    is(helm_release::GROUP, helm_release::KIND) || is(kustomization::GROUP, kustomization::KIND)
}

pub(crate) fn graph(units: &[Unit], references: &[Reference]) -> Graph {
    let mut edges = Vec::new();
    let mut checkers: HashMap<[&str; 3], Vec<usize>> = HashMap::new();
    for (index, unit) in units.iter().enumerate() {
        edges.push((ready(index), applied(index)));
        if let Some(parent) = unit.parent {
            edges.push((applied(index), applied(parent)));
            edges.extend(
                units[parent]
                    .waits_for_all()
                    .then_some((ready(parent), ready(index))),
            );
        }
        unit.health_checks()
            .iter()
            .for_each(|check| checkers.entry(checked(check)).or_default().push(index));
    }
    edges.extend(
        references
            .iter()
            .filter(|it| it.awaits_ready)
            .filter_map(|it| Some((it.event(), ready(it.to?)))),
    );
    // A check of one object waits at least until the unit that holds it is applied.
    for (index, unit) in units.iter().enumerate().filter(|_| !checkers.is_empty()) {
        let waiting = unit
            .objects()
            .filter_map(|it| checkers.get(&[it.kind(), unit.namespace_of(it), it.name()]));
        edges.extend(
            waiting
                .flatten()
                .map(|&checker| (ready(checker), applied(index))),
        );
    }
    Graph::new(2 * units.len(), edges)
}
