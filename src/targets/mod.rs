//! Finds what to gate, and what to leave alone. Start reading at `detection`.

mod authority;
mod candidate;
mod declared;
mod detection;
mod error;
pub(crate) mod existing;
mod inferred;
mod limits;
mod misnamed;
mod ports;
mod probe_spec;
mod rights;
mod skip;
mod target;
mod undeclared;

pub(crate) use authority::{
    CaSource, Evidence, INJECT_FROM_CERTIFICATE, injector_annotations, may_write_ca,
};
pub(crate) use detection::{Detection, Hints, NEEDS, detect, detect_with};
pub(crate) use error::DetectError;
pub(crate) use existing::{CRASHES_FLUX, Coverage, ExistingGates, asks_for_log, may_crash_flux};
pub(crate) use inferred::Doubt;
pub(crate) use misnamed::Misnamed;
pub(crate) use probe_spec::{probe_target, spec};
pub(crate) use skip::{SkipReason, Skipped, Subject};
pub(crate) use target::{Origin, PORTS_ANNOTATION, SKIP_ANNOTATION, Target};
pub(crate) use undeclared::image_name;
