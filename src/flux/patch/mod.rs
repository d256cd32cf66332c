//! Flux runs no post-renderer program, so the gate is generated ahead of time and kept in Git.

mod entry;
mod fit;
mod plain;
mod release;
mod stable;
mod standalone;
mod status;

pub(crate) use entry::{Patched, fitting, literal_pattern, patch, storing};
pub(crate) use fit::{comparable, misnamed};
pub(crate) use plain::{SENTINEL_SUFFIX, SentinelParts, as_resources, operator_version, sentinel};
pub(crate) use release::select;
pub(crate) use standalone::{Placement, STANDALONE_HEADER, standalone};
pub(crate) use status::{GateStatus, Likeness, probed_addresses, why_not_held};
