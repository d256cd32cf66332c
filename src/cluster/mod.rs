//! The client of the apiserver, and the targets that a live cluster has.

pub(crate) mod api;
pub(crate) mod discover;
pub(crate) mod inventory;
pub(crate) mod login;
