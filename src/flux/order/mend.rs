//! Chooses the fewest edges and health checks that meet every sure need, and never closes a cycle.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use serde_json::json;

use super::needs::Harm;
use super::{Analysis, Pair, health};
use crate::flux::model::fleet::{Scope, Unit, lineage};
use crate::flux::model::graph::Graph;
use crate::flux::model::waits::{applied, ready, unit_of};
use crate::k8s::manifest::Change;
use crate::settings::rule::RuleId;
use crate::syntax::yaml::path;

/// What becomes of a need that nothing meets.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Gap {
    Proposed(Mend),
    /// What is proposed for other needs meets it too.
    Covered,
    /// The provider waits for the consumer, or needs it, by way of these units.
    WouldCycle(Vec<usize>),
    /// The provider is never Ready on a new cluster, because of this unit.
    Stuck(usize),
    /// No two units of one kind can take the edge.
    NoPlace,
    /// Nothing is sure to fail for long.
    Slight,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Mend {
    /// A new entry of `dependsOn`.
    pub edge: Option<Pair>,
    /// A Kustomization's new health check of the provider.
    pub check: Option<Pair>,
}

pub(super) struct Mends {
    pub gaps: BTreeMap<Pair, Gap>,
    /// What waits for what once they are written.
    pub graph: Graph,
}

impl Mends {
    pub(super) fn none(graph: Graph) -> Self {
        Self {
            gaps: BTreeMap::new(),
            graph,
        }
    }

    pub(super) fn proposed(&self) -> impl Iterator<Item = &Mend> {
        self.gaps.values().filter_map(|gap| {
            if let Gap::Proposed(mend) = gap {
                Some(mend)
            } else {
                None
            }
        })
    }

    pub(super) fn changes(&self, units: &[Unit]) -> Vec<(usize, Change)> {
        let edges = self
            .proposed()
            .filter_map(|mend| mend.edge)
            .map(|(from, to)| {
                let (own, other) = (&units[from].id, &units[to].id);
                let mut entry = json!({"name": other.name});
                if own.namespace != other.namespace {
                    entry["namespace"] = json!(other.namespace);
                }
                (
                    from,
                    Change::Append(path!["spec", "dependsOn"], vec![entry]),
                )
            });
        let checks = self.proposed().filter_map(|mend| mend.check);
        let checks = checks.map(|(from, to)| {
            (
                from,
                health::check_of(units[to].declaration, &units[to].id.namespace),
            )
        });
        edges.chain(checks).collect()
    }

    /// An edge that was taken early may be implied by later ones.
    fn drop_implied_edges(&mut self) {
        let mut dropped = Vec::new();
        for gap in self.gaps.values_mut() {
            let Gap::Proposed(Mend {
                edge: Some((from, to)),
                check,
            }) = *gap
            else {
                continue;
            };
            let (from, to, graph) = (applied(from), ready(to), &self.graph);
            let leads_there = |next| graph.waits_for(next, to) && !graph.waits_for(next, from);
            if graph
                .direct(from)
                .any(|next| next != to && !dropped.contains(&(from, next)) && leads_there(next))
            {
                dropped.push((from, to));
                *gap = if check.is_some() {
                    Gap::Proposed(Mend { edge: None, check })
                } else {
                    Gap::Covered
                };
            }
        }
    }
}

struct Mender<'a, 'm> {
    analysis: &'a Analysis<'m>,
    mends: Mends,
    /// This graph also has each need, since a unit cannot be applied before its need is met. A coarse edge
    /// that closes a cycle here is a deadlock, though Flux would see none.
    ideal: Graph,
    /// The events that never come on a new cluster.
    never: Vec<usize>,
}

