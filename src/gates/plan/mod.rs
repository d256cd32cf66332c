//! Decides each gate: what it probes, what it is called, and how and when it runs.

mod sequence;

use indexmap::IndexMap;
use serde_json::Value;

pub use sequence::Position;

use crate::contract::canary;
use crate::contract::names;
use crate::contract::spec::{self, Arrival, Spec};
use crate::k8s::admission::{self, Catalog, Match};
use crate::k8s::manifest::{Dial, GATE_LABEL, Labels, Manifest, Object, View};
use crate::settings::{Config, Delivery, Host};
use crate::targets::{CaSource, Coverage, Detection, ExistingGates, Target, existing, probe_target, spec};

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error(
        "the Service {0} would select the gate's pod and send it traffic: remove the label that it selects from the gate's options"
    )]
    SelectedByService(String),
}

/// One gate, for the targets of one namespace.
#[derive(Clone, Debug)]
pub struct Gate<'m> {
    pub name: String,
    pub namespace: String,
    pub host: Host,
    pub delivery: Delivery,
    pub spec: Spec,
    pub position: Position,
    /// Follows the release's content, so that a change probes again.
    pub revision: String,
    /// Each target's address and fingerprint, by which a later pass knows this gate.
    pub fingerprints: IndexMap<String, String>,
    /// How long its finished Job stays. `None` leaves that to the host.
    pub job_lifetime_seconds: Option<i32>,
    pub pod_labels: Labels,
    /// The pod specs behind the targets, from which scheduling is inherited.
    pub workload_pods: Vec<&'m Value>,
    /// A configuration whose fail-closed webhook intercepts the creation of the gate's own objects.
    pub intercepted_by: Option<&'m Object<'m>>,
}

impl Gate<'_> {
    /// The labels of each of its objects.
    pub fn labels(&self, config: &Config) -> Labels {
        config.labels.clone().into_iter().chain([(GATE_LABEL.to_owned(), self.name.clone())]).collect()
    }
}

#[derive(Debug, Default)]
pub struct Plan<'m> {
    pub gates: Vec<Gate<'m>>,
    /// What the user should hear.
    pub notes: Vec<String>,
}

pub struct Planner<'a, 'm> {
    pub manifest: &'m Manifest<'m>,
    pub config: &'a Config,
    /// Not `Auto`.
    pub host: Host,
    /// A digest of the release.
    pub content: u64,
}

