//! Targets that no configuration in the stream dials: from options, annotations and known operators.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use indexmap::IndexMap;

use super::{Candidate, DetectError, Origin, PORTS_ANNOTATION, count_pairs};
use crate::k8s::manifest::{Address, Manifest, Needs, Object, View, WorkloadIndex};
use crate::settings::{KnownOperator, TargetSettings};
use crate::syntax::yaml::{self, path};

/// The subjects of a binding can show the release's namespace.
pub(super) const NEEDS: Needs = Needs {
    kinds: &["ClusterRoleBinding"],
    ..Needs::NOTHING
};

static BUILT_IN: LazyLock<Vec<KnownOperator>> =
    LazyLock::new(|| yaml::embedded(include_str!("../../templates/known-operators.yaml")));

pub(super) fn add<'m>(
    candidates: &mut IndexMap<Address, Candidate<'m>>,
    manifest: &'m Manifest<'m>,
    index: &WorkloadIndex<'m>,
    settings: &TargetSettings,
    release_namespace: Option<&str>,
) -> Result<(), DetectError> {
    let address =
        |namespace: Option<&str>, service: &str, port| match namespace.or(release_namespace) {
            Some(namespace) => Ok(Address {
                namespace: namespace.to_owned(),
                service: service.to_owned(),
                port,
            }),
            None => Err(DetectError::UnknownNamespace(service.to_owned())),
        };
    let mut pairs = 0;
    for service in manifest.of_kind("", "Service") {
        for port in annotated_ports(service)? {
            let candidate = Candidate {
                origin: Origin::Annotation,
                is_demanded: true,
                ..Default::default()
            };
            candidates
                .entry(address(service.namespace(), service.name(), port)?)
                .or_insert(candidate);
        }
        let is_skipped = settings.skip.iter().any(|skip| skip.name == service.name());
        let namespace = service.namespace().or(release_namespace);
        let behind = index.matching(
            &service.spec()["selector"].labels(),
            namespace.unwrap_or_default(),
        );
        count_pairs(&mut pairs, service, &behind)?;
        let mut operators = settings.known_operators.iter().chain(BUILT_IN.iter());
        if let Some((operator, port)) = operators
            .find_map(|operator| Some((operator, webhook_port(operator, service, &behind)?)))
            && !(is_skipped && namespace.is_none())
        {
            candidates
                .entry(address(namespace, service.name(), port)?)
                .or_insert_with(|| Candidate {
                    origin: Origin::KnownOperator(operator.name.clone()),
                    workload_labels: operator.workload_labels.clone(),
                    known_configurations: operator.configurations.clone(),
                    ..Default::default()
                });
        }
    }
    for wanted in &settings.services {
        let name = &wanted.service.name;
        let in_stream = || manifest.named("", "Service", name).first()?.namespace();
        let address = address(
            wanted.service.namespace.as_deref().or_else(in_stream),
            name,
            wanted.port,
        )?;
        candidates
            .entry(address)
            .or_insert_with(|| Candidate {
                origin: Origin::Option,
                ..Default::default()
            })
            .is_demanded = true;
    }
    Ok(())
}

/// Helm does not say where it installs. A reference to an object that has no namespace does.
pub(super) fn release_namespace(
    candidates: &IndexMap<Address, Candidate>,
    manifest: &Manifest,
    index: &WorkloadIndex,
) -> Option<String> {
    if manifest.namespace.is_some() {
        return manifest.namespace.clone();
    }
    let dialled = candidates.keys().filter(|address| {
        let service = manifest.find("", "Service", &address.namespace, &address.service);
        service.is_some_and(|service| service.namespace().is_none())
    });
    let pods = manifest
        .objects()
        .filter(|object| object.namespace().is_none())
        .filter_map(Object::pod);
    let accounts: BTreeSet<_> = pods
        .filter_map(|pod| pod["spec"]["serviceAccountName"].nonempty())
        .collect();
    let bindings = manifest.of_kind("rbac.authorization.k8s.io", "ClusterRoleBinding");
    let bound = bindings
        .flat_map(|binding| binding.value["subjects"].items())
        .filter(|subject| accounts.contains(subject["name"].text()));
    let mut namespaces: BTreeSet<_> = dialled.map(|address| address.namespace.as_str()).collect();
    namespaces.extend(bound.filter_map(|subject| subject["namespace"].nonempty()));

    let only = match namespaces.len() {
        0 => namespace_of_selected(manifest, index),
        1 => namespaces.first().copied(),
        _ => None,
    };
    only.map(str::to_owned)
}

/// A Service selects only pods of its own namespace. So where a Service names no namespace and its
/// workload does, the release must be installed in the workload's.
fn namespace_of_selected<'m>(manifest: &'m Manifest, index: &WorkloadIndex) -> Option<&'m str> {
    let of_workloads: BTreeSet<_> = manifest
        .objects()
        .filter(|object| object.pod().is_some())
        .filter_map(Object::namespace)
        .collect();
    if of_workloads.len() != 1 {
        return None;
    }
    let namespace = *of_workloads.first()?;

    let homeless = manifest
        .of_kind("", "Service")
        .filter(|service| service.namespace().is_none());
    let mut firsts = homeless.filter_map(|service| {
        let selector = service.spec()["selector"].labels();
        index.matching(&selector, namespace).first().copied()
    });
    firsts
        .any(|workload| workload.namespace().is_some())
        .then_some(namespace)
}

fn port_by_name_or_number(service: &Object, wanted: &str) -> Option<u16> {
    service
        .ports()
        .find(|port| port.name() == Some(wanted) || port.number() == wanted.parse().ok())?
        .number()
}

fn annotated_ports(service: &Object) -> Result<Vec<u16>, DetectError> {
    let Some(list) = service.annotation(PORTS_ANNOTATION) else {
        return Ok(Vec::new());
    };
    let ports = list.split(',').map(str::trim).map(|wanted| {
        port_by_name_or_number(service, wanted).ok_or_else(|| {
            let cause =
                format!("{PORTS_ANNOTATION} names {wanted:?}, which is not a port of this Service");
            service
                .error(&path!["metadata", "annotations", PORTS_ANNOTATION], cause)
                .into()
        })
    });
    ports.collect()
}

fn webhook_port(operator: &KnownOperator, service: &Object, behind: &[&Object]) -> Option<u16> {
    let labels = &service.value["metadata"]["labels"];
    let containers = || behind.iter().flat_map(|workload| workload.containers());
    let names_service = |variable: &String| {
        let mut env = containers().flat_map(|container| container["env"].items());
        env.any(|item| item["name"] == *variable && item["value"] == service.name())
    };
    let runs = |wanted: &String| {
        containers().any(|container| image_name(container["image"].text()) == wanted)
    };
    let matches = operator
        .service_labels
        .iter()
        .all(|(key, value)| labels[key] == *value)
        && operator.service_env.as_ref().is_none_or(names_service)
        && operator.image.as_ref().is_none_or(runs);
    match operator.port.as_ref().and_then(View::scalar) {
        _ if !matches => None,
        Some(wanted) => port_by_name_or_number(service, &wanted),
        None => service.ports().next()?.number(),
    }
}

pub(crate) fn image_name(reference: &str) -> &str {
    let last_segment = reference.rsplit('/').next().unwrap_or_default();
    last_segment.split([':', '@']).next().unwrap_or_default()
}
