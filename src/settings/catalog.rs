//! What a user can teach the program: more operators, and more kinds of database.

use serde::{Deserialize, Serialize};

use crate::contract::spec::ConfigurationKind;
use crate::syntax::json::Labels;

/// An operator whose webhook configuration is not in its stream. Every field given must match.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct KnownOperator {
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
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct KnownConfiguration {
    pub kind: ConfigurationKind,
    pub name: String,
}

/// A kind of custom resource that runs a database, for `order`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct DatabaseKind {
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
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Health {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_progress: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<String>,
    pub current: String,
}
