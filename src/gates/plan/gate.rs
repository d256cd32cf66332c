//! One gate, with every decision made. Its objects follow from this value alone.

use indexmap::IndexMap;
use serde_json::Value;

use super::Position;
use crate::contract::spec::Spec;
use crate::k8s::manifest::{GATE_LABEL, Labels, Object};
use crate::settings::hosts::Profile;
use crate::settings::{Delivery, NamespacedName, PodSettings};

/// The gate for the targets of one namespace.
#[derive(Clone, Debug)]
pub(crate) struct Gate<'m> {
    pub name: String,
    pub namespace: String,
    pub host: Profile,
    pub delivery: Delivery,
    pub runner: Runner,
    pub prober: Prober,
    pub spec: Spec,
    /// For each twin's entry, the name of our configuration that holds it, and its CA.
    pub twin_sources: IndexMap<String, (String, TwinCa)>,
    /// The HelmRelease that a gate which stands apart from it has to await.
    pub release: Option<NamespacedName>,
    pub position: Position,
    pub sync_wave: Option<i32>,
    /// Whether a failed Job stays, so that its log can be read.
    pub keeps_failure: bool,
    /// Whether the rights are hooks too. As ordinary objects, they go with the release.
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
    /// The labels that the runner and its pod take from the workload, since a policy may demand them.
    pub inherited_labels: Labels,
    pub pod_labels: Labels,
    pub pod: PodSettings,
    /// The pod specs behind the targets, from which scheduling, size and user are inherited.
    pub workload_pods: Vec<&'m Value>,
    /// The first configuration whose fail-closed webhook intercepts the creation of the gate's objects.
    pub intercepted_by: Option<&'m Object<'m>>,
    /// The chart's hooks that register a webhook which would judge the gate's own pod. The gate runs first.
    pub runs_before: Vec<&'m Object<'m>>,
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

/// Where a twin's caBundle comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TwinCa {
    /// The real entry's PEM.
    Inline(Vec<u8>),
    /// The real configuration's annotations for an injector.
    Injected(Labels),
}

impl Gate<'_> {
    /// The labels of each object that a webhook could intercept.
    pub(crate) fn exempt_labels(&self) -> Labels {
        let mut labels = self.exemption.clone();
        labels.extend(self.labels.clone());
        labels
    }

    /// Whether the gate takes its turn among the chart's post hooks, rather than before them all.
    pub(crate) fn runs_as_hook(&self) -> bool {
        self.host.runs_added_hooks && self.sync_wave.is_none() && self.runner == Runner::Job
    }

    /// Whether a sentinel sets its own replicas to zero once it has passed.
    pub(crate) fn scales_down(&self) -> bool {
        self.runner != Runner::Job && self.host.restores_replicas && !self.spec.proxy_only
    }

    /// The name of the ServiceAccount, the roles and the ConfigMap.
    ///
    /// A stored release may have these as hooks under the gate's own name. Helm refuses to adopt one that
    /// was left behind, and a rollback to that release would delete an ordinary object of that name.
    pub(crate) fn support_name(&self) -> String {
        if self.runs_as_hook() && !self.support_is_hook {
            format!("{}-probe", self.name)
        } else {
            self.name.clone()
        }
    }

    /// The name of the configuration that holds the canaries. It differs between a hook and an
    /// ordinary object for the same reason.
    pub(crate) fn canary_name(&self) -> String {
        if self.runs_as_hook() {
            format!("{}-canary", self.name)
        } else {
            self.name.clone()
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
