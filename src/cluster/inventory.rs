//! Reads all that `check --cluster` judges. It only lists and gets.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use k8s_openapi::Resource;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{Namespace, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::api::{self, Api, Reply, persist};
use crate::contract::spec::ConfigurationKind;
use crate::k8s::manifest::{View, address_in, entries};
use crate::settings::is_dns_label;
use crate::syntax::url::url_segment;

/// How long a list is tried again after a passing failure.
const PATIENCE: Duration = Duration::from_secs(10);
/// Custom resources are listed without their content, so a page can be long.
const METADATA_PAGE_SIZE: u32 = 500;
const METADATA_PAGE_LIMIT: Duration = Duration::from_secs(10);
const KINDS_AT_ONCE: usize = 16;

#[derive(Debug, thiserror::Error)]
#[error("cannot list {path}: {reply}")]
pub(crate) struct ListError {
    path: String,
    reply: Reply,
}

#[derive(Default)]
pub(crate) struct Inventory {
    /// The configurations, what stands behind them, and the objects that are Terminating.
    pub objects: Vec<Value>,
    /// Every workload, role and binding. They are read only if a custom resource is Terminating,
    /// and are of use only if all could be read.
    pub operators: Option<Vec<Value>>,
    /// Each kind and namespace that could be listed.
    pub seen: HashSet<(&'static str, String)>,
    /// The path of each list that the user has no right to.
    pub forbidden: Vec<String>,
    /// The name of each CRD whose objects could not be listed.
    pub unread_kinds: Vec<String>,
}

impl Inventory {
    pub(crate) async fn take(api: &Api) -> Result<Self, ListError> {
        let mut inventory = Self::default();

        let dialled = inventory.add_configurations(api).await?;
        for namespace in &dialled {
            inventory.add_backends(api, namespace).await?;
        }

        let terminating = inventory.terminating_resources(api).await;
        if !terminating.is_empty() {
            inventory.operators = inventory.list_operators(api).await?;
        }
        inventory.objects.extend(terminating);

        inventory.add_namespaces(api, &dialled).await?;
        Ok(inventory)
    }

    /// Adds the webhook configurations, CRDs and APIServices. Returns the namespaces that they dial.
    async fn add_configurations(&mut self, api: &Api) -> Result<BTreeSet<String>, ListError> {
        let mut namespaces = BTreeSet::new();
        for kind in ConfigurationKind::ALL {
            let (path, api_version) = (kind.url(), format!("{}/v1", kind.group()));
            let listed = self.list(api, path, &api_version, kind.kind()).await?;

            for configuration in listed.unwrap_or_default() {
                for (_, client, _) in entries(&configuration, kind) {
                    namespaces.extend(address_in(client).map(|address| address.namespace));
                }
                self.objects.push(configuration);
            }
        }
        Ok(namespaces)
    }

    /// Adds the Services, endpoints and workloads of one namespace.
    async fn add_backends(&mut self, api: &Api, namespace: &str) -> Result<(), ListError> {
        // A configuration may name a namespace that cannot exist, and so has no Service.
        if !is_dns_label(namespace) {
            self.seen.insert((Service::KIND, namespace.to_owned()));
            return Ok(());
        }

        self.add_all::<Service>(api, namespace).await?;
        self.add_all::<EndpointSlice>(api, namespace).await?;
        self.add_all::<Deployment>(api, namespace).await?;
        self.add_all::<StatefulSet>(api, namespace).await?;
        self.add_all::<DaemonSet>(api, namespace).await
    }

    async fn add_all<R: Resource>(&mut self, api: &Api, namespace: &str) -> Result<(), ListError> {
        let path = api::all::<R>(namespace);
        let Some(objects) = self.list(api, path, R::API_VERSION, R::KIND).await? else {
            return Ok(());
        };

        self.seen.insert((R::KIND, namespace.to_owned()));
        for mut object in objects {
            // A slice goes by the name of its Service, so that it can be found by that.
            if R::KIND == EndpointSlice::KIND {
                let service = &object["metadata"]["labels"]["kubernetes.io/service-name"];
                object["metadata"]["name"] = service.clone();
            }
            self.objects.push(object);
        }
        Ok(())
    }

    /// Adds every namespace. For a user who may not list them, this tries to get the `dialled` ones.
    async fn add_namespaces(
        &mut self,
        api: &Api,
        dialled: &BTreeSet<String>,
    ) -> Result<(), ListError> {
        if let Some(namespaces) = self.list_everywhere::<Namespace>(api).await? {
            self.objects.extend(namespaces);
            return Ok(());
        }

        for name in dialled.iter().filter(|name| is_dns_label(name)) {
            let path = format!("/api/v1/namespaces/{}", url_segment(name));
            self.objects.extend(api.get(&path).await.object());
        }
        Ok(())
    }

