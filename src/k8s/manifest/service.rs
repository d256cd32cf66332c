//! From a Service to its ports and the workloads behind them.

use std::collections::HashMap;

use serde_json::Value;

use super::index::Manifest;
use super::object::Object;
use crate::syntax::json::{Labels, View, selects};

/// One entry of a Service's `ports`.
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

pub(crate) struct MountedSecret<'m> {
    pub name: &'m str,
    is_optional: bool,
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

    /// The entries of `ports` in all of a workload's containers.
    pub(crate) fn declared_ports(&self) -> impl Iterator<Item = &Value> {
        self.containers()
            .flat_map(|container| container["ports"].items())
    }

    /// The number of a workload's named port.
    pub(crate) fn container_port(&self, name: &str) -> Option<u16> {
        let declared = self.declared_ports().find(|port| port["name"] == name)?;
        declared["containerPort"].port()
    }

    /// The Secrets that a workload's pods mount, as volumes of their own or in projected ones.
    pub(crate) fn mounted_secrets(&self) -> Vec<MountedSecret<'_>> {
        let mut references = Vec::new();
        for volume in self.pod_spec()["volumes"].items() {
            for source in volume["projected"]["sources"].items() {
                references.push((&source["secret"], "name"));
            }
            references.push((&volume["secret"], "secretName"));
        }

        references
            .into_iter()
            .filter_map(|(reference, name_key)| {
                Some(MountedSecret {
                    name: reference[name_key].nonempty()?,
                    is_optional: reference["optional"].is_true(),
                })
            })
            .collect()
    }

    /// The names of the Secrets that a workload's pods mount, and cannot start without.
    pub(crate) fn required_secrets(&self) -> impl Iterator<Item = &str> {
        self.mounted_secrets()
            .into_iter()
            .filter(|secret| !secret.is_optional)
            .map(|secret| secret.name)
    }

    pub(crate) fn pod_labels(&self) -> Labels {
        self.pod()
            .map(|pod| pod["metadata"]["labels"].labels())
            .unwrap_or_default()
    }

    /// Whether it runs pods that are meant to stay, unlike those of a Job or a CronJob.
    pub(crate) fn is_long_running(&self) -> bool {
        self.pod().is_some() && self.group() != "batch"
    }

    pub(crate) fn is_scaled_to_zero(&self) -> bool {
        self.spec()["replicas"].as_f64() == Some(0.0)
    }
}

/// A pod label in a namespace.
#[derive(PartialEq, Eq, Hash)]
struct LabelKey {
    /// This is `None` where the stream does not show the namespace.
    namespace: Option<String>,
    key: String,
    value: String,
}

impl LabelKey {
    fn new(namespace: Option<&str>, key: &str, value: &str) -> Self {
        Self {
            namespace: namespace.map(str::to_owned),
            key: key.to_owned(),
            value: value.to_owned(),
        }
    }
}

/// The long-running workloads by namespace and pod label, so that many Services resolve in linear
/// time.
pub(crate) struct WorkloadIndex<'m> {
    /// Each workload with the labels of its pods.
    workloads: Vec<(&'m Object<'m>, Labels)>,
    /// Positions in `workloads`.
    by_label: HashMap<LabelKey, Vec<usize>>,
}

impl<'m> WorkloadIndex<'m> {
    pub(crate) fn new(manifest: &'m Manifest<'m>) -> Self {
        let mut workloads = Vec::new();
        let mut by_label: HashMap<_, Vec<_>> = HashMap::new();

        for workload in manifest.objects() {
            if !workload.is_long_running() || !workload.is_installed() {
                continue;
            }

            let labels = workload.pod_labels();
            for (key, value) in &labels {
                let label = LabelKey::new(manifest.namespace_of(workload), key, value);
                by_label.entry(label).or_default().push(workloads.len());
            }
            workloads.push((workload, labels));
        }

        Self {
            workloads,
            by_label,
        }
    }

    /// The workloads in `namespace` whose pods have all of `selector`. An empty selector matches none.
    pub(crate) fn matching(&self, selector: &Labels, namespace: &str) -> Vec<&'m Object<'m>> {
        let in_namespace = self.with_rarest_label(selector, Some(namespace));
        let in_unknown_namespace = self.with_rarest_label(selector, None);
        let mut positions = [in_namespace, in_unknown_namespace].concat();
        positions.sort_unstable();

        positions
            .into_iter()
            .map(|position| &self.workloads[position])
            .filter(|(_, labels)| selects(selector, labels))
            .map(|(workload, _)| *workload)
            .collect()
    }

    /// The shortest list of positions that holds every workload which `selector` matches.
    fn with_rarest_label(&self, selector: &Labels, namespace: Option<&str>) -> &[usize] {
        selector
            .iter()
            .map(|(key, value)| self.by_label.get(&LabelKey::new(namespace, key, value)))
            .map(|positions| positions.map(Vec::as_slice).unwrap_or_default())
            .min_by_key(|positions| positions.len())
            .unwrap_or_default()
    }
}
