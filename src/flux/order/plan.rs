//! Chooses the fewest edges and health checks that meet every sure need, and never closes a cycle.
//!
//! This works on plain data. A unit is its place in the fleet.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use crate::flux::model::fleet::Home;
use crate::flux::model::graph::Event::{self, Applied, Ready};
use crate::flux::model::graph::{Graph, Wait, units_on};
use crate::flux::model::unit_id::Kind;

/// What the plan has to know of a unit.
#[derive(Clone)]
pub(super) struct Member {
    pub kind: Kind,
    pub parent: Option<usize>,
    pub home: Home,
    pub waits_for_all: bool,
    /// Whether it may get an edge or a health check.
    pub can_change: bool,
    /// The units that its `dependsOn` names already.
    pub depends_on: Vec<usize>,
}

/// A unit that waits, or should, and the one that it waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Pair {
    pub consumer: usize,
    pub provider: usize,
}

/// What happens to an object that comes before its provider. The later ones are harder to get round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Harm {
    /// It rests on a "may" alone.
    Doubtful,
    /// A fail-open webhook lets it in, or a controller tries its pods again.
    Brief,
    /// A fail-closed webhook that is registered but does not work yet refuses it.
    Refused,
    NoDatabase,
    /// The apiserver does not serve its kind.
    NoKind,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Need {
    pub harm: Harm,
    /// The provider's event that meets it. A CRD is of use as soon as it is stored, and all else only when Ready.
    pub goal: Event,
    /// The events of other units that would do as well.
    pub alternatives: Vec<Event>,
}

impl Need {
    pub(super) fn is_sure(&self) -> bool {
        self.harm >= Harm::Refused
    }

    pub(super) fn is_met(&self, graph: &Graph, consumer: usize) -> bool {
        let mut goals = self.alternatives.iter().chain([&self.goal]);
        goals.any(|&goal| graph.waits_for(Applied(consumer), goal))
    }
}

pub(super) struct Problem<'a> {
    pub members: &'a [Member],
    /// What waits for what today.
    pub actual: &'a Graph,
    pub needs: BTreeMap<Pair, Vec<&'a Need>>,
    /// The events that never come on a new cluster.
    pub never: Vec<Event>,
    /// Whether one edge between two layers is better than many between their units. Loose files may show only a part
    /// of what such an edge would hold back.
    pub prefers_shared_edges: bool,
}

/// What becomes of a need that nothing meets today.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Gap {
    Proposed(Remedy),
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
pub(super) struct Remedy {
    /// A new entry of `dependsOn`.
    pub edge: Option<Pair>,
    /// A Kustomization's new health check of the provider.
    pub check: Option<Pair>,
}

impl Remedy {
    fn waits(self) -> impl Iterator<Item = Wait> {
        let edge = self.edge.map(|edge| Wait {
            from: Applied(edge.consumer),
            to: Ready(edge.provider),
        });
        let check = self.check.map(|check| Wait {
            from: Ready(check.consumer),
            to: Ready(check.provider),
        });
        edge.into_iter().chain(check)
    }
}

pub(super) struct Plan {
    pub gaps: BTreeMap<Pair, Gap>,
    /// What waits for what once the remedies are written.
    pub graph: Graph,
}

impl Plan {
    pub(super) fn for_problem(problem: &Problem) -> Self {
        let mut planner = Planner::new(problem);
        let mut open = planner.admit_needs();

        let mut uses: HashMap<Pair, usize> = HashMap::new();
        for edge in open
            .iter()
            .flat_map(|&pair| possible_edges(problem.members, pair))
        {
            *uses.entry(edge).or_default() += 1;
        }

        // A unit's latest provider goes first, since an edge to it often brings the others along.
        let rank = |unit| planner.ideal.rank(Applied(unit));
        open.sort_by_cached_key(|pair| (rank(pair.consumer), Reverse(rank(pair.provider))));
        for pair in open {
            let gap = planner.close(pair, &uses);
            planner.plan.gaps.insert(pair, gap);
        }

        planner.plan.drop_implied_edges();
        planner.plan
    }

    pub(super) fn remedies(&self) -> impl Iterator<Item = Remedy> {
        self.gaps.values().filter_map(|gap| match gap {
            Gap::Proposed(remedy) => Some(*remedy),
            _ => None,
        })
    }

