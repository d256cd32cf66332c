//! Faults that a render already shows, along the chain from configuration to certificate.

mod certificates;
mod conversions;
mod interception;
pub(crate) mod live;
mod release;
mod rules;
mod serving;
mod uninstall;
mod workloads;
mod writers;

pub(crate) use rules::check;
