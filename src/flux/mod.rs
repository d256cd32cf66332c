//! Everything that reads or writes a field of Flux.

pub(crate) mod fix;
pub(crate) mod model;
pub(crate) mod order;
pub(crate) mod patch;
pub(crate) mod walk;
