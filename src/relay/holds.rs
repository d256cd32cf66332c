//! Which of Helm's writes must wait, and for which webhooks. It never holds a write for what Helm applies later.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use super::route::Route;
use crate::cluster::discover::Found;
use crate::contract::spec::{Arrival, ConfigurationKind};
use crate::k8s::admission::{self, Match, Request, Resource};
use crate::k8s::manifest::{Dial, Labels, Manifest, Object, View};
use crate::settings::ProbeSettings;
use crate::targets::{CaSource, Detection, Target, probe_target};

/// The entries by which `target` judges or converts objects, each in the form of a webhook's.
///
/// One whose caBundle has no writer in sight is left out, since a hook may write it only after everything else.
pub(super) fn guards(target: &Target, manifest: &Manifest) -> Vec<Value> {
    let rule = |groups: Value, versions: Value, resource: &str| {
        let rule = json!({"operations": ["*"], "apiGroups": groups, "apiVersions": versions, "resources": [resource]});
        json!({"matchPolicy": "Exact", "rules": [rule]})
    };
    if target.dials.is_empty() {
        // What is registered at run time shows no rules. It most likely guards the kinds that its own chart defines.
        let chart = target
            .service
            .and_then(|it| it.document.template()?.split("/templates/").next())
            .unwrap_or_default();
        let own = manifest.objects().filter(|it| {
            it.document
                .template()
                .is_none_or(|file| file.starts_with(chart))
        });
        let groups: BTreeSet<_> = own.filter_map(|it| Some(it.defined_kind()?.0)).collect();
        return vec![rule(json!(groups), json!(["*"]), "*")];
    }
    let usable = target
        .dials
        .iter()
        .filter(|(_, source)| !matches!(source, CaSource::Hook | CaSource::Unknown));
    let entry = |dial: &Dial| match dial.kind {
        ConfigurationKind::APIService => None,
        ConfigurationKind::CustomResourceDefinition => {
            let converted = dial.entry["versions"]
                .items()
                .iter()
                .filter(|it| !it["storage"].is_true())
                .map(|it| it["name"].clone());
            Some(rule(
                json!([dial.entry["group"]]),
                converted.collect(),
                dial.entry["names"]["plural"].text(),
            ))
        }
        _ => {
            let mut entry = dial.entry.clone();
            entry["clientConfig"].take();
            Some(entry)
        }
    };
    usable.filter_map(|(dial, _)| entry(dial)).collect()
}

/// The Secrets that the target's pods cannot start without, and that are no object of the release.
pub(super) fn missing_secrets<'m>(target: &Target<'m>, manifest: &Manifest) -> Vec<&'m str> {
    let required = target
        .workloads
        .iter()
        .flat_map(|workload| workload.required_secrets());
    required
        .filter(|name| {
            manifest
                .find("", "Secret", &target.address.namespace, name)
                .is_none()
        })
        .collect()
}

/// Whether a custom resource, such as a Certificate, names one of `secrets`, and so may be what makes it.
pub(super) fn feeds(object: &Object, secrets: &[&str]) -> bool {
    let mut words = object
        .document
        .body()
        .split(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c));
    !secrets.is_empty() && !object.is_built_in() && words.any(|word| secrets.contains(&word))
}

/// When Helm writes an object: its pre hooks first, then the manifest in order, then its post hooks.
fn turn(place: usize, object: &Object) -> usize {
    match object.hook() {
        None => place + 1,
        Some(hook) if hook.events.iter().any(|event| event.starts_with("pre-")) => 0,
        Some(_) => usize::MAX,
    }
}

struct Known {
    kind: String,
    namespace: Option<String>,
    labels: Labels,
    turn: usize,
    /// The targets whose Service, workload or configuration this is.
    part_of: Vec<usize>,
}

pub(super) struct Holds {
    pub found: Found,
    /// Each target's guards, and the turn after which it can come to work.
    guards: Vec<(Vec<Value>, usize)>,
    /// The release's objects, by group and name.
    objects: HashMap<(String, String), Vec<Known>>,
    namespaces: HashMap<String, Labels>,
}

