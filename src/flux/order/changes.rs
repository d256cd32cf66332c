//! The edits to declarations that `--fix` makes: edges, health checks, and the timeouts that go with them.

use std::collections::{BTreeSet, HashSet};

use serde_json::json;

use super::analysis::Analysis;
use super::health::{has_expressions, looks_at};
use super::plan::Pair;
use crate::flux::model::fleet::{Home, Scope};
use crate::flux::model::graph::Event::Ready;
use crate::k8s::manifest::{Change, Object};
use crate::settings::rule::{RuleId, Severity};
use crate::syntax::yaml::path;

/// A first start includes an image pull and `initdb`, for which Flux's 5m is tight.
const DATABASE_TIMEOUT: &str = "10m";

/// Flux's default for a release, and so also our guess for a plain workload.
const USUAL_SECONDS: u64 = 300;

/// A unit that waits for releases waits this much longer than they may take.
const MARGIN_MINUTES: u64 = 5;

pub(crate) struct UnitChange {
    pub unit: usize,
    pub change: Change,
}

impl Analysis<'_> {
    pub(crate) fn changes(&self) -> Vec<UnitChange> {
        let edges = self.plan.remedies().filter_map(|remedy| remedy.edge);
        let mut changes: Vec<_> = edges.map(|edge| self.new_edge(edge)).collect();
        for check in self.plan.remedies().filter_map(|remedy| remedy.check) {
            let provider = &self.units[check.provider];
            changes.push(new_check(
                check.consumer,
                provider.declaration,
                &provider.id.namespace,
            ));
        }

        let mut for_health = self.for_databases();
        for (unit, workload) in self.unwatched_workloads() {
            for_health.push(new_check(
                unit,
                workload,
                self.units[unit].namespace_of(workload),
            ));
        }
        changes.extend(
            for_health
                .into_iter()
                .filter(|own| self.is_wanted(RuleId::MissingHealthCheck, own.unit)),
        );

        if self.scope != Scope::Files {
            changes.extend(
                [
                    self.timeouts_of_checkers(&changes),
                    self.timeouts_of_parents(&changes),
                ]
                .into_iter()
                .flatten(),
            );
        }
        changes
    }

    fn new_edge(&self, edge: Pair) -> UnitChange {
        let (own, other) = (&self.units[edge.consumer].id, &self.units[edge.provider].id);
        let mut entry = json!({"name": other.name});
        if own.namespace != other.namespace {
            entry["namespace"] = json!(other.namespace);
        }
        UnitChange {
            unit: edge.consumer,
            change: Change::Append(path!["spec", "dependsOn"], vec![entry]),
        }
    }

    fn for_databases(&self) -> Vec<UnitChange> {
        // The API of an older helm-controller would refuse the whole HelmRelease for these fields.
        let is_too_old = matches!(self.scope, Scope::Repository(cluster) if !cluster.releases_have_health_expressions);

        let mut changes = Vec::new();
        let mut kinds = HashSet::new();
        for (database, _) in self.unwatched_databases() {
            let (unit, object) = (&self.units[database.unit], database.object);
            if unit.id.is_release() && is_too_old {
                continue;
            }
            let mut push = |change| {
                changes.push(UnitChange {
                    unit: database.unit,
                    change,
                })
            };

            // Flux refuses two entries for one kind.
            if kinds.insert((database.unit, object.group(), object.kind()))
                && !has_expressions(unit, database)
            {
                push(Change::Append(
                    path!["spec", "healthCheckExprs"],
                    vec![database.health_check()],
                ));
            }

            if unit.id.is_release() {
                if unit.spec()["waitStrategy"]["name"] != "poller" {
                    push(Change::Set(
                        path!["spec", "waitStrategy", "name"],
                        "poller".into(),
                    ));
                }
                if unit.spec()["timeout"].is_null() {
                    push(Change::Set(
                        path!["spec", "timeout"],
                        DATABASE_TIMEOUT.into(),
                    ));
                }
            } else if !looks_at(unit, object) {
                push(new_check(database.unit, object, unit.namespace_of(object)).change);
            }
        }
        changes
    }

    /// A Kustomization waits for its health checks until its timeout, which by default is nearly its interval, and a
    /// revert waits with it. So one that gets a check also gets a timeout, which outlasts those of its releases.
    fn timeouts_of_checkers(&self, changes: &[UnitChange]) -> Vec<UnitChange> {
        let is_check = |own: &&UnitChange| matches!(&own.change, Change::Append(way, _) if *way == path!["spec", "healthChecks"]);
        let checkers: BTreeSet<_> = changes
            .iter()
            .filter(is_check)
            .map(|own| own.unit)
            .collect();

        let graph = &self.plan.graph;
        let timeout_of = |checker: usize| {
            let is_awaited = |&unit: &usize| {
                graph.waits_for(Ready(checker), Ready(unit)) && !graph.orders(checker, unit)
            };
            self.new_timeout(
                checker,
                self.longest_timeout((0..self.units.len()).filter(is_awaited)),
            )
        };
        checkers.into_iter().filter_map(timeout_of).collect()
    }

    /// A release waits for the releases that its chart renders. Edges and gates make those take longer.
    fn timeouts_of_parents(&self, changes: &[UnitChange]) -> Vec<UnitChange> {
        let ungated = self
            .ungated_providers()
            .into_iter()
            .filter(|(_, finding)| finding.severity > Severity::Note);
        let changed = changes
            .iter()
            .map(|own| own.unit)
            .chain(ungated.map(|(unit, _)| unit));
        let in_charts = changed
            .map(|unit| &self.units[unit])
            .filter(|unit| unit.home == Home::Chart);
        let mut parents: BTreeSet<_> = in_charts.filter_map(|unit| unit.parent).collect();

        // A parent with a database has just got a timeout.
        let is_timeout = |own: &&UnitChange| matches!(&own.change, Change::Set(way, _) if *way == path!["spec", "timeout"]);
        for own in changes.iter().filter(is_timeout) {
            parents.remove(&own.unit);
        }

        let depths = self.depths();
        let timeout_of = |parent: usize| {
            let children =
                || (0..self.units.len()).filter(|&unit| self.units[unit].parent == Some(parent));
            let waves: BTreeSet<_> = children().map(|child| depths[child]).collect();
            self.new_timeout(
                parent,
                self.longest_timeout(children()) * waves.len() as u64,
            )
        };
        parents.into_iter().filter_map(timeout_of).collect()
    }

    fn longest_timeout(&self, units: impl Iterator<Item = usize>) -> u64 {
        let releases = units
            .map(|unit| &self.units[unit])
            .filter(|unit| unit.id.is_release());
        releases
            .flat_map(|unit| unit.release().timeouts_seconds())
            .max()
            .unwrap_or(USUAL_SECONDS)
    }

    /// The user's own timeout stays.
    fn new_timeout(&self, unit: usize, awaited_seconds: u64) -> Option<UnitChange> {
        let minutes = awaited_seconds.div_ceil(60) + MARGIN_MINUTES;
        let change = Change::Set(path!["spec", "timeout"], format!("{minutes}m").into());
        self.units[unit].spec()["timeout"]
            .is_null()
            .then_some(UnitChange { unit, change })
    }
}

/// Adds `object` to the health checks of the Kustomization `unit`.
fn new_check(unit: usize, object: &Object, namespace: &str) -> UnitChange {
    let (version, kind, name) = (&object.value["apiVersion"], object.kind(), object.name());
    let check = json!({"apiVersion": version, "kind": kind, "name": name, "namespace": namespace});
    UnitChange {
        unit,
        change: Change::Append(path!["spec", "healthChecks"], vec![check]),
    }
}
