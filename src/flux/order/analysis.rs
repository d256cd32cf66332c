//! A fleet with its needs, its waits and the plan that would mend them.

use std::collections::{BTreeMap, HashMap};

use super::database::Databases;
use super::needs::{Providers, Reason, Reasons};
use super::plan::{Member, Pair, Plan, Problem};
use crate::flux::model::fleet::{Fleet, Scope, Unit};
use crate::flux::model::graph::Event::{Applied, Ready};
use crate::flux::model::graph::Graph;
use crate::flux::model::unit_id::Kind;
use crate::flux::model::waits::{self, Reference};
use crate::k8s::admission::Catalog;
use crate::report::finding::ignores;
use crate::settings::rule::RuleId;
use crate::settings::{Preinstalled, Settings};
use crate::targets::ExistingGates;

pub(crate) struct Analysis<'m> {
    pub(super) units: Vec<Unit<'m>>,
    pub(super) scope: Scope,
    pub(super) catalog: Catalog<'m>,
    pub(super) databases: Databases<'m>,
    /// Every need, met or not, but for those that a gate in a unit of its own meets.
    pub(super) reasons: Reasons<'m>,
    pub(super) references: Vec<Reference>,
    pub(super) members: Vec<Member>,
    /// What waits for what today.
    pub(super) actual: Graph,
    pub(super) plan: Plan,
    pub(super) ignored: Vec<RuleId>,
}

impl<'m> Analysis<'m> {
    pub(crate) fn of(fleet: Fleet<'m>, settings: &Settings) -> Self {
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
        let databases = Databases::new(&units, &settings.lint.database_kinds);
        let references = waits::references(&units);
        let actual = waits::graph(&units, &references);

        let mut reasons =
            Providers::new(&units, &catalog, &databases, &settings.targets).reasons(&actual);
        drop_those_gated_apart(&mut reasons, &units, &actual);

        let mut analysis = Self {
            members: members(&units, &references, scope),
            plan: Plan {
                gaps: BTreeMap::new(),
                graph: Graph::new(0, []),
            },
            ignored: settings.lint.ignore.clone(),
            units,
            scope,
            catalog,
            databases,
            reasons,
            references,
            actual,
        };
        analysis.plan = Plan::for_problem(&analysis.problem());
        analysis
    }

    fn problem(&self) -> Problem<'_> {
        // An edge that cannot be followed may be the very one that is needed.
        let unknown: Vec<_> = self
            .references
            .iter()
            .filter(|reference| reference.is_unknown())
            .collect();
        let may_be_met = |consumer| {
            unknown.iter().any(|reference| {
                self.actual
                    .is_or_waits_for(Applied(consumer), reference.held)
            })
        };

        let mut needs = BTreeMap::new();
        for (&pair, reasons) in &self.reasons {
            let is_preinstalled =
                self.units[pair.provider].preinstalled == Some(Preinstalled::Release);
            if self.is_wanted(RuleId::MissingDependency, pair.consumer)
                && !is_preinstalled
                && !may_be_met(pair.consumer)
            {
                needs.insert(pair, reasons.iter().map(|reason| &reason.need).collect());
            }
        }

