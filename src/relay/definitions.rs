//! Creates a templated CRD while Helm still renders, since Helm looks every kind up before its record.
//!
//! Nothing could undo a write at that time, so a CRD that exists is never changed here.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use http::{Method, header};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::call::{Call, METADATA_LIST};
use super::context::Context;
use super::record::Place;
use super::terminating;
use crate::cluster::api::{Api, persist};
use crate::contract::spec::ConfigurationKind;
use crate::k8s::manifest::{Manifest, Object, View, parse_document};
use crate::syntax::stream::HELM4_FILENAME;
use crate::syntax::url::url_segment;
use crate::syntax::yaml::pointer;

const PATIENCE: Duration = Duration::from_secs(60);
const NAME_MARK: &str = "meta.helm.sh/release-name";
const NAMESPACE_MARK: &str = "meta.helm.sh/release-namespace";
const AGGREGATED_DISCOVERY: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json";

/// A release, as Helm's ownership marks name it.
#[derive(Clone)]
pub(super) struct Owner {
    pub name: String,
    pub namespace: String,
}

impl Owner {
    pub(super) fn of(place: &Place) -> Self {
        Self {
            name: place.release.clone(),
            namespace: place.namespace().to_owned(),
        }
    }

    pub(super) fn owns(&self, live: &Value) -> bool {
        let annotations = &live["metadata"]["annotations"];
        annotations[NAME_MARK] == *self.name && annotations[NAMESPACE_MARK] == *self.namespace
    }
}

pub(super) fn path(name: &str) -> String {
    let all = ConfigurationKind::CustomResourceDefinition.url();
    format!("{all}/{}", url_segment(name))
}

/// A CRD of the release that the release's own objects use.
pub(super) struct Used {
    pub name: String,
    /// The versions that those objects have, as far as the CRD serves them.
    pub versions: Vec<String>,
    text: String,
}

/// What [`Used::provide`] found.
pub(super) enum Provision {
    Created,
    /// The release's own CRD lacks one of the versions. This is the live object.
    Behind(Value),
    /// It needs nothing, or Helm itself will say what is wrong with it.
    LeftAlone,
}

pub(super) fn used(manifest: &Manifest<'_>) -> Result<Vec<Used>> {
    let ordinary = || manifest.objects().filter(|object| !object.is_any_hook());

    let mut all = Vec::new();
    for definition in ordinary() {
        let Some((group, kind)) = definition.defined_kind() else {
            continue;
        };
        let users = ordinary().filter(|object| object.is(group, kind));
        let versions: BTreeSet<_> = users.map(Object::version).collect();

        if !versions.is_empty() {
            all.push(Used::new(definition, &versions)?);
        }
    }
    Ok(all)
}

pub(super) fn serves(definition: &Value, name: &str) -> bool {
    let mut versions = definition["spec"]["versions"].items().iter();
    versions.any(|version| version["name"] == name && version["served"].is_true())
}

impl Used {
    fn new(definition: &Object<'_>, versions: &BTreeSet<&str>) -> Result<Self> {
        let document = parse_document(&definition.document)?;
        let whole = document.pointer(&pointer(&definition.path));
        let whole = whole.unwrap_or(&Value::Null);

        let text = if definition.path.is_empty() {
            definition.document.body().to_owned()
        } else {
            whole.to_string()
        };
        let served = versions.iter().filter(|version| serves(whole, version));

        Ok(Self {
            name: definition.name().to_owned(),
            versions: served.map(|version| (*version).to_owned()).collect(),
            text,
        })
    }

    pub(super) async fn provide(&self, context: &Context, owner: &Owner) -> Result<Provision> {
        let (api, path) = (&context.api, path(&self.name));
        let mut reply = persist(Instant::now() + PATIENCE, || api.get(&path)).await;

        let is_leaving = reply
            .object()
            .is_some_and(|live| terminating::is_terminating(&live));
        if is_leaving && terminating::await_gone(context, &path, terminating::MOMENT).await {
            reply = api.get(&path).await;
        }

        if reply.code() == Some(404) {
            self.create(api, owner).await?;
            return Ok(Provision::Created);
        }

        Ok(
            match reply.object().filter(|live| self.is_ahead_of(live, owner)) {
                Some(live) => Provision::Behind(live),
                None => Provision::LeftAlone,
            },
        )
    }

    /// Whether `live` is the release's own CRD, and lacks one of the versions.
    pub(super) fn is_ahead_of(&self, live: &Value, owner: &Owner) -> bool {
        owner.owns(live) && !self.versions.iter().all(|version| serves(live, version))
    }

