//! Every test that needs no cluster, in one binary, since each binary costs a link.

mod check;
mod config;
mod corpus;
mod docs;
mod edit;
mod flux;
mod hosts;
mod input;
mod invariants;
mod kit;
mod log_policy;
mod order;
mod pki;
mod probe;
mod properties;
mod render;
