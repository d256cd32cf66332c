//! Finds where a fleet lacks an order, a health check or a gate.

mod database;
mod findings;
mod gaps;
mod health;
mod mend;
mod needs;
mod picture;
mod providers;

use std::collections::HashMap;

use crate::flux::model::fleet::{Fleet, Preinstalled, Scope, Unit, lineage};
use crate::flux::model::graph::Graph;
use crate::flux::model::waits::{self, Reference, applied, ready, unit_of};
use crate::k8s::admission::Catalog;
use crate::k8s::manifest::{Change, Object};
use crate::report::finding::{Finding, ignores};
use crate::settings::LintSettings;
use crate::settings::rule::RuleId;
use database::{Databases, built_in_kinds};
use mend::Mends;
use needs::{Harm, Needs, Reason};

/// The places in the fleet of a unit that waits, or should, and of the one that it waits for.
type Pair = (usize, usize);

pub(crate) struct Analysis<'m> {
    units: Vec<Unit<'m>>,
    scope: Scope,
    catalog: Catalog<'m>,
    databases: Databases<'m>,
    needs: Needs<'m>,
    references: Vec<Reference>,
    /// The Kustomizations that hold a provider's gate apart from it.
    gate_holders: HashMap<usize, Vec<usize>>,
    /// What waits for what today.
    actual: Graph,
    mends: Mends,
    ignored: Vec<RuleId>,
}

impl<'m> Analysis<'m> {
    pub(crate) fn of(fleet: Fleet<'m>, settings: &LintSettings) -> Self {
        let Fleet {
            units,
            loose_objects,
            scope,
        } = fleet;
        let catalog = Catalog::new(
            loose_objects
                .into_iter()
                .chain(units.iter().flat_map(Unit::objects)),
        );
        let databases = Databases::new(
            &units,
            &[settings.database_kinds.clone(), built_in_kinds()].concat(),
        );
        let references = waits::references(&units);
        let actual = waits::graph(&units, &references);
        let needs = needs::find(&units, &catalog, &databases, &actual);
        let mut analysis = Self {
            gate_holders: providers::gate_holders(&units, &needs),
            mends: Mends::none(actual.clone()),
            ignored: settings.ignore.clone(),
            units,
            scope,
            catalog,
            databases,
            needs,
            references,
            actual,
        };
        analysis.mends = mend::find(&analysis);
        analysis
    }

    pub(crate) fn units(&self) -> &[Unit<'m>] {
        &self.units
    }

    /// The reasons for a wait that `graph` does not meet.
    fn unmet<'a>(&'a self, graph: &'a Graph, pair: Pair) -> impl Iterator<Item = &'a Reason<'m>> {
        let (consumer, provider) = pair;
        let is_served = self.units[provider].preinstalled() == Preinstalled::Everything
            || self.is_gated_apart(pair);
        self.needs[&pair].iter().filter(move |reason| {
            let is_met_by = |&other: &usize| graph.waits_for(applied(consumer), reason.goal(other));
            // A chart that holds a database and a HelmRelease orders the two by itself, if at all.
            let is_own_database = reason.harm == Harm::NoDatabase
                && self.units[provider].id.is_release()
                && lineage(&self.units, consumer).contains(&provider);
            !is_served
                && !is_own_database
                && !is_met_by(&provider)
                && !reason.alternatives.iter().any(is_met_by)
        })
    }

    fn is_gated_apart(&self, (consumer, provider): Pair) -> bool {
        let mut holders = self.gate_holders.get(&provider).into_iter().flatten();
        holders.any(|&holder| self.actual.waits_for(applied(consumer), ready(holder)))
    }

    fn is_wanted(&self, rule: RuleId, unit: usize) -> bool {
        !self.ignored.contains(&rule) && !ignores(self.units[unit].declaration, rule)
    }

    /// Whether findings, fixes and waves are about this unit. In loose files, a Kustomization only gives edges.
    fn is_subject(&self, unit: usize) -> bool {
        self.scope != Scope::Files || self.units[unit].id.is_release()
    }

    /// The references that name no unit.
    fn dangling(&self) -> impl Iterator<Item = &Reference> {
        self.references
            .iter()
            .filter(|it| it.to.is_none() && !it.is_unknown() && self.is_subject(it.from))
    }

    /// The same, where nothing that was not analysed could hold that unit.
    pub(crate) fn surely_dangling(&self) -> impl Iterator<Item = &Reference> {
        self.dangling().filter(|_| !self.has_unseen_units())
    }

    fn has_unseen_units(&self) -> bool {
        matches!(self.scope, Scope::Repository(cluster) if cluster.has_unseen_units)
    }

    pub(crate) fn all_findings(&self) -> Vec<Finding<'m>> {
        crate::report::finding::sift(findings::all(self), &self.ignored)
    }

    /// What `--fix` writes.
    pub(crate) fn changes(&self) -> Vec<(&'m Object<'m>, Change)> {
        self.changes_by_unit()
            .into_iter()
            .map(|(unit, change)| (self.units[unit].declaration, change))
            .collect()
    }

    pub(crate) fn changes_by_unit(&self) -> Vec<(usize, Change)> {
        let mut changes = [self.mends.changes(&self.units), health::changes(self)].concat();
        changes.extend(health::timeouts(self, &changes));
        changes
    }

    /// The units that can never be Ready, for a cycle or for a reference to nothing.
    pub(crate) fn deadlocked(&self) -> impl Iterator<Item = &Unit<'m>> {
        let in_cycle = (0..2 * self.units.len())
            .filter(|&event| self.actual.waits_for(event, event))
            .map(unit_of);
        in_cycle
            .chain(self.dangling().map(|it| it.from))
            .map(|unit| &self.units[unit])
    }

    /// Whether `object` is a HelmRelease that was read from a render, where an edit does not last.
    pub(crate) fn is_generated(&self, object: &Object) -> bool {
        self.units
            .iter()
            .any(|unit| unit.is_generated && std::ptr::addr_eq(unit.declaration, object))
    }

    /// The order of installation of the releases, once the proposed edges are in.
    pub(crate) fn waves(&self) -> Vec<Vec<String>> {
        let is_release = |unit: usize| self.units[unit].id.is_release();
        let depths = self
            .mends
            .graph
            .depths(|event| event == ready(unit_of(event)) && is_release(unit_of(event)));
        let mut waves: Vec<Vec<String>> = Vec::new();
        for unit in (0..self.units.len()).filter(|&unit| is_release(unit)) {
            let depth = depths[applied(unit)];
            waves.resize(waves.len().max(depth + 1), Vec::new());
            waves[depth].push(self.units[unit].to_string());
        }
        waves
    }

    pub(crate) fn not_analysed(&self) -> Vec<String> {
        let unknown = self
            .units
            .iter()
            .enumerate()
            .filter(|(place, it)| it.render.is_none() && self.is_subject(*place));
        unknown.map(|(_, unit)| unit.to_string()).collect()
    }
}
