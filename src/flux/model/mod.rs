//! Flux's objects, and the graph of which waits for which.

pub(crate) mod fleet;
pub(crate) mod graph;
pub(crate) mod helm_release;
pub(crate) mod instance;
pub(crate) mod key;
pub(crate) mod kustomization;
mod lineage;
pub(crate) mod rendered;
pub(crate) mod rights;
pub(crate) mod substitute;
pub(crate) mod unit_id;
pub(crate) mod waits;
