//! Words and a severity for each need that nothing meets.

use std::cmp::Reverse;
use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};

use super::analysis::Analysis;
use super::needs::Reason;
use super::plan::{Gap, Harm, Pair, Remedy, checker};
use super::words::{about, advice, chain, some_of};
use crate::flux::model::fleet::{Retry, Scope};
use crate::flux::model::graph::Event::Applied;
use crate::report::finding::Finding;
use crate::settings::rule::{RuleId, Severity};

/// A provider with this many consumers that do not wait for it has one cause, such as a script that installs it.
const MANY_CONSUMERS: usize = 3;

/// What losing a race costs.
#[derive(Debug, PartialEq)]
struct Cost {
    severity: Severity,
    /// A sentence for the end of the finding's message.
    outcome: Option<String>,
}

fn cost(harm: Harm, on_failure: Retry) -> Cost {
    let (severity, outcome) = match (harm, on_failure) {
        (Harm::Doubtful | Harm::Brief, _) => (Severity::Note, "Nothing fails for long".to_owned()),
        (Harm::NoDatabase, Retry::After(_)) => (
            Severity::Warning,
            "Its pods fail until that is up".to_owned(),
        ),
        (_, Retry::After(pause)) => (
            Severity::Warning,
            format!("If it comes first, it fails and Flux tries again after {pause}"),
        ),
        // Helm stores no failed release for a missing kind.
        (Harm::NoKind, _) => (
            Severity::Warning,
            "If it comes first, Flux tries again after up to 15m".to_owned(),
        ),
        (_, Retry::Endlessly) => (
            Severity::Warning,
            "If it comes first, the install fails and Flux tries again".to_owned(),
        ),
        (_, Retry::Never) => (
            Severity::Error,
            "If it comes first, the install fails and stays failed".to_owned(),
        ),
    };
    Cost {
        severity,
        outcome: Some(outcome),
    }
}

/// The waves of loose files also serve tools that never try again.
fn cost_without_retries(harm: Harm) -> Cost {
    let severity = match harm {
        Harm::Doubtful => Severity::Note,
        Harm::Brief => Severity::Warning,
        Harm::Refused | Harm::NoDatabase | Harm::NoKind => Severity::Error,
    };
    Cost {
        severity,
        outcome: None,
    }
}

/// The finding about one pair.
struct Reported<'a, 'm> {
    consumer: usize,
    gap: &'a Gap,
    finding: Finding<'m>,
}

impl<'m> Analysis<'m> {
    pub(super) fn gap_findings(&self) -> Vec<Finding<'m>> {
        let mut findings = Vec::new();
        let mut by_provider: IndexMap<usize, Vec<Reported>> = IndexMap::new();
        for (&pair, gap) in &self.plan.gaps {
            let Some(finding) = self
                .gap_finding(pair, gap)
                .filter(|finding| !finding.is_silenced(&self.ignored))
            else {
                continue;
            };

            if self.scope == Scope::Files {
                findings.push(finding);
            } else {
                by_provider
                    .entry(pair.provider)
                    .or_default()
                    .push(Reported {
                        consumer: pair.consumer,
                        gap,
                        finding,
                    });
            }
        }

