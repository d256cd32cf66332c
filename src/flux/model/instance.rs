//! The FluxInstance, with which the Flux Operator installs Flux and starts a cluster.

use serde_json::Value;

pub(crate) const GROUP: &str = "fluxcd.controlplane.io";

/// The `spec` of a FluxInstance, or the same in the values of the HelmRelease that installs one. It is null elsewhere.
pub(crate) fn spec_in(object: &Value) -> &Value {
    if object["kind"] == "FluxInstance" {
        &object["spec"]
    } else {
        &object["spec"]["values"]["instance"]
    }
}
