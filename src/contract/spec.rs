//! What a prober is asked to prove. Helm stores it in the release, so the format is versioned.

use serde::{Deserialize, Serialize};

pub(crate) const API_VERSION: &str = "webhook-gate/v1";

/// What a chart's own gate writes for a Service, workload, configuration or path that the
/// release's values turn off. No object can have this name.
pub(crate) const TURNED_OFF: &str = "-";

/// A sentinel opens this port once it has passed; its startup probe dials it.
pub(crate) const READY_PORT: u16 = 8099;

/// Every pod has this folder, and it outlives a restart of the container. An `emptyDir` would do
/// too, but `kubectl drain` refuses to evict a pod that has one.
pub(crate) const SCRATCH_DIR: &str = "/dev/shm";

#[derive(Debug, thiserror::Error)]
pub(crate) enum SpecError {
    #[error("the probe spec is not valid: {0}")]
    Parse(#[from] serde_json::Error),
    #[error(
        "the probe spec has apiVersion {0:?}, and this prober reads {API_VERSION}: \
         use an image of the version that rendered the release"
    )]
    Version(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Spec {
    pub api_version: String,
    pub timeout_seconds: u64,
    /// An unproved stage fails the gate.
    #[serde(default)]
    pub strict: bool,
    /// A fault is logged and the gate passes.
    #[serde(default)]
    pub warn_only: bool,
    /// The prober holds no right but the proxy, so it runs the reach stage alone.
    #[serde(default)]
    pub proxy_only: bool,
    /// The prober stays up after passing, as the pod of a Deployment.
    #[serde(default)]
    pub sentinel: bool,
    pub targets: Vec<Target>,
}

impl Spec {
    pub(crate) fn from_json(text: &str) -> Result<Self, SpecError> {
        // The version is read first: a later format may not fit this struct at all.
        let value: serde_json::Value = serde_json::from_str(text)?;
        match value["apiVersion"].as_str().unwrap_or_default() {
            API_VERSION => Ok(serde_json::from_value::<Self>(value)?.without_turned_off()),
            other => Err(SpecError::Version(other.to_owned())),
        }
    }

    fn without_turned_off(mut self) -> Self {
        self.targets.retain(|target| target.service != TURNED_OFF);
        for target in &mut self.targets {
            target
                .workloads
                .retain(|workload| workload.name != TURNED_OFF);
            target
                .configurations
                .retain(|configuration| configuration.name != TURNED_OFF);
            target
                .paths
                .retain(|path| path.strip_prefix('/') != Some(TURNED_OFF));
        }
        self
    }
}

/// One port of one Service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Target {
    pub namespace: String,
    pub service: String,
    pub port: u16,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port_name: Option<String>,
    /// Paths that must have a handler. With none, any answer to `/` will do.
    #[serde(default)]
    pub paths: Vec<String>,
    #[serde(default)]
    pub workloads: Vec<Workload>,
    #[serde(default)]
    pub configurations: Vec<Configuration>,
    /// Only APIServices with `insecureSkipTLSVerify` dial it, so any certificate will do.
    #[serde(default)]
    pub any_certificate: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub canary: Option<Canary>,
}

impl Target {
    /// The name under `services/` in a proxy URL, which RBAC compares literally.
    pub(crate) fn proxy_name(&self) -> String {
        match &self.port_name {
            Some(name) => format!("https:{}:{name}", self.service),
            None => format!("https:{}:{}", self.service, self.port),
        }
    }

    /// The name that the apiserver verifies the served certificate against.
    pub(crate) fn dns_name(&self) -> String {
        format!("{}.{}.svc", self.service, self.namespace)
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}:{}", self.namespace, self.service, self.port)
    }
}

/// A workload in the target's namespace whose pods back the Service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Workload {
    pub kind: WorkloadKind,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum WorkloadKind {
    Deployment,
    StatefulSet,
    DaemonSet,
}

impl WorkloadKind {
    pub(crate) fn from_kind(kind: &str) -> Option<Self> {
        match kind {
            "Deployment" => Some(Self::Deployment),
            "StatefulSet" => Some(Self::StatefulSet),
            "DaemonSet" => Some(Self::DaemonSet),
            _ => None,
        }
    }

    pub(crate) fn plural(self) -> &'static str {
        match self {
            Self::Deployment => "deployments",
            Self::StatefulSet => "statefulsets",
            Self::DaemonSet => "daemonsets",
        }
    }
}

/// A cluster-scoped object that makes the apiserver dial the target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Configuration {
    pub kind: ConfigurationKind,
    pub name: String,
    #[serde(default)]
    pub arrival: Arrival,
}

/// How sure it is that a configuration and its caBundle arrive while the gate runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Arrival {
    /// Their absence is a fault.
    #[default]
    Certain,
    /// The operator usually writes them: worth a wait, but not a failure.
    Likely,
    /// A hook that runs after the gate may write them, so waiting could deadlock.
    Later,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum ConfigurationKind {
    ValidatingWebhookConfiguration,
    MutatingWebhookConfiguration,
    CustomResourceDefinition,
    APIService,
}

impl ConfigurationKind {
    pub(crate) const ALL: [Self; 4] = [
        Self::ValidatingWebhookConfiguration,
        Self::MutatingWebhookConfiguration,
        Self::CustomResourceDefinition,
        Self::APIService,
    ];

    pub(crate) fn from_kind(kind: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.kind() == kind)
    }

    pub(crate) fn kind(self) -> &'static str {
        match self {
            Self::ValidatingWebhookConfiguration => "ValidatingWebhookConfiguration",
            Self::MutatingWebhookConfiguration => "MutatingWebhookConfiguration",
            Self::CustomResourceDefinition => "CustomResourceDefinition",
            Self::APIService => "APIService",
        }
    }

    pub(crate) fn group(self) -> &'static str {
        match self {
            Self::CustomResourceDefinition => "apiextensions.k8s.io",
            Self::APIService => "apiregistration.k8s.io",
            _ => "admissionregistration.k8s.io",
        }
    }

    pub(crate) fn plural(self) -> &'static str {
        match self {
            Self::ValidatingWebhookConfiguration => "validatingwebhookconfigurations",
            Self::MutatingWebhookConfiguration => "mutatingwebhookconfigurations",
            Self::CustomResourceDefinition => "customresourcedefinitions",
            Self::APIService => "apiservices",
        }
    }

    pub(crate) fn is_admission(self) -> bool {
        !matches!(self, Self::CustomResourceDefinition | Self::APIService)
    }
}

/// A proxy GET of `path` makes the apiserver call the webhook named `webhook`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Canary {
    pub webhook: String,
    pub path: String,
}
