//! What is known of the deploy that a gate is for, and whether that deploy would wait for the gate.

use super::{Gate, PlanError, Runner};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Deploy {
    /// The namespace that the release goes to.
    pub namespace: Option<String>,
    /// How long the host waits before it fails the release.
    pub timeout_seconds: Option<u64>,
    /// This is `None` where it is not known, or where nothing is installed.
    pub waits: Option<Waits>,
}

/// What Helm has been told to wait for, beside hooks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Waits {
    pub for_workloads: bool,
    pub for_jobs: bool,
}

impl Deploy {
    /// A gate that nothing waits for would let a broken release through in silence.
    pub(super) fn refuse_unless_held_by(&self, gate: &Gate) -> Result<(), PlanError> {
        let Some(waits) = self.waits.filter(|_| gate.host.waits_by_flags) else {
            return Ok(());
        };
        if gate.runs_as_hook() {
            return Ok(());
        }

        let lacks_jobs = gate.runner == Runner::Job && !waits.for_jobs;
        let flags = match (waits.for_workloads, lacks_jobs) {
            (true, false) => return Ok(()),
            (true, true) => "--wait-for-jobs",
            (false, false) => "--wait",
            (false, true) => "--wait --wait-for-jobs",
        };
        Err(PlanError::NotAwaited {
            host: gate.host.title,
            flags,
        })
    }
}
