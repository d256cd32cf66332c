//! What a build or a render gives, and what of it the walk goes on with.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;

use crate::flux::model::instance;
use crate::flux::model::kustomization::ORIGIN_ANNOTATION;
use crate::k8s::manifest::{Manifest, Object, Reading, View};
use crate::repo::cache::NOT_IN_CACHE;
use crate::syntax::stream::Source;

/// What a unit applies.
pub(crate) struct Applied {
    pub source: Source,
    /// The namespace of the objects that name none.
    pub namespace: String,
    /// The objects that other units can depend on: Flux's own, ConfigMaps and Secrets.
    pub facts: Vec<Arc<Value>>,
    /// The objects that hold a variable's default which may not be the real value, with a mark in its place.
    pub marked_facts: Vec<Value>,
    /// What its CRDs add to the API versions that a chart is told of.
    pub api_versions: Vec<String>,
    /// For each origin that kustomize has noted, the file in the checkout.
    pub homes: BTreeMap<String, Option<Arc<str>>>,
    /// The files of the checkout that the build has read.
    pub files_read: Vec<String>,
    /// Where it may differ from what Flux would apply.
    pub notes: Vec<String>,
    /// Whether a chart was rendered without a value that Flux will have, or with a guess for one.
    pub lacks_values: bool,
    /// Why our patch in this HelmRelease adds no gate.
    pub gate_fault: Option<String>,
}

/// Why a unit is not analysed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Failure {
    pub cause: String,
    /// The source that cannot be had, if that is the cause. Many units may share it.
    pub source: Option<String>,
}

impl Failure {
    pub(super) fn of_source(source: impl ToString) -> impl FnOnce(anyhow::Error) -> Self {
        move |error| {
            let mut failure = Self::from(error);
            failure.source = Some(if failure.cause.ends_with(NOT_IN_CACHE) {
                "something that the cache lacks".to_owned()
            } else {
                source.to_string()
            });
            failure
        }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self {
            cause: format!("{error:#}"),
            source: None,
        }
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.cause)
    }
}

impl Applied {
    pub(super) fn read(source: Source, namespace: &str) -> Result<Self> {
        let objects = Manifest::load([&source], Reading::Objects, None)?.into_objects();
        let origins = objects
            .iter()
            .filter_map(|object| object.annotation(ORIGIN_ANNOTATION));
        let homes = origins.map(|origin| (origin, None)).collect();
        let api_versions = objects.iter().flat_map(served_versions).collect();

        let mut facts = Vec::new();
        for Object { mut value, .. } in objects.into_iter().filter(is_fact) {
            if let Some(metadata) = value["metadata"].as_object_mut() {
                metadata.entry("namespace").or_insert(namespace.into());
            }
            facts.push(Arc::new(value));
        }

        Ok(Self {
            source,
            namespace: namespace.to_owned(),
            facts,
            marked_facts: Vec::new(),
            api_versions,
            homes,
            files_read: Vec::new(),
            notes: Vec::new(),
            lacks_values: false,
            gate_fault: None,
        })
    }

    /// The file of the checkout that one of these objects came from.
    pub(crate) fn home_of(&self, object: &Value) -> Option<&str> {
        let origin = object["metadata"]["annotations"][ORIGIN_ANNOTATION].as_str()?;
        self.homes.get(origin)?.as_deref()
    }
}

fn is_fact(object: &Object) -> bool {
    let is_of_flux = object.group().ends_with(".fluxcd.io") || object.group() == instance::GROUP;
    (is_of_flux || object.is("", "ConfigMap") || object.is("", "Secret")) && object.is_installed()
}

/// What a CRD adds to a chart's `Capabilities.APIVersions`.
fn served_versions(object: &Object) -> Vec<String> {
    let Some((group, kind)) = object.defined_kind() else {
        return Vec::new();
    };

    let mut served = Vec::new();
    for version in object.spec()["versions"].items() {
        if version["served"].is_true() {
            let api_version = format!("{group}/{}", version["name"].text());
            served.extend([format!("{api_version}/{kind}"), api_version]);
        }
    }
    served
}
