//! The canary that `wait` creates for its caller, and removes again.
//!
//! A run cannot tell a killed run's canary from a live one's. So each removes all others as it
//! starts, and puts its own back if a later run has done that to it.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::cluster::api::{self, Api, Reply, persist};
use crate::contract::canary;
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

fn all() -> String {
    api::configurations(ConfigurationKind::ValidatingWebhookConfiguration)
}

impl<'a> OwnCanary<'a> {
    /// Gives each target a canary, if a dry run shows that the caller may create one. It changes
    /// nothing in the cluster, so it is safe to interrupt.
    pub(crate) async fn prepare(
        api: &'a Api,
        targets: &mut Vec<Target>,
        deadline: Instant,
    ) -> Result<Self, Reply> {
        // This API and matchConditions came with the same release, so no cluster gets a canary
        // whose conditions it would drop.
        let question =
            json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let reply = persist(deadline, || {
            api.post(
                "/apis/authentication.k8s.io/v1/selfsubjectreviews",
                &question,
            )
        })
        .await;
        let review = reply.object().ok_or(reply)?;
        let name = format!("webhook-gate-wait-{:08x}", fastrand::u32(..));
        let with_canary = |(index, target): (usize, &Target)| Target {
            canary: Some(canary::reserve(&name, index)),
            ..target.clone()
        };
        let reserved: Vec<_> = targets.iter().enumerate().map(with_canary).collect();
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            labels: Some([(GATE_LABEL.into(), OWNER.into())].into()),
            ..Default::default()
        };
        let object = json!(canary::configuration(
            metadata,
            review["status"]["userInfo"]["username"].text(),
            &reserved
        ));
        let dry_run = format!("{}?dryRun=All", all());
        let reply = persist(deadline, || api.post(&dry_run, &object)).await;
        reply.object().ok_or(reply)?;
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
        let own = format!("{}/{}", all(), self.name);
        for leftover in self
            .api
            .select(&all(), GATE_LABEL, OWNER)
            .await
            .unwrap_or_default()
        {
            self.api
                .delete(&format!(
                    "{}/{}",
                    all(),
                    url_segment(leftover["metadata"]["name"].text())
                ))
                .await;
        }
        self.api.post(&all(), &self.object).await;
        while timeout(Duration::from_secs(1), self.stop.notified())
            .await
            .is_err()
        {
            if self.api.get(&own).await.code() == Some(404) {
                self.api.post(&all(), &self.object).await;
            }
        }
        match persist(Instant::now() + Duration::from_secs(5), || {
            self.api.delete(&own)
        })
        .await
        {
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

    pub(crate) fn release(&self) {
        self.stop.notify_one();
    }
}
