//! What the gate's pod takes from the webhook's own workload. A cluster that admits and schedules
//! that workload then does the same for the gate.

use std::collections::HashSet;

use serde_json::Value;

use crate::k8s::manifest::{Labels, Manifest, Needs, Object, View};

/// The selectors of these kinds, and of the workloads, decide which labels the gate may copy.
pub(super) const NEEDS: Needs = Needs {
    kinds: &["PodDisruptionBudget", "PodMonitor"],
    ..Needs::NOTHING
};

/// By custom these say which program a pod runs, and people select by them outside any chart.
const IDENTITY_LABELS: [&str; 14] = [
    "app",
    "app.kubernetes.io/component",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/name",
    "app.kubernetes.io/part-of",
    "app.kubernetes.io/version",
    "chart",
    "component",
    "control-plane",
    "helm.sh/chart",
    "k8s-app",
    "name",
    "release",
    "version",
];

/// These name the tool that owns an object, and that tool sets them itself.
const OWNER_LABELS: [&str; 2] = ["app.kubernetes.io/managed-by", "heritage"];

/// What the gate has in place of a value by which something selects the workload.
const OWN_VALUE: &str = "webhook-gate";

/// The label keys that any selector in the stream reads.
#[derive(Default)]
pub(super) struct Selectors<'m> {
    by_value: HashSet<&'m str>,
    /// An expression may select by the key alone, so no value is safe.
    by_expression: HashSet<&'m str>,
}

impl<'m> Selectors<'m> {
    pub(super) fn new(manifest: &'m Manifest<'m>) -> Self {
        let mut selectors = Self::default();
        for object in manifest.objects() {
            let spec = object.spec();
            if object.is("", "Service") {
                selectors.by_value.extend(keys(&spec["selector"]));
            }
            selectors.add(&spec["selector"]);
            selectors.add(&spec["podSelector"]);
            for webhook in object.value["webhooks"].items() {
                selectors.add(&webhook["objectSelector"]);
            }
        }
        selectors
    }

    fn add(&mut self, selector: &'m Value) {
        self.by_value.extend(keys(&selector["matchLabels"]));
        let expressions = selector["matchExpressions"].items().iter();
        self.by_expression
            .extend(expressions.map(|expression| expression["key"].text()));
    }

    /// The labels of `workload` and its pods, changed so that nothing takes the gate for one of those pods.
    pub(super) fn harmless_labels(&self, workload: &Object) -> Labels {
        let mut harmless = Labels::new();
        for (key, value) in workload.labels().into_iter().chain(workload.pod_labels()) {
            let name = key.as_str();
            if OWNER_LABELS.contains(&name) || self.by_expression.contains(name) {
                continue;
            }

            let selects = IDENTITY_LABELS.contains(&name) || self.by_value.contains(name);
            if !selects {
                harmless.insert(key, value);
            } else if value != OWN_VALUE {
                harmless.insert(key, OWN_VALUE.to_owned());
            }
        }
        harmless
    }
}

fn keys(map: &Value) -> impl Iterator<Item = &str> {
    let entries = map.as_object().into_iter().flatten();
    entries.map(|(key, _)| key.as_str())
}
