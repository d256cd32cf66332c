//! What a gate and its probe agree on. A cluster stores most of it, so later versions have to read it.

pub(crate) mod canary;
pub(crate) mod cause;
mod entry;
pub(crate) mod marks;
pub(crate) mod names;
pub(crate) mod patch;
pub(crate) mod spec;
