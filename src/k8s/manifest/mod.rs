//! The Kubernetes objects in a stream, behind lenient views: a chart's mistakes are not ours to
//! refuse.

mod dial;
mod edit;
mod hook;
mod needs;
mod read;
mod service;

use std::collections::HashMap;

use serde_json::Value;

pub(crate) use crate::contract::marks::GATE_LABEL;
use crate::syntax::json;
pub(crate) use crate::syntax::json::{Labels, View};
pub(crate) use dial::{Address, Dial};
pub(crate) use dial::{DIALS, address_in, entries};
pub(crate) use edit::refuse_sealed;
pub(crate) use edit::{Change, edited};
pub(crate) use hook::HOOKS;
pub(crate) use hook::{ARGO_HOOK, ARGO_WAVE, POST_EVENTS};
pub(crate) use needs::{Needs, Reading};
pub(crate) use read::parse_document;
pub(crate) use read::{Budget, has_annotation, holds_no_object};
pub(crate) use service::{ServicePort, WorkloadIndex};

use crate::syntax::stream::{Document, InputError, Source};
use crate::syntax::yaml::{self, Step};

pub(crate) const DEFINITION: &str = "CustomResourceDefinition";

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
        self.value["apiVersion"]
            .text()
            .split_once('/')
            .map_or("", |(group, _)| group)
    }

    pub(crate) fn version(&self) -> &str {
        self.value["apiVersion"]
            .text()
            .rsplit('/')
            .next()
            .unwrap_or_default()
    }

    pub(crate) fn is(&self, group: &str, kind: &str) -> bool {
        self.kind() == kind && self.group() == group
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
            entries.values_mut().for_each(|data| {
                *data = String::from_utf8_lossy(&json::decode_base64(data)).into_owned()
            });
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

    pub(crate) fn containers(&self) -> impl Iterator<Item = &Value> {
        let spec = self.pod().map_or(&Value::Null, |pod| &pod["spec"]);
        spec["containers"]
            .items()
            .iter()
            .chain(spec["initContainers"].items())
    }

    /// The line in the source of the value at `path`, or of the nearest one above it.
    pub(crate) fn line(&self, path: &[Step]) -> usize {
        self.document.first_line + self.line_in_document(path) - 1
    }

    pub(crate) fn error(&self, path: &[Step], cause: impl std::fmt::Display) -> InputError {
        self.document
            .error(self.line_in_document(path), format!("{self}: {cause}"))
    }

    fn line_in_document(&self, path: &[Step]) -> usize {
        let body = self.document.body();
        let is_content =
            |line: &str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
        match [&self.path, path].concat() {
            // The start of a document is worth finding without a second parse of it.
            whole if whole.is_empty() => 1 + body.lines().position(is_content).unwrap_or(0),
            whole => yaml::line_of(body, &whole),
        }
    }
}

impl std::fmt::Display for Object<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.kind(), self.name())
    }
}

#[derive(Debug)]
pub(crate) struct Manifest<'a> {
    objects: Vec<Object<'a>>,
    by_name: HashMap<String, Vec<usize>>,
    /// The places of the objects that are no gate's, and the same by kind.
    own: Vec<usize>,
    by_kind: HashMap<String, Vec<usize>>,
    /// The release's namespace, where it is known. Helm puts objects without one there.
    pub namespace: Option<String>,
}

impl<'a> Manifest<'a> {
    pub(crate) fn new(objects: Vec<Object<'a>>, namespace: Option<&str>) -> Self {
        let mut by_name: HashMap<String, Vec<usize>> = HashMap::new();
        let (mut own, mut by_kind) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for (index, object) in objects.iter().enumerate() {
            by_name.entry(object.to_string()).or_default().push(index);
            if object.gate().is_none() {
                own.push(index);
                by_kind
                    .entry(object.kind().to_owned())
                    .or_default()
                    .push(index);
            }
        }
        Self {
            objects,
            by_name,
            own,
            by_kind,
            namespace: namespace.map(str::to_owned),
        }
    }

    /// Objects that were never text, such as live ones. `source` is empty, and gives messages a name.
    pub(crate) fn of_values(values: Vec<Value>, source: &'a Source) -> Self {
        let document = source.documents().remove(0);
        Self::new(
            values
                .into_iter()
                .map(|value| Object {
                    value,
                    document: document.clone(),
                    path: Vec::new(),
                })
                .collect(),
            None,
        )
    }

    pub(crate) fn into_objects(self) -> Vec<Object<'a>> {
        self.objects
    }

    /// Returns every object, including a gate from an earlier pass.
    pub(crate) fn all(&self) -> &[Object<'a>] {
        &self.objects
    }

    /// The release's own objects, without any gate's.
    pub(crate) fn objects(&self) -> impl Iterator<Item = &Object<'a>> {
        self.own.iter().map(|&index| &self.objects[index])
    }

    pub(crate) fn of_kind(&self, group: &str, kind: &str) -> impl Iterator<Item = &Object<'a>> {
        let indexes = self.by_kind.get(kind).into_iter().flatten();
        indexes
            .map(|&index| &self.objects[index])
            .filter(move |object| object.group() == group)
    }

    /// Every object with this kind and name, in any namespace.
    pub(crate) fn named(&self, group: &str, kind: &str, name: &str) -> Vec<&Object<'a>> {
        let indexes = self
            .by_name
            .get(&format!("{kind}/{name}"))
            .into_iter()
            .flatten();
        indexes
            .map(|&index| &self.objects[index])
            .filter(|object| object.group() == group)
            .collect()
    }

    /// The object that is, or may turn out to be, in `namespace`. Of two, the last is applied last.
    pub(crate) fn find(
        &self,
        group: &str,
        kind: &str,
        namespace: &str,
        name: &str,
    ) -> Option<&Object<'a>> {
        let candidates = self.named(group, kind, name).into_iter();
        candidates
            .filter(|object| self.may_be_in(object, namespace))
            .max_by_key(|object| object.namespace().is_some())
    }

    pub(crate) fn namespace_of<'s>(&'s self, object: &'s Object) -> Option<&'s str> {
        object.namespace().or(self.namespace.as_deref())
    }

    pub(crate) fn may_be_in(&self, object: &Object, namespace: &str) -> bool {
        self.namespace_of(object).is_none_or(|own| own == namespace)
    }
}
