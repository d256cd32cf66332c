//! Objects as the apiserver sees them.

pub(crate) mod admission;
pub(crate) mod manifest;
pub(crate) mod pki;
