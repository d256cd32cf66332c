//! The Secret or ConfigMap in which Helm records a revision.
//!
//! Helm creates it before the revision's first hook, and updates it after the last. So it marks both ends of an
//! install, an upgrade and any rollback, and it holds the manifest and the hooks, which no post-renderer sees whole.

use anyhow::{Context, Result};
use base64::engine::general_purpose::STANDARD;
use base64::read::DecoderReader;
use regex_lite::Regex;
use serde::Deserialize;

use super::route::Route;
use crate::cluster::api::{self, Api};
use crate::syntax::json::{View, decode_base64};
use crate::syntax::stream::Source;
use crate::syntax::url::url_segment;

/// The name and the labels come before the data, in JSON and in protobuf alike.
const HEAD_BYTES: usize = 4096;

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// A revision starts, and this is the name of its record.
    Begins { record: String, is_rollback: bool },
    /// The new revision is called deployed, or the old one superseded.
    Concludes,
    /// The revision has failed, or is being uninstalled.
    Fails,
}

impl Step {
    pub(super) fn of(route: &Route, body: &[u8]) -> Option<Self> {
        if !route.group.is_empty()
            || !["secrets", "configmaps"].contains(&route.plural.as_str())
            || route.operations.len() != 1
        {
            return None;
        }
        let head = String::from_utf8_lossy(&body[..body.len().min(HEAD_BYTES)]);
        let find =
            |pattern: &str| Some(Regex::new(pattern).ok()?.captures(&head)?.get(1)?.as_str());
        let record = find(r"(sh\.helm\.release\.v1\.[a-z0-9.-]+\.v\d+)")?;
        match find(r"status[^a-z]{1,4}(pending-[a-z]+|deployed|superseded|failed|uninstalling)")? {
            status if route.operations == ["CREATE"] => Some(Self::Begins {
                record: record.to_owned(),
                is_rollback: status == "pending-rollback",
            }),
            "deployed" | "superseded" => Some(Self::Concludes),
            "failed" | "uninstalling" => Some(Self::Fails),
            _ => None,
        }
    }
}

/// The release that Helm asks the history of, which it does before it renders. Only this shows a generated name.
pub(super) fn release_in_query(query: &str) -> Option<String> {
    let query = percent_encoding::percent_decode_str(query).decode_utf8_lossy();
    let selector = query
        .split('&')
        .find_map(|it| it.strip_prefix("labelSelector="))
        .filter(|it| it.contains("owner=helm"))?;
    selector
        .split(',')
        .find_map(|it| it.strip_prefix("name="))
        .map(str::to_owned)
}

#[derive(Deserialize)]
struct Release {
    #[serde(default)]
    manifest: String,
    #[serde(default)]
    hooks: Option<Vec<Hook>>,
}

#[derive(Deserialize)]
struct Hook {
    path: String,
    manifest: String,
}

/// The revision's objects in the order in which Helm applies them, and then its hooks.
pub(super) async fn manifests(api: &Api, route: &Route, record: &str) -> Result<Source> {
    let all = api::collection(
        "api/v1",
        route.namespace.as_deref().unwrap_or_default(),
        &route.plural,
    );
    let reply = api.get(&format!("{all}/{}", url_segment(record))).await;
    let object = reply.object().with_context(|| reply.to_string())?;
    let stored = object["data"]["release"].text();
    let encoded = if route.plural == "secrets" {
        decode_base64(stored)
    } else {
        stored.into()
    };
    let unpacked = flate2::read::GzDecoder::new(DecoderReader::new(&encoded[..], &STANDARD));
    let Release {
        mut manifest,
        hooks,
    } = serde_json::from_reader(std::io::BufReader::new(unpacked))?;
    manifest.extend(
        hooks
            .iter()
            .flatten()
            .map(|hook| format!("\n---\n# Source: {}\n{}", hook.path, hook.manifest)),
    );
    Ok(Source::new(record, manifest.into_bytes())?)
}
