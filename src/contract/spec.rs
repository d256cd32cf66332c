//! What a prober is asked to prove. Helm stores it in the release, so the format is versioned.
//!
//! A prober ignores keys that it does not know. So a new key must have a default that does what
//! the spec did without it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::canary::{Call, Twin};

pub(crate) const API_VERSION: &str = "webhook-gate/v1";

/// What a chart's own gate writes for a Service, workload, configuration or path that the
/// release's values turn off. No object can have this name.
pub(crate) const TURNED_OFF: &str = "-";

/// A sentinel opens this port once it has passed; its startup probe dials it.
pub(crate) const READY_PORT: u16 = 8099;

/// Every pod has this folder, and it outlives a restart of the container. An `emptyDir` would do
/// too, but `kubectl drain` refuses to evict a pod that has one.
pub(crate) const SCRATCH_DIR: &str = "/dev/shm";

/// Under `SCRATCH_DIR`, this file says that a sentinel has passed.
pub(crate) const PASSED_FILE: &str = "passed";

/// Under `SCRATCH_DIR`, this file has one line on what the probe waits for.
pub(crate) const PROGRESS_FILE: &str = "progress";

/// Inferred targets are stored apart. A prober that cannot treat them as guesses then passes over
/// them, and cannot fail a release for one.
const INFERRED_KEY: &str = "inferredTargets";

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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Spec {
    pub api_version: String,
    /// How long a fault may last.
    pub timeout_seconds: u64,
    /// How long new pods may take before the timeout starts. Without it, they share the timeout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout_seconds: Option<u64>,
    /// A wait that would end in a pass anyway ends by this time, so that the host's own limit does
    /// not turn it into a failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patience_seconds: Option<u64>,
    /// An unproved stage fails the gate.
    #[serde(default)]
    pub strict: bool,
    /// A fault is logged and the gate passes.
    #[serde(default)]
    pub warn_only: bool,
    /// The prober holds no right but the proxy, so it runs the reach stage alone.
    #[serde(default)]
    pub proxy_only: bool,
    /// The prober's pod holds the release by not being Ready, and does not exit on a pass.
    #[serde(default)]
    pub sentinel: bool,
    /// The URL of a sentinel's own scale, which it sets to zero on a pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scale: Option<String>,
    /// The URL of a HelmRelease whose controller must have finished with it before the probe counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    /// The HelmRelease that gets an event for each failure, beside the target's Service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub informed: Option<Informed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tripwire: Option<Tripwire>,
    /// The host prints the log as one line, so progress is logged only after `patience_seconds`.
    #[serde(default, skip_serializing_if = "is_false")]
    pub quiet: bool,
    /// The pod is on its node's network, where a sentinel must not open a port.
    #[serde(default, skip_serializing_if = "is_false")]
    pub host_network: bool,
    pub targets: Vec<Target>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Informed {
    pub namespace: String,
    pub name: String,
}

/// An object that a sentinel deletes when it gives up. Its host then stops waiting, and fails the release.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tripwire {
    pub url: String,
    /// An object with another revision belongs to a later deploy, and is left alone.
    pub revision: String,
}

fn is_false(flag: &bool) -> bool {
    !flag
}

impl Spec {
    pub(crate) fn from_json(text: &str) -> Result<Self, SpecError> {
        // The version is read first: a later format may not fit this struct at all.
        let stored: Value = serde_json::from_str(text)?;
        let version = stored["apiVersion"].as_str().unwrap_or_default();
        if version != API_VERSION {
            return Err(SpecError::Version(version.to_owned()));
        }

        let mut spec = Self::deserialize(&stored)?;
        let inferred: Option<Vec<Target>> = Deserialize::deserialize(&stored[INFERRED_KEY])?;
        for mut target in inferred.unwrap_or_default() {
            target.is_inferred = true;
            spec.targets.push(target);
        }

        spec.drop_turned_off();
        Ok(spec)
    }

