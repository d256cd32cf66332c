//! Every option, in the groups of the manual. Each stage of the program gets only its own group.

mod catalog;
mod fleet;
mod gate_options;
pub(crate) mod hosts;
mod layers;
mod names;
mod read;
pub(crate) mod rule;
#[cfg(test)]
mod tests;
mod validate;
mod values;

use indexmap::IndexMap;
use k8s_openapi::api::core::v1::{Affinity, ResourceRequirements, Toleration};
use serde::{Deserialize, Serialize};

pub(crate) use catalog::{DatabaseKind, KnownConfiguration, KnownOperator};
pub(crate) use fleet::{DEFAULT_KUBE_VERSION, FleetSettings, Preinstalled};
pub(crate) use gate_options::GateOptions;
pub(crate) use names::is_dns_label;
pub(crate) use values::{Delivery, NamespacedName, ServiceRef, Timeout};

use crate::syntax::json::Labels;
use hosts::HostChoice;
use rule::{RuleId, Severity};

pub(crate) const DEFAULT_CURL_IMAGE: &str = "docker.io/curlimages/curl:8.20.0";

/// The options of [`render`](crate::render()) and [`check`](crate::check()).
///
/// Take the default, or [read](Self::read) a config file. `docs/configuration.md` lists its keys.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Settings {
    #[serde(flatten)]
    pub(crate) targets: TargetSettings,
    #[serde(flatten)]
    pub(crate) probe: ProbeSettings,
    #[serde(flatten)]
    pub(crate) delivery: DeliverySettings,
    #[serde(flatten)]
    pub(crate) pod: PodSettings,
    #[serde(flatten)]
    pub(crate) lint: LintSettings,
    #[serde(flatten)]
    pub(crate) fleet: FleetSettings,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct TargetSettings {
    pub namespace: Option<String>,
    pub services: Vec<ServiceRef>,
    pub skip: Vec<NamespacedName>,
    pub known_operators: Vec<KnownOperator>,
    pub no_infer: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ProbeSettings {
    pub timeout: Timeout,
    pub rollout_timeout: Option<Timeout>,
    pub strict: bool,
    pub warn_only: bool,
    pub proxy_only: bool,
    pub accept_404: bool,
    pub image: Option<String>,
    pub curl_image: Option<String>,
}

impl ProbeSettings {
    /// How long a gate waits for new pods. By default, this and the timeout add up to 280 s, which
    /// fits inside Helm's five minutes.
    pub(crate) fn rollout_seconds(&self) -> u64 {
        self.rollout_timeout
            .map_or(self.timeout.seconds * 4 / 3, |given| given.seconds)
    }

    pub(crate) fn has_default_limits(&self) -> bool {
        self.timeout == Timeout::default() && self.rollout_timeout.is_none()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DeliverySettings {
    pub host: HostChoice,
    #[serde(rename = "delivery")]
    pub mode: Option<Delivery>,
    pub keep_failed: bool,
    pub sync_wave: Option<i32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodSettings {
    pub labels: IndexMap<String, String>,
    pub annotations: IndexMap<String, String>,
    #[cfg_attr(test, schemars(with = "Option<tests::Mapping>"))]
    pub resources: Option<ResourceRequirements>,
    pub node_selector: Option<Labels>,
    #[cfg_attr(test, schemars(with = "Option<Vec<tests::Mapping>>"))]
    pub tolerations: Option<Vec<Toleration>>,
    #[cfg_attr(test, schemars(with = "Option<tests::Mapping>"))]
    pub affinity: Option<Affinity>,
    pub priority_class_name: Option<String>,
    pub image_pull_secrets: Vec<String>,
    pub omit_uid: bool,
    pub network_policy: bool,
    pub host_network: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LintSettings {
    pub ignore: Vec<RuleId>,
    pub fail_on: Option<Severity>,
    pub require_gate: bool,
    #[serde(rename = "backends")]
    pub database_kinds: Vec<DatabaseKind>,
}
