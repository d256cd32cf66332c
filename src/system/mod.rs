//! Files, and the processes around this one.

pub(crate) mod caller;
pub(crate) mod files;
pub(crate) mod plugins;
pub(crate) mod programs;
pub(crate) mod replace;
mod running;
pub(crate) mod signals;