    async fn create(&self, api: &Api, owner: &Owner) -> Result<()> {
        // The apiserver reads YAML as Helm does, where 0644 is a number and `yes` a boolean.
        let all = ConfigurationKind::CustomResourceDefinition.url();
        let trial = Call::new(Method::POST, all, self.text.clone())
            .with_query("dryRun=All")
            .with_header(header::CONTENT_TYPE, "application/yaml");
        let reply = trial.exchange(api).await;

        // Another run has just created it.
        if reply.code() == Some(409) {
            return Ok(());
        }
        let read = reply.object().with_context(|| reply.to_string())?;

        let apply = Call::new(
            Method::PATCH,
            path(&self.name),
            marked(&read, owner).to_string(),
        )
        .with_query("fieldManager=helm")
        .with_header(header::CONTENT_TYPE, "application/apply-patch+yaml");
        let reply = apply.exchange(api).await;
        reply.object().map(drop).with_context(|| reply.to_string())
    }
}

/// What the chart says of a CRD, with the marks by which Helm takes it for the release's own.
fn marked(read: &Value, owner: &Owner) -> Value {
    let mut labels = read["metadata"]["labels"].labels();
    labels.insert("app.kubernetes.io/managed-by".to_owned(), "Helm".to_owned());

    let mut annotations = read["metadata"]["annotations"].labels();
    annotations.remove(HELM4_FILENAME);
    annotations.insert(NAME_MARK.to_owned(), owner.name.clone());
    annotations.insert(NAMESPACE_MARK.to_owned(), owner.namespace.clone());

    serde_json::json!({
        "apiVersion": read["apiVersion"],
        "kind": read["kind"],
        "metadata": {"name": read["metadata"]["name"], "labels": labels, "annotations": annotations},
        "spec": read["spec"],
    })
}

/// Waits until discovery, which Helm asks and which lags behind the CRD's status, lists `versions`.
pub(super) async fn await_discovery(api: &Api, name: &str, versions: &[String]) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    let discovery =
        Call::new(Method::GET, "/apis", "").with_header(header::ACCEPT, AGGREGATED_DISCOVERY);

    loop {
        let groups = discovery.exchange(api).await.object().unwrap_or_default();
        // An apiserver before 1.30 has no such list.
        let is_listed = groups["items"].is_null()
            || versions.iter().all(|version| lists(&groups, name, version));

        let live = api.get(&path(name)).await.object().unwrap_or_default();
        let conditions = live["status"]["conditions"].items();
        let is_established = conditions
            .iter()
            .any(|condition| condition["type"] == "Established" && condition["status"] == "True");
        if is_listed && is_established {
            return Ok(());
        }

        if Instant::now() >= deadline {
            let unmet = conditions
                .iter()
                .find(|condition| condition["status"] == "False");
            let why = unmet.map_or("", |condition| condition["message"].text());
            let time = humantime::format_duration(PATIENCE);
            bail!("the CRD {name} is not served after {time}: {why}");
        }
        sleep(Duration::from_millis(50)).await;
    }
}

/// A CRD's name is its plural, a dot, and its group.
fn lists(groups: &Value, name: &str, version: &str) -> bool {
    let (plural, group) = name.split_once('.').unwrap_or_default();

    groups["items"]
        .items()
        .iter()
        .filter(|listed| listed["metadata"]["name"] == group)
        .flat_map(|listed| listed["versions"].items())
        .filter(|listed| listed["version"] == version)
        .flat_map(|listed| listed["resources"].items())
        .any(|listed| listed["resource"] == plural)
}

/// The live CRDs that convert through a webhook, without their schemas.
///
/// All CRDs together can take many megabytes. Their metadata is small, and its `managedFields`
/// show which ones have a `clientConfig`.
pub(super) async fn with_conversion(api: &Api) -> Vec<Value> {
    let all = ConfigurationKind::CustomResourceDefinition.url();
    let list = Call::new(Method::GET, all, "").with_header(header::ACCEPT, METADATA_LIST);
    let list = list.exchange(api).await.object().unwrap_or_default();

    let may_convert = |metadata: &&Value| {
        let managers = &metadata["managedFields"];
        managers.is_null() || managers.to_string().contains("f:clientConfig")
    };
    let paths: Vec<_> = list["items"]
        .items()
        .iter()
        .map(|item| &item["metadata"])
        .filter(may_convert)
        .map(|metadata| path(metadata["name"].text()))
        .collect();

    let read = paths
        .iter()
        .map(async |path| without_bulk(api.get(path).await.object()?));
    let definitions = futures_util::future::join_all(read).await;
    definitions.into_iter().flatten().collect()
}

fn without_bulk(mut definition: Value) -> Option<Value> {
    for version in definition.pointer_mut("/spec/versions")?.as_array_mut()? {
        version.as_object_mut()?.remove("schema");
    }
    definition["metadata"]
        .as_object_mut()?
        .remove("managedFields");
    Some(definition)
}
