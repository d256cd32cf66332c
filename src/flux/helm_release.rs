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
        self.gate_patches().next()
    }

    /// There should be at most one.
    pub(crate) fn gate_patches(self) -> impl Iterator<Item = (Vec<Step<'static>>, &'m Value)> {
        self.0.spec()["postRenderers"].items().iter().enumerate().flat_map(|(entry, renderer)| {
            let patches = renderer["kustomize"]["patches"].items().iter().enumerate();
            let way = move |index| yaml::path!["spec", "postRenderers", entry, "kustomize", "patches", index];
            patches.filter(|(_, patch)| is_gate_patch(patch)).map(move |(index, patch)| (way(index), patch))
        })
    }

    /// The objects that our patch adds.
    pub fn patched_in(self) -> Vec<Value> {
        self.gate_patch().map(|(_, patch)| objects_in(patch)).unwrap_or_default()
    }

    /// The first of install and upgrade for which `switch` is on.
    pub fn switch(self, switch: &str) -> Option<&'static str> {
        ["install", "upgrade"].into_iter().find(|action| self.0.spec()[action][switch].is_true())
    }

    /// Whether Flux goes on trying after a failed install. A few `retries` follow at once, and may not outlast a race.
    pub(crate) fn keeps_retrying(self, by_default: bool) -> bool {
        let install = &self.0.spec()["install"];
        let is_endless = install["remediation"]["retries"].as_i64().is_some_and(|count| count < 0);
        is_endless || install["strategy"]["name"].nonempty().map_or(by_default, |name| name == "RetryOnFailure")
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

pub(crate) fn is_gate_patch(patch: &Value) -> bool {
    patch["patch"].text().starts_with(PATCH_MARK)
}

/// The objects that one of our patches adds.
pub(crate) fn objects_in(patch: &Value) -> Vec<Value> {
    yaml::parse(patch["patch"].text()).map(|operations| operations[0]["value"].items().to_vec()).unwrap_or_default()
}

/// The name that Helm gets for the release that `declaration` declares.
pub(crate) fn release_name(declaration: &Value) -> String {
    const LONGEST: usize = 53;
    let (spec, own) = (&declaration["spec"], declaration["metadata"]["name"].text());
    let composed = || spec["targetNamespace"].nonempty().map_or(own.to_owned(), |target| format!("{target}-{own}"));
    let name = spec["releaseName"].nonempty().map_or_else(composed, str::to_owned);
    if name.len() <= LONGEST {
        return name;
    }
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, name.as_bytes());
    let suffix: String = hash.as_ref()[..6].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{}-{suffix}", String::from_iter(name.chars().take(LONGEST - suffix.len() - 1)))
}

/// The switches that keep Flux from awaiting a gate. `delivery` is `Hook` only for a real hook.
pub fn switches_against(delivery: Delivery) -> &'static [&'static str] {
    match delivery {
        Delivery::Hook => &["disableHooks"],
        Delivery::Job => &["disableWait", "disableWaitForJobs"],
        Delivery::Sentinel => &["disableWait"],
    }
}
