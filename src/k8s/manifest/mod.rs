//! The Kubernetes objects in a stream, behind lenient views: a chart's mistakes are not ours to
//! refuse.

mod dial;
mod edit;
mod hook;
mod index;
mod needs;
mod object;
mod read;
mod service;

pub(crate) use dial::{Address, DIALS, Dial, address_in, entries};
pub(crate) use edit::{Change, edited, refuse_sealed};
pub(crate) use hook::{ARGO_HOOK, ARGO_WAVE, HOOKS, POST_EVENTS};
pub(crate) use index::Manifest;
pub(crate) use needs::{Needs, Reading};
pub(crate) use object::{BUILT_IN_GROUPS, Object, PODS};
pub(crate) use read::{Budget, has_annotation, holds_no_object, parse_document};
pub(crate) use service::{ServicePort, WorkloadIndex};

pub(crate) use crate::contract::marks::GATE_LABEL;
pub(crate) use crate::syntax::json::{Labels, View};
