//! Every option, as the config file spells it. Flags are laid over the same struct.

mod read;
pub(crate) mod rule;
mod validate;
mod values;

use indexmap::IndexMap;
use k8s_openapi::api::core::v1::{Affinity, ResourceRequirements, Toleration};
use serde::{Deserialize, Serialize};

pub use validate::{ConfigError, is_dns_label};
pub use values::{Delivery, Host, NamespacedName, ServiceRef, Timeout};

use crate::contract::spec::ConfigurationKind;
use crate::k8s::manifest::Labels;
use crate::settings::rule::{Rule, Severity};

pub const DEFAULT_CURL_IMAGE: &str = "docker.io/curlimages/curl:8.20.0";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    pub host: Host,
    pub delivery: Option<Delivery>,
    pub namespace: Option<String>,
    pub timeout: Timeout,
    pub image: Option<String>,
    pub curl_image: Option<String>,
    pub proxy_only: bool,
    pub strict: bool,
    pub warn_only: bool,
    pub accept_404: bool,
    pub keep_failed: bool,
    pub sync_wave: Option<i32>,
    pub services: Vec<ServiceRef>,
    pub skip: Vec<NamespacedName>,
    pub known_operators: Vec<KnownOperator>,
    pub labels: IndexMap<String, String>,
    pub annotations: IndexMap<String, String>,
    pub resources: Option<ResourceRequirements>,
    pub node_selector: Option<Labels>,
    pub tolerations: Option<Vec<Toleration>>,
    pub affinity: Option<Affinity>,
    pub priority_class_name: Option<String>,
    pub image_pull_secrets: Vec<String>,
    pub omit_uid: bool,
    pub network_policy: bool,
    pub ignore: Vec<Rule>,
    pub fail_on: Option<Severity>,
    pub require_gate: bool,
    pub backends: Vec<Backend>,
}

/// An operator whose webhook configuration is not in its stream. Every field given must match.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct KnownOperator {
    pub name: String,
    #[serde(default)]
    pub service_labels: Labels,
    /// A variable that holds the Service's name in a container behind it.
    pub service_env: Option<String>,
    /// The last path segment of an image behind the Service, without its tag.
    pub image: Option<String>,
    /// The name or number of the Service's port. The default is its first.
    pub port: Option<serde_json::Value>,
    /// The pod labels of the workload, where the operator sets the selected ones itself.
    pub workload_labels: Option<Labels>,
    #[serde(default)]
    pub configurations: Vec<KnownConfiguration>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownConfiguration {
    pub kind: ConfigurationKind,
    pub name: String,
}

/// A kind of custom resource that runs a database, for `order`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Backend {
    pub api_version: String,
    pub kind: String,
    /// Added to the resource's name, these name the Services and Secrets that its operator makes.
    #[serde(default)]
    pub service_suffixes: Vec<String>,
    #[serde(default)]
    pub secret_suffixes: Vec<String>,
    pub health: Health,
}

/// CEL expressions, as in a HelmRelease's `healthCheckExprs`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Health {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_progress: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<String>,
    pub current: String,
}
