//! What `fleet` has to be told, because Git does not hold it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::hosts::Controller;
use super::layers::GateOptions;
use crate::syntax::json::{Labels, View};

/// Helm's own default depends on how it was built, and is often too old for a chart.
pub(crate) const DEFAULT_KUBE_VERSION: &str = "1.34.0";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct FleetSettings {
    pub entries: Vec<String>,
    pub kube_version: Option<String>,
    pub api_versions: Vec<String>,
    #[cfg_attr(test, schemars(with = "super::tests::Mapping"))]
    pub variables: Labels,
    /// A folder that stands in for a source, by the source's `NAMESPACE/NAME`.
    pub sources: BTreeMap<String, PathBuf>,
    pub helm_controller: Option<Controller>,
    pub retry_by_default: bool,
    #[serde(skip)]
    pub gate_options: GateOptions,
}

impl FleetSettings {
    pub(crate) fn kube_version(&self) -> &str {
        self.kube_version.as_deref().unwrap_or(DEFAULT_KUBE_VERSION)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is no version of helm-controller: Flux 2.7 has 1.4, and Flux 2.8 has 1.5")]
pub(crate) struct UnknownController(String);

impl FromStr for Controller {
    type Err = UnknownController;

    /// Reads a version such as `1.4` or `v1.6.2`.
    fn from_str(text: &str) -> Result<Self, UnknownController> {
        let parts = text.trim_start_matches('v').split('.');
        let numbers: Vec<u32> = parts.map_while(|part| part.parse().ok()).collect();

        match numbers[..] {
            [0, _, ..] | [1, ..=4, ..] => Ok(Self::OrdinaryObjects),
            [1, _, ..] => Ok(Self::RealHooks),
            _ => Err(UnknownController(text.to_owned())),
        }
    }
}

impl<'de> Deserialize<'de> for Controller {
    /// YAML reads `1.4` without quotes as a number.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Value::deserialize(deserializer)?
            .scalar()
            .unwrap_or_default();
        text.parse().map_err(serde::de::Error::custom)
    }
}

impl Serialize for Controller {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::OrdinaryObjects => serializer.serialize_str("1.4"),
            Self::RealHooks => serializer.serialize_str("1.5"),
            Self::Unknown => serializer.serialize_none(),
        }
    }
}
