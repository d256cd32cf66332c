//! From a Service to its ports and the workloads behind them.

use std::collections::HashMap;

use serde_json::Value;

use super::{Labels, Manifest, Object, View};
use crate::syntax::json::selects;

#[derive(Clone, Copy, Debug)]
pub(crate) struct ServicePort<'m>(&'m Value);

impl<'m> ServicePort<'m> {
    pub(crate) fn number(self) -> Option<u16> {
        self.0["port"].port()
    }

    pub(crate) fn name(self) -> Option<&'m str> {
        self.0["name"].nonempty()
    }

    /// The `targetPort`, where it is a name.
    pub(crate) fn target_name(self) -> Option<&'m str> {
        self.0["targetPort"].nonempty()
    }

    /// The pod port that it leads to. `None` if no container has its named `targetPort`.
    pub(crate) fn target_in(self, workload: &Object) -> Option<u16> {
        match self.target_name() {
            Some(name) => workload.container_port(name),
            None => self.0["targetPort"].port().or(self.number()),
        }
    }
}

impl Object<'_> {
    /// A Service's TCP ports.
    pub(crate) fn ports(&self) -> impl Iterator<Item = ServicePort<'_>> {
        let ports = self.spec()["ports"].items().iter();
        ports
            .filter(|port| matches!(port["protocol"].text(), "" | "TCP"))
            .map(ServicePort)
    }

    pub(crate) fn port(&self, number: u16) -> Option<ServicePort<'_>> {
        self.ports().find(|port| port.number() == Some(number))
    }

    /// The number of a workload's named port.
    pub(crate) fn container_port(&self, name: &str) -> Option<u16> {
        let mut ports = self
            .containers()
            .flat_map(|container| container["ports"].items());
        ports.find(|port| port["name"] == name)?["containerPort"].port()
    }

    /// The Secrets that a workload's pods mount, and cannot start without.
    pub(crate) fn required_secrets(&self) -> impl Iterator<Item = &str> {
        let references = self
            .pod()
            .into_iter()
            .flat_map(|pod| pod["spec"]["volumes"].items())
            .flat_map(|volume| {
                let projected = volume["projected"]["sources"]
                    .items()
                    .iter()
                    .map(|source| (&source["secret"], "name"));
                projected.chain([(&volume["secret"], "secretName")])
            });
        references
            .filter(|(it, _)| !it["optional"].is_true())
            .filter_map(|(it, key)| it[key].nonempty())
    }

    pub(crate) fn pod_labels(&self) -> Labels {
        self.pod()
            .map(|pod| pod["metadata"]["labels"].labels())
            .unwrap_or_default()
    }

    pub(crate) fn is_scaled_to_zero(&self) -> bool {
        self.spec()["replicas"].as_f64() == Some(0.0)
    }
}

/// A namespace, where the stream shows it, and a label's key and value.
type LabelIn = (Option<String>, (String, String));

/// The long-running workloads by namespace and pod label, so that many Services resolve in linear time.
pub(crate) struct WorkloadIndex<'m> {
    workloads: Vec<(&'m Object<'m>, Labels)>,
    /// The values are places in `workloads`.
    by_label: HashMap<LabelIn, Vec<usize>>,
}

impl<'m> WorkloadIndex<'m> {
    pub(crate) fn new(manifest: &'m Manifest<'m>) -> Self {
        let mut index = Self {
            workloads: Vec::new(),
            by_label: HashMap::new(),
        };
        for workload in manifest
            .objects()
            .filter(|it| it.pod().is_some() && it.group() != "batch" && it.is_installed())
        {
            let (namespace, labels) = (
                manifest.namespace_of(workload).map(str::to_owned),
                workload.pod_labels(),
            );
            for label in labels.clone() {
                index
                    .by_label
                    .entry((namespace.clone(), label))
                    .or_default()
                    .push(index.workloads.len());
            }
            index.workloads.push((workload, labels));
        }
        index
    }

    /// The workloads in `namespace` whose pods have all of `selector`. An empty selector matches none.
    pub(crate) fn matching(&self, selector: &Labels, namespace: &str) -> Vec<&'m Object<'m>> {
        let with_rarest_label = |namespace: Option<String>| {
            let with_label = |label| {
                self.by_label
                    .get(&(namespace.clone(), label))
                    .map_or(&[][..], Vec::as_slice)
            };
            selector
                .clone()
                .into_iter()
                .map(with_label)
                .min_by_key(|list| list.len())
                .unwrap_or_default()
        };
        let mut places = [Some(namespace.to_owned()), None]
            .map(with_rarest_label)
            .concat();
        places.sort_unstable();
        let candidates = places.into_iter().map(|place| &self.workloads[place]);
        candidates
            .filter(|(_, labels)| selects(selector, labels))
            .map(|(workload, _)| *workload)
            .collect()
    }
}
