//! What a cluster stores of a gate. Later versions have to read all of it.

pub(crate) mod brief;
pub(crate) mod canary;
pub(crate) mod marks;
pub(crate) mod names;
pub(crate) mod patch;
pub(crate) mod spec;
