//! From a Service to its ports and the workloads behind them.

use std::collections::HashMap;

use serde_json::Value;

use super::{Labels, Manifest, Object, View};

#[derive(Clone, Copy, Debug)]
pub struct ServicePort<'m>(&'m Value);

impl<'m> ServicePort<'m> {
    pub fn number(self) -> Option<u16> {
        self.0["port"].port()
    }

    pub fn name(self) -> Option<&'m str> {
        self.0["name"].nonempty()
    }

    /// The `targetPort`, where it is a name.
    pub fn target_name(self) -> Option<&'m str> {
        self.0["targetPort"].nonempty()
    }

    /// The pod port that it leads to. `None` if no container has its named `targetPort`.
    pub fn target_in(self, workload: &Object) -> Option<u16> {
        match self.target_name() {
            Some(name) => workload.container_port(name),
            None => self.0["targetPort"].port().or(self.number()),
        }
    }
}

impl Object<'_> {
    /// A Service's TCP ports.
    pub fn ports(&self) -> impl Iterator<Item = ServicePort<'_>> {
        let ports = self.spec()["ports"].items().iter();
        ports.filter(|port| matches!(port["protocol"].text(), "" | "TCP")).map(ServicePort)
    }

    pub fn port(&self, number: u16) -> Option<ServicePort<'_>> {
        self.ports().find(|port| port.number() == Some(number))
    }

    /// The number of a workload's named port.
    pub fn container_port(&self, name: &str) -> Option<u16> {
        let mut ports = self.containers().flat_map(|container| container["ports"].items());
        ports.find(|port| port["name"] == name)?["containerPort"].port()
    }

    pub fn pod_labels(&self) -> Labels {
        self.pod().map(|pod| pod["metadata"]["labels"].labels()).unwrap_or_default()
    }

    pub fn is_scaled_to_zero(&self) -> bool {
        self.spec()["replicas"].as_f64() == Some(0.0)
    }
}

/// The long-running workloads by pod label, so that many Services resolve in linear time.
pub struct Backends<'m> {
    manifest: &'m Manifest<'m>,
    by_label: HashMap<(String, String), Vec<&'m Object<'m>>>,
}

impl<'m> Backends<'m> {
    pub fn new(manifest: &'m Manifest<'m>) -> Self {
        let mut by_label: HashMap<_, Vec<_>> = HashMap::new();
        for workload in manifest.objects().filter(|object| object.group() != "batch" && object.is_installed()) {
            for label in workload.pod_labels() {
                by_label.entry(label).or_default().push(workload);
            }
        }
        Self { manifest, by_label }
    }

    /// The workloads in `namespace` whose pods have all of `selector`. An empty one selects none.
    pub fn matching(&self, selector: &Labels, namespace: &str) -> Vec<&'m Object<'m>> {
        let with_label = |label| self.by_label.get(&label).map_or(&[][..], Vec::as_slice);
        let fewest = selector.clone().into_iter().map(with_label).min_by_key(|list| list.len());
        let selected = fewest.unwrap_or_default().iter().copied().filter(|workload| {
            self.manifest.may_be_in(workload, namespace)
                && crate::syntax::json::selects(selector, &workload.pod_labels())
        });
        selected.collect()
    }
}
