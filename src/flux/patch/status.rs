//! The one judgement of a gate, which `fleet`, `order` and `flux` share.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::fit::{comparable, misfit};
use crate::contract::marks::{REVISION_ANNOTATION, TARGETS_ANNOTATION};
use crate::contract::patch::objects_in;
use crate::flux::model::fleet::Unit;
use crate::flux::model::helm_release::switches_against;
use crate::k8s::manifest::{Address, Manifest, View};
use crate::settings::Delivery;
use crate::targets::{CRASHES_FLUX, ExistingGates, asks_for_log, may_crash_flux};

/// What a gate's pod takes over from the operator's, so that it can run where that does.
const PLACEMENT_FIELDS: [&str; 4] = [
    "nodeSelector",
    "tolerations",
    "imagePullSecrets",
    "priorityClassName",
];

#[derive(Debug, PartialEq)]
pub(crate) enum GateStatus {
    Absent,
    Fits,
    /// It works, but lacks a new option, a new webhook or a change to the operator's pod.
    Outdated,
    /// It fails a healthy release or does not hold it. The words follow "the gate".
    Faulty(String),
    /// Its webhook is not in the render, but that lacks a value which may turn the webhook on.
    Undecided,
    /// A sentinel would be gone or have another name, which a health check may name. So only the user can remove it.
    Obsolete,
}

/// How closely a stored patch has to match a new one.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Likeness {
    /// It probes the same webhooks from the same place. Its script may be older.
    SameJob,
    /// It adds the same objects. Where a gate records no options, only this shows that they have changed.
    SameObjects,
}

impl GateStatus {
    /// Judges a stored patch by the one that fits `render`, which is `None` where there is nothing to gate.
    pub(crate) fn of_patch(
        stored: Option<&Value>,
        fitting: Option<&Value>,
        render: &Manifest,
        likeness: Likeness,
    ) -> Self {
        let Some(stored) = stored else {
            return match fitting {
                Some(_) => Self::Absent,
                None => Self::Fits,
            };
        };
        if let Some(fault) = misfit(stored, fitting, render) {
            return Self::Faulty(fault);
        }

        let is_alike = match likeness {
            Likeness::SameJob => {
                probed_addresses(Some(stored)) == probed_addresses(fitting)
                    && pod_traits(Some(stored)) == pod_traits(fitting)
            }
            Likeness::SameObjects => comparable(Some(stored)) == comparable(fitting),
        };
        if is_alike { Self::Fits } else { Self::Outdated }
    }
}

/// The webhooks that a patch's gate probes.
pub(crate) fn probed_addresses(patch: Option<&Value>) -> BTreeSet<String> {
    let mut addresses = BTreeSet::new();
    for object in patch.map(objects_in).unwrap_or_default() {
        let list = object["metadata"]["annotations"][TARGETS_ANNOTATION].text();
        let entries = list.split(' ').filter_map(|entry| entry.rsplit_once('='));
        addresses.extend(entries.map(|(address, _fingerprint)| address.to_owned()));
    }
    addresses
}

/// What decides where a gate's pods run, and whether they run as a hook.
fn pod_traits(patch: Option<&Value>) -> Vec<Value> {
    let gate = patch.map(objects_in).unwrap_or_default();
    let pods = gate
        .iter()
        .filter_map(|object| object["spec"].get("template"));

    pods.map(|pod| {
        let placement = PLACEMENT_FIELDS.map(|field| &pod["spec"][field]);
        json!([placement, is_hook(pod)])
    })
    .collect()
}

/// Only a pod that is no hook needs a revision in order to run again.
fn is_hook(pod: &Value) -> bool {
    pod["metadata"]["annotations"][REVISION_ANNOTATION].is_null()
}

/// Why a provider's Ready does not show that the webhooks at `addresses` work. The words follow its name.
///
/// This takes a gate of any origin as it stands, so it needs neither the gate's options nor a new one.
pub(crate) fn why_not_held(provider: &Unit, addresses: &BTreeSet<&Address>) -> Option<String> {
    let (render, release) = (provider.render?, provider.release());
    let patched_in = release.patched_in();
    let in_render = render.all().iter().filter(|object| object.gate().is_some());
    let gate: Vec<&Value> = patched_in
        .iter()
        .chain(in_render.map(|object| &object.value))
        .collect();

    let probed = ExistingGates::among(gate.iter().copied());
    if let Some(address) = addresses.iter().find(|address| !probed.has(address)) {
        return Some(format!("has no gate for {address}"));
    }
    if patched_in.iter().any(asks_for_log) || render.all().iter().any(may_crash_flux) {
        return Some(format!("has a gate that {CRASHES_FLUX}"));
    }

    // A hook gate still runs without waiting, but Ready then says nothing of the release's other objects.
    let runner = gate
        .iter()
        .rfind(|object| object["spec"]["template"].is_object())?;
    let mut switches = switches_against(delivery_of(runner))
        .iter()
        .chain(&["disableWait"]);
    switches.find_map(|switch| Some(format!("sets spec.{}.{switch}", release.switch(switch)?)))
}

fn delivery_of(runner: &Value) -> Delivery {
    if runner["kind"] != "Job" {
        Delivery::Sentinel
    } else if is_hook(&runner["spec"]["template"]) {
        Delivery::Hook
    } else {
        Delivery::Job
    }
}
