//! Files, and the processes around this one.

pub(crate) mod caller;
pub(crate) mod files;
