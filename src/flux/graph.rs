//! Who waits for whom. Units are numbered by their place in the fleet.

use fixedbitset::FixedBitSet;
use petgraph::algo::{astar, kosaraju_scc};
use petgraph::graph::{DiGraph, NodeIndex};

pub(crate) struct Graph {
    /// An edge runs from a unit to one that it waits for.
    edges: DiGraph<(), ()>,
    /// Each unit has a set of all that it waits for, directly or not.
    awaited: Vec<FixedBitSet>,
}

impl Graph {
    pub(crate) fn new(units: usize, edges: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let mut graph = Self { edges: DiGraph::new(), awaited: vec![FixedBitSet::with_capacity(units); units] };
        for _ in 0..units {
            graph.edges.add_node(());
        }
        graph.edges.extend_with_edges(edges.into_iter().map(|(from, to)| (NodeIndex::new(from), NodeIndex::new(to))));
        for group in graph.groups() {
            let mut awaited = FixedBitSet::with_capacity(units);
            for next in group.iter().flat_map(|&unit| graph.direct(unit)) {
                awaited.insert(next);
                awaited.union_with(&graph.awaited[next]);
            }
            group.iter().for_each(|&unit| graph.awaited[unit].clone_from(&awaited));
        }
        graph
    }

    /// The strongly connected groups, each after all that it waits for.
    fn groups(&self) -> Vec<Vec<usize>> {
        kosaraju_scc(&self.edges).into_iter().map(|group| group.into_iter().map(NodeIndex::index).collect()).collect()
    }

    pub(crate) fn direct(&self, unit: usize) -> impl Iterator<Item = usize> {
        self.edges.neighbors(NodeIndex::new(unit)).map(NodeIndex::index)
    }

    pub(crate) fn waits_for(&self, from: usize, to: usize) -> bool {
        self.awaited[from].contains(to)
    }

    pub(crate) fn is_awaited(&self, unit: usize) -> bool {
        self.edges.neighbors_directed(NodeIndex::new(unit), petgraph::Incoming).next().is_some()
    }

    pub(crate) fn add(&mut self, from: usize, to: usize) {
        self.edges.add_edge(NodeIndex::new(from), NodeIndex::new(to), ());
        let mut gained = self.awaited[to].clone();
        gained.insert(to);
        for (unit, awaited) in self.awaited.iter_mut().enumerate() {
            if unit == from || awaited.contains(from) {
                awaited.union_with(&gained);
            }
        }
    }

    /// Returns a shortest way, with both its ends.
    pub(crate) fn way(&self, from: usize, to: usize) -> Vec<usize> {
        let found = astar(&self.edges, NodeIndex::new(from), |node| node.index() == to, |_| 1, |_| 0);
        found.map(|(_, nodes)| nodes.into_iter().map(NodeIndex::index).collect()).unwrap_or_default()
    }

    /// Returns one cycle for each group of units that wait for each other, starting and ending with the same unit.
    pub(crate) fn cycles(&self) -> Vec<Vec<usize>> {
        let cycle = |group: Vec<usize>| {
            let first = *group.iter().min()?;
            let next = self.direct(first).filter(|next| group.contains(next)).min()?;
            Some([vec![first], self.way(next, first)].concat())
        };
        self.groups().into_iter().filter_map(cycle).collect()
    }

    /// Each wave waits only for earlier ones. The members of a cycle share one.
    pub(crate) fn waves(&self) -> Vec<Vec<usize>> {
        let mut depths: Vec<Option<usize>> = vec![None; self.awaited.len()];
        let mut waves: Vec<Vec<usize>> = Vec::new();
        for group in self.groups() {
            let deepest = group.iter().flat_map(|&unit| self.direct(unit)).filter_map(|next| depths[next]).max();
            let depth = deepest.map_or(0, |depth| depth + 1);
            waves.resize(waves.len().max(depth + 1), Vec::new());
            group.iter().for_each(|&unit| depths[unit] = Some(depth));
            waves[depth].extend(group);
        }
        waves.iter_mut().for_each(|wave| wave.sort_unstable());
        waves
    }
}
