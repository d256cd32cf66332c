//! Whether the Ready of a provider means that its webhook works.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;

use super::Analysis;
use super::findings::{about, some_of};
use super::needs::Needs;
use crate::flux::model::fleet::{Preinstalled, Scope, Unit};
use crate::flux::model::waits::{applied, ready};
use crate::k8s::manifest::Address;
use crate::report::finding::Finding;
use crate::settings::Delivery;
use crate::settings::rule::{RuleId, Severity};
use crate::targets::{CRASHES_FLUX, ExistingGates, asks_for_log, may_crash_flux};

/// The webhooks of one provider that can refuse something, and the units that wait for them.
#[derive(Default)]
pub(super) struct Reliance<'a> {
    pub addresses: BTreeSet<&'a Address>,
    consumers: Vec<String>,
}

/// For each provider, the other Kustomizations that are Ready only when a gate for it has passed.
pub(super) fn gate_holders(units: &[Unit], needs: &Needs) -> HashMap<usize, Vec<usize>> {
    let mut holders: HashMap<usize, Vec<usize>> = HashMap::new();
    for (holder, unit) in units
        .iter()
        .enumerate()
        .filter(|(_, unit)| unit.waits_for_all())
    {
        let Some(render) = unit
            .render
            .filter(|it| it.all().iter().any(|it| it.gate().is_some()))
        else {
            continue;
        };
        let gates = ExistingGates::new(render);
        let gated = needs.iter().filter(|(_, reasons)| {
            reasons
                .iter()
                .flat_map(|it| &it.webhook)
                .any(|it| gates.has(it))
        });
        gated.for_each(|((_, provider), _)| holders.entry(*provider).or_default().push(holder));
    }
    holders
}

impl<'m> Analysis<'m> {
    pub(super) fn relied_on(&self) -> BTreeMap<usize, Reliance<'_>> {
        let mut relied_on: BTreeMap<usize, Reliance> = BTreeMap::new();
        for (&pair @ (consumer, provider), reasons) in &self.needs {
            let counts = match self.scope {
                Scope::Files => self.actual.waits_for(applied(consumer), ready(provider)),
                Scope::Repository(_) => self
                    .mends
                    .graph
                    .waits_for(applied(consumer), ready(provider)),
            };
            let mut webhooks = reasons
                .iter()
                .filter(|it| it.is_sure())
                .flat_map(|it| &it.webhook)
                .peekable();
            if counts && webhooks.peek().is_some() && !self.is_gated_apart(pair) {
                let reliance = relied_on.entry(provider).or_default();
                reliance.addresses.extend(webhooks);
                reliance.consumers.push(self.units[consumer].to_string());
            }
        }
        relied_on
    }

    /// Each provider whose Ready says too little, with the finding about it.
    pub(crate) fn ungated_providers(&self) -> Vec<(usize, Finding<'m>)> {
        let findings = self.relied_on().into_iter().filter_map(|(place, Reliance { addresses, consumers })| {
            let provider = &self.units[place];
            let (fault, consumers) = (gate_fault(provider, &addresses)?, some_of(consumers, ", "));
            let message = format!("{provider} {fault}, so its Ready does not tell {consumers} that its webhook works");
            let finding = about(provider, RuleId::ProviderNotGated, Severity::Warning, message).concerning(provider);
            let finding = match provider.preinstalled() {
                Preinstalled::Everything => {
                    let message = format!("{}. It is preinstalled, so that matters only on upgrade", finding.message);
                    Finding { severity: Severity::Note, message, ..finding }
                }
                _ if provider.id.is_release() => finding,
                _ => finding.remedy(
                    "Pipe its manifests through `webhook-gate --host plain --delivery sentinel`, commit the result, \
                     and set `wait: true`. --fix gates only a HelmRelease.",
                ),
            };
            Some((place, finding))
        });
        findings
            .filter(|(_, finding)| !finding.is_silenced(&self.ignored))
            .collect()
    }
}

fn gate_fault(provider: &Unit, addresses: &BTreeSet<&Address>) -> Option<String> {
    let patched_in = provider.release().patched_in();
    let in_render = provider
        .render?
        .all()
        .iter()
        .filter(|object| object.gate().is_some())
        .map(|object| &object.value);
    let objects: Vec<&Value> = patched_in.iter().chain(in_render).collect();
    let gates = ExistingGates::among(objects.iter().copied());
    if let Some(address) = addresses.iter().find(|address| !gates.has(address)) {
        return Some(format!("has no gate for {address}"));
    }
    if patched_in.iter().any(asks_for_log) || provider.render?.all().iter().any(may_crash_flux) {
        return Some(format!("has a gate that {CRASHES_FLUX}"));
    }
    let runner = objects
        .iter()
        .rfind(|object| object["spec"]["template"].is_object())?;
    let delivery = match runner["spec"]["template"]["metadata"]["annotations"]
        [crate::contract::marks::REVISION_ANNOTATION]
    {
        _ if runner["kind"] != "Job" => Delivery::Sentinel,
        Value::Null => Delivery::Hook,
        _ => Delivery::Job,
    };
    // A hook gate still runs without waiting, but Ready then says nothing of the release's other objects.
    let mut switches = crate::flux::model::helm_release::switches_against(delivery)
        .iter()
        .chain(&["disableWait"]);
    switches.find_map(|switch| {
        Some(format!(
            "sets spec.{}.{switch}",
            provider.release().switch(switch)?
        ))
    })
}
