//! Turns bytes into values and back. It knows nothing of webhooks.

#[cfg(any(test, feature = "fuzzing"))]
#[cfg_attr(not(feature = "fuzzing"), allow(unreachable_pub))]
pub mod invariants;
pub(crate) mod json;
pub(crate) mod kustomize;
pub(crate) mod path;
pub(crate) mod stream;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod text;
pub(crate) mod url;
pub(crate) mod yaml;
