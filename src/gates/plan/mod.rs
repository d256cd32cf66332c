//! Decides each gate: what it probes, what it is called, and how and when it runs.

mod egress;
mod gate;
mod guards;
mod owner;
mod sequence;

use std::collections::HashSet;
use std::hash::Hash;

use indexmap::IndexMap;

pub(crate) use gate::{Gate, Prober, Runner};
pub(crate) use sequence::Position;

use crate::contract::spec::{self, Arrival};
use crate::contract::{canary, names};
use crate::k8s::admission::{self, Catalog};
use crate::k8s::manifest::{self, Dial, Manifest, Needs, Reading, View};
use crate::settings::hosts::{ChartHooks, HookDialect, Profile};
use crate::settings::{Delivery, Settings};
use crate::syntax::json::selects;
use crate::syntax::stream::{InputError, Source};
use crate::targets::{
    self, CaSource, Coverage, Detection, Evidence, ExistingGates, Target, existing,
};
use egress::EgressPolicies;
use guards::Guards;
use owner::Owner;

/// What the planner reads, beside what finding the targets does.
const NEEDS: [Needs; 5] = [
    manifest::HOOKS,
    admission::CATALOG,
    existing::NEEDS,
    egress::NEEDS,
    guards::NEEDS,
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

#[derive(Debug, thiserror::Error)]
pub(crate) enum PlanError {
    #[error(
        "the Service {0} would select the gate's pod and send it traffic: remove the label that it selects from the gate's options"
    )]
    SelectedByService(String),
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
    /// See [`Gate::job_lifetime_seconds`].
    pub job_lifetime_seconds: Option<i32>,
}

