//! Reads a Flux repository as the controllers do, with the real kustomize and Helm.
//!
//! A [`Walker`] walks a [`Repository`] from a cluster's entry. A [`Survey`] of that walk finds the faults.

pub(super) mod artifact;
mod build;
mod chart;
mod entry;
pub(super) mod gates;
mod inputs;
pub(super) mod known;
mod output;
mod render;
pub(super) mod survey;
pub(super) mod walker;

pub(crate) use entry::Repository;
pub(crate) use render::gate_fault;
pub(crate) use survey::{Parsed, Survey};
pub(crate) use walker::{Walk, Walker};
