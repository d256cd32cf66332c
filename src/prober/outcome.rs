//! The one line with which a probe ends. `templates/probe.sh` has the same words.

use indexmap::IndexMap;

use super::patience::State;
use super::summary::{Summary, TargetSummary};
use super::verdict::Stage;
use crate::contract::spec::Spec;
use crate::syntax::text::one_line;

/// An event's message may be no longer.
const MAX_CHARS: usize = 1000;
/// More targets than this are not named one by one.
const MOST_NAMED: usize = 5;

pub(crate) fn last_line(summary: &Summary, spec: &Spec) -> String {
    let after = format!("after {:.0}s", summary.seconds);
    if !summary.ready {
        let excuse = if spec.warn_only {
            ", but let through by --warn-only"
        } else {
            ""
        };
        return format!("failed {after}{excuse}: {}", plain(&first_fault(summary)));
    }

    let gaps = gaps(summary, spec);
    let mut line = if gaps.is_empty() {
        format!("passed {after}: proved {}", proved(summary))
    } else {
        format!("passed {after}, but unproved: {}", gaps.join("; "))
    };
    for target in &summary.targets {
        for warning in &target.warnings {
            line += &format!(". Warning: {}: {warning}", target.name());
        }
    }
    plain(&line)
}

/// Gives one line of limited length. Helm would escape each double quote in it.
pub(super) fn plain(text: &str) -> String {
    let line = one_line(&text.replace(['\n', '\t'], " ")).replace('"', "'");
    line.chars().take(MAX_CHARS).collect()
}

fn first_fault(summary: &Summary) -> String {
    let of_targets = summary.targets.iter().filter_map(fault_of);
    let of_examples = summary.examples.iter().filter(|example| !example.ready);

    let mut faults = of_targets.chain(of_examples.map(ToString::to_string));
    faults.next().unwrap_or_default()
}

/// A fault often fails the later stages too, so the first says most. Only the last can name a replica that does not listen.
fn fault_of(target: &TargetSummary) -> Option<String> {
    let mut sentence = target.sentences(State::Failed).into_iter().next()?;

    let failed = |stage| {
        let found = target.stages.get(&stage);
        found.filter(|found| found.state == State::Failed)
    };
    if let (Some(replicas), None) = (failed(Stage::Replicas), failed(Stage::Trust))
        && !sentence.contains(&replicas.cause)
    {
        sentence += &format!(" Also: {}", replicas.cause);
    }
    Some(sentence)
}

fn proved(summary: &Summary) -> String {
    let mut names: Vec<_> = summary.targets.iter().map(TargetSummary::name).collect();
    if names.len() > MOST_NAMED {
        names = vec!["every webhook".to_owned()];
    }
    if !summary.examples.is_empty() {
        let joint = if names.is_empty() { "" } else { "and " };
        names.push(format!("{joint}the answer to each example"));
    }
    names.join(" ")
}

/// The unproved stages. Of those that have one cause, the first stands for all.
fn gaps(summary: &Summary, spec: &Spec) -> Vec<String> {
    let mut by_cause = IndexMap::new();
    for target in &summary.targets {
        for (stage, found) in &target.stages {
            let is_left_out = spec.proxy_only && *stage != Stage::Reach;
            if found.state == State::Unproved && !is_left_out {
                let gap = format!("{} {}: {}", target.name(), stage.name(), found.cause);
                by_cause.entry((target.name(), &found.cause)).or_insert(gap);
            }
        }
    }

    let mut gaps: Vec<_> = by_cause.into_values().collect();
    if spec.proxy_only {
        gaps.push("--proxy-only leaves out every stage but reach".to_owned());
    }
    gaps
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::prober::summary::StageSummary;

    fn line(states: [State; 2]) -> String {
        let stage = |state| StageSummary {
            state,
            cause: "services \"a\"\nnot found".to_owned(),
            remedy: "Mend it.".to_owned(),
        };
        let ready = !states.contains(&State::Failed);
        let target = TargetSummary {
            namespace: "ops".to_owned(),
            service: "a".to_owned(),
            port: 443,
            ready,
            stages: [
                (Stage::Reach, stage(states[0])),
                (Stage::Trust, stage(states[1])),
            ]
            .into(),
            warnings: Vec::new(),
            diagnosis: Vec::new(),
        };
        let summary = Summary {
            ready,
            seconds: 9.2,
            targets: vec![target],
            examples: Vec::new(),
        };
        last_line(&summary, &Spec::default())
    }

    #[test]
    fn the_line_says_proved_or_why_not() {
        assert_eq!(
            line([State::Proved; 2]),
            "passed after 9s: proved ops/a:443"
        );
        assert_eq!(
            line([State::Unproved; 2]),
            "passed after 9s, but unproved: ops/a:443 reach: services 'a' not found"
        );
        assert_eq!(
            line([State::Unproved, State::Failed]),
            "failed after 9s: ops/a:443 trust: services 'a' not found. Mend it."
        );
    }
}
