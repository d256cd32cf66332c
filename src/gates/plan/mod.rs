//! Decides each gate: what it probes, what it is called, and how and when it runs.

mod account;
mod alarms;
mod deploy;
mod egress;
mod error;
mod form;
mod gate;
mod guards;
mod likeness;
mod owner;
mod position;
mod probe;
mod sequence;
mod twins;
mod waves;

use std::collections::HashSet;
use std::hash::Hash;

use indexmap::IndexMap;
use k8s_openapi::api::networking::v1::NetworkPolicy;

pub(crate) use deploy::{Deploy, Waits};
pub(crate) use error::PlanError;
pub(crate) use form::Form;
pub(crate) use gate::{Gate, Prober, Runner, TwinCa};
pub(crate) use position::Position;

use crate::contract::names;
use crate::contract::spec::{Informed, Spec};
use crate::k8s::admission::{self, Catalog};
use crate::k8s::manifest::{self, GATE_LABEL, Labels, Manifest, Needs, Reading, View};
use crate::settings::hosts::{ChartHooks, HookDialect, Profile};
use crate::settings::{DEFAULT_CURL_IMAGE, Delivery, NamespacedName, Settings};
use crate::syntax::json::selects;
use crate::syntax::stream::{InputError, Source};
use crate::targets::{
    self, CaSource, Coverage, Detection, Evidence, ExistingGates, Target, existing,
};
use egress::EgressPolicies;
use guards::Guards;
use likeness::Selectors;
use owner::Owner;
use sequence::PostHooks;

/// What the planner reads, beside what finding the targets does.
const NEEDS: [Needs; 7] = [
    manifest::HOOKS,
    admission::CATALOG,
    existing::NEEDS,
    egress::NEEDS,
    guards::NEEDS,
    likeness::NEEDS,
    waves::NEEDS,
];

/// All that decides a gate.
pub(crate) fn needs() -> Vec<Needs> {
    [&targets::NEEDS[..], &NEEDS].concat()
}

/// Parses as much of `source` as decides its gates.
pub(crate) fn read<'s>(
    source: &'s Source,
    settings: &Settings,
) -> Result<Manifest<'s>, InputError> {
    let (needs, namespace) = (needs(), settings.targets.namespace.as_deref());
    let manifest = Manifest::load([source], Reading::Only(&needs), namespace)?;
    if settings.targets.services.is_empty() {
        return Ok(manifest);
    }
    // The Service may be another release's, and then any object can be the gate's `Owner`.
    // The first reading stands, because it alone refuses a document that is no object.
    drop(manifest);
    Manifest::load([source], Reading::WithHeaders(&needs), namespace)
}

#[derive(Debug, Default)]
pub(crate) struct Plan<'m> {
    pub gates: Vec<Gate<'m>>,
    /// What the user should hear.
    pub notes: Vec<String>,
}

pub(crate) struct Planner<'a, 'm> {
    pub manifest: &'m Manifest<'m>,
    pub settings: &'a Settings,
    pub host: Profile,
    /// A digest of the release.
    pub content: u64,
    pub form: Form,
    pub deploy: Deploy,
    /// See [`Gate::release`].
    pub release: Option<NamespacedName>,
    /// See [`Spec::informed`].
    pub informed: Option<Informed>,
    /// See [`Gate::job_lifetime_seconds`].
    pub job_lifetime_seconds: Option<i32>,
}

/// What the release holds that a gate has to fit in with.
struct Surroundings<'a, 'm> {
    evidence: &'a Evidence,
    hooks: PostHooks<'a, 'm>,
    guards: Guards<'a, 'm>,
    policies: EgressPolicies<'m>,
    selectors: Selectors<'m>,
}

impl<'a, 'm> Planner<'a, 'm> {
    /// A planner for one deploy, of which nothing more is known.
    pub(crate) fn new(
        manifest: &'m Manifest<'m>,
        settings: &'a Settings,
        host: Profile,
        content: u64,
    ) -> Self {
        Self {
            manifest,
            settings,
            host,
            content,
            form: Form::OneDeploy,
            deploy: Deploy::default(),
            release: None,
            informed: None,
            job_lifetime_seconds: None,
        }
    }