        let suspended = (0..self.units.len())
            .filter(|&unit| self.units[unit].is_suspended())
            .map(Applied);
        let dangling = self.surely_dangling().map(|reference| reference.held);
        Problem {
            members: &self.members,
            actual: &self.actual,
            needs,
            never: suspended.chain(dangling).collect(),
            prefers_shared_edges: self.scope != Scope::Files,
        }
    }

    pub(crate) fn units(&self) -> &[Unit<'m>] {
        &self.units
    }

    /// The reasons for a wait that nothing meets today.
    pub(super) fn unmet(&self, pair: Pair) -> impl Iterator<Item = &Reason<'m>> {
        self.reasons[&pair]
            .iter()
            .filter(move |reason| !reason.need.is_met(&self.actual, pair.consumer))
    }

    pub(super) fn is_wanted(&self, rule: RuleId, unit: usize) -> bool {
        !self.ignored.contains(&rule) && !ignores(self.units[unit].declaration, rule)
    }

    /// Whether findings are about this unit. In loose files, a Kustomization only gives edges.
    pub(super) fn is_subject(&self, unit: usize) -> bool {
        self.scope != Scope::Files || self.units[unit].id.is_release()
    }

    /// The references that name no unit.
    pub(super) fn dangling(&self) -> impl Iterator<Item = &Reference> {
        let unresolved = self
            .references
            .iter()
            .filter(|reference| reference.to.is_none());
        unresolved.filter(|reference| !reference.is_unknown() && self.is_subject(reference.from()))
    }

    /// The same, where nothing that was not analysed could hold that unit.
    pub(crate) fn surely_dangling(&self) -> impl Iterator<Item = &Reference> {
        (!self.has_unseen_units())
            .then(|| self.dangling())
            .into_iter()
            .flatten()
    }

    pub(super) fn has_unseen_units(&self) -> bool {
        matches!(self.scope, Scope::Repository(cluster) if cluster.has_unseen_units)
    }

    /// The units that can never be Ready, for a cycle or for a reference to nothing.
    pub(crate) fn deadlocked(&self) -> impl Iterator<Item = &Unit<'m>> {
        let is_in_cycle = |&unit: &usize| {
            [Applied(unit), Ready(unit)]
                .iter()
                .any(|&event| self.actual.waits_for(event, event))
        };
        let in_cycles = (0..self.units.len()).filter(is_in_cycle);
        in_cycles
            .chain(self.dangling().map(Reference::from))
            .map(|unit| &self.units[unit])
    }

    /// For each unit, how many releases are installed one after the other before it, once the plan is written.
    pub(super) fn depths(&self) -> Vec<usize> {
        self.plan
            .graph
            .depths(|unit| self.units[unit].id.is_release())
    }

    /// The releases in their order of installation. Each wave needs only earlier ones.
    pub(crate) fn waves(&self) -> Vec<Vec<String>> {
        let mut waves: Vec<Vec<String>> = Vec::new();
        for (unit, depth) in self.units.iter().zip(self.depths()) {
            if unit.id.is_release() {
                waves.resize(waves.len().max(depth + 1), Vec::new());
                waves[depth].push(unit.to_string());
            }
        }
        waves
    }

    pub(crate) fn not_analysed(&self) -> Vec<String> {
        let unknown = (0..self.units.len())
            .filter(|&unit| self.units[unit].render.is_none() && self.is_subject(unit));
        unknown.map(|unit| self.units[unit].to_string()).collect()
    }
}

fn members(units: &[Unit], references: &[Reference], scope: Scope) -> Vec<Member> {
    let member = |unit: &Unit| Member {
        kind: unit.id.kind,
        parent: unit.parent,
        home: unit.home,
        waits_for_all: unit.waits_for_all(),
        can_change: match unit.id.kind {
            Kind::HelmRelease => true,
            Kind::Kustomization => scope != Scope::Files,
            Kind::ResourceSet => false,
        },
        depends_on: Vec::new(),
    };

    let mut members: Vec<_> = units.iter().map(member).collect();
    for edge in references
        .iter()
        .filter(|reference| !reference.is_health_check())
    {
        members[edge.from()].depends_on.extend(edge.to);
    }
    members
}

/// A Kustomization of its own may hold the gate of a provider. A consumer that waits for it needs no more of that
/// provider.
fn drop_those_gated_apart(reasons: &mut Reasons, units: &[Unit], actual: &Graph) {
    let mut holders: HashMap<usize, Vec<usize>> = HashMap::new();
    for (holder, unit) in units
        .iter()
        .enumerate()
        .filter(|(_, unit)| unit.waits_for_all())
    {
        let Some(render) = unit
            .render
            .filter(|render| render.all().iter().any(|object| object.gate().is_some()))
        else {
            continue;
        };

        let gates = ExistingGates::new(render);
        for (pair, reasons) in reasons.iter() {
            if reasons
                .iter()
                .flat_map(|reason| &reason.webhook)
                .any(|address| gates.has(address))
            {
                holders.entry(pair.provider).or_default().push(holder);
            }
        }
    }

    reasons.retain(|pair, _| {
        let mut own_holders = holders.get(&pair.provider).into_iter().flatten();
        !own_holders.any(|&holder| actual.orders(pair.consumer, holder))
    });
}
