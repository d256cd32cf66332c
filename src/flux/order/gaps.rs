//! Words and a severity for each need that nothing meets.

use std::cmp::Reverse;
use std::collections::HashSet;

use indexmap::IndexMap;

use super::findings::{about, chain, some_of};
use super::mend::{Gap, Mend};
use super::needs::{Harm, Reason};
use super::{Analysis, Pair};
use crate::flux::model::fleet::{PREINSTALLED_ANNOTATION, Scope};
use crate::flux::model::kustomization::retry_interval;
use crate::flux::model::waits::applied;
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};

pub(super) fn findings<'m>(analysis: &Analysis<'m>) -> Vec<Finding<'m>> {
    let mut findings = Vec::new();
    // An injector sees every pod of a repository, which is worth one note.
    let mut slight: IndexMap<usize, Vec<Pair>> = IndexMap::new();
    for (&pair, gap) in &analysis.mends.gaps {
        match gap {
            Gap::Slight if analysis.scope != Scope::Files => {
                slight.entry(pair.1).or_default().push(pair)
            }
            _ => findings.extend(finding(analysis, pair, gap)),
        }
    }
    for pairs in slight.values() {
        let others: Vec<_> = pairs[1..]
            .iter()
            .map(|pair| analysis.units[pair.0].to_string())
            .collect();
        findings.extend(finding(analysis, pairs[0], &Gap::Slight).map(|first| {
            match others.is_empty() {
                true => first,
                false => Finding {
                    message: format!("{}. Nor do {}", first.message, some_of(others, ", ")),
                    ..first
                },
            }
        }));
    }
    findings
}

fn finding<'m>(analysis: &Analysis<'m>, pair: Pair, gap: &Gap) -> Option<Finding<'m>> {
    let (consumer, provider) = (&analysis.units[pair.0], &analysis.units[pair.1]);
    let mut reasons: Vec<_> = analysis.unmet(&analysis.actual, pair).collect();
    reasons.sort_by_key(|reason| Reverse(cost(analysis, pair.0, reason).0));
    let is_deadlock = matches!(gap, Gap::WouldCycle(_))
        && reasons.iter().any(|reason| reason.harm == Harm::NoKind);
    reasons.retain(|reason| !is_deadlock || reason.harm == Harm::NoKind);
    let mut seen = HashSet::new();
    reasons.retain(|reason| seen.insert(std::ptr::from_ref(reason.object)));
    let first = reasons.first()?;
    let why = some_of(
        reasons
            .iter()
            .map(|reason| format!("{} {}", reason.object, reason.text))
            .collect(),
        "; ",
    );
    let (mut severity, mut outcome) = cost(analysis, pair.0, first);
    let is_minor = matches!(gap, Gap::Stuck(_)) || consumer.is_suspended();
    match gap {
        Gap::WouldCycle(way) => {
            let cycle = format!("{consumer} -> {}", chain(analysis, way));
            outcome = format!(". That edge would close the cycle {cycle}, so it is not proposed");
            outcome += if is_deadlock {
                ", and neither is ever installed on a new cluster"
            } else {
                ""
            };
            severity = if is_deadlock {
                Severity::Error
            } else {
                severity.min(Severity::Warning)
            };
        }
        Gap::Stuck(unit) => {
            let unit = &analysis.units[*unit];
            let state = if unit.is_suspended() {
                "suspended"
            } else {
                "blocked"
            };
            outcome = format!(
                ". An edge would wait for ever on a new cluster, because {unit} is {state}"
            );
        }
        _ => {}
    }
    let severity = if is_minor {
        severity.min(Severity::Warning)
    } else {
        severity
    };
    let checker = analysis
        .checker(&analysis.actual, applied(pair.0), pair.1)
        .filter(|_| first.is_sure());
    let finding = match checker.map(|checker| &analysis.units[checker]) {
        Some(checker) => {
            let message = format!(
                "{consumer} waits for {checker}, which is Ready before {provider} is: {why}{outcome}"
            );
            about(checker, RuleId::MissingHealthCheck, severity, message)
        }
        None => {
            let message = format!("{consumer} does not wait for {provider}: {why}{outcome}");
            about(consumer, RuleId::MissingDependency, severity, message)
        }
    };
    let mut remedy = remedy(analysis, pair, gap);
    if analysis.scope != Scope::Files && first.is_sure() {
        remedy += &format!(
            "\nIf {provider} is installed before Flux, annotate it with `{PREINSTALLED_ANNOTATION}: release`, \
             or with `crds` if only those are."
        );
    }
    Some(
        finding
            .see(first.object, Vec::new(), first.object.to_string())
            .remedy(remedy)
            .concerning(provider),
    )
}

