//! What has been read from a cluster.

use std::collections::HashSet;

use super::kubectl::Kubectl;
use crate::k8s::manifest::Manifest;

pub(crate) struct Cluster<'a, 'm> {
    /// The configurations, what stands behind them, and the objects that are Terminating.
    pub manifest: &'m Manifest<'m>,
    /// Each kind and namespace that could be listed. Elsewhere, an absence shows nothing.
    pub seen: &'a HashSet<(&'static str, String)>,
    /// Every workload, role and binding, unless some of them could not be listed.
    pub operators: Option<&'a Manifest<'a>>,
    pub kubectl: &'a Kubectl,
    /// The time of the check, as Unix time.
    pub now: i64,
}

impl Cluster<'_, '_> {
    pub(super) fn has_seen(&self, kind: &'static str, namespace: &str) -> bool {
        self.seen.contains(&(kind, namespace.to_owned()))
    }
}
