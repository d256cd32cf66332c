//! Option values that a flag and the config file spell alike.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::is_dns_label;
use crate::k8s::manifest::{Address, View};

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum ValueError {
    #[error("{0:?} is not a time from 1s to 24h, such as 90s or 2m30s")]
    Time(String),
    #[error("{0:?} is not NAMESPACE/NAME, in lower-case letters, digits and '-'")]
    Name(String),
    #[error("{0:?} is not NAMESPACE/NAME:PORT with a port from 1 to 65535")]
    Port(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub(crate) enum Delivery {
    /// A hook Job under a stable name
    Hook,
    /// The same Job, named after the release's content, so it also works as an ordinary object
    Job,
    /// A Deployment that turns Ready when the probe passes
    Sentinel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "u64")]
pub(crate) struct Timeout {
    pub seconds: u64,
}

impl Default for Timeout {
    fn default() -> Self {
        Self { seconds: 120 }
    }
}

impl FromStr for Timeout {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        const DAY: u64 = 24 * 60 * 60;
        let seconds = text
            .parse()
            .ok()
            .or_else(|| Some(humantime::parse_duration(text).ok()?.as_secs()));
        match seconds {
            Some(seconds @ 1..=DAY) => Ok(Self { seconds }),
            _ => Err(ValueError::Time(text.to_owned())),
        }
    }
}

impl TryFrom<Value> for Timeout {
    type Error = ValueError;

    fn try_from(value: Value) -> Result<Self, ValueError> {
        value.scalar().unwrap_or_default().parse()
    }
}

impl From<Timeout> for u64 {
    fn from(timeout: Timeout) -> Self {
        timeout.seconds
    }
}

/// `NAMESPACE/NAME`, or `NAME` alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct NamespacedName {
    pub namespace: Option<String>,
    pub name: String,
}

impl NamespacedName {
    /// Unlike a Service, most kinds of object may have dots in their name.
    pub(crate) fn of_object(text: &str) -> Result<Self, ValueError> {
        let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
        Self::parse(text, |name| {
            !name.is_empty() && name.bytes().all(is_allowed)
        })
    }

    fn parse(text: &str, is_name: impl Fn(&str) -> bool) -> Result<Self, ValueError> {
        let (namespace, name) = match text.split_once('/') {
            Some((namespace, name)) => (Some(namespace), name),
            None => (None, text),
        };
        if !is_name(name) || !namespace.is_none_or(is_dns_label) {
            return Err(ValueError::Name(text.to_owned()));
        }
        Ok(Self {
            namespace: namespace.map(str::to_owned),
            name: name.to_owned(),
        })
    }

    pub(crate) fn covers(&self, address: &Address) -> bool {
        self.name == address.service
            && self
                .namespace
                .as_ref()
                .is_none_or(|own| *own == address.namespace)
    }
}

impl FromStr for NamespacedName {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        Self::parse(text, is_dns_label)
    }
}

impl fmt::Display for NamespacedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{namespace}/{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// `NAMESPACE/NAME:PORT`. The port is 443 unless it is given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct ServiceRef {
    pub service: NamespacedName,
    pub port: u16,
}

impl FromStr for ServiceRef {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let (service, port) = text.split_once(':').unwrap_or((text, "443"));
        match port.parse() {
            Ok(port @ 1..) => Ok(Self {
                service: service.parse()?,
                port,
            }),
            _ => Err(ValueError::Port(text.to_owned())),
        }
    }
}

impl fmt::Display for ServiceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.service, self.port)
    }
}

/// Lets serde store each type as the text that a user would type for it.
macro_rules! stored_as_string {
    ($($name:ty),*) => {$(
        impl TryFrom<String> for $name {
            type Error = ValueError;

            fn try_from(text: String) -> Result<Self, ValueError> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }
    )*};
}
stored_as_string!(NamespacedName, ServiceRef);
