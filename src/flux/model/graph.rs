//! The events of a fleet's units, in a graph that knows at once whether one waits for another.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use petgraph::algo::{astar, kosaraju_scc};
use petgraph::graph::{DiGraph, NodeIndex};

/// A moment in the life of the unit at this place in the fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Event {
    /// Its objects are stored.
    Applied(usize),
    /// Flux calls it Ready.
    Ready(usize),
}

impl Event {
    pub(crate) fn unit(self) -> usize {
        let (Self::Applied(unit) | Self::Ready(unit)) = self;
        unit
    }

    fn index(self) -> usize {
        match self {
            Self::Applied(unit) => 2 * unit,
            Self::Ready(unit) => 2 * unit + 1,
        }
    }

    fn node(self) -> NodeIndex {
        NodeIndex::new(self.index())
    }

    fn at(node: NodeIndex) -> Self {
        let unit = node.index() / 2;
        if node.index().is_multiple_of(2) {
            Self::Applied(unit)
        } else {
            Self::Ready(unit)
        }
    }
}

/// `from` does not happen before `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Wait {
    pub from: Event,
    pub to: Event,
}

#[derive(Clone)]
pub(crate) struct Graph {
    edges: DiGraph<(), ()>,
    /// For each event, all that it waits for, directly or not. That is 50 MB at 10,000 units, so the copies of a graph
    /// share each row until it changes.
    awaited: Vec<Arc<FixedBitSet>>,
}

impl Graph {
    /// Each unit is Ready only after it is applied, beside what `waits` says.
    pub(crate) fn new(units: usize, waits: impl IntoIterator<Item = Wait>) -> Self {
        let events = 2 * units;
        let mut edges = DiGraph::new();
        edges.extend_with_edges(
            (0..units).map(|unit| (Event::Ready(unit).node(), Event::Applied(unit).node())),
        );
        edges.extend_with_edges(
            waits
                .into_iter()
                .map(|wait| (wait.from.node(), wait.to.node())),
        );

        let mut graph = Self {
            edges,
            awaited: vec![Arc::default(); events],
        };
        for group in graph.groups() {
            let mut awaited = FixedBitSet::with_capacity(events);
            for next in group.iter().flat_map(|&event| graph.direct(event)) {
                awaited.insert(next.index());
                awaited.union_with(&graph.awaited[next.index()]);
            }

            let awaited = Arc::new(awaited);
            for event in group {
                graph.awaited[event.index()] = Arc::clone(&awaited);
            }
        }
        graph
    }

    /// The strongly connected groups, each after all that it waits for.
    fn groups(&self) -> Vec<Vec<Event>> {
        let groups = kosaraju_scc(&self.edges).into_iter();
        groups
            .map(|nodes| nodes.into_iter().map(Event::at).collect())
            .collect()
    }

    pub(crate) fn direct(&self, event: Event) -> impl Iterator<Item = Event> {
        self.edges.neighbors(event.node()).map(Event::at)
    }

    pub(crate) fn waits_for(&self, from: Event, to: Event) -> bool {
        self.awaited[from.index()].contains(to.index())
    }

    pub(crate) fn is_or_waits_for(&self, from: Event, to: Event) -> bool {
        from == to || self.waits_for(from, to)
    }

    /// Whether `consumer` is not applied until `provider` is Ready.
    pub(crate) fn orders(&self, consumer: usize, provider: usize) -> bool {
        self.waits_for(Event::Applied(consumer), Event::Ready(provider))
    }

    /// How many events it waits for. This is less for each of those, unless they share a cycle.
    pub(crate) fn rank(&self, event: Event) -> usize {
        self.awaited[event.index()].count_ones(..)
    }

    pub(crate) fn add(&mut self, Wait { from, to }: Wait) {
        self.edges.add_edge(from.node(), to.node(), ());
        if self.waits_for(from, to) {
            return;
        }

        let mut gained = FixedBitSet::clone(&self.awaited[to.index()]);
        gained.insert(to.index());
        for (index, awaited) in self.awaited.iter_mut().enumerate() {
            let is_held = index == from.index() || awaited.contains(from.index());
            if is_held && !awaited.contains(to.index()) {
                Arc::make_mut(awaited).union_with(&gained);
            }
        }
    }

    /// Returns a shortest way, with both its ends.
    pub(crate) fn way(&self, from: Event, to: Event) -> Vec<Event> {
        let found = astar(
            &self.edges,
            from.node(),
            |node| node == to.node(),
            |_| 1,
            |_| 0,
        );
        found
            .into_iter()
            .flat_map(|(_length, nodes)| nodes)
            .map(Event::at)
            .collect()
    }

    /// Returns one cycle for each group of events that wait for each other. It starts and ends with the same event.
    pub(crate) fn cycles(&self) -> Vec<Vec<Event>> {
        let cycle_in = |group: Vec<Event>| {
            let first = *group.iter().min_by_key(|event| event.index())?;
            let in_group = self.direct(first).filter(|next| group.contains(next));
            let next = in_group.min_by_key(|event| event.index())?;
            Some([vec![first], self.way(next, first)].concat())
        };
        self.groups().into_iter().filter_map(cycle_in).collect()
    }

    /// For each unit, the most `counted` units that have to be Ready, one after the other, before it is applied.
    pub(crate) fn depths(&self, counted: impl Fn(usize) -> bool) -> Vec<usize> {
        let step = |event| usize::from(matches!(event, Event::Ready(unit) if counted(unit)));

        let mut depths: Vec<Option<usize>> = vec![None; self.awaited.len()];
        for group in self.groups() {
            let awaited = group.iter().flat_map(|&event| self.direct(event));
            let depth = awaited
                .filter_map(|next| Some(depths[next.index()]? + step(next)))
                .max();
            for event in group {
                depths[event.index()] = Some(depth.unwrap_or(0));
            }
        }
        depths.into_iter().step_by(2).flatten().collect()
    }
}

/// The units on a way, each once.
pub(crate) fn units_on(way: &[Event]) -> Vec<usize> {
    let mut units: Vec<_> = way.iter().map(|event| event.unit()).collect();
    units.dedup();
    units
}
