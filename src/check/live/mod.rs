//! Faults that a cluster's live objects show. They have the ids of the same faults in a render.
//!
//! Each object is judged by itself, so that a malformed one cannot end the report.

mod dials;
mod kubectl;
mod snapshot;
mod terminating;
mod words;

pub(crate) use kubectl::Kubectl;
pub(crate) use snapshot::Cluster;

use crate::report::finding::{Finding, merged, sift};
use crate::settings::{LintSettings, TargetSettings};

impl<'m> Cluster<'_, 'm> {
    pub(crate) fn findings(
        &self,
        targets: &TargetSettings,
        lint: &LintSettings,
    ) -> Vec<Finding<'m>> {
        let dials::Judgement {
            mut findings,
            broken,
        } = dials::judge(self, &targets.skip);
        findings.extend(terminating::find(self, &broken));

        merged(sift(findings, &lint.ignore))
    }
}

#[cfg(test)]
mod tests;
