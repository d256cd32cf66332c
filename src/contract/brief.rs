//! The spec, with the keys that came after its first release. An older prober ignores those.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::spec::{Spec, SpecError, Target};

/// Under `SCRATCH_DIR`, this file says that a sentinel has passed.
pub(crate) const PASSED_FILE: &str = "passed";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Brief {
    #[serde(flatten)]
    pub spec: Spec,
    /// How long new pods may take before the timeout starts. Without it, they share the timeout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout_seconds: Option<u64>,
    /// The pod is on its node's network, where a sentinel must not open a port.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub host_network: bool,
    /// The places of the targets that are only inferred.
    #[serde(skip)]
    pub inferred: BTreeSet<usize>,
}

/// Inferred targets are stored apart. An older prober then passes over them, and cannot fail a release for one.
const INFERRED_KEY: &str = "inferredTargets";

impl From<Spec> for Brief {
    fn from(spec: Spec) -> Self {
        Self {
            spec,
            rollout_seconds: None,
            host_network: false,
            inferred: BTreeSet::new(),
        }
    }
}

impl Brief {
    pub(crate) fn from_json(text: &str) -> Result<Self, SpecError> {
        let mut spec = Spec::from_json(text)?;
        let mut stored: Value = serde_json::from_str(text)?;
        stored["targets"] = stored.get(INFERRED_KEY).cloned().unwrap_or(json!([]));
        let first = spec.targets.len();
        spec.targets
            .extend(Spec::from_json(&stored.to_string())?.targets);
        Ok(Self {
            inferred: (first..spec.targets.len()).collect(),
            spec,
            ..serde_json::from_value(stored)?
        })
    }

    pub(crate) fn to_json(&self) -> String {
        let mut stored = json!(self);
        if !self.inferred.is_empty() {
            (stored["targets"], stored[INFERRED_KEY]) =
                (json!(self.targets(false)), json!(self.targets(true)));
        }
        crate::syntax::json::without_dollars(&stored)
    }

    pub(crate) fn targets(&self, are_inferred: bool) -> Vec<&Target> {
        let all = self.spec.targets.iter().enumerate();
        all.filter(|(place, _)| self.inferred.contains(place) == are_inferred)
            .map(|(_, target)| target)
            .collect()
    }

    /// The longest that a probe can take.
    pub(crate) fn total_seconds(&self) -> u64 {
        self.spec.timeout_seconds + self.rollout_seconds.unwrap_or(0)
    }
}
