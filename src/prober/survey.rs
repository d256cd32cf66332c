//! Reads what the cluster says of one target: its pods, and the configurations that dial it.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::future::join_all;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde_json::Value;
use tokio::time::Instant;

use super::Vantage;
use super::judge::{Dialling, Readings};
use crate::cluster::api::{self, Api, Reply};
use crate::contract::spec::{ConfigurationKind, Target};
use crate::syntax::url::url_segment;

/// All CRDs together can be many megabytes, so their list serves for this long.
const DEFINITIONS_KEPT: Duration = Duration::from_secs(2);

pub(super) struct Surveyor<'a> {
    api: &'a Api,
    target: &'a Target,
    vantage: Vantage,
    definitions: RefCell<Option<(Instant, Vec<Value>)>>,
}

impl<'a> Surveyor<'a> {
    pub(super) fn new(api: &'a Api, target: &'a Target, vantage: Vantage) -> Self {
        Self {
            api,
            target,
            vantage,
            definitions: RefCell::new(None),
        }
    }

    /// The Service's EndpointSlices, with those of the family that the apiserver dials first.
    pub(super) async fn slices(&self) -> Result<Vec<Value>, Reply> {
        let Target {
            namespace, service, ..
        } = self.target;
        let all = api::all::<EndpointSlice>(namespace);
        let label = "kubernetes.io/service-name";
        let mut slices = self.api.select(&all, label, service).await?;

        // The apiserver dials a dual-stack Service's first family, and a pod may listen only on that.
        let is_dual_stack = slices
            .iter()
            .any(|slice| slice["addressType"] != slices[0]["addressType"]);
        if is_dual_stack {
            let url = format!(
                "{}/{}",
                api::all::<Service>(namespace),
                url_segment(service)
            );
            let live = self.api.get(&url).await.object().unwrap_or_default();
            slices.sort_by_key(|slice| slice["addressType"] != live["spec"]["ipFamilies"][0]);
        }
        Ok(slices)
    }

    pub(super) async fn dialling(&self) -> Dialling {
        let named = self
            .target
            .configurations
            .iter()
            .map(async |configuration| {
                let live = self.get(configuration.kind, &configuration.name).await;
                (configuration.clone(), live)
            });
        let own = self
            .target
            .twin_configurations
            .iter()
            .map(|name| self.get(ConfigurationKind::ValidatingWebhookConfiguration, name));

        let (named, own, listed) = tokio::join!(join_all(named), join_all(own), self.lists());
        let readings = Readings {
            named,
            listed,
            own: own.into_iter().flatten().collect(),
        };
        Dialling::new(self.target, &readings, self.vantage)
    }

    async fn get(&self, kind: ConfigurationKind, name: &str) -> Result<Value, Reply> {
        let url = format!("{}/{}", kind.url(), url_segment(name));
        let reply = self.api.get(&url).await;
        reply.object().ok_or(reply)
    }

    async fn lists(&self) -> Vec<(ConfigurationKind, Result<Vec<Value>, Reply>)> {
        if self.target.listed.is_none() {
            return Vec::new();
        }

        let mut lists = Vec::new();
        for kind in ConfigurationKind::ADMISSION {
            lists.push((kind, self.api.list(&kind.url()).await));
        }
        // A user may list CRDs too, and so find a conversion webhook that no file shows.
        if self.vantage == Vantage::Outside && self.target.is_inferred {
            let kind = ConfigurationKind::CustomResourceDefinition;
            lists.push((kind, Ok(self.definitions().await)));
        }
        lists
    }

    async fn definitions(&self) -> Vec<Value> {
        if let Some((listed_at, kept)) = &*self.definitions.borrow()
            && listed_at.elapsed() < DEFINITIONS_KEPT
        {
            return kept.clone();
        }

        let url = ConfigurationKind::CustomResourceDefinition.url();
        let listed = self.api.list(&url).await.unwrap_or_default();
        self.definitions
            .replace(Some((Instant::now(), listed.clone())));
        listed
    }
}
