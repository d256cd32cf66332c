//! The Secret or ConfigMap in which Helm records a revision.
//!
//! Helm creates it before the revision's first hook, and updates it after the last. So it marks
//! both ends of an install, an upgrade and a rollback. It also holds the manifest and the hooks.

mod protobuf;

use std::io::BufReader;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use base64::read::DecoderReader;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use http::Method;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::call::Call;
use super::route::{Route, Verb};
use crate::cluster::api::Api;
use crate::syntax::json::{View, decode_base64};
use crate::syntax::stream::Source;
use crate::system::caller::variable;

const NAME_PREFIX: &str = "sh.helm.release.v1.";

/// Helm's whole account of a release that a signal has ended.
pub(super) const CANCELLED: &str = "context canceled";

/// Whether Helm's records pass through the relay. With the SQL driver they do not.
pub(super) fn is_in_cluster() -> bool {
    let driver = variable("HELM_DRIVER");
    driver.is_none_or(|name| name.starts_with("secret") || name.starts_with("configmap"))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Status {
    /// An install or an upgrade is under way.
    Pending,
    PendingRollback,
    Deployed,
    Superseded,
    Failed,
    Uninstalling,
    Other,
}

impl Status {
    fn named(name: &str) -> Self {
        match name {
            "pending-install" | "pending-upgrade" => Self::Pending,
            "pending-rollback" => Self::PendingRollback,
            "deployed" => Self::Deployed,
            "superseded" => Self::Superseded,
            "failed" => Self::Failed,
            "uninstalling" => Self::Uninstalling,
            _ => Self::Other,
        }
    }
}

/// Which record it is.
#[derive(Clone)]
pub(super) struct Place {
    pub route: Route,
    pub release: String,
    pub number: u64,
}

impl Place {
    pub(super) fn namespace(&self) -> &str {
        self.route.namespace.as_deref().unwrap_or_default()
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        self.route.name == other.route.name
    }
}

pub(super) struct Record {
    pub place: Place,
    pub status: Status,
    /// The release as JSON, in gzip, in base64.
    packed: Vec<u8>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Release {
    manifest: String,
    hooks: Option<Vec<Hook>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Hook {
    path: String,
    manifest: String,
}

impl Record {
    /// The record that a request writes, if it writes one.
    pub(super) fn written_by(route: &Route, body: &[u8]) -> Option<Self> {
        let may_be_one = matches!(route.verb, Verb::Create | Verb::Replace)
            && route.group.is_empty()
            && ["secrets", "configmaps"].contains(&route.plural.as_str())
            && memchr::memmem::find(body, NAME_PREFIX.as_bytes()).is_some();
        if !may_be_one {
            return None;
        }

        match protobuf::read(body) {
            Some(object) => Self::new(route, &object, object["data"]["release"].text().into()),
            None => Self::from_json(route, &serde_json::from_slice(body).ok()?),
        }
    }

    fn from_json(route: &Route, object: &Value) -> Option<Self> {
        let stored = object["data"]["release"].text();
        let packed = match route.plural.as_str() {
            "secrets" => decode_base64(stored),
            _ => stored.into(),
        };
        Self::new(route, object, packed)
    }

    fn new(route: &Route, object: &Value, packed: Vec<u8>) -> Option<Self> {
        let name = object["metadata"]["name"].text();
        let labels = &object["metadata"]["labels"];
        if !name.starts_with(NAME_PREFIX) || labels["owner"] != "helm" {
            return None;
        }

        let place = Place {
            route: Route {
                name: name.to_owned(),
                ..route.clone()
            },
            release: labels["name"].text().to_owned(),
            number: labels["version"].text().parse().ok()?,
        };
        Some(Self {
            place,
            status: Status::named(labels["status"].text()),
            packed,
        })
    }

    fn unpack<T: DeserializeOwned>(&self) -> Result<T> {
        let json = GzDecoder::new(DecoderReader::new(&self.packed[..], &STANDARD));
        serde_json::from_reader(BufReader::new(json))
            .with_context(|| format!("cannot read Helm's record {}", self.place.route.name))
    }

    /// The revision's objects in the order in which Helm applies them, and then its hooks.
    pub(super) fn manifests(&self) -> Result<Source> {
        let release: Release = self.unpack()?;

        let mut text = release.manifest;
        for hook in release.hooks.iter().flatten() {
            text += &format!("\n---\n# Source: {}\n{}", hook.path, hook.manifest);
        }
        Ok(Source::new(&self.place.route.name, text.into_bytes())?)
    }

    /// The records of the same release that are older than the one at `place`, the newest first.
    pub(super) async fn before(api: &Api, place: &Place) -> Vec<Self> {
        let all = api
            .select(&place.route.collection(), "name", &place.release)
            .await;

        let mut records: Vec<_> = all
            .unwrap_or_default()
            .iter()
            .filter_map(|object| Self::from_json(&place.route, object))
            .filter(|record| record.place.number < place.number)
            .collect();
        records.sort_by_key(|record| std::cmp::Reverse(record.place.number));
        records
    }
}

/// Lets `change` edit the `info` of a stored record, which has its status and its description.
///
/// Call this only once Helm has ended. A record that is gone, or that stays the same, is not written.
pub(super) async fn amend(api: &Api, place: &Place, change: impl Fn(&mut Value)) -> Result<()> {
    let path = place.route.path();
    let reply = api.get(&path).await;
    if reply.code() == Some(404) {
        return Ok(());
    }

    let mut object = reply.object().with_context(|| reply.to_string())?;
    let record = Record::from_json(&place.route, &object).context("it is not Helm's")?;
    let mut release: Value = record.unpack()?;

    let info = release.get_mut("info").filter(|info| info.is_object());
    let info = info.context("it has no status")?;
    let before = info.clone();
    change(info);
    if *info == before {
        return Ok(());
    }
    object["metadata"]["labels"]["status"] = info["status"].clone();

    let mut gzip = GzEncoder::new(Vec::new(), Compression::best());
    std::io::Write::write_all(&mut gzip, release.to_string().as_bytes())?;
    let packed = STANDARD.encode(gzip.finish()?);
    object["data"]["release"] = match place.route.plural.as_str() {
        "secrets" => STANDARD.encode(packed).into(),
        _ => packed.into(),
    };

    let reply = Call::new(Method::PUT, path, object.to_string())
        .exchange(api)
        .await;
    reply.object().map(drop).with_context(|| reply.to_string())
}

/// The release that Helm asks the history of, which it does before it renders. Only this shows a
/// generated name.
pub(super) fn release_in_query(query: &str) -> Option<String> {
    let query = percent_decode_str(query).decode_utf8_lossy();
    let selector = query
        .split('&')
        .find_map(|parameter| parameter.strip_prefix("labelSelector="))
        .filter(|selector| selector.contains("owner=helm"))?;

    selector
        .split(',')
        .find_map(|requirement| requirement.strip_prefix("name="))
        .map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn status_of(name: &str, labels: &Value) -> Option<Status> {
        let route = Route::read(&Method::POST, "/api/v1/namespaces/a/secrets", b"")?;
        let body = json!({"metadata": {"name": name, "labels": labels}}).to_string();
        Some(Record::written_by(&route, body.as_bytes())?.status)
    }

    #[test]
    fn only_helms_own_label_gives_the_status() {
        let labels =
            json!({"last-status": "failed", "owner": "helm", "status": "deployed", "version": "1"});
        assert_eq!(
            status_of("sh.helm.release.v1.a.v1", &labels),
            Some(Status::Deployed)
        );
        assert_eq!(status_of("copy-of-sh.helm.release.v1.a.v1", &labels), None);
    }
}
