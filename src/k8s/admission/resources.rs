//! What the apiserver would know about an object: its resource, its scope and its namespace.

use std::collections::HashMap;

use serde_json::Value;

use super::request::{NAMESPACE_NAME, Request, Resource};
use crate::k8s::manifest::{BUILT_IN_GROUPS, Labels, Needs, Object, View};

/// What a [`Catalog`] reads in order to judge the creation of hooks and of built-in kinds.
pub(crate) const CATALOG: Needs = Needs {
    kinds: &["Namespace"],
    definitions_of_hooks: true,
    ..Needs::NOTHING
};

const BUILT_IN_CLUSTER_KINDS: &[&str] = &[
    "Namespace",
    "Node",
    "PersistentVolume",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "APIService",
    "ValidatingWebhookConfiguration",
    "MutatingWebhookConfiguration",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "MutatingAdmissionPolicy",
    "MutatingAdmissionPolicyBinding",
    "CertificateSigningRequest",
    "ClusterTrustBundle",
    "FlowSchema",
    "PriorityLevelConfiguration",
    "IngressClass",
    "IPAddress",
    "ServiceCIDR",
    "RuntimeClass",
    "DeviceClass",
    "ResourceSlice",
    "PriorityClass",
    "StorageClass",
    "CSIDriver",
    "CSINode",
    "VolumeAttachment",
    "VolumeAttributesClass",
];

/// The CRDs and Namespaces at hand, from which the request for an object is worked out.
#[derive(Default)]
pub(crate) struct Catalog<'m> {
    /// The `spec` of each CRD, by its group and kind.
    definitions: HashMap<(&'m str, &'m str), &'m Value>,
    namespaces: HashMap<&'m str, Labels>,
}

impl<'m> Catalog<'m> {
    pub(crate) fn new(objects: impl IntoIterator<Item = &'m Object<'m>>) -> Self {
        let mut catalog = Self::default();
        for object in objects {
            if let Some(key) = object.defined_kind() {
                catalog.definitions.insert(key, object.spec());
            } else if object.is("", "Namespace") {
                catalog.namespaces.insert(object.name(), object.labels());
            }
        }
        catalog
    }

    /// The request that creates `object`. Without a namespace of its own it goes to `namespace`.
    pub(crate) fn creation<'a>(
        &self,
        object: &'a Value,
        namespace: Option<&'a str>,
    ) -> Request<'a> {
        let metadata = &object["metadata"];
        let namespace = metadata["namespace"].nonempty().or(namespace);
        let namespace_labels = namespace.and_then(|name| self.namespaces.get(name));

        let mut labels = metadata["labels"].labels();
        if object["kind"] == "Namespace" {
            let name = metadata["name"].text();
            labels.insert(NAMESPACE_NAME.to_owned(), name.to_owned());
        }

        Request {
            operation: "CREATE",
            resource: self.resource(object["apiVersion"].text(), object["kind"].text()),
            subresource: "",
            namespace,
            namespace_labels: namespace_labels.cloned(),
            labels,
        }
    }

    /// The request by which a controller creates one of `workload`'s pods, if it runs any.
    pub(crate) fn pod_creation<'a>(
        &self,
        workload: &'a Object,
        namespace: Option<&'a str>,
    ) -> Option<Request<'a>> {
        workload.pod()?;

        Some(Request {
            resource: self.resource("v1", "Pod"),
            labels: workload.pod_labels(),
            ..self.creation(&workload.value, namespace)
        })
    }

    fn resource(&self, api_version: &str, kind: &str) -> Resource {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let mut resource = Resource {
            group: group.to_owned(),
            version: version.to_owned(),
            plural: guess_plural(kind),
            namespaced: None,
            versions: None,
        };

        if let Some(spec) = self.definitions.get(&(group, kind)) {
            let versions = spec["versions"].items().iter();
            let names = versions.map(|version| version["name"].text().to_owned());

            resource.plural = spec["names"]["plural"].text().to_owned();
            resource.namespaced = Some(spec["scope"] != "Cluster");
            resource.versions = Some(names.collect());
        } else if BUILT_IN_GROUPS.contains(&group) {
            resource.namespaced = Some(!BUILT_IN_CLUSTER_KINDS.contains(&kind));
            resource.versions = Some(match group {
                // No other built-in group serves one kind in two stable versions.
                "autoscaling" => vec!["v1".to_owned(), "v2".to_owned()],
                _ => vec![version.to_owned()],
            });
        }

        resource
    }
}

fn guess_plural(kind: &str) -> String {
    let kind = kube_core::GroupVersionKind::gvk("", "", kind);
    kube_core::ApiResource::from_gvk(&kind).plural
}
