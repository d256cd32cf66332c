//! Flux's HelmRelease: the fields that decide whether it waits, and our patch in it.

use serde_json::Value;

pub(crate) use crate::contract::patch::{GROUP, KIND};
use crate::contract::patch::{gate_patches, objects_in};
use crate::k8s::manifest::{Manifest, Object, View};
use crate::settings::Delivery;
use crate::syntax::yaml::Step;

#[derive(Clone, Copy, Debug)]
pub(crate) struct HelmRelease<'m>(pub &'m Object<'m>);

impl<'m> HelmRelease<'m> {
    pub(crate) fn all_in(manifest: &'m Manifest<'m>) -> impl Iterator<Item = Self> {
        manifest.of_kind(GROUP, KIND).map(Self)
    }

    /// Where Helm installs it.
    pub(crate) fn target_namespace(self) -> Option<&'m str> {
        self.0.spec()["targetNamespace"]
            .nonempty()
            .or(self.0.namespace())
    }

    /// Our patch, with the way to it.
    pub(crate) fn gate_patch(self) -> Option<(Vec<Step<'static>>, &'m Value)> {
        self.gate_patches().next()
    }

    /// There should be at most one.
    pub(crate) fn gate_patches(self) -> impl Iterator<Item = (Vec<Step<'static>>, &'m Value)> {
        gate_patches(self.0.spec())
    }

    /// The objects that our patch adds.
    pub(crate) fn patched_in(self) -> Vec<Value> {
        self.gate_patch()
            .map(|(_, patch)| objects_in(patch))
            .unwrap_or_default()
    }

    /// The first of install and upgrade for which `switch` is on.
    pub(crate) fn switch(self, switch: &str) -> Option<&'static str> {
        ["install", "upgrade"]
            .into_iter()
            .find(|action| self.0.spec()[action][switch].is_true())
    }

    /// Whether Flux goes on trying after a failed install. A few `retries` follow at once, and may not outlast a race.
    pub(crate) fn keeps_retrying(self, by_default: bool) -> bool {
        let install = &self.0.spec()["install"];
        let retries = install["remediation"]["retries"].as_i64().unwrap_or(0);
        let has_retry_strategy = match install["strategy"]["name"].nonempty() {
            Some(strategy) => strategy == "RetryOnFailure",
            None => by_default,
        };
        retries < 0 || has_retry_strategy
    }

    /// How long an install, an upgrade and a rollback may each take.
    pub(crate) fn timeouts_seconds(self) -> [u64; 3] {
        let spec = self.0.spec();
        ["install", "upgrade", "rollback"].map(|action| {
            let given = spec[action]["timeout"]
                .nonempty()
                .or(spec["timeout"].nonempty());
            given
                .and_then(|text| humantime::parse_duration(text).ok())
                .map_or(300, |time| time.as_secs())
        })
    }
}

/// The name that Helm gets for the release that `declaration` declares.
pub(crate) fn release_name(declaration: &Value) -> String {
    const LONGEST: usize = 53;

    let (spec, own) = (&declaration["spec"], declaration["metadata"]["name"].text());
    let name = match (
        spec["releaseName"].nonempty(),
        spec["targetNamespace"].nonempty(),
    ) {
        (Some(given), _) => given.to_owned(),
        (None, Some(target)) => format!("{target}-{own}"),
        (None, None) => own.to_owned(),
    };
    if name.len() <= LONGEST {
        return name;
    }

    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, name.as_bytes());
    let suffix: String = hash.as_ref()[..6]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    let start: String = name.chars().take(LONGEST - suffix.len() - 1).collect();
    format!("{start}-{suffix}")
}

/// The switches that keep Flux from awaiting a gate. `delivery` is `Hook` only for a real hook.
pub(crate) fn switches_against(delivery: Delivery) -> &'static [&'static str] {
    match delivery {
        Delivery::Hook => &["disableHooks"],
        Delivery::Job => &["disableWait", "disableWaitForJobs"],
        Delivery::Sentinel => &["disableWait"],
    }
}
