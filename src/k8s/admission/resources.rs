//! What the apiserver would know about an object: its resource, its scope and its namespace.

use std::collections::HashMap;

use serde_json::Value;

use super::{NAMESPACE_NAME, Request};
use crate::k8s::manifest::{Labels, Needs, Object, View};

/// What a [`Catalog`] reads in order to judge the creation of hooks and of built-in kinds.
pub(crate) const CATALOG: Needs = Needs {
    kinds: &["Namespace"],
    definitions_of_hooks: true,
    ..Needs::NOTHING
};

#[derive(Clone, Debug)]
pub(crate) struct Resource {
    pub group: String,
    pub version: String,
    pub plural: String,
    /// This is `None` for a custom resource whose CRD is not at hand.
    pub namespaced: Option<bool>,
    /// The versions that `matchPolicy: Equivalent` treats as one, if they are known.
    pub versions: Option<Vec<String>>,
}

const BUILT_IN_GROUPS: &str = "apps batch autoscaling policy admissionregistration.k8s.io apiextensions.k8s.io \
    apiregistration.k8s.io certificates.k8s.io coordination.k8s.io discovery.k8s.io flowcontrol.apiserver.k8s.io \
    networking.k8s.io node.k8s.io rbac.authorization.k8s.io resource.k8s.io scheduling.k8s.io storage.k8s.io";

const BUILT_IN_CLUSTER_KINDS: &str = "Namespace Node PersistentVolume ClusterRole ClusterRoleBinding \
    CustomResourceDefinition APIService ValidatingWebhookConfiguration MutatingWebhookConfiguration \
    ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding MutatingAdmissionPolicy MutatingAdmissionPolicyBinding \
    CertificateSigningRequest ClusterTrustBundle FlowSchema PriorityLevelConfiguration IngressClass IPAddress \
    ServiceCIDR RuntimeClass DeviceClass ResourceSlice PriorityClass StorageClass CSIDriver CSINode \
    VolumeAttachment VolumeAttributesClass";

/// The CRDs and Namespaces at hand.
#[derive(Default)]
pub(crate) struct Catalog<'m> {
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
        let mut labels = metadata["labels"].labels();
        if object["kind"] == "Namespace" {
            labels.insert(
                NAMESPACE_NAME.to_owned(),
                metadata["name"].text().to_owned(),
            );
        }
        Request {
            operation: "CREATE",
            resource: self.resource(object["apiVersion"].text(), object["kind"].text()),
            subresource: "",
            namespace,
            namespace_labels: namespace
                .and_then(|name| self.namespaces.get(name))
                .cloned(),
            labels,
        }
    }

    /// The request by which a controller creates one of `workload`'s pods.
    pub(crate) fn pod_creation<'a>(
        &self,
        workload: &'a Object,
        namespace: Option<&'a str>,
    ) -> Option<Request<'a>> {
        workload.pod()?;
        let resource = self.resource("v1", "Pod");
        Some(Request {
            resource,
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
            resource.plural = spec["names"]["plural"].text().to_owned();
            resource.namespaced = Some(spec["scope"] != "Cluster");
            resource.versions = Some(
                spec["versions"]
                    .items()
                    .iter()
                    .map(|item| item["name"].text().to_owned())
                    .collect(),
            );
        } else if is_built_in(group) {
            resource.namespaced =
                Some(!BUILT_IN_CLUSTER_KINDS.split(' ').any(|known| known == kind));
            let versions = if group == "autoscaling" {
                vec!["v1", "v2"]
            } else {
                vec![version]
            };
            resource.versions = Some(versions.into_iter().map(str::to_owned).collect());
        }
        resource
    }
}

fn is_built_in(group: &str) -> bool {
    group.is_empty() || BUILT_IN_GROUPS.split(' ').any(|known| known == group)
}

fn guess_plural(kind: &str) -> String {
    kube_core::ApiResource::from_gvk(&kube_core::GroupVersionKind::gvk("", "", kind)).plural
}

impl Object<'_> {
    pub(crate) fn is_built_in(&self) -> bool {
        is_built_in(self.group())
    }

    /// The group and kind that this object defines, if it is a CRD.
    pub(crate) fn defined_kind(&self) -> Option<(&str, &str)> {
        let spec = self.spec();
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
            .then(|| (spec["group"].text(), spec["names"]["kind"].text()))
    }
}