    /// An edge that was taken early may be implied by later ones.
    fn drop_implied_edges(&mut self) {
        let graph = &self.graph;
        let mut dropped = Vec::new();
        for gap in self.gaps.values_mut() {
            let Gap::Proposed(Remedy {
                edge: Some(edge),
                check,
            }) = *gap
            else {
                continue;
            };

            let (from, to) = (Applied(edge.consumer), Ready(edge.provider));
            let is_other_wait = |next| next != to && !dropped.contains(&Wait { from, to: next });
            let leads_there = |next| graph.waits_for(next, to) && !graph.waits_for(next, from);
            if graph
                .direct(from)
                .any(|next| is_other_wait(next) && leads_there(next))
            {
                dropped.push(Wait { from, to });
                *gap = if check.is_some() {
                    Gap::Proposed(Remedy { edge: None, check })
                } else {
                    Gap::Covered
                };
            }
        }
    }
}

struct Planner<'a> {
    problem: &'a Problem<'a>,
    plan: Plan,
    /// This graph also has each need, since a unit cannot be applied before its need is met. An edge between two layers
    /// that closes a cycle here is a deadlock, though Flux would see none.
    ideal: Graph,
    never: Vec<Event>,
}

impl<'a> Planner<'a> {
    fn new(problem: &'a Problem<'a>) -> Self {
        // Helm's own wait may cover the releases that a release creates.
        let mut ideal = problem.actual.clone();
        for (child, member) in problem.members.iter().enumerate() {
            if let Some(parent) = member.parent
                && problem.members[parent].kind == Kind::HelmRelease
            {
                ideal.add(Wait {
                    from: Ready(parent),
                    to: Ready(child),
                });
            }
        }

        let in_cycles = problem.actual.cycles().into_iter().map(|cycle| cycle[0]);
        Self {
            problem,
            plan: Plan {
                gaps: BTreeMap::new(),
                graph: problem.actual.clone(),
            },
            ideal,
            never: problem.never.iter().copied().chain(in_cycles).collect(),
        }
    }

    /// The gravest need of a pair that the plan does not meet yet.
    fn worst_need(&self, pair: Pair) -> Option<&'a Need> {
        let needs = self.problem.needs[&pair].iter().copied();
        needs
            .filter(|need| !need.is_met(&self.plan.graph, pair.consumer))
            .max_by_key(|need| need.harm)
    }

    /// Settles the needs that get no edge whatever is chosen, and returns the others.
    fn admit_needs(&mut self) -> Vec<Pair> {
        let pairs = self.problem.needs.keys();
        let mut unmet: Vec<_> = pairs
            .filter_map(|&pair| Some((pair, self.worst_need(pair)?)))
            .collect();
        // Where two needs contradict each other, the one that is harder to get round wins.
        unmet.sort_by_key(|(_, need)| Reverse(need.harm));

        let mut open = Vec::new();
        for (pair, need) in unmet {
            let applied = Applied(pair.consumer);

            // A webhook that is registered only after an object is stored cannot refuse it.
            if need.harm <= Harm::Refused && self.ideal.waits_for(Applied(pair.provider), applied) {
                continue;
            }

            if !need.is_sure() {
                self.plan.gaps.insert(pair, Gap::Slight);
            } else if self.ideal.waits_for(need.goal, applied) {
                if need.harm == Harm::NoKind {
                    self.never.push(applied);
                }
                self.plan.gaps.insert(pair, self.cycle(need.goal, applied));
            } else {
                self.ideal.add(Wait {
                    from: applied,
                    to: need.goal,
                });
                open.push(pair);
            }
        }
        open
    }

    fn cycle(&self, from: Event, to: Event) -> Gap {
        Gap::WouldCycle(units_on(&self.ideal.way(from, to)))
    }

    /// `uses` says how many needs each possible edge would serve.
    fn close(&mut self, pair: Pair, uses: &HashMap<Pair, usize>) -> Gap {
        if !self.worst_need(pair).is_some_and(Need::is_sure) {
            return Gap::Covered;
        }
        if let Some(unit) = self.obstacle(pair.provider) {
            return Gap::Stuck(unit);
        }

        let (applied, ready) = (Applied(pair.consumer), Ready(pair.provider));
        match self
            .candidates(pair, uses)
            .into_iter()
            .find(|remedy| self.is_safe(*remedy))
        {
            Some(remedy) => {
                for wait in remedy.waits() {
                    self.plan.graph.add(wait);
                    self.ideal.add(wait);
                }
                Gap::Proposed(remedy)
            }
            None if self.ideal.waits_for(ready, applied) => self.cycle(ready, applied),
            None => Gap::NoPlace,
        }
    }

    /// The remedies that would order a pair, the best first: a health check alone, and then each edge.
    fn candidates(&self, pair: Pair, uses: &HashMap<Pair, usize>) -> Vec<Remedy> {
        let (members, graph) = (self.problem.members, &self.plan.graph);
        let check_for = |event| {
            Some(Pair {
                consumer: checker(members, graph, event, pair.provider)?,
                ..pair
            })
        };

        let mut edges = possible_edges(members, pair);
        if self.problem.prefers_shared_edges {
            edges.sort_by_key(|edge| (members[edge.consumer].home, Reverse(uses[edge])));
        }

        let mut remedies = Vec::new();
        if let Some(check) = check_for(Applied(pair.consumer)) {
            remedies.push(Remedy {
                edge: None,
                check: Some(check),
            });
        }
        for edge in edges {
            if graph.is_or_waits_for(Ready(edge.provider), Ready(pair.provider)) {
                remedies.push(Remedy {
                    edge: Some(edge),
                    check: None,
                });
            } else if let Some(check) = check_for(Ready(edge.provider)) {
                remedies.push(Remedy {
                    edge: Some(edge),
                    check: Some(check),
                });
            }
        }
        remedies
    }

    /// Whether all that the remedy waits for can come, without an event that the remedy holds back.
    fn is_safe(&self, remedy: Remedy) -> bool {
        let mut held = Vec::new();
        for wait in remedy.waits() {
            held.push(wait.from);
            if held
                .iter()
                .any(|&event| self.ideal.waits_for(wait.to, event))
            {
                return false;
            }
        }
        remedy
            .edge
            .is_none_or(|edge| self.obstacle(edge.provider).is_none())
    }

    /// A unit that keeps this one from ever being Ready.
    fn obstacle(&self, unit: usize) -> Option<usize> {
        let blocking = self
            .never
            .iter()
            .find(|&&event| self.plan.graph.is_or_waits_for(Ready(unit), event));
        blocking.map(|event| event.unit())
    }
}

