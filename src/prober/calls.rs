//! Makes the apiserver call the canary and the twins of one target.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Service};
use serde_json::json;
use tokio::time::sleep;

use super::Vantage;
use super::judge::{self, Dialling, Entry};
use crate::cluster::api::{self, Api, Reply};
use crate::contract::canary::{Call, RESERVED_PATH, Trigger};
use crate::contract::names;
use crate::contract::spec::{ConfigurationKind, Target};
use crate::syntax::json::decode_base64;
use crate::syntax::url::{url_path, url_segment};

/// The apiserver loads a changed configuration within milliseconds, unless it is busy.
const LOADING_TRIES: u32 = 20;
const LOADING_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub(super) struct Caller<'a> {
    pub api: &'a Api,
    pub target: &'a Target,
    pub vantage: Vantage,
}

impl Caller<'_> {
    /// A GET of `path` through the target's proxy.
    pub(super) async fn get(&self, path: &str) -> Reply {
        let services = api::all::<Service>(&self.target.namespace);
        let name = url_segment(&self.target.proxy_name());
        let url = format!("{services}/{name}/proxy{}", url_path(path));
        self.api.get(&url).await
    }

    /// Sends the one request that the entry of `call` matches.
    pub(super) async fn trigger(&self, call: &Call) -> Reply {
        let config_maps = api::all::<ConfigMap>(&self.target.namespace);
        let labelled = |name| json!({"metadata": {"name": name, "labels": {call.label(): "true"}}});
        match &call.trigger {
            Trigger::Path(path) => self.get(path).await,
            Trigger::ConfigMap(name) => {
                let url = format!("{config_maps}/{}?dryRun=All", url_segment(name));
                self.api.patch(&url, &labelled(name)).await
            }
            Trigger::NewConfigMap(name) => {
                let url = format!("{config_maps}?dryRun=All");
                self.api.post(&url, &labelled(name)).await
            }
        }
    }

    /// Calls a twin that has the live caBundle of `entry`, if there is one or we may make one.
    pub(super) async fn test_trust(
        &self,
        entry: &Entry,
        dialling: &Dialling,
    ) -> Option<(Call, Reply)> {
        if self.vantage == Vantage::Outside {
            return self.make_and_call(entry, RESERVED_PATH).await;
        }

        let twin = self.target.twins.iter().find(|twin| {
            let bundle = dialling.twin_bundles.get(&twin.call.webhook);
            twin.handler.is_none() && bundle == Some(&entry.ca_bundle)
        })?;
        self.call_stored(&twin.call).await
    }

    /// Has a twin post a review to `path`, if there is one or we may make one.
    pub(super) async fn test_handler(
        &self,
        path: &str,
        dialling: &Dialling,
    ) -> Option<(Call, Reply)> {
        if self.vantage == Vantage::Outside {
            let entry = dialling.entry_for(path)?;
            if !entry.kind.is_admission() {
                return None;
            }
            return self.make_and_call(entry, path).await;
        }

        let mut twins = self.target.twins.iter();
        let twin = twins.find(|twin| twin.handler.as_deref() == Some(path))?;
        self.call_stored(&twin.call).await
    }

    /// Calls a twin of the gate. One that allows the request looks like one that is not loaded, so
    /// the canary, which came with it, is called first.
    pub(super) async fn call_stored(&self, twin: &Call) -> Option<(Call, Reply)> {
        if !self.is_loaded(self.target.canary.as_ref()?).await {
            return None;
        }
        Some((twin.clone(), self.trigger(twin).await))
    }

    /// Adds a twin of `entry` to the caller's own configuration, and calls it. A second canary goes
    /// in with it, and shows whether the apiserver has the twin.
    async fn make_and_call(&self, entry: &Entry, path: &str) -> Option<(Call, Reply)> {
        let canary = self.target.canary.as_ref()?;
        let digest = names::digest(&format!("{path} {}", entry.ca_bundle));
        let twin = canary.sibling(&format!("twin-{digest:016x}"));
        let witness = canary.sibling(&format!("witness-{digest:016x}"));

        let ca_bundle = Some(decode_base64(&entry.ca_bundle)).filter(|pem| !pem.is_empty());
        let added = json!({"webhooks": [
            twin.entry(self.target, path, ca_bundle),
            witness.entry(self.target, RESERVED_PATH, None),
        ]});
        let all = ConfigurationKind::ValidatingWebhookConfiguration.url();
        let own = format!("{all}/{}", canary.owner());
        self.api.patch(&own, &added).await.object()?;

        self.await_loading(&witness).await?;
        let reply = self.trigger(&twin).await;
        // Another run may have removed our configuration meanwhile, and then nothing was called.
        let counts = judge::is_called(&reply, &twin.webhook) || self.is_loaded(&witness).await;
        counts.then_some((twin, reply))
    }

    async fn await_loading(&self, canary: &Call) -> Option<()> {
        for _ in 0..LOADING_TRIES {
            let reply = self.trigger(canary).await;
            if judge::is_called(&reply, &canary.webhook) {
                return Some(());
            }
            // Something else has refused the request, and would do so again.
            if reply.code().is_none() || reply.status_message().is_some() {
                return None;
            }
            sleep(LOADING_PAUSE).await;
        }
        None
    }

    async fn is_loaded(&self, canary: &Call) -> bool {
        judge::is_called(&self.trigger(canary).await, &canary.webhook)
    }
}
