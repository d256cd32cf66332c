//! The KRM function: kustomize sends one `ResourceList` and takes one back.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::{HostError, gate_objects, plan};
use crate::contract::names;
use crate::k8s::manifest::{Change, Depth, Manifest, Object, edited, parse_document};
use crate::settings::{Config, Host};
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
    follow_renames(&mut objects)?;
    let manifest = Manifest::new(objects, config.namespace.as_deref());
    let host = if config.host == Host::Auto { Host::Plain } else { config.host };
    let plan = plan(&manifest, config, host, names::digest(&list.value["items"].to_string()))?;
    let text = edited(source, &[(list, Change::Append(path!["items"], gate_objects(&plan, config)))])?;
    Ok((text, plan.notes))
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
    /// All that it has had. To kustomize, none is "default".
    namespaces: BTreeSet<String>,
}