fn lineage(members: &[Member], unit: usize) -> Vec<usize> {
    std::iter::successors(Some(unit), |&child| members[child].parent)
        .take(members.len())
        .collect()
}

/// The edges that could order a pair, the nearest first. Flux has none between two kinds.
fn possible_edges(members: &[Member], pair: Pair) -> Vec<Pair> {
    let (waiting, awaited) = (
        lineage(members, pair.consumer),
        lineage(members, pair.provider),
    );

    let mut edges = Vec::new();
    for &consumer in waiting.iter().filter(|unit| !awaited.contains(unit)) {
        let own = &members[consumer];
        for &provider in awaited.iter().filter(|unit| !waiting.contains(unit)) {
            // An entry that is there already has a `readyExpr`, which is the user's to change.
            if own.can_change
                && own.kind == members[provider].kind
                && !own.depends_on.contains(&provider)
            {
                edges.push(Pair { consumer, provider });
            }
        }
    }
    edges
}

/// The nearest Kustomization above `provider` that `event` waits for, and that can take a health check.
pub(super) fn checker(
    members: &[Member],
    graph: &Graph,
    event: Event,
    provider: usize,
) -> Option<usize> {
    lineage(members, provider)
        .into_iter()
        .skip(1)
        .find(|&above| {
            let member = &members[above];
            let can_check =
                member.kind == Kind::Kustomization && member.can_change && !member.waits_for_all;
            can_check && graph.is_or_waits_for(event, Ready(above))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Units 0 and 1 are Kustomizations. The releases 2 and 3 are in the first, and 4 and 5 in the second.
    fn two_layers() -> Vec<Member> {
        let member = |kind, parent| Member {
            kind,
            parent,
            home: Home::File,
            waits_for_all: false,
            can_change: true,
            depends_on: Vec::new(),
        };
        let layers = [None, None].map(|parent| member(Kind::Kustomization, parent));
        let releases = [0, 0, 1, 1].map(|parent| member(Kind::HelmRelease, Some(parent)));
        [&layers[..], &releases].concat()
    }

    fn pair(consumer: usize, provider: usize) -> Pair {
        Pair { consumer, provider }
    }

    fn proposed(edge: Option<Pair>, check: Option<Pair>) -> Gap {
        Gap::Proposed(Remedy { edge, check })
    }

    /// Returns the gaps in the order of their pairs, having seen that the plan has no cycle.
    fn gaps(members: &[Member], needs: &[(Pair, Harm)], never: &[Event]) -> Vec<Gap> {
        let mut waits = Vec::new();
        for (unit, member) in members.iter().enumerate() {
            waits.extend(member.parent.map(|parent| Wait {
                from: Applied(unit),
                to: Applied(parent),
            }));
            if let Some(parent) = member
                .parent
                .filter(|&parent| members[parent].waits_for_all)
            {
                waits.push(Wait {
                    from: Ready(parent),
                    to: Ready(unit),
                });
            }
            waits.extend(member.depends_on.iter().map(|&other| Wait {
                from: Applied(unit),
                to: Ready(other),
            }));
        }
        let needs: Vec<_> = needs
            .iter()
            .map(|&(pair, harm)| {
                (
                    pair,
                    Need {
                        harm,
                        goal: Ready(pair.provider),
                        alternatives: Vec::new(),
                    },
                )
            })
            .collect();

        let plan = Plan::for_problem(&Problem {
            members,
            actual: &Graph::new(members.len(), waits),
            needs: needs
                .iter()
                .map(|(pair, need)| (*pair, vec![need]))
                .collect(),
            never: never.to_vec(),
            prefers_shared_edges: true,
        });
        assert_eq!(plan.graph.cycles(), Vec::<Vec<Event>>::new());
        plan.gaps.into_values().collect()
    }

    #[test]
    fn one_consumer_gets_the_nearest_edge_and_a_layer_shares_one() {
        let needs = [(pair(4, 2), Harm::Refused), (pair(5, 2), Harm::Refused)];

        assert_eq!(
            gaps(&two_layers(), &needs[..1], &[]),
            [proposed(Some(pair(4, 2)), None)]
        );
        assert_eq!(
            gaps(&two_layers(), &needs, &[]),
            [proposed(Some(pair(1, 0)), Some(pair(0, 2))), Gap::Covered]
        );
    }

    #[test]
    fn an_edge_that_does_not_wait_gets_a_health_check_alone() {
        let mut members = two_layers();
        members[1].depends_on.push(0);
        assert_eq!(
            gaps(&members, &[(pair(4, 2), Harm::Refused)], &[]),
            [proposed(None, Some(pair(0, 2)))]
        );
    }

    #[test]
    fn layers_that_need_each_other_get_edges_between_their_releases() {
        let needs = [
            (pair(3, 5), Harm::NoKind),
            (pair(4, 2), Harm::NoKind),
            (pair(5, 2), Harm::NoKind),
        ];
        let between_releases = needs.map(|(pair, _)| proposed(Some(pair), None));
        let mut members = two_layers();
        members[0].waits_for_all = true;

        assert_eq!(gaps(&members, &needs, &[]), between_releases);
    }

    #[test]
    fn an_object_beside_its_provider_blocks_it_for_every_consumer() {
        let needs = [(pair(0, 2), Harm::NoKind), (pair(4, 2), Harm::Refused)];
        assert_eq!(
            gaps(&two_layers(), &needs, &[]),
            [Gap::WouldCycle(vec![2, 0]), Gap::Stuck(0)]
        );
    }

    #[test]
    fn nothing_waits_for_what_is_suspended_or_cannot_hurt_it() {
        let members = two_layers();
        assert_eq!(
            gaps(&members, &[(pair(4, 2), Harm::Refused)], &[Applied(2)]),
            [Gap::Stuck(2)]
        );
        assert_eq!(
            gaps(&members, &[(pair(4, 2), Harm::Brief)], &[]),
            [Gap::Slight]
        );
        assert_eq!(gaps(&members, &[(pair(0, 2), Harm::Refused)], &[]), []);
    }

    #[test]
    fn an_edge_goes_where_it_can_be_written() {
        let mut members = two_layers();
        members[4].home = Home::Elsewhere;
        let expected = proposed(Some(pair(1, 0)), Some(pair(0, 2)));
        assert_eq!(
            gaps(&members, &[(pair(4, 2), Harm::Refused)], &[]),
            [expected]
        );

        members[1].can_change = false;
        assert_eq!(
            gaps(&members, &[(pair(1, 2), Harm::Refused)], &[]),
            [Gap::NoPlace]
        );
    }
}