impl Holds {
    pub(super) fn new(manifest: &Manifest, detection: &Detection, probe: &ProbeSettings) -> Self {
        let turns: HashMap<_, _> = manifest
            .objects()
            .enumerate()
            .map(|(place, it)| (std::ptr::from_ref(it), turn(place, it)))
            .collect();
        let mut part_of: HashMap<_, Vec<usize>> = HashMap::new();
        let mut all_guards = Vec::new();
        for (index, target) in detection.targets.iter().enumerate() {
            let secrets = missing_secrets(target, manifest);
            let feeders = manifest.objects().filter(|it| feeds(it, &secrets));
            let own = target
                .service
                .iter()
                .chain(&target.workloads)
                .copied()
                .chain(target.dials.iter().map(|it| it.0.object));
            let parts: Vec<_> = own.chain(feeders).map(std::ptr::from_ref).collect();
            parts
                .iter()
                .for_each(|&part| part_of.entry(part).or_default().push(index));
            all_guards.push((
                guards(target, manifest),
                parts
                    .iter()
                    .filter_map(|it| turns.get(it))
                    .max()
                    .copied()
                    .unwrap_or(0),
            ));
        }
        let mut objects: HashMap<_, Vec<_>> = HashMap::new();
        for object in manifest.objects() {
            objects
                .entry((object.group().to_owned(), object.name().to_owned()))
                .or_default()
                .push(Known {
                    kind: object.kind().to_lowercase(),
                    namespace: manifest.namespace_of(object).map(str::to_owned),
                    labels: object.labels(),
                    turn: turns[&std::ptr::from_ref(object)],
                    part_of: part_of
                        .remove(&std::ptr::from_ref(object))
                        .unwrap_or_default(),
                });
        }
        let namespaces = manifest
            .of_kind("", "Namespace")
            .map(|it| (it.name().to_owned(), it.labels()))
            .collect();
        let targets = detection
            .targets
            .iter()
            .map(|it| probe_target(it, probe, |_, _| Arrival::Certain))
            .collect();
        let inferred = (0..detection.targets.len())
            .filter(|&place| detection.targets[place].is_inferred())
            .collect();
        Self {
            found: Found {
                targets,
                inferred,
                notes: Vec::new(),
            },
            guards: all_guards,
            objects,
            namespaces,
        }
    }

    /// A request shows only the plural, which nearly always starts as the kind does.
    fn object(&self, route: &Route) -> Option<&Known> {
        let namesakes = self
            .objects
            .get(&(route.group.clone(), route.name.clone()))?
            .iter();
        let shared = |it: &Known| {
            it.kind
                .bytes()
                .zip(route.plural.bytes())
                .take_while(|(own, other)| own == other)
                .count()
        };
        namesakes.max_by_key(|it| (shared(it), it.namespace == route.namespace))
    }

    /// The targets that this write may set back.
    pub(super) fn disturbed_by(&self, route: &Route) -> &[usize] {
        self.object(route).map_or(&[], |object| &object.part_of)
    }

    /// The targets that have to work before this write is forwarded.
    pub(super) fn awaited_by(&self, route: &Route) -> Vec<usize> {
        let Some(object) = self.object(route) else {
            return Vec::new();
        };
        let (group, version, plural) = (
            route.group.clone(),
            route.version.clone(),
            route.plural.clone(),
        );
        let request = Request {
            operation: "",
            resource: Resource {
                group,
                version,
                plural,
                namespaced: Some(route.namespace.is_some()),
                versions: None,
            },
            subresource: "",
            namespace: route.namespace.as_deref(),
            namespace_labels: route
                .namespace
                .as_ref()
                .and_then(|it| self.namespaces.get(it))
                .cloned(),
            labels: route.labels.clone().unwrap_or(object.labels.clone()),
        };
        let requests: Vec<_> = route
            .operations
            .iter()
            .map(|&operation| Request {
                operation,
                ..request.clone()
            })
            .collect();
        let intercepts = |entry: &Value| {
            requests
                .iter()
                .any(|request| admission::intercepts(entry, request) != Match::No)
        };
        let ready = self
            .guards
            .iter()
            .enumerate()
            .filter(|(_, (_, complete))| *complete < object.turn);
        ready
            .filter(|(_, (entries, _))| entries.iter().any(intercepts))
            .map(|(target, _)| target)
            .collect()
    }
}

#[cfg(test)]
mod tests;
