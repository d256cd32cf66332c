//! Decides, from verdicts and the time passed, what to check next and when to stop.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;

use super::cause::Cause;
use super::verdict::{Level, Stage, Verdict};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// How long a fault may last.
    pub fault: Duration,
    /// How long the rollout may take before that. Without this, the two share the one limit.
    pub rollout: Option<Duration>,
    pub strict: bool,
    /// No configuration is seen to dial the target, so a fault that lasts only leaves it unproved.
    pub is_inferred: bool,
}

impl Limits {
    /// Every wait ends by this time. It leaves room for a symptom that starts late.
    pub(crate) fn total(self) -> Duration {
        self.rollout.unwrap_or(self.fault / 2) + self.fault
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Proved,
    Unproved,
    Failed,
    /// This is never a final state.
    Waiting,
}

/// One target's way through the stages.
#[derive(Debug)]
pub(crate) struct Progress {
    limits: Limits,
    /// Each stage's last verdict, and the time from which its symptom counts.
    verdicts: BTreeMap<Stage, (Verdict, Duration)>,
    elapsed: Duration,
    is_rolled_out: bool,
    /// When the first fault after the rollout began.
    fault_since: Option<Duration>,
    /// How many rounds in a row have covered every stage. What passed before a wait may no longer hold.
    whole_rounds: u32,
}

impl Progress {
    pub(crate) fn new(limits: Limits) -> Self {
        let fault_since = limits.rollout.is_none().then_some(Duration::ZERO);
        Self {
            limits,
            verdicts: BTreeMap::new(),
            elapsed: Duration::ZERO,
            is_rolled_out: false,
            fault_since,
            whole_rounds: 0,
        }
    }

    /// The stages that hold the gate, or all of them once none does.
    pub(crate) fn due(&self) -> BTreeSet<Stage> {
        let waiting: BTreeSet<_> = self.in_state(State::Waiting).collect();
        match waiting.first() {
            _ if !self.is_waiting() => Stage::ALL.into(),
            // The other stages would be asking the old pods.
            Some(Stage::Rollout) => [Stage::Rollout].into(),
            _ => waiting,
        }
    }

    pub(crate) fn record(&mut self, verdicts: Vec<(Stage, Verdict)>, elapsed: Duration) {
        let was_waiting = self.is_waiting();
        let last_look = std::mem::replace(&mut self.elapsed, elapsed);
        self.whole_rounds = match verdicts.len() == Stage::ALL.len() {
            true if was_waiting => 1,
            true => self.whole_rounds + 1,
            false => 0,
        };
        for (stage, verdict) in verdicts {
            let since = match self.verdicts.get(&stage) {
                Some((last, _)) if !supersedes(&verdict, last) => continue,
                Some((last, since))
                    if (last.cause, last.level) == (verdict.cause, verdict.level) =>
                {
                    *since
                }
                _ => last_look,
            };
            self.verdicts.insert(stage, (verdict, since));
        }
        self.is_rolled_out |= matches!(self.state(Stage::Rollout), State::Proved | State::Unproved);
        let limits = self.limits;
        if self
            .verdicts
            .values()
            .any(|(verdict, _)| counts_as_fault(verdict, limits))
        {
            self.fault_since = self.fault_since.or(self.is_rolled_out.then_some(last_look));
            // A lesser symptom may only be an effect of the fault, so its time starts when that is over.
            let later_stages = self.verdicts.range_mut(Stage::Reach..);
            later_stages.for_each(|(_, (_, since))| *since = elapsed);
        }
    }

    /// A configuration dials the inferred target. It is as good as declared, and its time starts anew.
    pub(crate) fn confirm(&mut self) {
        if std::mem::take(&mut self.limits.is_inferred) && self.limits.rollout.is_some() {
            self.fault_since = None;
        }
    }

    /// Ends the wait although a round is under way. Half a round is no pass.
    pub(crate) fn cut_short(&mut self) {
        self.elapsed = self.limits.total();
        if !self.has_failed() {
            self.verdicts.insert(
                Stage::Reach,
                (
                    Cause::OutOfTime.seen("the checks did not finish in time"),
                    self.elapsed,
                ),
            );
        }
        // An inferred target cannot fail, so this is its end.
        self.whole_rounds += if self.has_failed() { 0 } else { 2 };
    }

    pub(crate) fn verdict(&self, stage: Stage) -> Option<&Verdict> {
        self.verdicts.get(&stage).map(|(verdict, _)| verdict)
    }

    pub(crate) fn state(&self, stage: Stage) -> State {
        let Some((verdict, since)) = self.verdicts.get(&stage) else {
            return State::Unproved;
        };
        let limits = self.limits;
        let (deadline, afterwards) = match verdict.level {
            Level::Proved => return State::Proved,
            _ if counts_as_fault(verdict, limits) => match (self.fault_since, limits.rollout) {
                (None, Some(rollout)) if stage == Stage::Rollout && !self.is_rolled_out => {
                    (rollout, State::Failed)
                }
                (since, _) => (
                    since.map_or(limits.total(), |since| since + limits.fault),
                    State::Failed,
                ),
            },
            Level::Slow => (*since + limits.fault / 2, State::Unproved),
            Level::Blind => (*since + limits.fault, State::Unproved),
            Level::Unproved | Level::Fault => return State::Unproved,
        };
        let afterwards = if limits.is_inferred && !limits.strict {
            State::Unproved
        } else {
            afterwards
        };
        if self.elapsed < deadline.min(limits.total()) {
            State::Waiting
        } else {
            afterwards
        }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.in_state(State::Waiting).next().is_some() && !self.has_failed()
    }

    pub(crate) fn has_passed(&self) -> bool {
        self.is_over() && !self.has_failed()
    }

    /// A failure, too, rests on a whole round, so that no stage is reported from an old look.
    pub(crate) fn is_over(&self) -> bool {
        // A pod that is just being replaced looks blocked too, so that takes a second round.
        let is_blocked = self
            .verdicts
            .values()
            .any(|(verdict, _)| verdict.cause == Cause::PodsBlocked);
        self.whole_rounds > u32::from(is_blocked && !self.has_failed()) && !self.is_waiting()
    }

    fn has_failed(&self) -> bool {
        self.in_state(State::Failed).next().is_some()
    }

    fn in_state(&self, state: State) -> impl Iterator<Item = Stage> {
        Stage::ALL
            .into_iter()
            .filter(move |&stage| self.state(stage) == state)
    }
}

fn counts_as_fault(verdict: &Verdict, limits: Limits) -> bool {
    // Nothing could show the configuration of a target that is inferred and has no name for it.
    let is_unknowable = limits.is_inferred && verdict.cause == Cause::NoConfiguration;
    verdict.level == Level::Fault
        || limits.strict && verdict.level != Level::Proved && !is_unknowable
}

/// Losing sight of a fault does not mend it.
fn supersedes(new: &Verdict, old: &Verdict) -> bool {
    old.level != Level::Fault || new.level == Level::Fault || new.cause.depth() > old.cause.depth()
}

#[cfg(test)]
mod tests;
