//! Gates that are in the stream already: from an earlier pass, or from the chart's own template.

use std::collections::HashMap;

use serde_json::Value;

use crate::contract::marks::{HOST_ANNOTATION, LOG_POLICY_ANNOTATION, TARGETS_ANNOTATION};
use crate::contract::names;
use crate::k8s::manifest::{Address, GATE_LABEL, Manifest, Needs, Object};
use crate::targets::Target;

/// [`ExistingGates`] reads every object that has one of our labels or annotations.
pub(crate) const NEEDS: Needs = Needs {
    words: &["webhook-gate/"],
    ..Needs::NOTHING
};

/// This ends a sentence about a gate for which [`asks_for_log`] holds.
pub(crate) const CRASHES_FLUX: &str = "has the annotation helm.sh/hook-output-log-policy, which crashes Flux's \
    helm-controller and so stops every release on the cluster";

/// Whether `object` is part of a gate, and has Helm print its log.
pub(crate) fn asks_for_log(object: &Value) -> bool {
    let metadata = &object["metadata"];
    metadata["labels"][GATE_LABEL].is_string()
        && metadata["annotations"][LOG_POLICY_ANNOTATION].is_string()
}

/// A chart can be installed by Flux, and so can a gate that was not made for the Helm program.
pub(crate) fn may_crash_flux(object: &Object) -> bool {
    let is_in_chart = object
        .document
        .template()
        .is_some_and(|file| file.contains("/templates/"));
    asks_for_log(&object.value) && (is_in_chart || object.annotation(HOST_ANNOTATION).is_none())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coverage {
    Missing,
    /// The gate was made for other paths, workloads or configurations.
    Stale,
    Current,
}

pub(crate) struct ExistingGates(HashMap<String, String>);

impl ExistingGates {
    pub(crate) fn new(manifest: &Manifest) -> Self {
        Self::among(manifest.all().iter().map(|object| &object.value))
    }

    pub(crate) fn among<'v>(objects: impl Iterator<Item = &'v Value>) -> Self {
        let mut fingerprints = HashMap::new();
        for list in objects
            .filter_map(|object| object["metadata"]["annotations"][TARGETS_ANNOTATION].as_str())
        {
            let entries = list.split(' ').filter_map(|entry| entry.rsplit_once('='));
            fingerprints.extend(
                entries.map(|(address, fingerprint)| (address.to_owned(), fingerprint.to_owned())),
            );
        }
        Self(fingerprints)
    }

    pub(crate) fn has(&self, address: &Address) -> bool {
        self.0.contains_key(&key(address))
    }

    pub(crate) fn coverage_of(&self, target: &Target) -> Coverage {
        match self.0.get(&key(&target.address)) {
            None => Coverage::Missing,
            Some(stored) if *stored == fingerprint(target) => Coverage::Current,
            Some(_) => Coverage::Stale,
        }
    }
}

/// The address without spaces, which separate the entries of the annotation.
pub(crate) fn key(address: &Address) -> String {
    address.to_string().replace(' ', "_")
}

/// The fingerprint leaves out names, because a chart's own gate takes them from the release.
pub(crate) fn fingerprint(target: &Target) -> String {
    let mut workloads: Vec<_> = target
        .workloads
        .iter()
        .map(|workload| workload.kind())
        .collect();
    let mut configurations: Vec<_> = target.dials.iter().map(|(dial, _)| dial.kind).collect();
    workloads.sort_unstable();
    configurations.sort_unstable();
    configurations.dedup();
    let shape = serde_json::json!([
        target.port_name(),
        target.paths(),
        workloads,
        configurations
    ]);
    names::short(names::digest(&shape.to_string()))
}
