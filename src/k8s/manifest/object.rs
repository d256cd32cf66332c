//! One object. A field that is absent or has the wrong type reads as empty.

use serde_json::Value;

use super::needs::{DEFINITION, Needs};
use crate::contract::marks::GATE_LABEL;
use crate::syntax::json::{self, Labels, View};
use crate::syntax::stream::{Document, InputError};
use crate::syntax::yaml::{self, Step};

/// The API groups that the apiserver serves without a CRD.
pub(crate) const BUILT_IN_GROUPS: &[&str] = &[
    "",
    "apps",
    "batch",
    "autoscaling",
    "policy",
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];

/// What [`Object::pod`] reads.
pub(crate) const PODS: Needs = Needs {
    kinds: &[
        "Deployment",
        "StatefulSet",
        "DaemonSet",
        "ReplicaSet",
        "ReplicationController",
        "Pod",
        "Job",
        "CronJob",
        "Rollout",
        "DeploymentConfig",
        "CloneSet",
    ],
    ..Needs::NOTHING
};

/// A Kubernetes object, with the place that it was read from.
#[derive(Debug)]
pub(crate) struct Object<'a> {
    pub value: Value,
    pub document: Document<'a>,
    /// The way from the document's root to this object, which is empty outside a `List`.
    pub path: Vec<Step<'static>>,
}

impl Object<'_> {
    pub(crate) fn kind(&self) -> &str {
        self.value["kind"].text()
    }

    pub(crate) fn group(&self) -> &str {
        let api_version = self.value["apiVersion"].text();
        api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub(crate) fn version(&self) -> &str {
        let api_version = self.value["apiVersion"].text();
        api_version.rsplit('/').next().unwrap_or_default()
    }

    pub(crate) fn is(&self, group: &str, kind: &str) -> bool {
        self.kind() == kind && self.group() == group
    }

    pub(crate) fn is_built_in(&self) -> bool {
        BUILT_IN_GROUPS.contains(&self.group())
    }

    /// The group and kind that this object defines, if it is a CRD.
    pub(crate) fn defined_kind(&self) -> Option<(&str, &str)> {
        if !self.is("apiextensions.k8s.io", DEFINITION) {
            return None;
        }

        let spec = self.spec();
        Some((spec["group"].text(), spec["names"]["kind"].text()))
    }

    pub(crate) fn name(&self) -> &str {
        self.value["metadata"]["name"].text()
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.value["metadata"]["namespace"].nonempty()
    }

    pub(crate) fn labels(&self) -> Labels {
        self.value["metadata"]["labels"].labels()
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<String> {
        self.value["metadata"]["annotations"][key].scalar()
    }

    pub(crate) fn spec(&self) -> &Value {
        &self.value["spec"]
    }

    /// The entries of a ConfigMap or a Secret, decoded.
    pub(crate) fn data(&self) -> Labels {
        let mut entries = self.value["data"].labels();
        if self.kind() == "Secret" {
            for data in entries.values_mut() {
                *data = String::from_utf8_lossy(&json::decode_base64(data)).into_owned();
            }
            entries.extend(self.value["stringData"].labels());
        }
        entries
    }

    /// The name of the gate that this object is part of.
    pub(crate) fn gate(&self) -> Option<&str> {
        self.value["metadata"]["labels"][GATE_LABEL].nonempty()
    }

    /// The `metadata` and `spec` of the pods that this object runs.
    pub(crate) fn pod(&self) -> Option<&Value> {
        match (self.group(), self.kind()) {
            ("", "Pod") => Some(&self.value),
            ("batch", "CronJob") => Some(&self.spec()["jobTemplate"]["spec"]["template"]),
            ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
            | ("batch", "Job")
            | ("", "ReplicationController") => Some(&self.spec()["template"]),
            // A Rollout may borrow the template of a Deployment, and then has none.
            ("argoproj.io", "Rollout")
            | ("apps.openshift.io", "DeploymentConfig")
            | ("apps.kruise.io", "CloneSet") => self.spec().get("template"),
            _ => None,
        }
    }

    /// The `spec` of the pods that this object runs, or null.
    pub(crate) fn pod_spec(&self) -> &Value {
        self.pod().map_or(&Value::Null, |pod| &pod["spec"])
    }

    /// The containers of its pods, and then their init containers.
    pub(crate) fn containers(&self) -> impl Iterator<Item = &Value> {
        let spec = self.pod_spec();
        let init_containers = spec["initContainers"].items();
        spec["containers"].items().iter().chain(init_containers)
    }

    /// The line in the source of the value at `path`, or of the nearest one above it.
    pub(crate) fn line(&self, path: &[Step]) -> usize {
        self.document.first_line + self.line_in_document(path) - 1
    }

    /// An error that names this object, and the line of the value at `path`.
    pub(crate) fn error(&self, path: &[Step], cause: impl std::fmt::Display) -> InputError {
        self.document
            .error(self.line_in_document(path), format!("{self}: {cause}"))
    }

    fn line_in_document(&self, path: &[Step]) -> usize {
        let body = self.document.body();
        let whole_path = [&self.path, path].concat();
        if !whole_path.is_empty() {
            return yaml::line_of(body, &whole_path);
        }

        // The start of a document can be found without parsing it a second time.
        let is_content = |line: &str| !line.trim().is_empty() && !line.trim().starts_with('#');
        1 + body.lines().position(is_content).unwrap_or(0)
    }
}

impl std::fmt::Display for Object<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.kind(), self.name())
    }
}
