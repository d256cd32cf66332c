//! The KRM function: kustomize sends one `ResourceList` and takes one back.

use std::collections::HashMap;

use serde_json::Value;

use super::{HostError, gate_objects, plan};
use crate::config::{Config, Host};
use crate::manifest::{Change, Depth, Manifest, Object, View, edited, parse_document};
use crate::path;
use crate::plan::names;
use crate::stream::{InputError, Source};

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

/// The options in `functionConfig`.
pub fn function_config(list: &Object) -> Result<Config, InputError> {
    match &list.value["functionConfig"] {
        Value::Null => Ok(Config::default()),
        value => Config::from_value(value, &list.document, &path!["functionConfig"]),
    }
}

/// The list with the gate among its items, and notes.
pub fn transform(list: &Object, config: &Config) -> Result<(String, Vec<String>), HostError> {
    let source = list.document.source;
    let mut objects = Manifest::read([source], Depth::Objects, None)?.into_objects();
    follow_renames(&mut objects);
    let manifest = Manifest::new(objects, config.namespace.as_deref());
    let host = if config.host == Host::Auto { Host::Plain } else { config.host };
    let plan = plan(&manifest, config, host, names::digest(&list.value["items"].to_string()))?;
    let text = edited(source, &[(list, Change::Append(path!["items"], gate_objects(&plan, config)))])?;
    Ok((text, plan.notes))
}

/// `namePrefix:` and `namespace:` have moved the Services already, but kustomize mends the
/// references to them only after we have run. This mends our own view of them.
fn follow_renames(objects: &mut [Object]) {
    let services = objects.iter().filter(|object| object.is("", "Service"));
    let mut by_old_name: HashMap<String, Vec<Renamed>> = HashMap::new();
    for service in services {
        let history =
            |what| service.annotation(&format!("internal.config.kubernetes.io/previous{what}")).unwrap_or_default();
        let (names, namespaces) = (history("Names"), history("Namespaces"));
        let renamed = Renamed {
            name: service.name().to_owned(),
            namespace: service.namespace().map(str::to_owned),
            old_namespaces: namespaces.split(',').map(str::to_owned).collect(),
        };
        for name in names.split(',').chain([service.name()]).collect::<std::collections::BTreeSet<_>>() {
            by_old_name.entry(name.to_owned()).or_default().push(renamed.clone());
        }
    }
    for object in objects {
        let paths: Vec<_> = object.dials().iter().map(|dial| dial.path_to(&["service"])).collect();
        for path in paths {
            let Ok(reference) = crate::yaml::edit::slot(&mut object.value, &path) else { continue };
            let candidates = by_old_name.get(reference["name"].text()).map_or(&[][..], Vec::as_slice);
            if let Some(service) = candidates.iter().find(|service| service.has_been_in(reference["namespace"].text()))
            {
                reference["name"] = service.name.clone().into();
                if let Some(namespace) = &service.namespace {
                    reference["namespace"] = namespace.clone().into();
                }
            }
        }
    }
}

#[derive(Clone)]
struct Renamed {
    name: String,
    namespace: Option<String>,
    old_namespaces: Vec<String>,
}

impl Renamed {
    fn has_been_in(&self, namespace: &str) -> bool {
        self.namespace.as_deref().is_none_or(|own| own == namespace)
            || self.old_namespaces.iter().any(|old| old == namespace)
    }
}
