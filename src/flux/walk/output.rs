//! What a build or a render gives, and what of it the walk goes on with.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;

use crate::flux::model::kustomization::ORIGIN_ANNOTATION;
use crate::k8s::manifest::{Manifest, Object, Reading, View};
use crate::syntax::stream::Source;

/// What a unit applies.
pub(crate) struct Output {
    pub source: Source,
    /// The namespace of the objects that name none.
    pub namespace: String,
    /// The objects that other units can depend on: Flux's own, ConfigMaps and Secrets.
    pub facts: Vec<Arc<Value>>,
    /// What its CRDs add to the API versions that a chart is told of.
    pub api_versions: Vec<String>,
    /// For each origin that kustomize has noted, the file in the checkout.
    pub homes: BTreeMap<String, Option<Arc<str>>>,
    /// Where it may differ from what Flux would apply.
    pub notes: Vec<String>,
    /// Why our patch in this HelmRelease adds no gate.
    pub gate_fault: Option<String>,
}

impl Output {
    pub(crate) fn read(source: Source, namespace: &str, notes: Vec<String>) -> Result<Self> {
        let objects = Manifest::load([&source], Reading::Objects, None)?.into_objects();
        let homes = objects
            .iter()
            .filter_map(|it| Some((it.annotation(ORIGIN_ANNOTATION)?, None)))
            .collect();
        let api_versions = objects.iter().flat_map(served_versions).collect();
        let is_fact = |it: &Object| {
            it.group().ends_with("toolkit.fluxcd.io")
                || it.group().ends_with("extensions.fluxcd.io")
                || it.is("", "ConfigMap")
                || it.is("", "Secret")
        };
        let facts = objects
            .into_iter()
            .filter(|it| is_fact(it) && it.is_installed())
            .map(|Object { mut value, .. }| {
                if let Some(metadata) = value["metadata"].as_object_mut() {
                    metadata.entry("namespace").or_insert(namespace.into());
                }
                Arc::new(value)
            });
        let facts = facts.collect();
        Ok(Self {
            source,
            namespace: namespace.to_owned(),
            facts,
            api_versions,
            homes,
            notes,
            gate_fault: None,
        })
    }

    pub(crate) fn home_of(&self, object: &Value) -> Option<&str> {
        self.homes
            .get(object["metadata"]["annotations"][ORIGIN_ANNOTATION].as_str()?)?
            .as_deref()
    }
}

/// What a CRD adds to a chart's `Capabilities.APIVersions`.
fn served_versions(object: &Object) -> Vec<String> {
    let Some((group, kind)) = object.defined_kind() else {
        return Vec::new();
    };
    let versions = object.spec()["versions"]
        .items()
        .iter()
        .filter(|it| it["served"].is_true());
    versions
        .map(|it| format!("{group}/{}", it["name"].text()))
        .flat_map(|it| [format!("{it}/{kind}"), it])
        .collect()
}
