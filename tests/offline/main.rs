//! Every test that needs no cluster, in one binary, since each binary costs a link.

#[cfg(unix)]
mod account;
mod after;
mod argocd;
mod awkward;
mod baseline;
mod check;
mod config;
mod corpus;
mod deploy;
mod docs;
mod faults;
mod flux;
mod harm;
mod hosts;
mod inferred;
mod input;
mod kit;
mod later_life;
mod layers;
mod log_policy;
mod order;
mod probe;
mod properties;
mod render;
mod stored;
mod template;
#[path = "../../src/testing.rs"]
mod testing;
mod verbose;
