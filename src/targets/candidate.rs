//! What the three ways of finding a target share: `declared`, `undeclared` and `inferred`.

use indexmap::IndexMap;

use super::Origin;
use super::rights::Bindings;
use crate::k8s::manifest::{Address, Dial, Labels, Manifest, Object, View, WorkloadIndex};
use crate::settings::KnownConfiguration;

/// A stream, with its lookups.
pub(super) struct Indexed<'m> {
    pub manifest: &'m Manifest<'m>,
    pub index: WorkloadIndex<'m>,
    pub bindings: Bindings<'m>,
}

impl<'m> Indexed<'m> {
    pub(super) fn new(manifest: &'m Manifest<'m>) -> Self {
        Self {
            manifest,
            index: WorkloadIndex::new(manifest),
            bindings: Bindings::new(manifest),
        }
    }

    pub(super) fn installed_service(&self, address: &Address) -> Option<&'m Object<'m>> {
        let service = self
            .manifest
            .find("", "Service", &address.namespace, &address.service);
        service.filter(|service| service.is_installed())
    }

    pub(super) fn workloads_behind(
        &self,
        service: &Object,
        address: &Address,
        candidate: &Candidate,
    ) -> Vec<&'m Object<'m>> {
        let selector = match &candidate.workload_labels {
            Some(labels) => labels.clone(),
            None => service.spec()["selector"].labels(),
        };
        let mut workloads = self.index.matching(&selector, &address.namespace);

        // A pod without the named target port is selected, but is no endpoint of this port.
        let serves = |workload: &&Object| {
            let port = service.port(address.port);
            port.is_some_and(|port| port.target_in(workload).is_some())
        };
        if workloads.iter().any(serves) {
            workloads.retain(serves);
        }
        workloads
    }

    /// Whether `workload` has a right with which it could register a webhook.
    pub(super) fn may_register(&self, workload: &'m Object<'m>, namespace: &str) -> bool {
        let rights = self.bindings.of(workload, Some(namespace));
        rights.creates || rights.could_create || !rights.named.is_empty()
    }
}

pub(super) type Candidates<'m> = IndexMap<Address, Candidate<'m>>;

/// A Service port that something asks to gate.
#[derive(Default)]
pub(super) struct Candidate<'m> {
    pub origin: Origin,
    /// The user named it, so it is gated even from outside the stream.
    pub is_demanded: bool,
    pub dials: Vec<Dial<'m>>,
    /// These select its workloads, in place of the Service's selector.
    pub workload_labels: Option<Labels>,
    pub known_configurations: Vec<KnownConfiguration>,
}
