//! The canary that `wait` creates for its caller, and removes again.
//!
//! A run cannot tell a killed run's canary from a live one's. So each removes all others as it
//! starts, and puts its own back if a later run has done that to it.

use std::time::Duration;

use futures_util::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::Vantage;
use super::calls::Caller;
use super::judge;
use crate::cluster::api::{Api, Reply, persist};
use crate::contract::canary::{self, Call, RESERVED_PATH, Trigger};
use crate::contract::cause::Cause;
use crate::contract::marks::GATE_LABEL;
use crate::contract::spec::{ConfigurationKind, Target};
use crate::syntax::json::View;
use crate::syntax::url::url_segment;

const OWNER: &str = "wait";

pub(crate) struct OwnCanary<'a> {
    api: &'a Api,
    name: String,
    object: Value,
    stop: Notify,
}

fn collection_url() -> String {
    ConfigurationKind::ValidatingWebhookConfiguration.url()
}

/// The configuration named `name`, with the canary of each target.
fn configuration(name: &str, targets: &[Target]) -> Value {
    let metadata = ObjectMeta {
        name: Some(name.to_owned()),
        labels: Some([(GATE_LABEL.into(), OWNER.into())].into()),
        ..Default::default()
    };
    let entries = targets
        .iter()
        .filter_map(|target| Some(target.canary.as_ref()?.entry(target, RESERVED_PATH, None)));
    json!(canary::configuration(metadata, entries.collect()))
}

/// Whether a policy of the cluster refuses requests to the proxy of `target`.
async fn is_proxy_denied(api: &Api, target: &Target) -> bool {
    let caller = Caller {
        api,
        target,
        vantage: Vantage::Outside,
    };
    // Admission answers at once. A request that takes longer is on its way to a pod.
    let Ok(reply) = timeout(Duration::from_millis(500), caller.get(RESERVED_PATH)).await else {
        return false;
    };
    judge::reach(target, None, &reply).cause == Cause::Denied
}

impl<'a> OwnCanary<'a> {
    /// Gives each target a canary, if a dry run shows that the caller may create one. It changes
    /// nothing in the cluster, so it is safe to interrupt.
    pub(crate) async fn prepare(
        api: &'a Api,
        targets: &mut Vec<Target>,
        deadline: Instant,
    ) -> Result<Self, Reply> {
        let name = format!("webhook-gate-wait-{:08x}", fastrand::u32(..));
        let by_path = |index| {
            let path = format!("{RESERVED_PATH}/{name}/{index}");
            Call::canary(&name, index, Trigger::Path(path))
        };
        let by_label = |index| Call::canary(&name, index, Trigger::NewConfigMap(name.clone()));

        // A proxy request is the better trigger: it needs no other right, and few webhooks guard it.
        let mut reserved = targets.clone();
        for (index, target) in reserved.iter_mut().enumerate() {
            target.canary = Some(by_path(index));
        }
        let dry_run = format!("{}?dryRun=All", collection_url());
        let object = configuration(&name, &reserved);
        let reply = persist(deadline, || api.post(&dry_run, &object)).await;
        let accepted = reply.object().ok_or(reply)?;

        // Fall back to a ConfigMap where the apiserver drops `matchConditions`, or a policy denies the proxy.
        let keeps_conditions = accepted["webhooks"][0]["matchConditions"].is_array();
        let denials = join_all(reserved.iter().map(|target| is_proxy_denied(api, target))).await;
        for (index, target) in reserved.iter_mut().enumerate() {
            if !keeps_conditions || denials[index] {
                target.canary = Some(by_label(index));
            }
        }

        let object = configuration(&name, &reserved);
        *targets = reserved;
        Ok(Self {
            api,
            name,
            object,
            stop: Notify::new(),
        })
    }

    /// Keeps the canary in the cluster until [`Self::release`], then removes it. Await it to its end.
    pub(crate) async fn keep(&self) -> Result<(), String> {
        self.remove_leftovers().await;
        self.api.post(&collection_url(), &self.object).await;

        // A run that starts later removes this canary as a leftover, so look for it every second.
        let own = format!("{}/{}", collection_url(), self.name);
        while timeout(Duration::from_secs(1), self.stop.notified())
            .await
            .is_err()
        {
            if self.api.get(&own).await.code() == Some(404) {
                self.api.post(&collection_url(), &self.object).await;
            }
        }

        let deadline = Instant::now() + Duration::from_secs(5);
        match persist(deadline, || self.api.delete(&own)).await {
            Reply::Http {
                code: 200 | 202 | 404,
                ..
            } => Ok(()),
            reply => Err(format!(
                "cannot remove the canary {}, which is harmless: {reply}",
                self.name
            )),
        }
    }

    /// Removes the canaries of all other runs.
    async fn remove_leftovers(&self) {
        let leftovers = self.api.select(&collection_url(), GATE_LABEL, OWNER).await;
        for leftover in leftovers.unwrap_or_default() {
            let name = url_segment(leftover["metadata"]["name"].text());
            self.api
                .delete(&format!("{}/{name}", collection_url()))
                .await;
        }
    }

    pub(crate) fn release(&self) {
        self.stop.notify_one();
    }
}
