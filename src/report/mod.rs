//! Findings as text, JSON, SARIF and GitHub annotations.

pub(crate) mod baseline;
mod entry;
pub(crate) mod finding;
mod github;
mod location;
mod redact;
mod sarif;
mod snippet;

pub use entry::Entry;
pub(crate) use github::github;
pub(crate) use sarif::sarif;
pub(crate) use snippet::text;