impl<'m> Planner<'_, 'm> {
    pub(crate) fn plan(&self, detection: &Detection<'m>) -> Result<Plan<'m>, PlanError> {
        self.plan_apart(detection, |_| ())
    }

    /// Targets share a gate only where they have the same namespace and the same `part`.
    pub(crate) fn plan_apart<K: Eq + Hash>(
        &self,
        detection: &Detection<'m>,
        part: impl Fn(&Target<'m>) -> K,
    ) -> Result<Plan<'m>, PlanError> {
        let mut plan = Plan {
            gates: Vec::new(),
            notes: detection.omissions().collect(),
        };
        let mut by_namespace: IndexMap<_, Vec<_>> = IndexMap::new();
        for target in self.ungated(detection, &mut plan.notes) {
            by_namespace
                .entry((&target.address.namespace, part(target)))
                .or_default()
                .push(target);
        }
        if by_namespace.is_empty() {
            return Ok(plan);
        }
        self.refuse_selection()?;
        let host = self.host;
        let delivery = self.settings.delivery.mode.unwrap_or(host.delivery);
        if delivery == Delivery::Hook
            && !host.runs_added_hooks
            && host.chart_hooks == ChartHooks::AfterObjects
        {
            plan.notes.push(format!(
                "{} does not run an added hook, so this gate will not hold the release: use --delivery sentinel",
                host.title
            ));
        }
        plan.notes.extend(by_namespace.values().flatten().filter(|it| it.is_inferred()).map(|it| {
            format!(
                "gating {}, whose webhook seems to be registered at run time. If it is off, pass --no-infer",
                it.address
            )
        }));
        let catalog = Catalog::new(self.manifest.objects());
        let hooks = sequence::PostHooks::new(self.manifest, &catalog, host.hook_dialect);
        let (guards, policies) = (
            Guards::new(self.manifest, &catalog),
            EgressPolicies::new(self.manifest),
        );
        let mut fitted = |name, delivery, targets: &[&Target<'m>]| {
            let mut gate = self.gate(name, delivery, targets, &detection.evidence);
            // Helm refuses an ordinary object that another release owns, but lets releases share a hook.
            gate.support_is_hook |= gate.runs_as_hook()
                && Owner::of(targets, self.manifest).is_some_and(|it| !it.is_unique);
            guards.exempt(&mut gate);
            gate.pod.network_policy |= policies.shut_in(&gate);
            plan.notes.extend(guards.evade(&mut gate));
            gate.position = hooks.position(&gate.name, targets, gate.runs_as_hook());
            gate
        };
        let gates: Vec<_> = by_namespace
            .values()
            .map(|targets| fitted(self.name(targets), delivery, targets))
            .collect();
        // Helm does not retry a hook that it could not create. So a webhook that would refuse one gets a
        // sentinel too, which is created before the configuration and holds `--wait` until the webhook works.
        let helm_hooks = gates
            .iter()
            .filter(|gate| gate.runs_as_hook() && host.hook_dialect == HookDialect::Events);
        let in_the_way: HashSet<_> = helm_hooks
            .flat_map(|gate| guards.in_the_way_of_hooks(gate))
            .collect();
        let mut notes = Vec::new();
        for (gate, targets) in gates.into_iter().zip(by_namespace.values()) {
            if targets
                .iter()
                .any(|target| in_the_way.contains(&target.address))
            {
                plan.gates.push(fitted(
                    format!("{}-s", gate.name),
                    Delivery::Sentinel,
                    targets,
                ));
                notes.push(format!(
                    "a webhook in {} intercepts the gate's own hook, so the release needs --wait",
                    gate.namespace
                ));
            }
            plan.gates.push(gate);
        }
        plan.notes.extend(notes);
        let hook_seconds = plan
            .gates
            .iter()
            .filter(|gate| gate.runs_as_hook())
            .map(|gate| gate.brief.total_seconds())
            .max();
        if let Some(((limit, setting), seconds)) = host
            .time_limit
            .zip(hook_seconds)
            .filter(|((limit, _), own)| limit <= own)
        {
            plan.notes.push(format!(
                "{} ends a hook after {limit}s by default: set {setting} above {seconds}",
                host.title
            ));
        }
        plan.notes.dedup();
        Ok(plan)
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
        match Owner::of(targets, self.manifest) {
            Some(owner) => names::gate_of(&owner.identity, namespace, services),
            None => names::gate(namespace, services),
        }
    }

    fn gate(
        &self,
        name: String,
        delivery: Delivery,
        targets: &[&Target<'m>],
        evidence: &Evidence,
    ) -> Gate<'m> {
        let probe = &self.settings.probe;
        let namespace = targets[0].address.namespace.clone();
        let mut gate = Gate::new(
            name,
            namespace,
            self.host,
            delivery,
            targets::spec(probe, Vec::new()),
            self.settings,
        );
        let probed = targets
            .iter()
            .enumerate()
            .map(|(index, target)| spec::Target {
                canary: (!probe.proxy_only).then(|| canary::reserve(&gate.name, index)),
                ..targets::probe_target(target, probe, |dial, source| {
                    arrival(&gate, dial, source, evidence)
                })
            });
        gate.brief.spec.targets = probed.collect();
        gate.brief.inferred = (0..targets.len())
            .filter(|&place| targets[place].is_inferred())
            .collect();
        let workloads = targets.iter().flat_map(|target| &target.workloads);
        Gate {
            revision: names::short(self.content),
            fingerprints: targets
                .iter()
                .map(|it| (existing::key(&it.address), existing::fingerprint(it)))
                .collect(),
            workload_pods: workloads
                .filter_map(|workload| Some(&workload.pod()?["spec"]))
                .collect(),
            job_lifetime_seconds: self.job_lifetime_seconds,
            ..gate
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

/// How sure it is that the caBundle of `dial` arrives while `gate` runs.
fn arrival(gate: &Gate, dial: &Dial, source: CaSource, evidence: &Evidence) -> Arrival {
    let hook_may_write = dial.object.comes_late() || source == CaSource::Hook;
    match gate.host.chart_hooks {
        _ if gate.runs_as_hook() => Arrival::Certain,
        ChartHooks::Apart => Arrival::Certain,
        ChartHooks::AfterObjects if hook_may_write => Arrival::Later,
        _ if source == CaSource::Unknown => Arrival::Later,
        // A blanket right does not show that the workload writes it. A hook that we are not shown may, after the gate.
        _ if source == CaSource::Operator && !evidence.is_meant_to_update(dial.kind) => {
            Arrival::Likely
        }
        _ => Arrival::Certain,
    }
}
