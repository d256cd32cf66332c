//! Refuses a stream whose gates would be far larger than itself.

use super::Target;
use crate::k8s::manifest::Object;
use crate::syntax::stream::InputError;
use crate::syntax::yaml::path;

const MAX_NAMESPACES: usize = 2_500;
const MAX_SHARED_WORKLOADS: usize = 25_000;

/// Each namespace gets a gate, which is some forty times the size of the smallest webhook.
pub(super) fn refuse_too_many_namespaces(sorted: &[Target]) -> Result<(), InputError> {
    let by_namespace =
        sorted.chunk_by(|left, right| left.address.namespace == right.address.namespace);
    let mut past_the_limit = by_namespace.skip(MAX_NAMESPACES).flatten();
    let Some(service) = past_the_limit.find_map(|target| target.service) else {
        return Ok(());
    };

    let cause = format!("more namespaces have a webhook than the limit of {MAX_NAMESPACES}");
    Err(service.error(&[], cause))
}

/// Counts the workloads that Services select beyond their first.
///
/// A gate names each workload of each Service. So where many Services select the same many workloads,
/// its size grows with the square of their number.
#[derive(Default)]
pub(super) struct SharedWorkloads(usize);

impl SharedWorkloads {
    pub(super) fn count(
        &mut self,
        service: &Object,
        workloads: &[&Object],
    ) -> Result<(), InputError> {
        self.0 += workloads.len().saturating_sub(1);
        if self.0 <= MAX_SHARED_WORKLOADS {
            return Ok(());
        }

        let cause = format!(
            "it selects {} workloads, and with it the Services pass the limit of {MAX_SHARED_WORKLOADS} shared workloads: narrow their selectors",
            workloads.len()
        );
        Err(service.error(&path!["spec", "selector"], cause))
    }
}