pub(super) fn find(analysis: &Analysis) -> Mends {
    let Analysis { units, actual, .. } = analysis;
    let suspended = (0..units.len())
        .filter(|&unit| units[unit].is_suspended())
        .map(applied);
    let dangling = analysis.surely_dangling().map(|it| it.event());
    let cyclic = actual.cycles().into_iter().map(|cycle| cycle[0]);
    let never = suspended.chain(dangling).chain(cyclic).collect();
    let mut mender = Mender {
        analysis,
        mends: Mends::none(actual.clone()),
        ideal: actual.clone(),
        never,
    };
    // Helm's own wait may cover the releases that a release creates.
    for (child, parent) in units
        .iter()
        .enumerate()
        .filter_map(|(child, unit)| Some((child, unit.parent?)))
    {
        if units[parent].id.is_release() {
            mender.ideal.add(ready(parent), ready(child));
        }
    }
    let mut open = mender.admit_needs();
    let mut uses: HashMap<Pair, usize> = HashMap::new();
    open.iter()
        .flat_map(|&pair| edges_for(analysis, pair))
        .for_each(|edge| *uses.entry(edge).or_default() += 1);
    // A unit's latest provider goes first, since an edge to it often brings the others along.
    let rank = |unit| mender.ideal.rank(applied(unit));
    open.sort_by_cached_key(|&(consumer, provider)| (rank(consumer), Reverse(rank(provider))));
    for pair in open {
        let gap = mender.close(pair, &uses);
        mender.mends.gaps.insert(pair, gap);
    }
    mender.mends.drop_implied_edges();
    mender.mends
}

impl Mender<'_, '_> {
    /// Settles the needs that get no edge whatever is chosen, and returns the others.
    fn admit_needs(&mut self) -> Vec<Pair> {
        let analysis = self.analysis;
        let wanted = analysis
            .needs
            .keys()
            .filter(|pair| analysis.is_wanted(RuleId::MissingDependency, pair.0));
        // An edge that cannot be followed may be the very one that is needed.
        let unsure: Vec<_> = analysis
            .references
            .iter()
            .filter(|it| it.is_unknown())
            .map(|it| it.event())
            .collect();
        let may_be_met = |event| {
            unsure
                .iter()
                .any(|&held| held == event || analysis.actual.waits_for(event, held))
        };
        let wanted = wanted.filter(|pair| !may_be_met(applied(pair.0)));
        let worst = |&pair: &Pair| {
            Some((
                pair,
                analysis
                    .unmet(&analysis.actual, pair)
                    .max_by_key(|it| it.harm)?,
            ))
        };
        let mut needs: Vec<_> = wanted.filter_map(worst).collect();
        // Where two needs contradict each other, the one that is harder to get round wins.
        needs.sort_by_key(|(_, reason)| Reverse(reason.harm));
        let mut open = Vec::new();
        for (pair @ (consumer, provider), reason) in needs {
            let (from, to) = (applied(consumer), reason.goal(provider));
            // A webhook that is registered only after an object is stored cannot refuse it.
            if reason.harm <= Harm::Refused && self.ideal.waits_for(applied(provider), from) {
                continue;
            }
            if !reason.is_sure() {
                self.mends.gaps.insert(pair, Gap::Slight);
            } else if self.ideal.waits_for(to, from) {
                self.never
                    .extend((reason.harm == Harm::NoKind).then_some(from));
                self.mends
                    .gaps
                    .insert(pair, Gap::WouldCycle(self.way(to, from)));
            } else {
                self.ideal.add(from, to);
                open.push(pair);
            }
        }
        open
    }

    fn way(&self, from: usize, to: usize) -> Vec<usize> {
        let mut units: Vec<_> = self.ideal.way(from, to).into_iter().map(unit_of).collect();
        units.dedup();
        units
    }

