//! The spec, with the keys that came after its first release. An older prober ignores those.

use serde::{Deserialize, Serialize};

use super::spec::{Spec, SpecError};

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
}

impl From<Spec> for Brief {
    fn from(spec: Spec) -> Self {
        Self { spec, rollout_seconds: None, host_network: false }
    }
}

impl Brief {
    pub(crate) fn from_json(text: &str) -> Result<Self, SpecError> {
        Ok(Self { spec: Spec::from_json(text)?, ..serde_json::from_str(text)? })
    }

    pub(crate) fn to_json(&self) -> String {
        crate::syntax::json::without_dollars(&serde_json::json!(self))
    }

    /// The longest that a probe can take.
    pub(crate) fn total_seconds(&self) -> u64 {
        self.spec.timeout_seconds + self.rollout_seconds.unwrap_or(0)
    }
}
