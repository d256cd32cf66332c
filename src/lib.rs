//! Holds a Kubernetes release until the apiserver can really call its webhooks.
//!
//! `docs/architecture.md` has the map of these modules.

pub mod cli;
mod cluster;
mod compat;
mod contract;
mod flux;
mod gates;
mod k8s;
mod lint;
mod prober;
mod settings;
mod syntax;
mod system;
mod targets;

// Without `deprecated`, cargo-semver-checks takes a hidden path for a removed one.
#[deprecated]
#[doc(hidden)]
pub use compat::*;
