//! Every option, as the config file spells it. Flags are laid over the same struct.

mod read;
mod values;

use indexmap::IndexMap;
use k8s_openapi::api::core::v1::{Affinity, ResourceRequirements, Toleration};
use serde::{Deserialize, Serialize};

pub use values::{Delivery, Host, NamespacedName, ServiceRef, Timeout};

use crate::manifest::Labels;
use crate::rule::{Rule, Severity};
use crate::spec::ConfigurationKind;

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

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("--strict cannot pass with --proxy-only, which leaves every stage but reach unproved")]
    StrictProxyOnly,
    #[error("{0:?} is not a namespace name")]
    Namespace(String),
    #[error("{0:?} is not a valid label or annotation key")]
    Key(String),
    #[error("{0:?} is not a valid label value: use up to 63 letters, digits, '-', '_' and '.'")]
    LabelValue(String),
    #[error("the gate sets {0:?} itself, and would not work with another value")]
    ReservedKey(String),
    #[error("{0:?} is not a quantity, such as 100m or 64Mi")]
    Quantity(String),
    #[error("{0:?} is not an image reference")]
    Image(String),
    #[error("the known operator {0:?} would match every Service: give it serviceLabels, serviceEnv or image")]
    UnboundedOperator(String),
}

impl Config {
    /// Refuses now what the apiserver would refuse halfway through a release.
    pub fn validate(&self) -> Result<(), ConfigError> {
        fn refuse<'a>(
            mut bad: impl Iterator<Item = &'a String>,
            error: fn(String) -> ConfigError,
        ) -> Result<(), ConfigError> {
            bad.next().map_or(Ok(()), |text| Err(error(text.clone())))
        }
        if self.strict && self.proxy_only {
            return Err(ConfigError::StrictProxyOnly);
        }
        let keys = || self.labels.keys().chain(self.annotations.keys());
        let reserved = ["helm.sh/hook", "argocd.argoproj.io/hook", "webhook-gate/"];
        let images = self.image.iter().chain(&self.curl_image);
        let operators = self.known_operators.iter();
        let unbounded =
            operators.filter(|it| it.service_labels.is_empty() && it.service_env.is_none() && it.image.is_none());
        refuse(self.namespace.iter().filter(|name| !is_dns_label(name)), ConfigError::Namespace)?;
        refuse(keys().filter(|key| !is_qualified_name(key)), ConfigError::Key)?;
        refuse(keys().filter(|key| reserved.iter().any(|prefix| key.starts_with(prefix))), ConfigError::ReservedKey)?;
        refuse(
            self.labels.values().filter(|value| !value.is_empty() && !is_label_word(value)),
            ConfigError::LabelValue,
        )?;
        refuse(images.filter(|image| image.is_empty() || image.contains(char::is_whitespace)), ConfigError::Image)?;
        let figures =
            self.resources.iter().flat_map(|it| [&it.requests, &it.limits]).flatten().flat_map(|it| it.values());
        refuse(figures.map(|figure| &figure.0).filter(|figure| !is_quantity(figure)), ConfigError::Quantity)?;
        refuse(unbounded.map(|operator| &operator.name), ConfigError::UnboundedOperator)
    }
}

pub fn is_dns_label(text: &str) -> bool {
    is_label_word(text) && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

fn is_quantity(text: &str) -> bool {
    let suffixes = ["", "n", "u", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    suffixes
        .iter()
        .filter_map(|suffix| text.strip_suffix(suffix)?.parse::<f64>().ok())
        .any(|number| number.is_finite() && number >= 0.0)
}

fn is_label_word(text: &str) -> bool {
    let is_end = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_end)
        && text.ends_with(is_end)
        && text.chars().all(|c| is_end(c) || "-_.".contains(c))
}

fn is_qualified_name(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => prefix.split('.').all(is_dns_label) && is_label_word(name),
        None => is_label_word(key),
    }
}
