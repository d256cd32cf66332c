//! A directed graph of numbered nodes, which knows at once whether one leads to another.

use fixedbitset::FixedBitSet;
use petgraph::algo::{astar, kosaraju_scc};
use petgraph::graph::{DiGraph, NodeIndex};

#[derive(Clone)]
pub(crate) struct Graph {
    /// An edge runs from a node to one that it waits for.
    edges: DiGraph<(), ()>,
    /// Each node has a set of all that it waits for, directly or not.
    awaited: Vec<FixedBitSet>,
}

impl Graph {
    pub(crate) fn new(nodes: usize, edges: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let mut graph = Self {
            edges: DiGraph::new(),
            awaited: vec![FixedBitSet::with_capacity(nodes); nodes],
        };
        for _ in 0..nodes {
            graph.edges.add_node(());
        }
        graph.edges.extend_with_edges(
            edges
                .into_iter()
                .map(|(from, to)| (NodeIndex::new(from), NodeIndex::new(to))),
        );
        for group in graph.groups() {
            let mut awaited = FixedBitSet::with_capacity(nodes);
            for next in group.iter().flat_map(|&node| graph.direct(node)) {
                awaited.insert(next);
                awaited.union_with(&graph.awaited[next]);
            }
            group
                .iter()
                .for_each(|&node| graph.awaited[node].clone_from(&awaited));
        }
        graph
    }

    /// The strongly connected groups, each after all that it waits for.
    fn groups(&self) -> Vec<Vec<usize>> {
        kosaraju_scc(&self.edges)
            .into_iter()
            .map(|group| group.into_iter().map(NodeIndex::index).collect())
            .collect()
    }

    pub(crate) fn direct(&self, node: usize) -> impl Iterator<Item = usize> {
        self.edges
            .neighbors(NodeIndex::new(node))
            .map(NodeIndex::index)
    }

    pub(crate) fn waits_for(&self, from: usize, to: usize) -> bool {
        self.awaited[from].contains(to)
    }

    /// How many nodes it waits for. This is less for each of those, unless they share a cycle.
    pub(crate) fn rank(&self, node: usize) -> usize {
        self.awaited[node].count_ones(..)
    }

    pub(crate) fn add(&mut self, from: usize, to: usize) {
        self.edges
            .add_edge(NodeIndex::new(from), NodeIndex::new(to), ());
        if self.waits_for(from, to) {
            return;
        }
        let mut gained = self.awaited[to].clone();
        gained.insert(to);
        for (node, awaited) in self.awaited.iter_mut().enumerate() {
            if node == from || awaited.contains(from) {
                awaited.union_with(&gained);
            }
        }
    }

    /// Returns a shortest way, with both its ends.
    pub(crate) fn way(&self, from: usize, to: usize) -> Vec<usize> {
        let found = astar(
            &self.edges,
            NodeIndex::new(from),
            |node| node.index() == to,
            |_| 1,
            |_| 0,
        );
        found
            .map(|(_, nodes)| nodes.into_iter().map(NodeIndex::index).collect())
            .unwrap_or_default()
    }

    /// Returns one cycle for each group of nodes that wait for each other, starting and ending with the same node.
    pub(crate) fn cycles(&self) -> Vec<Vec<usize>> {
        let cycle = |group: Vec<usize>| {
            let first = *group.iter().min()?;
            let next = self
                .direct(first)
                .filter(|next| group.contains(next))
                .min()?;
            Some([vec![first], self.way(next, first)].concat())
        };
        self.groups().into_iter().filter_map(cycle).collect()
    }

    /// For each node, the most `counted` nodes on a way from it. The members of a cycle share one figure.
    pub(crate) fn depths(&self, counted: impl Fn(usize) -> bool) -> Vec<usize> {
        let mut depths: Vec<Option<usize>> = vec![None; self.awaited.len()];
        for group in self.groups() {
            let nexts = group.iter().flat_map(|&node| self.direct(node));
            let depth = nexts
                .filter_map(|next| Some(depths[next]? + usize::from(counted(next))))
                .max();
            group
                .iter()
                .for_each(|&node| depths[node] = Some(depth.unwrap_or(0)));
        }
        depths.into_iter().flatten().collect()
    }
}
