//! The options as one flat struct.

use indexmap::IndexMap;
use k8s_openapi::api::core::v1::{Affinity, ResourceRequirements, Toleration};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::rule::{Rule, Severity};
use crate::settings::hosts::{HostChoice, Profile};
pub use crate::settings::{
    ConfigError, DEFAULT_CURL_IMAGE, DatabaseKind as Backend, Delivery, Health, KnownConfiguration, KnownOperator,
    NamespacedName, ServiceRef, Timeout, is_dns_label,
};
use crate::settings::{DeliverySettings, LintSettings, PodSettings, ProbeSettings, Settings, TargetSettings};
use crate::syntax::json::{Labels, View};
use crate::syntax::stream::{Document, InputError, Source};
use crate::syntax::yaml::Step;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Host {
    /// Tell from the stream, the environment and the calling process
    #[default]
    Auto,
    /// Helm 4: added hooks are real
    Helm4,
    /// Helm 3: added hooks are ordinary objects
    Helm3,
    /// Argo CD
    Argocd,
    /// kubectl apply, and anything else
    Plain,
}

impl Host {
    fn choice(self) -> HostChoice {
        HostChoice::named(json!(self).text()).unwrap_or_default()
    }

    pub(super) fn profile(self) -> Profile {
        self.choice().or_plain()
    }
}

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

impl Config {
    pub fn read(source: &Source) -> Result<Self, InputError> {
        Self::frozen(&Settings::read(source)?, &source.documents()[0])
    }

    pub fn from_value(value: &Value, document: &Document, base: &[Step]) -> Result<Self, InputError> {
        Self::frozen(&Settings::from_value(value, document, base)?, document)
    }

    pub fn validate(&self) -> Result<(), ConfigError> {
        Settings::from(self).validate()
    }

    /// An option that came later is an error if it is set, as it was in the release.
    pub(super) fn frozen(settings: &Settings, document: &Document) -> Result<Self, InputError> {
        let (mut options, defaults) = (json!(settings), json!(Settings::default()));
        options.as_object_mut().into_iter().for_each(|options| options.retain(|key, value| defaults[key] != *value));
        serde_json::from_value(options).map_err(|error| document.error(1, error.to_string()))
    }
}

impl From<&Config> for Settings {
    fn from(config: &Config) -> Self {
        let it = config.clone();
        Self {
            targets: TargetSettings {
                namespace: it.namespace,
                services: it.services,
                skip: it.skip,
                known_operators: it.known_operators,
                // The released types have no way to say that a target is inferred.
                no_infer: true,
            },
            probe: ProbeSettings {
                timeout: it.timeout,
                strict: it.strict,
                warn_only: it.warn_only,
                proxy_only: it.proxy_only,
                accept_404: it.accept_404,
                image: it.image,
                curl_image: it.curl_image,
                ..Default::default()
            },
            delivery: DeliverySettings {
                host: it.host.choice(),
                mode: it.delivery,
                keep_failed: it.keep_failed,
                sync_wave: it.sync_wave,
            },
            pod: PodSettings {
                labels: it.labels,
                annotations: it.annotations,
                resources: it.resources,
                node_selector: it.node_selector,
                tolerations: it.tolerations,
                affinity: it.affinity,
                priority_class_name: it.priority_class_name,
                image_pull_secrets: it.image_pull_secrets,
                omit_uid: it.omit_uid,
                network_policy: it.network_policy,
                ..Default::default()
            },
            lint: LintSettings {
                ignore: it.ignore.into_iter().map(Rule::current).collect(),
                fail_on: it.fail_on,
                require_gate: it.require_gate,
                database_kinds: it.backends,
            },
            fleet: Default::default(),
        }
    }
}
