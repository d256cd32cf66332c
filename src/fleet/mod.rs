//! `webhook-gate fleet`: reads a Flux repository as the controllers do, with the real kustomize and Helm.
//!
//! A [`Repository`] is [walked](walk) from a cluster's entry. A [`Survey`] of that walk finds the faults, and
//! [`fix`] mends them in memory, walks again, and only then writes.

mod artifact;
mod build;
mod cache;
mod chart;
mod download;
mod entry;
mod fix;
mod gates;
mod inputs;
mod known;
mod output;
mod registry;
mod render;
mod survey;
mod tools;
mod tree;
mod walk;

pub(crate) use entry::Repository;
pub(crate) use fix::fix;
pub(crate) use render::gate_fault;
pub(crate) use survey::{Parsed, Survey};
pub(crate) use tools::Tools;
pub(crate) use walk::{Walk, Walker};