        findings.extend(
            by_provider
                .into_values()
                .flat_map(|reported| self.one_for_each_cause(reported)),
        );
        findings
    }

    /// The providers that a script may install before Flux starts, each with how many units do not wait for it.
    ///
    /// It is empty unless most missing waits lead to providers that many units need.
    pub(crate) fn likely_preinstalled(&self) -> Vec<(String, usize)> {
        let mut consumers: IndexMap<usize, usize> = IndexMap::new();
        let mut blocked = HashSet::new();
        for (&pair, gap) in &self.plan.gaps {
            if *gap == Gap::Slight || !self.units[pair.provider].id.is_release() {
                continue;
            }
            *consumers.entry(pair.provider).or_default() += 1;

            let lacks_kind = |reason: &Reason| reason.need.harm == Harm::NoKind;
            if matches!(gap, Gap::WouldCycle(_)) && self.unmet(pair).any(lacks_kind) {
                blocked.insert(pair.provider);
            }
        }

        let all: usize = consumers.values().sum();
        let of_many: usize = consumers
            .values()
            .filter(|&&count| count >= MANY_CONSUMERS)
            .sum();
        if 2 * of_many <= all {
            return Vec::new();
        }

        // Flux alone could never install a blocked provider, however few units need it.
        consumers
            .into_iter()
            .filter(|(provider, count)| *count >= MANY_CONSUMERS || blocked.contains(provider))
            .map(|(provider, count)| (self.units[provider].id.to_string(), count))
            .collect()
    }

    /// Merges the findings about one provider.
    fn one_for_each_cause(&self, mut reported: Vec<Reported<'_, 'm>>) -> Vec<Finding<'m>> {
        // Where one consumer blocks the provider, the others have nothing of their own to mend.
        let blockers: Vec<_> = reported
            .iter()
            .filter(|own| matches!(own.gap, Gap::WouldCycle(_)))
            .map(|own| own.consumer)
            .collect();
        let is_blocked =
            |own: &mut Reported| matches!(own.gap, Gap::Stuck(unit) if blockers.contains(unit));
        let blocked: Vec<_> = reported
            .extract_if(.., is_blocked)
            .map(|own| &self.units[own.consumer])
            .collect();
        if !blocked.is_empty()
            && let Some(cause) = reported
                .iter_mut()
                .find(|own| blockers.contains(&own.consumer))
        {
            cause.finding.message += &format!(". That also holds back {}", some_of(blocked, ", "));
        }

        let mut findings = Vec::new();
        let mut alike: IndexMap<_, Vec<Reported>> = IndexMap::new();
        for own in reported {
            if matches!(own.gap, Gap::WouldCycle(_) | Gap::NoPlace) {
                findings.push(own.finding);
            } else {
                let is_stuck = matches!(own.gap, Gap::Stuck(_));
                alike
                    .entry((own.finding.rule, own.finding.severity, is_stuck))
                    .or_default()
                    .push(own);
            }
        }

        for mut group in alike.into_values() {
            let is_one_cause = group.len() >= MANY_CONSUMERS
                || matches!(group[0].gap, Gap::Slight | Gap::Stuck(_));
            if is_one_cause {
                // The finding that is kept should be one with a remedy of its own.
                group.sort_by_key(|own| *own.gap == Gap::Covered);
                findings.push(self.merged(group));
            } else {
                findings.extend(group.into_iter().map(|own| own.finding));
            }
        }
        findings
    }

    fn merged(&self, mut group: Vec<Reported<'_, 'm>>) -> Finding<'m> {
        let mut first = group.remove(0).finding;
        if !group.is_empty() {
            let others = some_of(group.iter().map(|own| &self.units[own.consumer]), ", ");
            first.message += &format!(". Nor do {others}");
        }

        // A baseline tells a new consumer by its place.
        if first.severity > Severity::Note {
            first
                .repeats
                .extend(group.into_iter().map(|own| own.finding.place));
        }
        first
    }

    fn cost_of(&self, consumer: usize, reason: &Reason) -> Cost {
        match self.scope {
            Scope::Files => cost_without_retries(reason.need.harm),
            Scope::Repository(cluster) => {
                cost(reason.need.harm, self.units[consumer].on_failure(cluster))
            }
        }
    }

    /// One reason for each object, the gravest first.
    fn shown_reasons(&self, pair: Pair, gap: &Gap) -> Vec<&Reason<'m>> {
        let mut reasons: Vec<_> = self.unmet(pair).collect();
        reasons.sort_by_key(|reason| Reverse(self.cost_of(pair.consumer, reason).severity));

        let lacks_kind = |reason: &&Reason| reason.need.harm == Harm::NoKind;
        if matches!(gap, Gap::WouldCycle(_)) && reasons.iter().any(lacks_kind) {
            reasons.retain(lacks_kind);
        }

        let mut seen = HashSet::new();
        reasons.retain(|reason| seen.insert(self.units[pair.consumer].key_of(reason.object)));
        reasons
    }

    fn gap_finding(&self, pair: Pair, gap: &Gap) -> Option<Finding<'m>> {
        let (consumer, provider) = (&self.units[pair.consumer], &self.units[pair.provider]);
        let reasons = self.shown_reasons(pair, gap);
        let first = *reasons.first()?;

        let Cost { severity, outcome } = self.cost_of_gap(pair, gap, first);
        // One object is often copied into many namespaces.
        let texts: IndexSet<_> = reasons
            .iter()
            .map(|reason| format!("{} {}", reason.object, reason.text))
            .collect();
        let mut why = some_of(texts, "; ");
        if let Some(outcome) = outcome {
            why += &format!(". {outcome}");
        }

        let finding = match checker(
            &self.members,
            &self.actual,
            Applied(pair.consumer),
            pair.provider,
        ) {
            Some(checker) if first.need.is_sure() => {
                let checker = &self.units[checker];
                let message = format!(
                    "{consumer} waits for {checker}, which is Ready before {provider} is: {why}"
                );
                about(checker, RuleId::MissingHealthCheck, severity, message)
            }
            _ => {
                let message = format!("{consumer} does not wait for {provider}: {why}");
                about(consumer, RuleId::MissingDependency, severity, message)
            }
        };

        let mut remedy = self.remedy_words(pair, gap);
        if self.scope != Scope::Files && first.need.is_sure() {
            remedy += &format!(
                "\nIf {provider} is installed before Flux, add `{0}` to the list `preinstalled` in .webhook-gate.yaml, \
                 or `{0}=crds` if only its CRDs are.",
                provider.id
            );
        }
        Some(
            finding
                .see(first.object, Vec::new(), first.object.to_string())
                .remedy(remedy)
                .concerning(provider),
        )
    }

    /// Where no edge can be added, that is the news, and not what the race costs.
    fn cost_of_gap(&self, pair: Pair, gap: &Gap, gravest: &Reason) -> Cost {
        let consumer = &self.units[pair.consumer];
        let mut cost = self.cost_of(pair.consumer, gravest);
        match gap {
            Gap::WouldCycle(way) => {
                let mut outcome = format!(
                    "That edge would close the cycle {consumer} -> {}, so it is not proposed",
                    chain(&self.units, way)
                );
                if gravest.need.harm == Harm::NoKind {
                    outcome += ", and neither is ever installed on a new cluster";
                    cost.severity = Severity::Error;
                } else {
                    cost.severity = cost.severity.min(Severity::Warning);
                }
                cost.outcome = Some(outcome);
            }
            Gap::Stuck(obstacle) => {
                let obstacle = &self.units[*obstacle];
                let state = if obstacle.is_suspended() {
                    "suspended"
                } else {
                    "blocked"
                };
                cost.outcome = Some(format!(
                    "An edge would wait for ever on a new cluster, because {obstacle} is {state}"
                ));
                cost.severity = cost.severity.min(Severity::Warning);
            }
            _ => {}
        }

        if consumer.is_suspended() {
            cost.severity = cost.severity.min(Severity::Warning);
        }
        cost
    }

    fn remedy_words(&self, pair: Pair, gap: &Gap) -> String {
        let units = &self.units;
        match gap {
            Gap::Proposed(remedy) => self.proposal(pair.consumer, *remedy),
            Gap::Covered => "The edges that --fix adds for other findings cover this one.".to_owned(),
            Gap::Slight => format!("If that matters, wait for {}. --fix leaves this to you.", units[pair.provider]),
            Gap::WouldCycle(_) if units[pair.consumer].id.is_release() => {
                "Move the object to a third release that depends on both, or exempt it from the webhook.".to_owned()
            }
            Gap::WouldCycle(_) => "Move the object to a Kustomization of its own that waits for the provider. First give it \
                the annotation `kustomize.toolkit.fluxcd.io/prune: disabled`, or the move may delete it."
                .to_owned(),
            Gap::Stuck(unit) => format!("Resume or mend {} first.", units[*unit]),
            Gap::NoPlace => "No edge can be added safely: Flux orders only two objects of one kind, and a readyExpr has to \
                test Ready. Put the two in Kustomizations that can be ordered, or change that readyExpr."
                .to_owned(),
        }
    }

    fn proposal(&self, consumer: usize, remedy: Remedy) -> String {
        let (mut additions, mut changed) = (Vec::new(), Vec::new());
        if let Some(edge) = remedy.edge {
            let (waiting, awaited) = (&self.units[edge.consumer], &self.units[edge.provider].id);
            let owner = if edge.consumer == consumer {
                String::new()
            } else {
                format!(" of {waiting}")
            };
            additions.push(format!(
                "`{{name: {}, namespace: {}}}` to spec.dependsOn{owner}",
                awaited.name, awaited.namespace
            ));
            changed.push(waiting);
        }
        if let Some(check) = remedy.check {
            let checker = &self.units[check.consumer];
            additions.push(format!(
                "a health check of {} to {checker}",
                self.units[check.provider]
            ));
            changed.push(checker);
        }
        advice(&format!("Add {}", additions.join(", and ")), &changed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_release_that_stays_failed_is_an_error() {
        let severities = |harm| {
            [Retry::Never, Retry::Endlessly, Retry::After("1h")]
                .map(|retry| cost(harm, retry).severity)
        };

        assert_eq!(
            severities(Harm::Refused),
            [Severity::Error, Severity::Warning, Severity::Warning]
        );
        assert_eq!(
            severities(Harm::NoDatabase),
            [Severity::Error, Severity::Warning, Severity::Warning]
        );
        assert_eq!(severities(Harm::NoKind), [Severity::Warning; 3]);
        assert_eq!(severities(Harm::Brief), [Severity::Note; 3]);
    }
}
