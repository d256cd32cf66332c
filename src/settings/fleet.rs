//! What `fleet` has to be told, because Git does not hold it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::gate_options::GateOptions;
use super::hosts::Controller;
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
    /// What a script installs before Flux starts.
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    pub preinstalled: Vec<PreinstalledUnit>,
    /// Whether the config file has that list, even an empty one.
    #[serde(skip)]
    pub lists_preinstalled: bool,
    /// Like `sources`, but each is a path among the checkout's own files.
    #[serde(skip)]
    pub sources_in_checkout: BTreeMap<String, String>,
    #[serde(skip)]
    pub gate_options: GateOptions,
}

impl FleetSettings {
    pub(crate) fn kube_version(&self) -> &str {
        self.kube_version.as_deref().unwrap_or(DEFAULT_KUBE_VERSION)
    }

    pub(crate) fn preinstalled_part(&self, namespace: &str, name: &str) -> Option<Preinstalled> {
        let unit = self
            .preinstalled
            .iter()
            .rfind(|unit| unit.namespace == namespace && unit.name == name)?;
        Some(unit.part)
    }
}

/// How much of a provider is installed before Flux starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Preinstalled {
    /// Its kinds exist, but its webhooks still race.
    Definitions,
    Release,
}

#[derive(Debug, thiserror::Error)]
#[error("expected NAMESPACE/NAME or NAMESPACE/NAME=crds")]
pub(crate) struct BadPreinstalled;

impl FromStr for Preinstalled {
    type Err = BadPreinstalled;

    fn from_str(text: &str) -> Result<Self, BadPreinstalled> {
        match text {
            "crds" => Ok(Self::Definitions),
            "release" => Ok(Self::Release),
            _ => Err(BadPreinstalled),
        }
    }
}

/// An entry of the list `preinstalled`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct PreinstalledUnit {
    namespace: String,
    name: String,
    part: Preinstalled,
}

impl TryFrom<String> for PreinstalledUnit {
    type Error = BadPreinstalled;

    fn try_from(text: String) -> Result<Self, BadPreinstalled> {
        let (unit, part) = text.split_once('=').unwrap_or((&text, "release"));
        match unit.split('/').collect::<Vec<_>>()[..] {
            [namespace, name] if !namespace.is_empty() && !name.is_empty() => Ok(Self {
                namespace: namespace.to_owned(),
                name: name.to_owned(),
                part: part.parse()?,
            }),
            _ => Err(BadPreinstalled),
        }
    }
}

impl From<PreinstalledUnit> for String {
    fn from(
        PreinstalledUnit {
            namespace,
            name,
            part,
        }: PreinstalledUnit,
    ) -> Self {
        match part {
            Preinstalled::Definitions => format!("{namespace}/{name}=crds"),
            Preinstalled::Release => format!("{namespace}/{name}"),
        }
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
