//! File trees, the cache, Git and charts, and the programs that read them. Nothing here knows Flux.

pub(crate) mod cache;
pub(crate) mod download;
mod registry;
pub(crate) mod tools;
pub(crate) mod tree;
