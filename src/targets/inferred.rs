//! Finds the webhooks that an operator registers at run time, which no configuration in the stream shows.
//!
//! The evidence is the operator's RBAC rights and the ports of its Services, never which product it is.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::candidate::{Candidate, Indexed};
use super::ports::{Port, ports};
use super::rights::Rights;
use super::{Origin, SKIP_ANNOTATION};
use crate::contract::spec::WorkloadKind;
use crate::k8s::manifest::{Address, Manifest, Object, View, WorkloadIndex};
use crate::settings::{KnownConfiguration, TargetSettings};

/// A workload that may serve a webhook, and is not gated.
#[derive(Clone, Debug)]
pub(crate) struct Doubt {
    pub workload: String,
    /// The value of `--service` that would gate it. There is none where the operator may make its own Service.
    pub service: Option<String>,
    pub evidence: String,
    /// The Service's name, where only its unknown namespace keeps it from being a target.
    pub homeless: Option<String>,
}

/// A Service in front of a workload.
#[derive(Clone, Copy)]
struct Front<'m> {
    service: &'m Object<'m>,
    /// Whether the selector matches the pods as they are rendered. If not, only a port's name ties the two.
    is_selected: bool,
}

/// Adds the sure targets to `candidates`, and returns what is left in doubt.
pub(super) fn add<'m>(
    candidates: &mut IndexMap<Address, Candidate<'m>>,
    Indexed {
        manifest,
        index,
        bindings,
    }: &Indexed<'m>,
    settings: &TargetSettings,
    release_namespace: Option<&str>,
    hooks_are_hidden: bool,
) -> Vec<Doubt> {
    let service_at = |address: &Address| {
        manifest
            .find("", "Service", &address.namespace, &address.service)
            .map(std::ptr::from_ref)
    };
    let dialled: HashSet<_> = candidates
        .iter()
        .filter(|(_, candidate)| candidate.origin == Origin::Declared)
        .filter_map(|(address, _)| service_at(address))
        .collect();
    let gated: HashSet<_> = candidates.keys().filter_map(service_at).collect();
    let is_dialled = |front: &Front<'m>| dialled.contains(&std::ptr::from_ref(front.service));
    let is_gated = |service: &Object<'m>| gated.contains(&std::ptr::from_ref(service));

    let mut doubts = Vec::new();
    for (workload, fronts) in services_by_workload(manifest, index, release_namespace) {
        if workload.is_scaled_to_zero() || fronts.iter().any(is_dialled) {
            continue;
        }

        let rights = bindings.of(workload, workload.namespace().or(release_namespace));
        let ports: Vec<_> = fronts
            .iter()
            .flat_map(|front| ports(front.service, workload, front.is_selected))
            .collect();
        // Once one of the workload's ports is known to be its webhook, the others raise no doubt.
        let is_settled = ports.iter().any(|port| port.is_sure(&rights))
            || fronts.iter().any(|front| is_gated(front.service));
        let mut may_make_own_service = rights.creates && !is_settled;

        for port in &ports {
            let service = port.service;
            let namespace = service.namespace().or(release_namespace);
            let is_sure = port.is_sure(&rights);
            // A configuration that Helm creates as a hook needs no right of the workload's.
            let may_have_hook = hooks_are_hidden && !is_settled && port.is_worded && port.is_tls;
            let is_target = (is_sure || may_have_hook) && !settings.no_infer;

            if is_target && let Some(namespace) = namespace {
                let address = Address {
                    namespace: namespace.to_owned(),
                    service: service.name().to_owned(),
                    port: port.number,
                };
                candidates
                    .entry(address)
                    .or_insert_with(|| candidate(port, workload, &fronts, &rights));
                continue;
            }

            let is_likely = !is_settled && port.is_tls && (rights.creates || port.is_worded);
            if is_gated(service) || !(is_sure || is_likely) {
                continue;
            }

            may_make_own_service = false;
            if !is_declined(service, namespace, settings) {
                let namespace = namespace.unwrap_or("NAMESPACE");
                doubts.push(Doubt {
                    workload: workload.to_string(),
                    service: Some(format!("{namespace}/{}:{}", service.name(), port.number)),
                    evidence: port.evidence(workload, &rights),
                    homeless: (is_sure && !settings.no_infer).then(|| service.name().to_owned()),
                });
            }
        }

        if may_make_own_service {
            let evidence = format!(
                "{workload} may create webhook configurations, and may make its own Service"
            );
            doubts.push(Doubt {
                workload: workload.to_string(),
                service: None,
                evidence,
                homeless: None,
            });
        }
    }
    doubts
}