/// What losing the race costs, with words that end the finding's message.
fn cost(analysis: &Analysis, consumer: usize, reason: &Reason) -> (Severity, String) {
    let unit = &analysis.units[consumer];
    let Scope::Repository(cluster) = analysis.scope else {
        // The waves of loose files also serve tools that never try again.
        let slight = if reason.harm == Harm::Brief {
            Severity::Warning
        } else {
            Severity::Note
        };
        return (
            if reason.is_sure() {
                Severity::Error
            } else {
                slight
            },
            String::new(),
        );
    };
    let (severity, outcome) = match reason.harm {
        Harm::Doubtful | Harm::Brief => (Severity::Note, "Nothing fails for long".to_owned()),
        Harm::NoDatabase if !unit.id.is_release() => (
            Severity::Warning,
            "Its pods fail until that is up".to_owned(),
        ),
        _ if !unit.id.is_release() => {
            let pause = retry_interval(unit.spec()).unwrap_or("its interval");
            (
                Severity::Warning,
                format!("If it comes first, it fails and Flux tries again after {pause}"),
            )
        }
        Harm::NoKind => (
            Severity::Warning,
            "If it comes first, Flux tries again after up to 15m".to_owned(),
        ),
        _ if unit.release().keeps_retrying(cluster.retries_by_default) => (
            Severity::Warning,
            "If it comes first, the install fails and Flux tries again".to_owned(),
        ),
        _ => (
            Severity::Error,
            "If it comes first, the install fails and stays failed".to_owned(),
        ),
    };
    (severity, format!(". {outcome}"))
}

fn remedy(analysis: &Analysis, (consumer, provider): Pair, gap: &Gap) -> String {
    let units = &analysis.units;
    let entry = |unit: usize| {
        format!(
            "`{{name: {}, namespace: {}}}`",
            units[unit].id.name, units[unit].id.namespace
        )
    };
    match gap {
        Gap::Proposed(Mend { edge, check }) => {
            let edge = edge.map(|(from, to)| match from == consumer {
                true => format!("{} to spec.dependsOn", entry(to)),
                false => format!("{} to spec.dependsOn of {}", entry(to), units[from]),
            });
            let check = check.map(|(from, to)| format!("a health check of {} to {}", units[to], units[from]));
            format!("Add {}, or run with --fix.", Vec::from_iter(edge.into_iter().chain(check)).join(", and "))
        }
        Gap::Covered => "The edges that --fix adds for other findings cover this one.".to_owned(),
        Gap::Slight => format!("If that matters, wait for {}. --fix leaves this to you.", units[provider]),
        Gap::WouldCycle(_) if units[consumer].id.is_release() => {
            "Move the object to a third release that depends on both, or exempt it from the webhook.".to_owned()
        }
        Gap::WouldCycle(_) => {
            "Move the object to a Kustomization of its own that waits for the provider. First give it \
            the annotation `kustomize.toolkit.fluxcd.io/prune: disabled`, or the move may delete it."
                .to_owned()
        }
        Gap::Stuck(unit) => format!("Resume or mend {} first, then run with --fix.", units[*unit]),
        Gap::NoPlace => {
            "No edge can be added safely: Flux orders only two objects of one kind, and a readyExpr has to \
            test Ready. Put the two in Kustomizations that can be ordered, or change that readyExpr."
                .to_owned()
        }
    }
}
