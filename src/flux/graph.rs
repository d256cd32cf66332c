//! Who waits for whom. Releases are numbered by their place in the fleet.

use fixedbitset::FixedBitSet;
use petgraph::algo::{astar, kosaraju_scc};
use petgraph::graph::{DiGraph, NodeIndex};

pub struct Graph {
    /// From a release to one that it waits for.
    edges: DiGraph<(), ()>,
    /// For each release, all that it waits for, directly or not.
    awaited: Vec<FixedBitSet>,
}

impl Graph {
    pub fn new(releases: usize, edges: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let mut graph = Self { edges: DiGraph::new(), awaited: vec![FixedBitSet::with_capacity(releases); releases] };
        for _ in 0..releases {
            graph.edges.add_node(());
        }
        graph.edges.extend_with_edges(edges.into_iter().map(|(from, to)| (NodeIndex::new(from), NodeIndex::new(to))));
        for group in graph.groups() {
            let mut awaited = FixedBitSet::with_capacity(releases);
            for next in group.iter().flat_map(|&release| graph.direct(release)) {
                awaited.insert(next);
                awaited.union_with(&graph.awaited[next]);
            }
            group.iter().for_each(|&release| graph.awaited[release].clone_from(&awaited));
        }
        graph
    }

    /// The strongly connected groups, each after all that it waits for.
    fn groups(&self) -> Vec<Vec<usize>> {
        kosaraju_scc(&self.edges).into_iter().map(|group| group.into_iter().map(NodeIndex::index).collect()).collect()
    }

    pub fn direct(&self, release: usize) -> impl Iterator<Item = usize> {
        self.edges.neighbors(NodeIndex::new(release)).map(NodeIndex::index)
    }

    pub fn waits_for(&self, from: usize, to: usize) -> bool {
        self.awaited[from].contains(to)
    }

    pub fn is_awaited(&self, release: usize) -> bool {
        self.edges.neighbors_directed(NodeIndex::new(release), petgraph::Incoming).next().is_some()
    }

    pub fn add(&mut self, from: usize, to: usize) {
        self.edges.add_edge(NodeIndex::new(from), NodeIndex::new(to), ());
        let mut gained = self.awaited[to].clone();
        gained.insert(to);
        for (release, awaited) in self.awaited.iter_mut().enumerate() {
            if release == from || awaited.contains(from) {
                awaited.union_with(&gained);
            }
        }
    }

    /// A shortest way, with both ends.
    pub fn way(&self, from: usize, to: usize) -> Vec<usize> {
        let found = astar(&self.edges, NodeIndex::new(from), |node| node.index() == to, |_| 1, |_| 0);
        found.map(|(_, nodes)| nodes.into_iter().map(NodeIndex::index).collect()).unwrap_or_default()
    }

    /// One cycle for each knot, starting and ending with the same release.
    pub fn cycles(&self) -> Vec<Vec<usize>> {
        let cycle = |group: Vec<usize>| {
            let first = *group.iter().min()?;
            let next = self.direct(first).filter(|next| group.contains(next)).min()?;
            Some([vec![first], self.way(next, first)].concat())
        };
        self.groups().into_iter().filter_map(cycle).collect()
    }

    /// Each wave waits only for earlier ones. The members of a cycle share one.
    pub fn waves(&self) -> Vec<Vec<usize>> {
        let mut depths: Vec<Option<usize>> = vec![None; self.awaited.len()];
        let mut waves: Vec<Vec<usize>> = Vec::new();
        for group in self.groups() {
            let deepest = group.iter().flat_map(|&release| self.direct(release)).filter_map(|next| depths[next]).max();
            let depth = deepest.map_or(0, |depth| depth + 1);
            waves.resize(waves.len().max(depth + 1), Vec::new());
            group.iter().for_each(|&release| depths[release] = Some(depth));
            waves[depth].extend(group);
        }
        waves.iter_mut().for_each(|wave| wave.sort_unstable());
        waves
    }
}
