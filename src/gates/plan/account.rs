//! The one line that says what a render gates, and the lines for what it leaves in doubt.

use super::gate::{Gate, Runner};
use crate::targets::Doubt;

/// A longer list ends with the number of the rest.
const MOST_NAMED: usize = 5;

pub(super) fn of_gates(gates: &[Gate]) -> Option<String> {
    let last = gates.last()?;
    let targets = || gates.iter().flat_map(|gate| &gate.spec.targets);

    let runner = match last.runner {
        Runner::Job if last.host.runs_added_hooks => "a hook Job",
        Runner::Job => "a Job",
        Runner::Deployment | Runner::StatefulSet | Runner::ReplicaSet => "a sentinel",
    };
    let mut line = format!("gating {} with {runner}", some_of(targets()));

    if targets().any(|target| target.is_inferred) {
        let guesses = some_of(targets().filter(|target| target.is_inferred));
        line += &format!(
            ". The webhook of {guesses} seems to be registered at run time. If it is off, pass --no-infer"
        );
    }

    // This host's own error will not have the cause.
    if last.spec.tripwire.is_some() {
        line += ". If it fails, see: kubectl get events -A --field-selector source=webhook-gate";
    }
    Some(line)
}

/// A Service whose namespace is unknown has a line of its own, among the omissions.
pub(super) fn of_doubts(doubts: &[Doubt]) -> Vec<String> {
    let mut lines = Vec::new();
    for doubt in doubts.iter().filter(|doubt| doubt.homeless.is_none()) {
        let Doubt {
            workload, evidence, ..
        } = doubt;
        lines.push(match &doubt.service {
            Some(service) => format!(
                "not gating {service}, which may be a webhook: {evidence}. Decide with --service or --skip"
            ),
            None => format!("not gating {workload}: {evidence}. If it does, pass --service"),
        });
    }
    lines
}

fn some_of(targets: impl Iterator<Item = impl ToString>) -> String {
    // Two gates may probe one target.
    let names: indexmap::IndexSet<_> = targets.map(|target| target.to_string()).collect();
    let named: Vec<_> = names.iter().take(MOST_NAMED).map(String::as_str).collect();

    match names.len() - named.len() {
        0 => named.join(", "),
        rest => format!("{} and {rest} more", named.join(", ")),
    }
}
