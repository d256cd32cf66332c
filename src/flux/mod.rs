//! Flux's objects, and the graph of which waits for which.

pub(crate) mod fleet;
pub(crate) mod graph;
pub(crate) mod helm_release;
pub(crate) mod rendered;
