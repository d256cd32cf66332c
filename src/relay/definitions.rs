//! Creates a templated CRD while Helm still renders, since Helm looks every kind up before it creates anything.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use http::{Request, header};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::cluster::api::{self, Api, Reply, persist};
use crate::contract::spec::ConfigurationKind;
use crate::k8s::manifest::{Manifest, Object, View, parse_document};
use crate::syntax::stream::{HELM4_FILENAME, InputError};
use crate::syntax::url::url_segment;
use crate::syntax::yaml::pointer;

const PATIENCE: Duration = Duration::from_secs(60);
const OWNER: [&str; 2] = [
    "meta.helm.sh/release-name",
    "meta.helm.sh/release-namespace",
];
const DISCOVERY: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json";

/// A CRD of the release, and the versions of it that the release's own objects have.
pub(super) struct Needed {
    definition: Value,
    versions: Vec<String>,
}

#[derive(PartialEq)]
pub(super) enum Written {
    Created,
    Updated,
}

pub(super) fn needed(manifest: &Manifest) -> Result<Vec<Needed>, InputError> {
    let ordinary = || manifest.objects().filter(|it| !it.is_any_hook());
    let used: HashSet<_> = ordinary()
        .map(|it| ((it.group(), it.kind()), it.version()))
        .collect();
    let whole = |object: &Object| {
        let mut document = parse_document(&object.document)?;
        Ok(document
            .pointer_mut(&pointer(&object.path))
            .map(Value::take)
            .unwrap_or_default())
    };
    let needed = ordinary().filter_map(|object| {
        let kind = object.defined_kind()?;
        let versions: Vec<_> = used
            .iter()
            .filter(|it| it.0 == kind)
            .map(|it| it.1.to_owned())
            .collect();
        (!versions.is_empty()).then(|| {
            whole(object).map(|definition| Needed {
                definition,
                versions,
            })
        })
    });
    needed.collect()
}

pub(super) fn path(name: &str) -> String {
    format!(
        "{}/{}",
        api::configurations(ConfigurationKind::CustomResourceDefinition),
        url_segment(name)
    )
}

impl Needed {
    pub(super) fn name(&self) -> &str {
        self.definition["metadata"]["name"].text()
    }

    /// Writes it as the release's own, if it is absent, or is the release's and lacks a version.
    pub(super) async fn provide(&mut self, api: &Api, owner: [&str; 2]) -> Result<Option<Written>> {
        let (own, deadline) = (path(self.name()), Instant::now() + PATIENCE);
        let reply = persist(deadline, || api.get(&own)).await;
        let is_new = reply.code() == Some(404);
        let is_behind = reply.object().is_some_and(|live| {
            let serves = |name: &String| {
                live["spec"]["versions"]
                    .items()
                    .iter()
                    .any(|it| it["name"] == *name && it["served"] == true)
            };
            OWNER.map(|key| live["metadata"]["annotations"][key].text()) == owner
                && !self.versions.iter().all(serves)
        });
        // Helm itself says what is wrong with one that is another release's, or that cannot be read.
        if !is_new && !is_behind {
            return Ok(None);
        }
        let metadata = &mut self.definition["metadata"];
        if ["labels", "annotations"]
            .iter()
            .any(|key| !metadata[key].is_null() && !metadata[key].is_object())
        {
            bail!("its labels and its annotations have to be mappings");
        }
        metadata["labels"]["app.kubernetes.io/managed-by"] = "Helm".into();
        OWNER
            .iter()
            .zip(owner)
            .for_each(|(key, value)| metadata["annotations"][key] = value.into());
        metadata["annotations"]
            .as_object_mut()
            .map(|it| it.remove(HELM4_FILENAME));
        let request = Request::patch(format!("{own}?fieldManager=helm&force={is_behind}"))
            .header(header::CONTENT_TYPE, "application/apply-patch+yaml");
        let reply = exchange(api, request.body(self.definition.to_string().into_bytes())?).await?;
        reply.object().with_context(|| reply.to_string())?;
        Ok(Some(if is_new {
            Written::Created
        } else {
            Written::Updated
        }))
    }

    /// Helm asks discovery, which lags behind the CRD's own status.
    pub(super) async fn await_discovery(&self, api: &Api) -> Result<()> {
        let (spec, deadline) = (&self.definition["spec"], Instant::now() + PATIENCE);
        let served = spec["versions"]
            .items()
            .iter()
            .filter(|it| it["served"].is_true())
            .map(|it| it["name"].text());
        let wanted: Vec<_> = served
            .filter(|name| self.versions.iter().any(|it| it == name))
            .collect();
        loop {
            let all = exchange(
                api,
                Request::get("/apis")
                    .header(header::ACCEPT, DISCOVERY)
                    .body(Vec::new())?,
            )
            .await?;
            let all = all.object().unwrap_or_default();
            let group = all["items"]
                .items()
                .iter()
                .filter(|it| it["metadata"]["name"] == spec["group"]);
            let versions: Vec<_> = group.flat_map(|it| it["versions"].items()).collect();
            let has_plural = |it: &&Value| {
                it["resources"]
                    .items()
                    .iter()
                    .any(|own| own["resource"] == spec["names"]["plural"])
            };
            let is_listed = |name: &&str| {
                versions
                    .iter()
                    .any(|it| it["version"] == *name && has_plural(it))
            };
            let live = api
                .get(&path(self.name()))
                .await
                .object()
                .unwrap_or_default();
            let conditions = live["status"]["conditions"].items();
            // An apiserver before 1.30 has no such list.
            let is_known = all["items"].is_null() || wanted.iter().all(is_listed);
            if is_known
                && conditions
                    .iter()
                    .any(|it| it["type"] == "Established" && it["status"] == "True")
            {
                return Ok(());
            }
            if Instant::now() >= deadline {
                let why = conditions
                    .iter()
                    .find(|it| it["status"] == "False")
                    .map_or("", |it| it["message"].text());
                bail!(
                    "it is not served after {}: {why}",
                    humantime::format_duration(PATIENCE)
                );
            }
            sleep(Duration::from_millis(50)).await;
        }
    }
}

async fn exchange(api: &Api, request: Request<Vec<u8>>) -> Result<Reply> {
    let response =
        tokio::time::timeout(PATIENCE, api.client.send(request.map(Into::into))).await??;
    let code = response.status().as_u16();
    Ok(Reply::Http {
        code,
        body: String::from_utf8_lossy(&response.into_body().collect_bytes().await?).into_owned(),
    })
}