/// The inferred target for one port of `workload`.
fn candidate<'m>(
    port: &Port<'m>,
    workload: &'m Object<'m>,
    fronts: &[Front<'m>],
    rights: &Rights,
) -> Candidate<'m> {
    let is_selected = fronts
        .iter()
        .any(|front| std::ptr::eq(front.service, port.service) && front.is_selected);
    let named = rights.named.iter().map(|&(kind, name)| KnownConfiguration {
        kind,
        name: name.to_owned(),
    });

    Candidate {
        origin: Origin::Inferred(port.evidence(workload, rights)),
        workload_labels: (!is_selected).then(|| workload.pod_labels()),
        known_configurations: named.collect(),
        ..Default::default()
    }
}

/// Whether an option or an annotation says to skip `service`. An unknown namespace matches any.
fn is_declined(service: &Object, namespace: Option<&str>, settings: &TargetSettings) -> bool {
    let is_skipped = settings.skip.iter().any(|skip| {
        let namespaces = skip.namespace.as_deref().zip(namespace);
        skip.name == service.name() && namespaces.is_none_or(|(skipped, own)| skipped == own)
    });
    is_skipped || service.value["metadata"]["annotations"][SKIP_ANNOTATION].is_true()
}

/// Each workload, with the Services in front of it.
fn services_by_workload<'m>(
    manifest: &'m Manifest<'m>,
    index: &WorkloadIndex<'m>,
    release_namespace: Option<&str>,
) -> Vec<(&'m Object<'m>, Vec<Front<'m>>)> {
    let mut all: IndexMap<_, _> = manifest
        .objects()
        .filter(|object| {
            object.group() == "apps" && WorkloadKind::from_kind(object.kind()).is_some()
        })
        .filter(|workload| !workload.is_any_hook())
        .map(|workload| (std::ptr::from_ref(workload), (workload, Vec::new())))
        .collect();

    // Some operators label their pods only at run time, so their Service selects nothing in the stream.
    // Such a Service belongs to the workload that has its target port's name, if only one has it.
    let mut by_port_name: HashMap<_, Vec<&Object>> = HashMap::new();
    for (workload, _) in all.values() {
        let namespace = workload.namespace().or(release_namespace);
        for port in workload
            .containers()
            .flat_map(|container| container["ports"].items())
        {
            let key = (namespace, port["name"].text());
            by_port_name.entry(key).or_default().push(workload);
        }
    }

    for service in manifest.of_kind("", "Service") {
        if !service.is_installed() {
            continue;
        }

        let mut attach = |workload: &Object<'m>, is_selected| {
            if let Some((_, fronts)) = all.get_mut(&std::ptr::from_ref(workload)) {
                fronts.push(Front {
                    service,
                    is_selected,
                });
            }
        };
        let namespace = service.namespace().or(release_namespace);
        let selected = index.matching(
            &service.spec()["selector"].labels(),
            namespace.unwrap_or_default(),
        );
        for &workload in &selected {
            attach(workload, true);
        }

        if selected.is_empty() {
            let sole_owner = service
                .ports()
                .filter_map(|port| by_port_name.get(&(namespace, port.target_name()?)))
                .find(|owners| owners.len() == 1);
            if let Some(owners) = sole_owner {
                attach(owners[0], false);
            }
        }
    }
    all.into_values().collect()
}