    /// The custom resources, of any kind, whose deletion has begun.
    async fn terminating_resources(&mut self, api: &Api) -> Vec<Value> {
        let kinds = self.objects.iter().filter_map(served_resource);
        let mut lists = stream::iter(kinds)
            .map(async |kind| (list_terminating(api, &kind).await, kind))
            .buffered(KINDS_AT_ONCE);

        let mut terminating = Vec::new();
        while let Some((list, kind)) = lists.next().await {
            match list {
                Some(resources) => terminating.extend(resources),
                None => self
                    .unread_kinds
                    .push(format!("{}.{}", kind.plural, kind.group)),
            }
        }
        terminating
    }

    async fn list_operators(&mut self, api: &Api) -> Result<Option<Vec<Value>>, ListError> {
        let lists = [
            self.list_everywhere::<Deployment>(api).await?,
            self.list_everywhere::<StatefulSet>(api).await?,
            self.list_everywhere::<DaemonSet>(api).await?,
            self.list_everywhere::<ClusterRole>(api).await?,
            self.list_everywhere::<ClusterRoleBinding>(api).await?,
            self.list_everywhere::<Role>(api).await?,
            self.list_everywhere::<RoleBinding>(api).await?,
        ];

        let complete: Option<Vec<_>> = lists.into_iter().collect();
        Ok(complete.map(|lists| lists.into_iter().flatten().collect()))
    }

    async fn list_everywhere<R: Resource>(
        &mut self,
        api: &Api,
    ) -> Result<Option<Vec<Value>>, ListError> {
        let prefix = if R::GROUP.is_empty() { "api" } else { "apis" };
        let path = format!("/{prefix}/{}/{}", R::API_VERSION, R::URL_PATH_SEGMENT);
        self.list(api, path, R::API_VERSION, R::KIND).await
    }

    /// The objects at `path`, or `None` if the user has no right to them.
    async fn list(
        &mut self,
        api: &Api,
        path: String,
        api_version: &str,
        kind: &str,
    ) -> Result<Option<Vec<Value>>, ListError> {
        match persist(Instant::now() + PATIENCE, || api.list(&path)).await {
            Ok(items) => Ok(Some(api::typed(items, api_version, kind).collect())),
            Err(reply) if reply.code() == Some(403) => {
                self.forbidden.push(path);
                Ok(None)
            }
            Err(reply) => Err(ListError { path, reply }),
        }
    }
}

/// The resource that `object` defines, if it is a CRD that the apiserver serves.
///
/// This takes the stored version where it can, since a list of that needs no conversion.
fn served_resource(object: &Value) -> Option<ApiResource> {
    let mut conditions = object["status"]["conditions"].items().iter();
    if !conditions.any(|state| state["type"] == "Established" && state["status"] == "True") {
        return None;
    }

    let spec = &object["spec"];
    let versions = spec["versions"].items().iter();
    let version = versions
        .filter(|version| version["served"].is_true())
        .max_by_key(|version| version["storage"].is_true())?;

    let names = &spec["names"];
    let kind = GroupVersionKind::gvk(
        spec["group"].text(),
        version["name"].text(),
        names["kind"].text(),
    );
    Some(ApiResource::from_gvk_with_plural(
        &kind,
        names["plural"].text(),
    ))
}

/// The type and metadata of the Terminating objects of one kind, or `None` if the list fails.
///
/// A failure is not tried again, because a dead conversion fails every time.
async fn list_terminating(api: &Api, kind: &ApiResource) -> Option<Vec<Value>> {
    let resources = kube::Api::<DynamicObject>::all_with(api.client.clone(), kind);
    let mut paging = ListParams::default().limit(METADATA_PAGE_SIZE);

    let mut terminating = Vec::new();
    loop {
        let request = timeout(METADATA_PAGE_LIMIT, resources.list_metadata(&paging));
        let page = request.await.ok()?.ok()?;

        for item in page.items {
            if item.metadata.deletion_timestamp.is_some() {
                terminating.push(json!({
                    "apiVersion": kind.api_version,
                    "kind": kind.kind,
                    "metadata": item.metadata,
                }));
            }
        }

        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => paging = paging.continue_token(&token),
            None => return Some(terminating),
        }
    }
}
