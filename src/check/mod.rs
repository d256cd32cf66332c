//! Faults that a render already shows, along the chain from configuration to certificate.

mod certificates;
mod conversions;
mod interception;
pub(crate) mod live;
mod release;
mod rules;
mod serving;
mod workloads;

pub(crate) use rules::check;
