//! A configuration that dials one name, where the release serves its webhook under another.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::inferred::webhook_ports;
use super::{Candidate, Evidence};
use crate::contract::spec::ConfigurationKind;
use crate::k8s::manifest::{Address, Dial, Manifest, Object, View, WorkloadIndex};
use crate::settings::TargetSettings;

#[derive(Clone, Debug)]
pub(crate) struct Misnamed<'m> {
    pub address: Address,
    pub dial: Dial<'m>,
    /// The Service that stands in front of the webhook's workload.
    pub service: &'m Object<'m>,
}

impl std::fmt::Display for Misnamed<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { address: Address { namespace, service, .. }, dial, service: actual } = self;
        write!(
            f,
            "{} dials the Service {namespace}/{service}, which is not in the stream, while the webhook runs behind \
             {actual}, which nothing dials. An open connection may hide that until the next restart",
            dial.object
        )
    }
}

pub(super) fn find<'m>(
    candidates: &IndexMap<Address, Candidate<'m>>,
    manifest: &'m Manifest<'m>,
    index: &WorkloadIndex<'m>,
    (settings, evidence): (&TargetSettings, &Evidence),
    release_namespace: Option<&str>,
) -> Vec<Misnamed<'m>> {
    let is_absent = |it: &Address| manifest.find("", "Service", &it.namespace, &it.service).is_none();
    // An operator that may write CRDs points their conversion at itself.
    let is_final =
        |dial: &&Dial| dial.kind != ConfigurationKind::CustomResourceDefinition || !evidence.may_update(dial.kind);
    let lost = candidates.iter().filter(|(address, it)| {
        !it.is_demanded && is_absent(address) && !settings.skip.iter().any(|skip| skip.covers(address))
    });
    let lost: Vec<_> = lost.filter_map(|(address, it)| Some((address, it.dials.iter().find(is_final)?))).collect();
    let dialled: HashSet<_> =
        candidates.iter().filter(|(_, it)| !it.dials.is_empty()).map(|(it, _)| &it.service).collect();
    let mut idle = HashMap::new();
    let services = manifest.of_kind("", "Service").filter(|_| !lost.is_empty());
    for service in services.filter(|it| it.is_installed() && !dialled.contains(&it.name().to_owned())) {
        let namespace = service.namespace().or(release_namespace);
        let behind = index.matching(&service.spec()["selector"].labels(), namespace.unwrap_or_default());
        for port in behind.first().into_iter().flat_map(|workload| webhook_ports(service, workload)) {
            idle.entry((namespace, port)).or_insert(service);
        }
    }
    // A Service that names no namespace goes where Helm installs, which is most likely the one that is dialled.
    let beside = |it: &Address| idle.get(&(Some(&*it.namespace), it.port)).or(idle.get(&(None, it.port))).copied();
    let misnamed = |(address, dial): (&Address, &Dial<'m>)| {
        Some(Misnamed { service: beside(address)?, address: address.clone(), dial: dial.clone() })
    };
    lost.into_iter().filter_map(misnamed).collect()
}