    /// `uses` says how many needs each possible edge would serve.
    fn close(&mut self, pair @ (consumer, provider): Pair, uses: &HashMap<Pair, usize>) -> Gap {
        let (analysis, graph) = (self.analysis, &self.mends.graph);
        if !analysis.unmet(graph, pair).any(|reason| reason.is_sure()) {
            return Gap::Covered;
        }
        if let Some(unit) = self.obstacle(provider) {
            return Gap::Stuck(unit);
        }
        let check = analysis
            .checker(graph, applied(consumer), provider)
            .map(|checker| (checker, provider));
        let check_alone = check.map(|check| Mend {
            edge: None,
            check: Some(check),
        });
        let mut edges = edges_for(analysis, pair);
        // Loose files may show only a part of what an edge further up would hold back.
        if analysis.scope != Scope::Files {
            edges.sort_by_key(|edge| (analysis.units[edge.0].is_generated, Reverse(uses[edge])));
        }
        let with_edge = edges.into_iter().filter_map(|edge @ (_, to)| {
            let reaches = to == provider || graph.waits_for(ready(to), ready(provider));
            let check = if reaches {
                None
            } else {
                Some((analysis.checker(graph, ready(to), provider)?, provider))
            };
            Some(Mend {
                edge: Some(edge),
                check,
            })
        });
        let Some(mend) = check_alone
            .into_iter()
            .chain(with_edge)
            .find(|mend| self.is_safe(mend))
        else {
            return match self.ideal.waits_for(ready(provider), applied(consumer)) {
                true => Gap::WouldCycle(self.way(ready(provider), applied(consumer))),
                false => Gap::NoPlace,
            };
        };
        let edge = mend.edge.map(|(from, to)| (applied(from), ready(to)));
        for (from, to) in edge
            .into_iter()
            .chain(mend.check.map(|(from, to)| (ready(from), ready(to))))
        {
            self.mends.graph.add(from, to);
            self.ideal.add(from, to);
        }
        Gap::Proposed(mend)
    }

    fn is_safe(&self, Mend { edge, check }: &Mend) -> bool {
        let held = [
            edge.map(|(from, _)| applied(from)),
            check.map(|(from, _)| ready(from)),
        ];
        let comes_back = |unit: usize, events: &[Option<usize>]| {
            events
                .iter()
                .flatten()
                .any(|&event| self.ideal.waits_for(ready(unit), event))
        };
        edge.is_none_or(|(_, to)| !comes_back(to, &held[..1]) && self.obstacle(to).is_none())
            && check.is_none_or(|(_, to)| !comes_back(to, &held))
    }

    /// A unit that keeps this one from ever being Ready.
    fn obstacle(&self, unit: usize) -> Option<usize> {
        let blocks =
            |&event: &usize| event == ready(unit) || self.mends.graph.waits_for(ready(unit), event);
        self.never.iter().copied().find(blocks).map(unit_of)
    }
}

/// The edges that could order a pair, the nearest first. Flux has none between two kinds.
fn edges_for(analysis: &Analysis, (consumer, provider): Pair) -> Vec<Pair> {
    let units = &analysis.units;
    let (waiting, awaited) = (lineage(units, consumer), lineage(units, provider));
    let froms = waiting
        .iter()
        .filter(|&&from| !awaited.contains(&from) && analysis.is_subject(from));
    let edges = froms.flat_map(|&from| {
        awaited
            .iter()
            .filter(|to| !waiting.contains(to))
            .map(move |&to| (from, to))
    });
    // An entry that is there already has a `readyExpr`, which is the user's to change.
    let is_new = |&(from, to): &Pair| units[from].depends_on().all(|id| id != units[to].id);
    edges
        .filter(|&(from, to)| units[from].id.kind == units[to].id.kind)
        .filter(is_new)
        .collect()
}

impl Analysis<'_> {
    /// The nearest Kustomization above `provider` that `event` waits for, and that can take a health check.
    pub(super) fn checker(&self, graph: &Graph, event: usize, provider: usize) -> Option<usize> {
        lineage(&self.units, provider)
            .into_iter()
            .skip(1)
            .find(|&above| {
                let can_check =
                    !self.units[above].id.is_release() && !self.units[above].waits_for_all();
                can_check
                    && self.is_subject(above)
                    && (event == ready(above) || graph.waits_for(event, ready(above)))
            })
    }
}
