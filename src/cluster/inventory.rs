//! Reads all that `check --cluster` judges. It only lists and gets.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use k8s_openapi::Resource;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde_json::Value;
use tokio::time::Instant;

use super::api::{self, Api, persist};
use super::discover::DiscoverError;
use crate::contract::spec::ConfigurationKind;
use crate::k8s::manifest::{address_in, entries};
use crate::syntax::url::url_segment;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Inventory {
    pub objects: Vec<Value>,
    /// Each kind and namespace that could be listed.
    pub seen: HashSet<(&'static str, String)>,
    /// The path of each list that the user has no right to.
    pub unseen: Vec<String>,
}

impl Inventory {
    pub(crate) async fn take(api: &Api) -> Result<Self, DiscoverError> {
        let (mut all, mut namespaces) = (Self::default(), BTreeSet::new());
        for kind in ConfigurationKind::ALL {
            let listed = all
                .list(
                    api,
                    api::configurations(kind),
                    &format!("{}/v1", kind.group()),
                    kind.kind(),
                    "",
                )
                .await?;
            let addresses = listed
                .iter()
                .flat_map(|it| entries(it, kind))
                .filter_map(|(_, client, _)| address_in(client));
            namespaces.extend(addresses.map(|address| address.namespace));
        }
        for namespace in &namespaces {
            all.objects.extend(
                api.get(&format!("/api/v1/namespaces/{}", url_segment(namespace)))
                    .await
                    .object(),
            );
            all.list_in::<Service>(api, namespace).await?;
            // A slice goes by the name of its Service, so that it can be found by that.
            for slice in all.list_in::<EndpointSlice>(api, namespace).await? {
                slice["metadata"]["name"] =
                    slice["metadata"]["labels"]["kubernetes.io/service-name"].clone();
            }
            all.list_in::<Deployment>(api, namespace).await?;
            all.list_in::<StatefulSet>(api, namespace).await?;
            all.list_in::<DaemonSet>(api, namespace).await?;
        }
        Ok(all)
    }

    async fn list_in<R: Resource>(
        &mut self,
        api: &Api,
        namespace: &str,
    ) -> Result<&mut [Value], DiscoverError> {
        self.list(
            api,
            api::all::<R>(namespace),
            R::API_VERSION,
            R::KIND,
            namespace,
        )
        .await
    }

    /// Adds the objects at `path`, and returns them.
    async fn list(
        &mut self,
        api: &Api,
        path: String,
        api_version: &str,
        kind: &'static str,
        namespace: &str,
    ) -> Result<&mut [Value], DiscoverError> {
        let start = self.objects.len();
        match persist(Instant::now() + PATIENCE, || api.list(&path)).await {
            Ok(items) => {
                self.seen.insert((kind, namespace.to_owned()));
                self.objects.extend(api::typed(items, api_version, kind));
            }
            Err(reply) if reply.code() == Some(403) => self.unseen.push(path),
            Err(reply) => return Err(DiscoverError::List { path, reply }),
        }
        Ok(&mut self.objects[start..])
    }
}
