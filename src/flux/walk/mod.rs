//! Reads a Flux repository as the controllers do, with the real kustomize and Helm.
//!
//! A [`Walker`] walks a [`Repository`] from a cluster's entry. A [`Survey`] of that walk finds the faults.

pub(super) mod artifact;
mod build;
mod capabilities;
mod chart;
mod controller;
mod entry;
pub(super) mod gates;
mod known;
mod output;
mod post_render;
mod render;
pub(super) mod survey;
mod values;
mod variables;
pub(super) mod walker;

pub(crate) use entry::{Location, Repository};
pub(crate) use post_render::gate_fault;
pub(crate) use survey::{Parsed, Survey};
pub(crate) use walker::{Walk, Walker};
