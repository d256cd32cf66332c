//! Webhooks that an operator registers at run time, told by its rights and its ports, and by no name.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::rights::Rights;
use super::{Candidate, Indexed, Origin, SKIP_ANNOTATION};
use crate::contract::spec::WorkloadKind;
use crate::k8s::manifest::{Address, Manifest, Object, ServicePort, View, WorkloadIndex};
use crate::settings::{KnownConfiguration, TargetSettings};

const WEBHOOK_WORDS: [&str; 2] = ["webhook", "admission"];
const OTHER_WORDS: [&str; 6] = ["metric", "prom", "health", "probe", "profil", "debug"];
const TLS_PORTS: [u16; 3] = [443, 8443, 9443];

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

/// One port of a Service in front of a workload.
struct Port<'m> {
    service: &'m Object<'m>,
    number: u16,
    is_worded: bool,
    is_tls: bool,
    /// The workload's variables or arguments hold the Service's name.
    is_named: bool,
}

impl Port<'_> {
    fn is_sure(&self, rights: &Rights) -> bool {
        let could = rights.could_create || rights.writes_definitions;
        rights.creates && (self.is_worded || self.is_named && self.is_tls)
            || could && self.is_worded && self.is_tls
    }

    fn evidence(&self, workload: &Object, rights: &Rights) -> String {
        let right = match rights {
            Rights { creates: true, .. } => "may create webhook configurations",
            Rights {
                could_create: true, ..
            } => "has a wildcard right to create webhook configurations",
            Rights {
                writes_definitions: true,
                ..
            } => "may write CRDs",
            _ => "shows no right to register a webhook",
        };
        let signs = [
            (self.is_worded, "is named like a webhook's"),
            (self.is_tls, "is a usual one for TLS"),
            (self.is_named, "belongs to a Service that it is told of"),
        ];
        let signs: Vec<_> = signs.into_iter().filter(|it| it.0).map(|it| it.1).collect();
        format!("{workload} {right}, and the port {}", signs.join(" and "))
    }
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
    let service_at = |it: &Address| {
        manifest
            .find("", "Service", &it.namespace, &it.service)
            .map(std::ptr::from_ref)
    };
    let dialled = candidates
        .iter()
        .filter(|(_, it)| it.origin == Origin::Declared);
    let dialled: HashSet<_> = dialled
        .filter_map(|(address, _)| service_at(address))
        .collect();
    let gated: HashSet<_> = candidates.keys().filter_map(service_at).collect();
    let is_gated = |service: &Object<'m>| gated.contains(&std::ptr::from_ref(service));
    let mut doubts = Vec::new();
    for (workload, services) in services_by_workload(manifest, index, release_namespace) {
        if workload.is_scaled_to_zero()
            || services
                .iter()
                .any(|&(service, _)| dialled.contains(&std::ptr::from_ref(service)))
        {
            continue;
        }
        let rights = bindings.of(workload, workload.namespace().or(release_namespace));
        let ports: Vec<_> = services
            .iter()
            .flat_map(|&(service, is_selected)| ports(service, workload, is_selected))
            .collect();
        let is_settled =
            ports.iter().any(|it| it.is_sure(&rights)) || services.iter().any(|it| is_gated(it.0));
        let mut is_open = rights.creates && !is_settled;
        for port in &ports {
            let (service, evidence) = (port.service, port.evidence(workload, &rights));
            let is_sure = port.is_sure(&rights);
            // A configuration that is a hook needs no right of the workload's.
            let may_have_hook = hooks_are_hidden && !is_settled && port.is_worded && port.is_tls;
            match service
                .namespace()
                .or(release_namespace)
                .filter(|_| (is_sure || may_have_hook) && !settings.no_infer)
            {
                Some(namespace) => {
                    let address = Address {
                        namespace: namespace.to_owned(),
                        service: service.name().to_owned(),
                        port: port.number,
                    };
                    let is_selected = services
                        .iter()
                        .any(|(own, is_selected)| std::ptr::eq(*own, service) && *is_selected);
                    let named = rights.named.iter().map(|&(kind, name)| KnownConfiguration {
                        kind,
                        name: name.to_owned(),
                    });
                    candidates.entry(address).or_insert_with(|| Candidate {
                        origin: Origin::Inferred(evidence),
                        workload_labels: (!is_selected).then(|| workload.pod_labels()),
                        known_configurations: named.collect(),
                        ..Default::default()
                    });
                }
                None if is_gated(service) => {}
                None if is_sure
                    || !is_settled && port.is_tls && (rights.creates || port.is_worded) =>
                {
                    is_open = false;
                    let namespace = service.namespace().or(release_namespace);
                    let is_declined =
                        settings.skip.iter().any(|skip| {
                            skip.name == service.name()
                                && skip
                                    .namespace
                                    .as_deref()
                                    .zip(namespace)
                                    .is_none_or(|(a, b)| a == b)
                        }) || service.value["metadata"]["annotations"][SKIP_ANNOTATION].is_true();
                    let name = format!(
                        "{}/{}:{}",
                        namespace.unwrap_or("NAMESPACE"),
                        service.name(),
                        port.number
                    );
                    doubts.extend((!is_declined).then(|| Doubt {
                        workload: workload.to_string(),
                        service: Some(name),
                        evidence,
                        homeless:
                            (is_sure && !settings.no_infer).then(|| service.name().to_owned()),
                    }));
                }
                None => {}
            }
        }
        if is_open {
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

/// Each workload with its Services, and whether each selects it as it is rendered.
fn services_by_workload<'m>(
    manifest: &'m Manifest<'m>,
    index: &WorkloadIndex<'m>,
    release_namespace: Option<&str>,
) -> Vec<(&'m Object<'m>, Vec<(&'m Object<'m>, bool)>)> {
    let workloads = manifest
        .objects()
        .filter(|it| it.group() == "apps" && WorkloadKind::from_kind(it.kind()).is_some());
    let mut all: IndexMap<_, _> = workloads
        .filter(|it| !it.is_any_hook())
        .map(|it| (std::ptr::from_ref(it), (it, Vec::new())))
        .collect();
    // Some operators label their pods only later. The name of a port then shows whose Service it is, if one alone has it.
    let mut by_port_name: HashMap<_, Vec<&Object>> = HashMap::new();
    for (workload, _) in all.values() {
        for port in workload
            .containers()
            .flat_map(|container| container["ports"].items())
        {
            by_port_name
                .entry((
                    workload.namespace().or(release_namespace),
                    port["name"].text(),
                ))
                .or_default()
                .push(workload);
        }
    }
    for service in manifest
        .of_kind("", "Service")
        .filter(|it| it.is_installed())
    {
        let namespace = service.namespace().or(release_namespace);
        let selected = index.matching(
            &service.spec()["selector"].labels(),
            namespace.unwrap_or_default(),
        );
        let owners = service
            .ports()
            .filter_map(|port| by_port_name.get(&(namespace, port.target_name()?)));
        let owner = owners
            .filter(|it| it.len() == 1 && selected.is_empty())
            .map(|it| it[0])
            .next();
        for (workload, is_selected) in selected
            .iter()
            .map(|it| (*it, true))
            .chain(owner.map(|it| (it, false)))
        {
            all.entry(std::ptr::from_ref(workload))
                .and_modify(|(_, services)| services.push((service, is_selected)));
        }
    }
    all.into_values().collect()
}

/// The ports of `service` that are named like a webhook's, or lead to the one that controller-runtime serves on.
pub(super) fn webhook_ports(service: &Object, workload: &Object) -> Vec<u16> {
    let leads_to_usual =
        |number| service.port(number).and_then(|it| it.target_in(workload)) == Some(9443);
    let fitting = ports(service, workload, true)
        .into_iter()
        .filter(|it| it.is_worded || leads_to_usual(it.number));
    fitting.map(|it| it.number).collect()
}

/// Whether `service` has a port that is not plainly for another use, such as metrics.
pub(super) fn may_serve(service: &Object, workload: &Object) -> bool {
    !ports(service, workload, true).is_empty()
}

fn ports<'m>(service: &'m Object<'m>, workload: &Object, is_selected: bool) -> Vec<Port<'m>> {
    let has =
        |words: &[&str], text: &str| words.iter().any(|word| text.to_lowercase().contains(word));
    let names = |port: ServicePort| {
        let mut own = workload
            .containers()
            .flat_map(|container| container["ports"].items());
        let own = own.find(|it| it["containerPort"].port() == port.target_in(workload));
        format!(
            "{} {}",
            port.name().unwrap_or_default(),
            own.map_or("", |it| it["name"].text())
        )
    };
    let is_for_other_use = has(
        &OTHER_WORDS,
        service.name().rsplit('-').next().unwrap_or_default(),
    );
    let leads_here = |port: &ServicePort| {
        port.target_in(workload).is_some() && (is_selected || port.target_name().is_some())
    };
    let left = service
        .ports()
        .filter(|port| leads_here(port) && !has(&OTHER_WORDS, &names(*port)));
    let left: Vec<_> = left
        .filter(|_| service.spec()["clusterIP"] != "None" && !is_for_other_use)
        .collect();
    let is_told = |container: &serde_json::Value| {
        let values = container["env"]
            .items()
            .iter()
            .map(|variable| &variable["value"]);
        let texts = values
            .chain(container["args"].items())
            .chain(container["command"].items())
            .map(View::text);
        texts
            .flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-'))
            .any(|word| word == service.name())
    };
    let port = |&port: &ServicePort| {
        let number = port.number()?;
        let is_worded_by_service =
            has(&WEBHOOK_WORDS, service.name()) && (number == 443 || left.len() == 1);
        Some(Port {
            service,
            number,
            is_worded: is_worded_by_service || has(&WEBHOOK_WORDS, &names(port)),
            is_tls: TLS_PORTS
                .iter()
                .any(|&usual| number == usual || port.target_in(workload) == Some(usual)),
            is_named: workload.containers().any(is_told),
        })
    };
    left.iter().filter_map(port).collect()
}