    pub(crate) fn to_json(&self) -> String {
        let (inferred, declared): (Vec<_>, Vec<_>) =
            self.targets.iter().partition(|target| target.is_inferred);

        let mut stored = json!(self);
        stored["targets"] = json!(declared);
        if !inferred.is_empty() {
            stored[INFERRED_KEY] = json!(inferred);
        }
        crate::syntax::json::without_dollars(&stored)
    }

    /// The longest that a probe can take.
    pub(crate) fn total_seconds(&self) -> u64 {
        self.timeout_seconds + self.rollout_seconds.unwrap_or(0)
    }

    /// When a wait ends that cannot fail the gate.
    pub(crate) fn patience(&self) -> u64 {
        self.patience_seconds.unwrap_or(self.total_seconds())
    }

    fn drop_turned_off(&mut self) {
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
    /// The paths of the live configurations take the place of `paths`, once any dials the target.
    #[serde(default, skip_serializing_if = "is_false")]
    pub follows_paths: bool,
    #[serde(default)]
    pub workloads: Vec<Workload>,
    /// The configurations that are known by name.
    #[serde(default)]
    pub configurations: Vec<Configuration>,
    /// Set where the prober also lists all admission configurations, to find others that dial the
    /// target. It says how sure their caBundle is to arrive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listed: Option<Arrival>,
    /// The operator registers the webhook while it runs, so that is worth a wait.
    #[serde(default, skip_serializing_if = "is_false")]
    pub registers: bool,
    /// It is a guess that this is a webhook. Nothing fails it until a configuration is seen to dial it.
    #[serde(skip)]
    pub is_inferred: bool,
    /// Only APIServices with `insecureSkipTLSVerify` dial it, so any certificate will do.
    #[serde(default)]
    pub any_certificate: bool,
    /// A prober that reads the key `canary` knows only one trigger, and would refuse the others.
    #[serde(rename = "call", alias = "canary")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub canary: Option<Call>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub twins: Vec<Twin>,
    /// The gate's own configurations that hold the twins. The prober reads each twin's caBundle there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub twin_configurations: Vec<String>,
}

impl Target {
    /// The name under `services/` in a proxy URL, which RBAC compares literally.
    pub(crate) fn proxy_name(&self) -> String {
        match &self.port_name {
            Some(name) => format!("https:{}:{name}", self.service),
            None => format!("https:{}:{}", self.service, self.port),
        }
    }

    /// Whether the prober needs a right to read configurations.
    pub(crate) fn reads_configurations(&self) -> bool {
        self.listed.is_some()
            || !self.configurations.is_empty()
            || !self.twin_configurations.is_empty()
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

    pub(crate) const ADMISSION: [Self; 2] = [
        Self::ValidatingWebhookConfiguration,
        Self::MutatingWebhookConfiguration,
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

    /// The URL of all configurations of this kind.
    pub(crate) fn url(self) -> String {
        format!("/apis/{}/v1/{}", self.group(), self.plural())
    }

    pub(crate) fn is_admission(self) -> bool {
        !matches!(self, Self::CustomResourceDefinition | Self::APIService)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = include_str!("../../fixtures/v1/spec.json");

    #[test]
    fn a_stored_spec_is_read_whole() {
        for stored in [STORED, include_str!("../../fixtures/v1/spec-8afd093.json")] {
            let written = Spec::from_json(stored).unwrap().to_json();
            let written: Value = serde_json::from_str(&written).unwrap();

            let renamed = stored.replace("\"canary\":", "\"call\":");
            assert_eq!(written, serde_json::from_str::<Value>(&renamed).unwrap());
        }
    }

    #[test]
    fn a_guess_is_stored_apart_and_stays_a_guess() {
        let mut spec = Spec::from_json(STORED).unwrap();
        spec.targets.push(Target {
            is_inferred: true,
            ..spec.targets[0].clone()
        });

        let stored: Value = serde_json::from_str(&spec.to_json()).unwrap();
        assert_eq!(stored[INFERRED_KEY].as_array().unwrap().len(), 1);
        assert_eq!(Spec::from_json(&spec.to_json()).unwrap(), spec);
    }
}
