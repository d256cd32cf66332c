//! Targets that no configuration in the stream dials: from options, annotations and known operators.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::candidate::{Candidate, Candidates, Indexed};
use super::limits::SharedWorkloads;
use super::{DetectError, Origin, PORTS_ANNOTATION};
use crate::k8s::manifest::{Address, Manifest, Needs, Object, View};
use crate::settings::{KnownOperator, ServiceRef, TargetSettings};
use crate::syntax::yaml::{self, path};

/// The subjects of a binding can show the release's namespace.
pub(super) const NEEDS: Needs = Needs {
    kinds: &["ClusterRoleBinding"],
    ..Needs::NOTHING
};

static BUILT_IN: LazyLock<Vec<KnownOperator>> =
    LazyLock::new(|| yaml::embedded(include_str!("../../templates/known-operators.yaml")));

/// Adds to `candidates`. One that is there already keeps its origin.
pub(super) fn add<'m>(
    candidates: &mut Candidates<'m>,
    stream: &Indexed<'m>,
    settings: &TargetSettings,
    release_namespace: Option<&str>,
) -> Result<(), DetectError> {
    let mut shared = SharedWorkloads::default();
    for service in stream.manifest.of_kind("", "Service") {
        let namespace = service.namespace().or(release_namespace);
        add_annotated(candidates, service, namespace)?;

        let selector = service.spec()["selector"].labels();
        let workloads = stream
            .index
            .matching(&selector, namespace.unwrap_or_default());
        shared.count(service, &workloads)?;
        add_known(candidates, service, &workloads, namespace, settings)?;
    }

    for wanted in &settings.services {
        add_named(candidates, wanted, stream.manifest, release_namespace)?;
    }
    Ok(())
}

/// Adds the ports that the Service's annotation lists.
fn add_annotated(
    candidates: &mut Candidates,
    service: &Object,
    namespace: Option<&str>,
) -> Result<(), DetectError> {
    for port in annotated_ports(service)? {
        let address = address(namespace, service.name(), port)?;
        candidates.entry(address).or_insert(Candidate {
            origin: Origin::Annotation,
            is_demanded: true,
            ..Default::default()
        });
    }
    Ok(())
}

/// Adds the Service if it is that of a known operator. The user's list comes before the built-in one.
fn add_known(
    candidates: &mut Candidates,
    service: &Object,
    workloads: &[&Object],
    namespace: Option<&str>,
    settings: &TargetSettings,
) -> Result<(), DetectError> {
    // The user need not give a namespace for a Service that is to be skipped.
    let is_skipped = settings.skip.iter().any(|skip| skip.name == service.name());
    if is_skipped && namespace.is_none() {
        return Ok(());
    }

    for operator in settings.known_operators.iter().chain(BUILT_IN.iter()) {
        if fits(operator, service, workloads)
            && let Some(port) = webhook_port(operator, service)
        {
            let address = address(namespace, service.name(), port)?;
            candidates.entry(address).or_insert_with(|| Candidate {
                origin: Origin::KnownOperator(operator.name.clone()),
                workload_labels: operator.workload_labels.clone(),
                known_configurations: operator.configurations.clone(),
                ..Default::default()
            });
            break;
        }
    }
    Ok(())
}

/// Adds a Service that `--service` names.
fn add_named(
    candidates: &mut Candidates,
    wanted: &ServiceRef,
    manifest: &Manifest,
    release_namespace: Option<&str>,
) -> Result<(), DetectError> {
    let name = &wanted.service.name;
    let given = wanted.service.namespace.as_deref();
    let in_stream = || manifest.named("", "Service", name).first()?.namespace();
    let namespace = given.or_else(in_stream).or(release_namespace);

    let address = address(namespace, name, wanted.port)?;
    let candidate = candidates.entry(address).or_insert_with(|| Candidate {
        origin: Origin::Option,
        ..Default::default()
    });
    candidate.is_demanded = true;
    Ok(())
}

fn address(namespace: Option<&str>, service: &str, port: u16) -> Result<Address, DetectError> {
    let Some(namespace) = namespace else {
        return Err(DetectError::UnknownNamespace(service.to_owned()));
    };

    Ok(Address {
        namespace: namespace.to_owned(),
        service: service.to_owned(),
        port,
    })
}

