//! What `fleet` has to be told, because Git does not hold it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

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
    pub helm_controller: Option<ControllerLine>,
    pub retry_by_default: bool,
}

impl FleetSettings {
    pub(crate) fn kube_version(&self) -> &str {
        self.kube_version.as_deref().unwrap_or(DEFAULT_KUBE_VERSION)
    }
}

/// A version of helm-controller, such as `1.4` or `v1.6.2`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub(crate) struct ControllerLine(pub Controller);

impl FromStr for ControllerLine {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers: Vec<u32> = text
            .trim_start_matches('v')
            .split('.')
            .map_while(|it| it.parse().ok())
            .collect();
        match numbers[..] {
            [0, _, ..] | [1, ..=4, ..] => Ok(Self(Controller::OrdinaryObjects)),
            [1, _, ..] => Ok(Self(Controller::RealHooks)),
            _ => Err(format!(
                "{text:?} is no version of helm-controller: Flux 2.7 has 1.4, and Flux 2.8 has 1.5"
            )),
        }
    }
}

impl TryFrom<Value> for ControllerLine {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        value.scalar().unwrap_or_default().parse()
    }
}

impl From<ControllerLine> for String {
    fn from(line: ControllerLine) -> Self {
        if line.0 == Controller::RealHooks {
            "1.5"
        } else {
            "1.4"
        }
        .to_owned()
    }
}
