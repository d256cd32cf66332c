//! A write, as the apiserver describes it when it chooses the webhooks to call.

use crate::k8s::manifest::Labels;

/// The apiserver gives every namespace this label, with the namespace's name as its value.
pub(crate) const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

#[derive(Clone, Debug)]
pub(crate) struct Request<'a> {
    pub operation: &'a str,
    pub resource: Resource,
    pub subresource: &'a str,
    /// This is `None` where the release's namespace is not known.
    pub namespace: Option<&'a str>,
    /// This is `None` where the Namespace is not in the stream.
    pub namespace_labels: Option<Labels>,
    pub labels: Labels,
}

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

/// Splits a rule's `pods/exec` into resource and subresource. The second is empty if there is none.
pub(crate) fn split_resource(pattern: &str) -> (&str, &str) {
    pattern.split_once('/').unwrap_or((pattern, ""))
}
