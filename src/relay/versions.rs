//! An upgrade that adds a version to a CRD, and moves the release's own objects to it.
//!
//! 1. Before the record the CRD must not change. So the version is added only to the discovery
//!    that Helm sees, and Helm's reads of it go to a version that is served.
//! 2. Helm's write of the CRD is forwarded with the old storage version, and with the old versions
//!    still served. Old clients then need no conversion, and a rollback can remove the new version,
//!    which the apiserver refuses once that has been the stored one.
//! 3. When all else has worked, Helm's write is sent again as it was.

use std::cell::{Cell, RefCell};

use anyhow::{Context, Result};
use http::Method;
use serde_json::{Value, json};

use super::call::Call;
use super::definitions::{self, Owner, Used};
use super::record::Record;
use super::route::Route;
use crate::cluster::api::Api;
use crate::k8s::manifest::{Manifest, Reading};
use crate::syntax::json::View;

pub(super) struct NewVersions {
    /// The CRD's name.
    pub name: String,
    /// The versions that the release uses and the live CRD does not serve.
    pub added: Vec<String>,
    /// The live CRD's `spec.versions`.
    old: Vec<Value>,
    /// The version that stands in for an added one.
    pub stand_in: String,
    /// The cluster serves the added versions.
    pub are_served: Cell<bool>,
    /// Helm's own write, from step 2 until step 3.
    original: RefCell<Option<Call>>,
}

impl NewVersions {
    /// Returns `None` for a CRD that serves no version at all.
    pub(super) fn new(used: &Used, live: &Value) -> Option<Self> {
        let old = live["spec"]["versions"].items();
        let served = old.iter().filter(|version| version["served"] == true);
        let stand_in = served.max_by_key(|version| version["storage"] == true)?;

        let mut added = used.versions.clone();
        added.retain(|version| !definitions::serves(live, version));

        Some(Self {
            name: used.name.clone(),
            added,
            old: old.to_vec(),
            stand_in: stand_in["name"].text().to_owned(),
            are_served: Cell::new(false),
            original: RefCell::new(None),
        })
    }

    /// The versions that the revision in `record` uses and the cluster does not serve.
    ///
    /// An upgrade that fails before it writes the CRD leaves such a record. To roll that back or
    /// uninstall it, Helm has to look them up.
    pub(super) async fn unserved_in(api: &Api, record: &Record) -> Result<Vec<Self>> {
        let (source, owner) = (record.manifests()?, Owner::of(&record.place));
        let manifest = Manifest::load([&source], Reading::Objects, None)?;

        let mut all = Vec::new();
        for used in definitions::used(&manifest)? {
            let live = api.get(&definitions::path(&used.name)).await.object();
            if let Some(live) = live.filter(|live| used.is_ahead_of(live, &owner)) {
                all.extend(Self::new(&used, &live));
            }
        }
        Ok(all)
    }

    fn plural_and_group(&self) -> (&str, &str) {
        self.name.split_once('.').unwrap_or_default()
    }

    /// Whether the request is about an object in an added version.
    pub(super) fn covers(&self, route: &Route) -> bool {
        self.plural_and_group() == (route.plural.as_str(), route.group.as_str())
            && self.added.contains(&route.version)
    }

    /// Adds the versions to an aggregated discovery document, as copies of the stand-in.
    pub(super) fn add_to_discovery(&self, discovery: &mut Value) -> Option<()> {
        let (plural, group) = self.plural_and_group();
        let mut groups = discovery.get_mut("items")?.as_array_mut()?.iter_mut();
        let listed = groups.find(|listed| listed["metadata"]["name"] == group)?;
        let versions = listed.get_mut("versions")?.as_array_mut()?;

        let is_ours = |resource: &&Value| resource["resource"] == plural;
        let stand_in = versions
            .iter()
            .find(|version| version["version"] == *self.stand_in)?;
        let mut resource = stand_in["resources"].items().iter().find(is_ours)?.clone();
        resource.as_object_mut()?.remove("subresources");

        for name in &self.added {
            if !versions.iter().any(|version| version["version"] == **name) {
                versions.push(json!({"version": name, "resources": [], "freshness": "Current"}));
            }

            let version = versions
                .iter_mut()
                .find(|version| version["version"] == **name)?;
            let resources = version.get_mut("resources")?.as_array_mut()?;
            if !resources.iter().any(|resource| is_ours(&resource)) {
                resource["responseKind"]["version"] = name.as_str().into();
                resources.push(resource.clone());
            }
        }
        Some(())
    }

    /// Changes Helm's write of the CRD for step 2. Returns `None` if it does not set the versions.
    pub(super) fn stage(&self, call: &Call) -> Option<Call> {
        let mut body: Value = serde_json::from_slice(&call.body).ok()?;
        keep_old(
            body.pointer_mut("/spec/versions")?.as_array_mut()?,
            &self.old,
        );

        self.original.replace(Some(call.clone()));
        Some(Call {
            body: body.to_string().into(),
            ..call.clone()
        })
    }

    /// The upgrade has failed, and Helm puts the old CRD back.
    pub(super) fn abandon(&self) {
        self.original.take();
        self.are_served.set(false);
    }

    /// Step 3. It does nothing the second time.
    pub(super) async fn complete(&self, api: &Api) -> Result<()> {
        let Some(mut call) = self.original.take() else {
            return Ok(());
        };
        tracing::debug!("giving the CRD {} its final versions", self.name);

        // With `--force` Helm replaces the CRD, and names the revision of it that it has read.
        if call.method == Method::PUT {
            let live = api.get(&call.path).await.object().unwrap_or_default();
            let mut body: Value = serde_json::from_slice(&call.body)?;
            body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
            call.body = body.to_string().into();
        }

        let reply = call.exchange(api).await;
        let outcome = reply.object().map(drop);
        outcome.with_context(|| format!("cannot complete the CRD {}: {reply}", self.name))
    }
}

/// Keeps each of the `old` versions served and stored as it is now.
fn keep_old(versions: &mut Vec<Value>, old: &[Value]) {
    versions.retain(Value::is_object);
    for version in versions.iter_mut() {
        version["storage"] = false.into();
    }

    for before in old {
        match versions
            .iter_mut()
            .find(|version| version["name"] == before["name"])
        {
            Some(version) => {
                version["storage"] = before["storage"].clone();
                version["served"] = (version["served"] == true || before["served"] == true).into();
            }
            None => versions.push(before.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(name: &str, served: bool, storage: bool) -> Value {
        json!({"name": name, "served": served, "storage": storage})
    }

    #[test]
    fn old_versions_stay_served_and_stored() {
        let old = [version("v0", true, false), version("v1", true, true)];
        let mut versions = vec![version("v1", false, false), version("v2", true, true)];
        keep_old(&mut versions, &old);

        let wanted = [old[1].clone(), version("v2", true, false), old[0].clone()];
        assert_eq!(versions, wanted);
    }
}
