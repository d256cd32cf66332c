//! Objects that are being deleted. Helm would adopt one, call the release deployed, and lose it.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use http::{Method, header};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::call::{Call, METADATA_LIST};
use super::context::{Context, POLL};
use super::route::{Route, Verb};
use crate::cluster::api::{Api, Reply};
use crate::k8s::admission::{Catalog, Request};
use crate::k8s::manifest::Manifest;
use crate::syntax::json::View;

/// What nothing holds up is gone within this time, as after an uninstall that did not wait.
pub(super) const MOMENT: Duration = Duration::from_secs(15);

pub(super) fn is_terminating(live: &Value) -> bool {
    !live["metadata"]["deletionTimestamp"].is_null()
}

/// Says that the object in `reply` is Terminating, if it is.
pub(super) fn describe_reply(route: &Route, reply: &Reply) -> Option<String> {
    // Nearly every object is alive, and need not be parsed.
    if !matches!(reply, Reply::Http { body, .. } if body.contains("deletionTimestamp")) {
        return None;
    }

    let live = reply.object().filter(is_terminating)?;
    Some(describe(route, &live))
}

pub(super) fn describe(route: &Route, live: &Value) -> String {
    let finalizers = live["metadata"]["finalizers"].items();
    let finalizers: Vec<_> = finalizers.iter().map(View::text).collect();

    if finalizers.is_empty() {
        format!("{route} is Terminating")
    } else {
        format!(
            "{route} is Terminating, and waits for {}",
            finalizers.join(", ")
        )
    }
}

/// The Terminating objects among the kinds that `manifest` has, each with its description.
///
/// Before an upgrade's record, Helm reads only the objects that are new to the release. This takes
/// one list of metadata for each kind and namespace.
pub(super) async fn among(api: &Api, manifest: &Manifest<'_>) -> Vec<(Route, String)> {
    let catalog = Catalog::new(manifest.objects());
    let mut collections = BTreeMap::new();
    for object in manifest.objects().filter(|object| !object.is_any_hook()) {
        let Request {
            resource,
            namespace,
            ..
        } = catalog.creation(&object.value, manifest.namespace.as_deref());
        let route = Route {
            verb: Verb::Read,
            namespace: namespace
                .filter(|_| resource.namespaced != Some(false))
                .map(str::to_owned),
            group: resource.group,
            version: resource.version,
            plural: resource.plural,
            name: String::new(),
            labels: None,
        };
        collections.insert(route.collection(), route);
    }

    let lists = collections.into_iter().map(async |(path, collection)| {
        let list = Call::new(Method::GET, path, "")
            .with_query("labelSelector=app.kubernetes.io%2Fmanaged-by%3DHelm")
            .with_header(header::ACCEPT, METADATA_LIST);
        let list = list.exchange(api).await.object().unwrap_or_default();

        let mut found = Vec::new();
        for live in list["items"]
            .items()
            .iter()
            .filter(|live| is_terminating(live))
        {
            let mut route = collection.clone();
            route.name = live["metadata"]["name"].text().to_owned();
            let description = describe(&route, live);
            found.push((route, description));
        }
        found
    });
    join_all(lists).await.into_iter().flatten().collect()
}

/// Returns whether, within `limit`, the object at `path` has gone or another has taken its place.
pub(super) async fn await_gone(context: &Context, path: &str, limit: Duration) -> bool {
    let deadline = Instant::now() + limit;
    loop {
        let reply = context.api.get(path).await;
        let is_replaced = reply.object().is_some_and(|live| !is_terminating(&live));
        if reply.code() == Some(404) || is_replaced {
            return true;
        }

        if Instant::now() >= deadline {
            return false;
        }
        sleep(POLL).await;
    }
}
