//! One gate, with every decision made. Its objects follow from this value alone.

use indexmap::IndexMap;
use serde_json::Value;

use super::Position;
use crate::contract::brief::Brief;
use crate::contract::spec::Spec;
use crate::k8s::manifest::{GATE_LABEL, Labels, Object};
use crate::settings::hosts::{HookDialect, Profile};
use crate::settings::{DEFAULT_CURL_IMAGE, Delivery, PodSettings, Settings};

/// The gate for the targets of one namespace.
#[derive(Clone, Debug)]
pub(crate) struct Gate<'m> {
    pub name: String,
    pub namespace: String,
    pub host: Profile,
    pub delivery: Delivery,
    pub runner: Runner,
    pub prober: Prober,
    pub brief: Brief,
    pub position: Position,
    pub sync_wave: Option<i32>,
    /// Whether a failed Job stays, so that its log can be read.
    pub keeps_failure: bool,
    /// Whether the rights and the canary are hooks too. As ordinary objects, they go with the release.
    pub support_is_hook: bool,
    /// Whether the rights in the namespace come from a Role, because a webhook guards ClusterRoles.
    pub has_local_role: bool,
    /// This follows the release's content, so that a change probes again.
    pub revision: String,
    /// Each target's address and fingerprint, by which a later pass knows this gate.
    pub fingerprints: IndexMap<String, String>,
    /// This is set where the finished Job has to go early, so that the next upgrade runs it again.
    pub job_lifetime_seconds: Option<i32>,
    pub labels: Labels,
    /// The labels that exempt an object from the release's own webhooks.
    pub exemption: Labels,
    pub pod_labels: Labels,
    pub pod: PodSettings,
    /// The pod specs behind the targets, from which scheduling is inherited.
    pub workload_pods: Vec<&'m Value>,
    /// The first configuration whose fail-closed webhook intercepts the creation of the gate's objects.
    pub intercepted_by: Option<&'m Object<'m>>,
}

/// The kind of object that runs the probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Runner {
    Job,
    Deployment,
    StatefulSet,
    ReplicaSet,
}

/// The probe, with its image.
#[derive(Clone, Debug)]
pub(crate) enum Prober {
    Script(String),
    Native(String),
}

impl Gate<'_> {
    /// The gate as the settings alone decide it. The planner then fits it to the release.
    pub(crate) fn new(
        name: String,
        namespace: String,
        host: Profile,
        delivery: Delivery,
        spec: Spec,
        settings: &Settings,
    ) -> Self {
        let Settings { probe, pod, .. } = settings;
        let is_sentinel = delivery == Delivery::Sentinel;
        let has_waves = host.hook_dialect == HookDialect::Waves;
        let script = || {
            Prober::Script(
                probe
                    .curl_image
                    .clone()
                    .unwrap_or(DEFAULT_CURL_IMAGE.to_owned()),
            )
        };
        Self {
            namespace,
            host,
            delivery,
            runner: if is_sentinel {
                Runner::Deployment
            } else {
                Runner::Job
            },
            prober: probe.image.clone().map_or_else(script, Prober::Native),
            brief: Brief {
                spec: Spec {
                    sentinel: is_sentinel,
                    ..spec
                },
                rollout_seconds: Some(probe.rollout_seconds()),
                host_network: pod.host_network,
                inferred: Default::default(),
            },
            position: Position::last(&name),
            sync_wave: settings.delivery.sync_wave.filter(|_| has_waves),
            keeps_failure: settings.delivery.keep_failed || !host.prints_hook_log,
            // A host with waves removes its hooks however the sync ends, and also with the application.
            support_is_hook: has_waves && !is_sentinel,
            has_local_role: false,
            revision: String::new(),
            fingerprints: IndexMap::new(),
            job_lifetime_seconds: None,
            labels: pod
                .labels
                .clone()
                .into_iter()
                .chain([(GATE_LABEL.to_owned(), name.clone())])
                .collect(),
            exemption: Labels::new(),
            pod_labels: pod_labels(&name, pod),
            pod: pod.clone(),
            workload_pods: Vec::new(),
            intercepted_by: None,
            name,
        }
    }

    /// The labels of each object that a webhook could intercept.
    pub(crate) fn exempt_labels(&self) -> Labels {
        self.exemption
            .clone()
            .into_iter()
            .chain(self.labels.clone())
            .collect()
    }

    /// Whether the gate takes its turn among the chart's post hooks, rather than before them all.
    pub(crate) fn runs_as_hook(&self) -> bool {
        self.host.runs_added_hooks && self.sync_wave.is_none() && self.runner == Runner::Job
    }

    /// The name of the ServiceAccount, the roles and the canary.
    ///
    /// The first release made these as hooks under the gate's own name. Helm refuses to adopt one that was
    /// left behind, and a rollback to that release would delete an ordinary object of that name.
    pub(crate) fn support_name(&self) -> String {
        match self.runs_as_hook() && !self.support_is_hook {
            true => format!("{}-probe", self.name),
            false => self.name.clone(),
        }
    }
}

pub(super) fn pod_labels(name: &str, pod: &PodSettings) -> Labels {
    // A sidecar would keep the Job from ending, and its injector may be the webhook that we await.
    let own = [
        (GATE_LABEL, name),
        ("sidecar.istio.io/inject", "false"),
        ("istio.io/dataplane-mode", "none"),
        ("kuma.io/sidecar-injection", "disabled"),
    ];
    own.into_iter()
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .chain(pod.labels.clone())
        .collect()
}
