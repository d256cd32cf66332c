//! Flux's HelmRelease: the fields that decide whether it waits, and our patch in it.

use serde_json::Value;

use crate::k8s::manifest::{Manifest, Object, View};
use crate::settings::Delivery;
use crate::syntax::yaml::{self, Step};

pub const GROUP: &str = "helm.toolkit.fluxcd.io";
pub const KIND: &str = "HelmRelease";

/// Starts the first line of our patch. A later format will change what follows it.
pub const PATCH_MARK: &str = "# webhook-gate/";

#[derive(Clone, Copy, Debug)]
pub struct HelmRelease<'m>(pub &'m Object<'m>);

impl<'m> HelmRelease<'m> {
    pub fn all_in(manifest: &'m Manifest<'m>) -> impl Iterator<Item = Self> {
        manifest.of_kind(GROUP, KIND).map(Self)
    }

    /// Where Helm installs it.
    pub fn target_namespace(self) -> Option<&'m str> {
        self.0.spec()["targetNamespace"].nonempty().or(self.0.namespace())
    }

    /// Our patch, with the way to it.
    pub fn gate_patch(self) -> Option<(Vec<Step<'static>>, &'m Value)> {
        self.0.spec()["postRenderers"].items().iter().enumerate().find_map(|(entry, renderer)| {
            let patches = renderer["kustomize"]["patches"].items();
            let index = patches.iter().position(|patch| patch["patch"].text().starts_with(PATCH_MARK))?;
            Some((
                crate::syntax::yaml::path!["spec", "postRenderers", entry, "kustomize", "patches", index],
                &patches[index],
            ))
        })
    }

    /// The objects that our patch adds.
    pub fn patched_in(self) -> Vec<Value> {
        let operations = self.gate_patch().and_then(|(_, patch)| yaml::parse(patch["patch"].text()).ok());
        operations.map(|operations| operations[0]["value"].items().to_vec()).unwrap_or_default()
    }

    /// The first of install and upgrade for which `switch` is on.
    pub fn switch(self, switch: &str) -> Option<&'static str> {
        ["install", "upgrade"].into_iter().find(|action| self.0.spec()[action][switch].is_true())
    }

    /// How long an install, an upgrade and a rollback may each take.
    pub fn timeouts_seconds(self) -> [u64; 3] {
        let spec = self.0.spec();
        ["install", "upgrade", "rollback"].map(|action| {
            let given = spec[action]["timeout"].nonempty().or(spec["timeout"].nonempty());
            given.and_then(|text| humantime::parse_duration(text).ok()).map_or(300, |time| time.as_secs())
        })
    }
}

/// The switches that keep Flux from awaiting a gate. `delivery` is `Hook` only for a real hook.
pub fn switches_against(delivery: Delivery) -> &'static [&'static str] {
    match delivery {
        Delivery::Hook => &["disableHooks"],
        Delivery::Job => &["disableWait", "disableWaitForJobs"],
        Delivery::Sentinel => &["disableWait"],
    }
}
