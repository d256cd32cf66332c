//! Reads a Flux repository as the controllers do, with the real kustomize and Helm.
//!
//! A [`Walker`] walks a [`Repository`] from a cluster's entry. The walk's texts are [`Parsed`], and a [`Survey`] of
//! those finds the faults.

pub(super) mod artifact;
mod blind_spots;
mod build;
mod capabilities;
mod chart;
mod controller;
mod entry;
pub(super) mod gates;
pub(crate) mod given;
mod in_render;
mod known;
mod output;
mod parsed;
mod post_render;
mod render;
mod resource_set;
pub(super) mod sentinels;
mod summary;
mod survey;
mod values;
mod variables;
pub(super) mod walker;

pub(crate) use entry::{Location, Repository};
pub(crate) use parsed::Parsed;
pub(crate) use post_render::gate_fault;
pub(crate) use survey::Survey;
pub(crate) use walker::{Walk, Walker};
