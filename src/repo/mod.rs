//! File trees, the cache, Git and charts, and the programs that read them. Nothing here knows Flux.

pub(crate) mod cache;
pub(crate) mod chart;
pub(crate) mod download;
pub(crate) mod git;
pub(crate) mod kustomize;
mod logins;
pub(crate) mod memo;
mod netrc;
mod registry;
pub(crate) mod tools;
pub(crate) mod tree;
pub(crate) mod versions;
