//! Whether the Ready of a provider means that its webhook works.

use std::collections::{BTreeMap, BTreeSet};

use super::analysis::Analysis;
use super::words::{about, some_of};
use crate::flux::model::fleet::Scope;
use crate::flux::patch::why_not_held;
use crate::k8s::manifest::Address;
use crate::report::finding::Finding;
use crate::settings::Preinstalled;
use crate::settings::rule::{RuleId, Severity};

/// The webhooks of one provider that can refuse something, and the units that wait for them.
#[derive(Default)]
pub(super) struct Reliance<'a> {
    pub addresses: BTreeSet<&'a Address>,
    consumers: Vec<usize>,
}

impl<'m> Analysis<'m> {
    pub(super) fn relied_on(&self) -> BTreeMap<usize, Reliance<'_>> {
        // `order --fix` writes no gate, so there only the waits of today count.
        let graph = if self.scope == Scope::Files {
            &self.actual
        } else {
            &self.plan.graph
        };

        let mut relied_on: BTreeMap<usize, Reliance> = BTreeMap::new();
        for (pair, reasons) in &self.reasons {
            let sure = reasons.iter().filter(|reason| reason.need.is_sure());
            let webhooks: Vec<_> = sure.flat_map(|reason| &reason.webhook).collect();
            if !webhooks.is_empty() && graph.orders(pair.consumer, pair.provider) {
                let reliance = relied_on.entry(pair.provider).or_default();
                reliance.addresses.extend(webhooks);
                reliance.consumers.push(pair.consumer);
            }
        }
        relied_on
    }

    /// Each provider whose Ready says too little, with the finding about it.
    pub(crate) fn ungated_providers(&self) -> Vec<(usize, Finding<'m>)> {
        let mut ungated = Vec::new();
        for (place, reliance) in self.relied_on() {
            let provider = &self.units[place];
            let Some(fault) = why_not_held(provider, &reliance.addresses) else {
                continue;
            };

            let consumers = some_of(
                reliance.consumers.iter().map(|&unit| &self.units[unit]),
                ", ",
            );
            let message = format!(
                "{provider} {fault}, so its Ready does not tell {consumers} that its webhook works"
            );
            let mut finding = about(
                provider,
                RuleId::ProviderNotGated,
                Severity::Warning,
                message,
            )
            .concerning(provider);
            if provider.preinstalled == Some(Preinstalled::Release) {
                finding.severity = Severity::Note;
                finding.message += ". It is preinstalled, so that matters only on upgrade";
            } else if !provider.id.is_release() {
                finding = finding.remedy(
                    "Pipe its manifests through `webhook-gate --host plain --delivery sentinel`, commit the result, \
                     and set `wait: true`.",
                );
            }

            if !finding.is_silenced(&self.ignored) {
                ungated.push((place, finding));
            }
        }
        ungated
    }

    /// A `chartRef` can move to a new chart while the HelmRelease stays as it is, and Ready.
    pub(super) fn unordered_upgrades(&self) -> Vec<Finding<'m>> {
        let providers = self.relied_on().into_keys().map(|place| &self.units[place]);
        providers
            .filter(|provider| self.scope != Scope::Files && provider.spec()["chartRef"].is_object())
            .map(|provider| {
                let message = format!(
                    "only the first install of {provider} is ordered: when its chartRef moves, it is still Ready \
                     before the upgrade starts"
                );
                about(provider, RuleId::MissingHealthCheck, Severity::Note, message)
                    .remedy("Merge a new version of its chart before the changes that need it.")
                    .concerning(provider)
            })
            .collect()
    }
}
