//! Holds a Kubernetes release until the apiserver can really call its webhooks.
//!
//! `docs/architecture.md` has the map of these modules.

pub mod admission;
pub mod canary;
pub mod check;
pub mod cli;
pub mod config;
pub mod detect;
pub mod finding;
pub mod gate;
pub mod helm_release;
pub mod host;
pub mod json;
pub mod manifest;
pub mod order;
pub mod pki;
pub mod plan;
pub mod probe;
pub mod report;
pub mod rule;
pub mod spec;
pub mod stream;
pub mod text;
pub mod yaml;