impl<'m> Planner<'_, 'm> {
    pub fn plan(&self, detection: &Detection<'m>) -> Result<Plan<'m>, PlanError> {
        let skips = detection.skipped.iter().map(|skip| format!("not gating {}: {}", skip.subject, skip.reason));
        let mut plan = Plan { gates: Vec::new(), notes: skips.collect() };
        let existing = ExistingGates::new(self.manifest);
        let mut by_namespace: IndexMap<&str, Vec<&Target>> = IndexMap::new();
        for target in &detection.targets {
            match existing.coverage(target) {
                Coverage::Missing => by_namespace.entry(&target.address.namespace).or_default().push(target),
                Coverage::Stale => plan
                    .notes
                    .push(format!("{} already has a gate, made for another version of the chart", target.address)),
                Coverage::Current => {}
            }
        }
        if by_namespace.is_empty() {
            return Ok(plan);
        }
        self.refuse_selection()?;
        let delivery = self.delivery();
        if (self.host, delivery) == (Host::Helm3, Delivery::Hook) {
            plan.notes.push(
                "Helm 3 does not run an added hook, so this gate will not hold the release: use --delivery sentinel"
                    .to_owned(),
            );
        }
        let catalog = Catalog::new(self.manifest.objects());
        let hooks = sequence::PostHooks::new(self.manifest, &catalog, self.host);
        for (namespace, targets) in by_namespace {
            let name = names::gate(namespace, targets.iter().map(|target| target.address.service.as_str()));
            let mut gate = self.gate(name, delivery, &targets);
            gate.position = hooks.position(&gate.name, &targets, self.runs_as_hook(delivery));
            gate.intercepted_by = interceptor(&gate, self.config, &targets, &catalog);
            // Helm does not retry a hook that it could not create. A sentinel is created before
            // the configuration, and holds `--wait` until the hook can be.
            if gate.intercepted_by.is_some() && self.host == Host::Helm4 && delivery != Delivery::Sentinel {
                plan.gates.push(self.gate(format!("{}-s", gate.name), Delivery::Sentinel, &targets));
                plan.notes.push(format!(
                    "a webhook in {namespace} intercepts the gate's own hook, so the release needs --wait"
                ));
            }
            plan.gates.push(gate);
        }
        Ok(plan)
    }

    fn delivery(&self) -> Delivery {
        self.config.delivery.unwrap_or(match self.host {
            Host::Helm4 | Host::Argocd => Delivery::Hook,
            Host::Helm3 => Delivery::Sentinel,
            Host::Plain | Host::Auto => Delivery::Job,
        })
    }

    /// Whether the gate takes its turn among the chart's post hooks, rather than before them all.
    fn runs_as_hook(&self, delivery: Delivery) -> bool {
        let sorts_hooks = self.host == Host::Helm4 || self.host == Host::Argocd && self.config.sync_wave.is_none();
        sorts_hooks && delivery != Delivery::Sentinel
    }

    fn gate(&self, name: String, delivery: Delivery, targets: &[&Target<'m>]) -> Gate<'m> {
        let config = self.config;
        let probed = targets.iter().enumerate().map(|(index, target)| spec::Target {
            canary: (!config.proxy_only).then(|| canary::reserve(&name, index)),
            ..probe_target(target, config, |dial, source| self.arrival(delivery, dial, source))
        });
        let spec = Spec { sentinel: delivery == Delivery::Sentinel, ..spec(config, probed.collect()) };
        let workloads = targets.iter().flat_map(|target| &target.workloads);
        Gate {
            namespace: targets[0].address.namespace.clone(),
            host: self.host,
            delivery,
            spec,
            position: Position::last(&name),
            revision: names::short(self.content),
            fingerprints: targets
                .iter()
                .map(|target| (existing::key(&target.address), existing::fingerprint(target)))
                .collect(),
            pod_labels: pod_labels(&name, config),
            workload_pods: workloads.filter_map(|workload| Some(&workload.pod()?["spec"])).collect(),
            intercepted_by: None,
            job_lifetime_seconds: None,
            name,
        }
    }

    fn arrival(&self, delivery: Delivery, dial: &Dial, source: CaSource) -> Arrival {
        let hook_may_write = dial.object.comes_late() || source == CaSource::Hook;
        match source {
            _ if self.runs_as_hook(delivery) => Arrival::Certain,
            // kubectl starts the chart's hook Jobs along with everything else.
            _ if hook_may_write && self.host != Host::Plain => Arrival::Later,
            CaSource::Unknown => Arrival::Later,
            _ => Arrival::Certain,
        }
    }

    fn refuse_selection(&self) -> Result<(), PlanError> {
        let labels = pod_labels("", self.config);
        for service in self.manifest.of_kind("", "Service") {
            if crate::syntax::json::selects(&service.spec()["selector"].labels(), &labels) {
                return Err(PlanError::SelectedByService(service.name().to_owned()));
            }
        }
        Ok(())
    }
}

fn pod_labels(name: &str, config: &Config) -> Labels {
    // A sidecar would keep the Job from ending, and its injector may be the webhook that we await.
    let own = [
        (GATE_LABEL, name),
        ("sidecar.istio.io/inject", "false"),
        ("istio.io/dataplane-mode", "none"),
        ("kuma.io/sidecar-injection", "disabled"),
    ];
    own.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).chain(config.labels.clone()).collect()
}

fn interceptor<'m>(gate: &Gate, config: &Config, targets: &[&Target<'m>], catalog: &Catalog) -> Option<&'m Object<'m>> {
    const RBAC: &str = "rbac.authorization.k8s.io/v1";
    let runner = if gate.delivery == Delivery::Sentinel { ("apps/v1", "Deployment") } else { ("batch/v1", "Job") };
    let kinds =
        [runner, ("v1", "ServiceAccount"), (RBAC, "ClusterRole"), (RBAC, "RoleBinding"), (RBAC, "ClusterRoleBinding")];
    let labels = gate.labels(config);
    let objects = kinds.map(|(api_version, kind)| {
        serde_json::json!({"apiVersion": api_version, "kind": kind, "metadata": {"labels": labels}})
    });
    let mut requests: Vec<_> = objects.iter().map(|object| catalog.creation(object, Some(&gate.namespace))).collect();
    // A namespace that the stream does not show most likely has no labels of its own.
    requests.iter_mut().for_each(|request| _ = request.namespace_labels.get_or_insert_default());
    let dials = targets.iter().flat_map(|target| &target.dials).map(|(dial, _)| dial);
    let blocking = dials.filter(|dial| {
        dial.fails_closed() && requests.iter().any(|request| admission::intercepts(dial.entry, request) == Match::Yes)
    });
    blocking.map(|dial| dial.object).min_by_key(|object| object.document.span.start)
}
