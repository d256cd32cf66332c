//! Decides, as the apiserver does, whether a webhook intercepts a write.

mod index;
mod matching;
mod request;
mod resources;

pub(crate) use index::RuleIndex;
pub(crate) use matching::{Match, intercepts, selector_matches};
pub(crate) use request::{NAMESPACE_NAME, Request, Resource, split_resource};
pub(crate) use resources::{CATALOG, Catalog};
