//! Every test that needs no cluster, in one binary, since each binary costs a link.

#[cfg(unix)]
mod after;
mod awkward;
mod check;
mod config;
mod corpus;
mod docs;
mod edit;
mod faults;
mod flux;
mod harm;
mod hosts;
mod inferred;
mod input;
mod invariants;
mod kit;
mod layers;
mod log_policy;
mod order;
mod pki;
mod probe;
mod properties;
mod released;
mod render;
mod template;
