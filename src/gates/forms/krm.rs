//! The KRM function: kustomize sends one `ResourceList` and takes one back.

use std::collections::{BTreeSet, HashMap};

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
pub fn resource_list(source: &Source) -> Result<Option<Object<'_>>, InputError> {
    // A release's third separator comes early, which spares it a search of all its bytes.
    let occurrences = |needle| memchr::memmem::find_iter(source.text.as_bytes(), needle);
    if occurrences("\n---").nth(2).is_some() || occurrences("ResourceList").next().is_none() {
        return Ok(None);
    }
    let mut documents = source.documents().into_iter().filter(|document| !document.is_empty());
    let (Some(document), None) = (documents.next(), documents.next()) else { return Ok(None) };
    let list = Object { value: parse_document(&document)?, document, path: Vec::new() };
    Ok(list.is("config.kubernetes.io", "ResourceList").then_some(list))
}

/// Reads the options in `functionConfig`.
pub(crate) fn function_settings(list: &Object) -> Result<Settings, InputError> {
    match &list.value["functionConfig"] {
        Value::Null => Ok(Settings::default()),
        value => Settings::from_value(value, &list.document, &path!["functionConfig"]),
    }
}

/// Adds the gate to the list's items.
pub(crate) fn transform(list: &Object, settings: &Settings, host: Profile) -> Result<Output, FormError> {
    let source = list.document.source;
    let mut objects = Manifest::load([source], Reading::Objects, None)?.into_objects();
    follow_renames(&mut objects)?;
    let manifest = &Manifest::new(objects, settings.targets.namespace.as_deref());
    let content = names::digest(&list.value["items"].to_string());
    let planner = Planner { manifest, settings, host, content, job_lifetime_seconds: None };
    let plan = planner.plan(&detect(manifest, settings)?)?;
    let text = edited(source, &[(list, Change::Append(path!["items"], gate_objects(&plan)))])?;
    Ok(Output { text, notes: plan.notes })
}

/// `namePrefix:` and `namespace:` have moved the Services already, but kustomize mends the
/// references to them only after we have run. This mends our own view of them.
fn follow_renames(objects: &mut [Object]) -> Result<(), InputError> {
    let mut by_any_name: HashMap<String, Vec<Renamed>> = HashMap::new();
    for service in objects.iter().filter(|object| object.is("", "Service")) {
        let history = |what, current: &str| -> BTreeSet<String> {
            let previous =
                service.annotation(&format!("internal.config.kubernetes.io/previous{what}")).unwrap_or_default();
            previous.split(',').chain([current]).map(str::to_owned).collect()
        };
        let renamed = Renamed {
            name: service.name().to_owned(),
            namespace: service.namespace().map(str::to_owned),
            namespaces: history("Namespaces", service.namespace().unwrap_or("default")),
        };
        for name in history("Names", service.name()) {
            by_any_name.entry(name).or_default().push(renamed.clone());
        }
    }
    for object in objects {
        let mut mends = Vec::new();
        for dial in object.dials() {
            let Some(address) = dial.address() else { continue };
            let namesakes = || by_any_name.get(&address.service).into_iter().flatten();
            let followed = namesakes().find(|service| service.namespaces.contains(&address.namespace));
            let homeless = namesakes().find(|service| service.namespace.is_none() && service.name != address.service);
            if let (None, Some(service), true) = (followed, homeless, dial.kind.is_admission()) {
                let cause = format!(
                    "it dials {}, which kustomize has renamed to {}, but will not follow here, because that Service has no \
                     namespace. Set the Service's namespace to {}",
                    address.service, service.name, address.namespace
                );
                return Err(object.error(&dial.path_to(&["service"]), cause));
            }
            mends.extend(followed.or(homeless).map(|service| (dial.path_to(&["service"]), service)));
        }
        for (path, service) in mends {
            let Ok(reference) = crate::syntax::yaml::edit::slot(&mut object.value, &path) else { continue };
            reference["name"] = service.name.clone().into();
            if let Some(namespace) = &service.namespace {
                reference["namespace"] = namespace.clone().into();
            }
        }
    }
    Ok(())
}

#[derive(Clone)]
struct Renamed {
    name: String,
    namespace: Option<String>,
    /// Every namespace that the Service has had. kustomize writes "default" where it had none.
    namespaces: BTreeSet<String>,
}
