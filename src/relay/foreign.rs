//! Webhooks of other releases that fail open.
//!
//! One that fails closed refuses a write while it starts, and the write is tried again. One that
//! fails open would let it in unchecked, so the write waits. It waits only while that webhook is
//! new, and then goes on: one that stays broken is no reason to fail a release that Helm would deploy.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::context::Context;
use super::leftovers::{Configuration, service_path};
use super::new_paths::pods_behind;
use super::plan::Plan;
use super::probe::{Limits, Prober};
use super::route::Route;
use crate::k8s::manifest::{Address, View};

#[derive(Default)]
struct Webhook {
    entries: Vec<Value>,
    /// When the newest configuration that dials it was created.
    registered: Timestamp,
    /// Whether it has passed, if it had to be probed.
    outcome: OnceCell<Option<bool>>,
    prober: OnceCell<Rc<Prober>>,
}

#[derive(Default)]
pub(super) struct Foreign(BTreeMap<Address, Webhook>);

impl Foreign {
    pub(super) fn among(live: &[Configuration], plan: &Plan, context: &Context) -> Self {
        let is_foreign = |address: &Address| {
            let mut skipped = context.settings.targets.skip.iter();
            !plan
                .contents
                .has_service(&address.namespace, &address.service)
                && !skipped.any(|skip| skip.covers(address))
        };

        let mut foreign = Self::default();
        for configuration in live {
            for (entry, address) in configuration.dials() {
                if entry["failurePolicy"] == "Ignore" && is_foreign(&address) {
                    let webhook = foreign.0.entry(address).or_default();
                    webhook.entries.push(entry.clone());
                    webhook.registered = webhook.registered.max(created(&configuration.object));
                }
            }
        }
        foreign
    }

    /// Returns when no webhook that would judge this write is still starting.
    pub(super) async fn hold(&self, context: &Rc<Context>, plan: &Plan, route: &Route) {
        for (address, webhook) in &self.0 {
            if !webhook
                .entries
                .iter()
                .any(|entry| plan.may_judge(entry, route))
            {
                continue;
            }

            let started = Instant::now();
            let probe = || Box::pin(webhook.probe(context, address, route));
            if let Some(has_passed) = *webhook.outcome.get_or_init(probe).await {
                let mut report = context.report.borrow_mut();
                report.add(route, &address.to_string(), started.elapsed(), has_passed);
            }
        }
    }

    pub(super) async fn close(&self) {
        for prober in self.0.values().filter_map(|webhook| webhook.prober.get()) {
            prober.close().await;
        }
    }
}

impl Webhook {
    /// Returns whether it has passed, or `None` if it is not new or cannot be probed.
    async fn probe(&self, context: &Rc<Context>, address: &Address, route: &Route) -> Option<bool> {
        let service = context.api.get(&service_path(address)).await.object()?;
        let pods = pods_behind(&context.api, &service).await;

        let newest = pods
            .iter()
            .map(created)
            .fold(self.registered, Timestamp::max);
        let age = Duration::try_from(Timestamp::now().duration_since(newest)).unwrap_or_default();
        let left = context.patience().checked_sub(age)?;

        let prober = Prober::of_live(context.clone(), address).await?;
        if prober.missing_right().await.is_some() {
            return None;
        }

        let prober = self.prober.get_or_init(async || prober).await;
        let limits = Limits {
            rollout: left,
            fault: left,
        };
        let outcome = prober
            .probe(0, limits, &|| format!("holding {route}: "))
            .await;
        if outcome.is_err() {
            context.note(&format!(
                "{address} is another release's and fails open, so Helm goes on"
            ));
        }
        Some(outcome.is_ok())
    }
}

fn created(object: &Value) -> Timestamp {
    let time = object["metadata"]["creationTimestamp"].text();
    time.parse().unwrap_or_default()
}
