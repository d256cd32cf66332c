//! Finds faults in renders, without a cluster.

pub(crate) mod baseline;
pub(crate) mod check;
pub(crate) mod finding;
pub(crate) mod order;
pub(crate) mod report;
