//! The KRM function: kustomize sends one `ResourceList` and takes one back.

mod renames;

use serde_json::Value;

use super::{FormError, Output, detect, gate_objects};
use crate::contract::names;
use crate::gates::plan::Planner;
use crate::k8s::manifest::{Change, Manifest, Object, Reading, edited, parse_document};
use crate::settings::Settings;
use crate::settings::hosts::Profile;
use crate::syntax::stream::{InputError, Source};
use crate::syntax::yaml::path;

/// The list itself, if `source` is one.
pub(crate) fn resource_list(source: &Source) -> Result<Option<Object<'_>>, InputError> {
    // A release's third separator comes early, which spares it a search of all its bytes.
    let occurrences = |needle| memchr::memmem::find_iter(source.text.as_bytes(), needle);
    if occurrences("\n---").nth(2).is_some() || occurrences("ResourceList").next().is_none() {
        return Ok(None);
    }
    let mut documents = source
        .documents()
        .into_iter()
        .filter(|document| !document.is_empty());
    let (Some(document), None) = (documents.next(), documents.next()) else {
        return Ok(None);
    };
    let list = Object {
        value: parse_document(&document)?,
        document,
        path: Vec::new(),
    };
    Ok(list
        .is("config.kubernetes.io", "ResourceList")
        .then_some(list))
}

/// Lays the options in `functionConfig` over those of the config `file`.
pub(crate) fn function_settings(list: &Object, file: Settings) -> Result<Settings, InputError> {
    match &list.value["functionConfig"] {
        Value::Null => Ok(file),
        value => file.merged_with(value, &list.document, &path!["functionConfig"]),
    }
}

/// Adds the gate to the list's items.
pub(crate) fn transform(
    list: &Object,
    settings: &Settings,
    host: Profile,
) -> Result<Output, FormError> {
    let source = list.document.source;
    let mut objects = Manifest::load([source], Reading::Objects, None)?.into_objects();
    renames::follow(&mut objects)?;
    let manifest = &Manifest::new(objects, settings.targets.namespace.as_deref());
    let content = names::digest(&list.value["items"].to_string());
    let planner = Planner::new(manifest, settings, host, content);
    let plan = planner.plan(&detect(manifest, settings)?)?;
    let text = edited(
        source,
        &[(list, Change::Append(path!["items"], gate_objects(&plan)))],
    )?;
    Ok(Output {
        text,
        notes: plan.notes,
    })
}