/// Helm does not tell a post-renderer where it installs. But an object without a namespace goes there,
/// so a reference to such an object names the release's namespace.
pub(super) fn release_namespace(candidates: &Candidates, stream: &Indexed) -> Option<String> {
    let manifest = stream.manifest;
    if manifest.namespace.is_some() {
        return manifest.namespace.clone();
    }

    let mut namespaces = namespaces_of_bound_accounts(manifest);
    for address in candidates.keys() {
        let service = manifest.find("", "Service", &address.namespace, &address.service);
        if service.is_some_and(|service| service.namespace().is_none()) {
            namespaces.insert(&address.namespace);
        }
    }

    let only = match namespaces.len() {
        0 => namespace_of_selected(stream),
        1 => namespaces.first().copied(),
        _ => None,
    };
    only.map(str::to_owned)
}

/// Where ClusterRoleBindings place the accounts of those workloads that name no namespace.
fn namespaces_of_bound_accounts<'m>(manifest: &'m Manifest) -> BTreeSet<&'m str> {
    let accounts: BTreeSet<_> = manifest
        .objects()
        .filter(|object| object.namespace().is_none())
        .filter_map(|object| object.pod()?["spec"]["serviceAccountName"].nonempty())
        .collect();

    manifest
        .of_kind("rbac.authorization.k8s.io", "ClusterRoleBinding")
        .flat_map(|binding| binding.value["subjects"].items())
        .filter(|subject| accounts.contains(subject["name"].text()))
        .filter_map(|subject| subject["namespace"].nonempty())
        .collect()
}

/// A Service selects only pods of its own namespace. So where a Service names no namespace and its
/// workload does, the release must be installed in the workload's.
fn namespace_of_selected<'m>(stream: &Indexed<'m>) -> Option<&'m str> {
    let workloads = stream
        .manifest
        .objects()
        .filter(|object| object.pod().is_some());
    let namespaces: BTreeSet<_> = workloads.filter_map(Object::namespace).collect();
    if namespaces.len() != 1 {
        return None;
    }
    let namespace = *namespaces.first()?;

    let services = stream.manifest.of_kind("", "Service");
    for service in services.filter(|service| service.namespace().is_none()) {
        let selector = service.spec()["selector"].labels();
        let selected = stream.index.matching(&selector, namespace);
        if selected
            .first()
            .is_some_and(|workload| workload.namespace().is_some())
        {
            return Some(namespace);
        }
    }
    None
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

    let mut ports = Vec::new();
    for wanted in list.split(',').map(str::trim) {
        let Some(port) = port_by_name_or_number(service, wanted) else {
            let place = path!["metadata", "annotations", PORTS_ANNOTATION];
            let cause =
                format!("{PORTS_ANNOTATION} names {wanted:?}, which is not a port of this Service");
            return Err(service.error(&place, cause).into());
        };
        ports.push(port);
    }
    Ok(ports)
}

/// Whether the Service and its workloads show every sign that the entry for `operator` asks for.
fn fits(operator: &KnownOperator, service: &Object, workloads: &[&Object]) -> bool {
    let labels = &service.value["metadata"]["labels"];
    let has_label = |(key, value): (&String, &String)| labels[key] == *value;

    let containers = || workloads.iter().flat_map(|workload| workload.containers());
    let names_service = |variable: &String| {
        let mut env = containers().flat_map(|container| container["env"].items());
        env.any(|item| item["name"] == *variable && item["value"] == service.name())
    };
    let is_run = |image: &String| {
        containers().any(|container| image_name(container["image"].text()) == image)
    };

    operator.service_labels.iter().all(has_label)
        && operator.service_env.as_ref().is_none_or(names_service)
        && operator.image.as_ref().is_none_or(is_run)
}

/// The port that the entry for `operator` names, or else the Service's first.
fn webhook_port(operator: &KnownOperator, service: &Object) -> Option<u16> {
    match operator.port.as_ref().and_then(View::scalar) {
        Some(wanted) => port_by_name_or_number(service, &wanted),
        None => service.ports().next()?.number(),
    }
}

/// An image's name without its registry, path, tag and digest.
pub(crate) fn image_name(reference: &str) -> &str {
    let last_segment = reference.rsplit('/').next().unwrap_or_default();
    last_segment.split([':', '@']).next().unwrap_or_default()
}
