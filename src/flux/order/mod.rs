//! Finds where a fleet lacks an order, a health check or a gate.
//!
//! [`needs`] relates each object to its providers. [`plan`] decides, on plain data, which waits to add. An
//! [`Analysis`] holds both, and the other files turn it into findings, changes and a picture.

mod analysis;
mod changes;
mod database;
mod findings;
mod gaps;
mod health;
mod needs;
mod picture;
mod plan;
mod providers;
mod words;

pub(crate) use analysis::Analysis;
pub(crate) use changes::UnitChange;
pub(crate) use words::{about, advice, some_of};