    pub(crate) fn plan(&self, detection: &Detection<'m>) -> Result<Plan<'m>, PlanError> {
        self.plan_apart(detection, |_| ())
    }

    /// Targets share a gate only where they have the same namespace and the same `part`.
    pub(crate) fn plan_apart<K: Eq + Hash>(
        &self,
        detection: &Detection<'m>,
        part: impl Fn(&Target<'m>) -> K,
    ) -> Result<Plan<'m>, PlanError> {
        let mut notes: Vec<_> = detection.omissions().collect();
        notes.extend(account::of_doubts(&detection.doubts));

        let mut groups: IndexMap<_, Vec<_>> = IndexMap::new();
        for target in self.ungated(detection, &mut notes) {
            let key = (&target.address.namespace, part(target));
            groups.entry(key).or_default().push(target);
        }
        let groups: Vec<_> = groups.into_values().collect();

        let mut gates = Vec::new();
        if !groups.is_empty() {
            self.refuse_selection()?;
            gates = self.gates(&groups, &detection.evidence, &mut notes)?;
        }
        for gate in &gates {
            tracing::debug!(gate.name, gate.namespace, ?gate.runner, host = gate.host.name, "planned a gate");
            self.deploy.refuse_unless_held_by(gate)?;
        }

        notes.extend(self.note_on_time_limit(&gates));
        notes.dedup();
        notes.splice(..0, account::of_gates(&gates));
        Ok(Plan { gates, notes })
    }

    fn gates(
        &self,
        groups: &[Vec<&Target<'m>>],
        evidence: &Evidence,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Gate<'m>>, PlanError> {
        let (host, delivery) = (self.host, self.delivery());
        let ignores_hook = !host.runs_added_hooks && host.chart_hooks == ChartHooks::AfterObjects;
        if delivery == Delivery::Hook && ignores_hook {
            notes.push(format!(
                "{} does not run an added hook, so this gate will not hold the release: use --delivery sentinel",
                host.title
            ));
        }

        let catalog = Catalog::new(self.manifest.objects());
        let around = Surroundings {
            evidence,
            hooks: PostHooks::new(self.manifest, &catalog, host.hook_dialect),
            guards: Guards::new(self.manifest, &catalog),
            policies: EgressPolicies::new(self.manifest),
            selectors: Selectors::new(self.manifest),
        };
        let mut main_gates = Vec::new();
        for targets in groups {
            let gate = self.gate(self.name(targets), delivery, targets, &around, notes);
            waves::refuse_if_too_early(&gate, targets, self.manifest)?;
            main_gates.push(gate);
        }

        // Helm does not retry a hook that it could not create. So a webhook that would refuse one gets a
        // sentinel too, which is created before the configuration and holds `--wait` until the webhook works.
        let in_the_way: HashSet<_> = main_gates
            .iter()
            .filter(|gate| gate.runs_as_hook() && host.hook_dialect == HookDialect::Events)
            .flat_map(|gate| around.guards.in_the_way_of_hooks(gate))
            .collect();
        // Helm 3 waits for no Job unless it is told to.
        let may_go_unawaited =
            host.may_be_helm3 && !host.runs_added_hooks && self.settings.delivery.mode.is_none();

        let mut gates = Vec::new();
        for (gate, targets) in main_gates.into_iter().zip(groups) {
            let is_in_the_way = targets
                .iter()
                .any(|target| in_the_way.contains(&target.address));
            if is_in_the_way || may_go_unawaited {
                let name = format!("{}-s", gate.name);
                gates.push(self.gate(name, Delivery::Sentinel, targets, &around, notes));
            }
            if is_in_the_way {
                notes.push(format!(
                    "a webhook in {} intercepts the gate's own hook, so the release needs --wait",
                    gate.namespace
                ));
            }
            gates.push(gate);
        }
        Ok(gates)
    }

    fn delivery(&self) -> Delivery {
        let chosen = &self.settings.delivery;
        if let Some(delivery) = chosen.mode {
            return delivery;
        }

        let would_add_a_step = self.host.hook_dialect == HookDialect::Waves
            && self.form == Form::OneDeploy
            && chosen.sync_wave.is_none()
            && !waves::has_steps(self.manifest);
        if would_add_a_step {
            Delivery::Sentinel
        } else {
            self.host.delivery
        }
    }

    fn note_on_time_limit(&self, gates: &[Gate]) -> Option<String> {
        let (limit, setting) = self.host.time_limit?;
        let hooks = gates.iter().filter(|gate| gate.runs_as_hook());
        let seconds = hooks.map(|gate| gate.spec.patience()).max()?;

        (limit <= seconds).then(|| {
            let host = self.host.title;
            format!("{host} ends a hook after {limit}s by default: set {setting} above {seconds}")
        })
    }

    /// The targets that have no gate yet.
    fn ungated<'d>(
        &self,
        detection: &'d Detection<'m>,
        notes: &mut Vec<String>,
    ) -> Vec<&'d Target<'m>> {
        let existing = ExistingGates::new(self.manifest);
        let mut ungated = Vec::new();
        for target in &detection.targets {
            match existing.coverage_of(target) {
                Coverage::Missing => ungated.push(target),
                Coverage::Stale => {
                    notes.push(format!(
                        "{} already has a gate, made for another version of the chart",
                        target.address
                    ));
                }
                Coverage::Current => {}
            }
        }
        ungated
    }

    fn name(&self, targets: &[&Target]) -> String {
        let namespace = &targets[0].address.namespace;
        let services = targets.iter().map(|target| target.address.service.as_str());
        match self.owner(targets) {
            // The release may have a gate of its own, whose objects a parent's hook must not replace.
            _ if self.is_parents_hook() => names::gate_of("parent", namespace, services),
            Some(owner) => names::gate_of(&owner.identity, namespace, services),
            None => names::gate(namespace, services),
        }
    }

    fn is_parents_hook(&self) -> bool {
        self.host.chart_hooks == ChartHooks::Apart && self.host.runs_added_hooks
    }

    fn owner(&self, targets: &[&Target]) -> Option<Owner> {
        Owner::of(targets, self.manifest, self.deploy.namespace.as_deref())
    }

    /// Decides one gate. Each step may rest on those before it.
    fn gate(
        &self,
        name: String,
        delivery: Delivery,
        targets: &[&Target<'m>],
        around: &Surroundings<'_, 'm>,
        notes: &mut Vec<String>,
    ) -> Gate<'m> {
        let mut gate = self.outline(name, delivery, targets);

        // Helm refuses an ordinary object that another release owns, but lets releases share a hook.
        let may_be_shared = self.owner(targets).is_some_and(|owner| !owner.is_unique);
        gate.support_is_hook |= gate.runs_as_hook() && may_be_shared;

        around.guards.exempt(&mut gate);
        if let Some(workload) = targets.iter().flat_map(|target| &target.workloads).next() {
            gate.inherited_labels = around.selectors.harmless_labels(workload);
        }
        // A policy from outside the release may shut the pod in, and we cannot see that. Where none
        // does, ours changes nothing.
        let may_add_policy = !self.settings.probe.proxy_only
            && !gate.pod.host_network
            && around
                .guards
                .lets_pass::<NetworkPolicy>(&gate, &gate.namespace);
        gate.pod.network_policy |= may_add_policy || around.policies.shut_in(&gate);

        if gate.runs_as_hook() {
            gate.runs_before = around.hooks.judging_the_gate(&gate, targets);
        }
        gate.position = around.hooks.position(&gate, targets);
        let terms = probe::Terms {
            settings: &self.settings.probe,
            form: self.form,
            hosts_timeout_seconds: self.deploy.timeout_seconds,
        };
        gate.spec = probe::spec(&terms, &gate, targets, around.evidence);
        notes.extend(around.guards.evade(&mut gate));
        alarms::add(&mut gate, self.informed.as_ref(), &around.guards);
        twins::add(&mut gate, targets, around.evidence, self.form);
        gate
    }

    /// The gate as the settings and its targets decide it, before it is fitted to the release.
    fn outline(&self, name: String, delivery: Delivery, targets: &[&Target<'m>]) -> Gate<'m> {
        let Settings { probe, pod, .. } = self.settings;
        let is_sentinel = delivery == Delivery::Sentinel;
        let has_waves = self.host.hook_dialect == HookDialect::Waves;
        let prober = match (&probe.image, &probe.curl_image) {
            (Some(image), _) => Prober::Native(image.clone()),
            (None, Some(image)) => Prober::Script(image.clone()),
            (None, None) => Prober::Script(DEFAULT_CURL_IMAGE.to_owned()),
        };
        let mut labels: Labels = pod.labels.clone().into_iter().collect();
        labels.insert(GATE_LABEL.to_owned(), name.clone());

        // OpenShift gives each namespace its own range of user IDs, and refuses any other.
        let mut pod = pod.clone();
        let mut dials = targets.iter().flat_map(|target| &target.dials);
        pod.omit_uid |= dials.any(|(_, source)| *source == CaSource::Openshift);

        let workloads = targets.iter().flat_map(|target| &target.workloads);
        Gate {
            namespace: targets[0].address.namespace.clone(),
            host: self.host,
            delivery,
            runner: if is_sentinel {
                Runner::Deployment
            } else {
                Runner::Job
            },
            prober,
            spec: Spec::default(),
            twin_sources: IndexMap::new(),
            release: self.release.clone().filter(|_| !probe.proxy_only),
            position: Position::last(&name),
            sync_wave: self.settings.delivery.sync_wave.filter(|_| has_waves),
            keeps_failure: self.settings.delivery.keep_failed || !self.host.prints_hook_log,
            // A host with waves removes its hooks however the sync ends, and also with the application.
            support_is_hook: has_waves && !is_sentinel,
            has_local_role: false,
            revision: names::short(self.content),
            fingerprints: targets
                .iter()
                .map(|target| {
                    (
                        existing::key(&target.address),
                        existing::fingerprint(target),
                    )
                })
                .collect(),
            job_lifetime_seconds: self.job_lifetime_seconds,
            labels,
            exemption: Labels::new(),
            inherited_labels: Labels::new(),
            pod_labels: gate::pod_labels(&name, &pod),
            pod,
            workload_pods: workloads
                .filter_map(|workload| Some(&workload.pod()?["spec"]))
                .collect(),
            intercepted_by: None,
            runs_before: Vec::new(),
            name,
        }
    }

    fn refuse_selection(&self) -> Result<(), PlanError> {
        let labels = gate::pod_labels("", &self.settings.pod);
        let mut services = self.manifest.of_kind("", "Service");
        let selecting =
            services.find(|service| selects(&service.spec()["selector"].labels(), &labels));
        selecting.map_or(Ok(()), |service| {
            Err(PlanError::SelectedByService(service.name().to_owned()))
        })
    }
}
