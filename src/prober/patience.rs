//! Decides, from verdicts and the time passed, what to check next and when to stop.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;

use super::verdict::{Stage, Verdict};
use crate::contract::cause::{Cause, Level};
use crate::contract::spec::{Spec, Target};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Limits {
    /// How long a fault may last.
    pub fault: Duration,
    /// How long the rollout may take before the time for a fault starts. If `None`, both share `fault`.
    pub rollout: Option<Duration>,
    /// The limit for waiting on a symptom that cannot fail the gate.
    pub patience: Option<Duration>,
    pub strict: bool,
    /// Wait until every replica is ready. The host does so anyway, and a late replica would go unprobed.
    pub awaits_replicas: bool,
    /// No configuration is seen to dial the target, so a fault that lasts only leaves it unproved.
    pub is_inferred: bool,
}

impl Limits {
    pub(crate) fn new(spec: &Spec, target: &Target) -> Self {
        Self {
            fault: Duration::from_secs(spec.timeout_seconds),
            rollout: spec.rollout_seconds.map(Duration::from_secs),
            patience: spec.patience_seconds.map(Duration::from_secs),
            strict: spec.strict,
            awaits_replicas: spec.sentinel,
            is_inferred: target.is_inferred,
        }
    }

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
    /// How long the Service's pods had been unchanged, and when that was seen.
    quiet: Option<(Duration, Duration)>,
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
            quiet: None,
            whole_rounds: 0,
        }
    }

    /// The stages that hold the gate, or all of them once none does.
    pub(crate) fn due(&self) -> BTreeSet<Stage> {
        if !self.is_waiting() {
            return Stage::ALL.into();
        }

        let waiting: BTreeSet<_> = self.in_state(State::Waiting).collect();
        if waiting.first() == Some(&Stage::Rollout) {
            // The other stages would be asking the old pods.
            return [Stage::Rollout].into();
        }
        waiting
    }

    /// Takes in the verdicts of one round, which ended `elapsed` after the start.
    pub(crate) fn record(&mut self, verdicts: Vec<(Stage, Verdict)>, elapsed: Duration) {
        let was_waiting = self.is_waiting();
        let last_look = std::mem::replace(&mut self.elapsed, elapsed);
        self.whole_rounds = if verdicts.len() != Stage::ALL.len() {
            0
        } else if was_waiting {
            1
        } else {
            self.whole_rounds + 1
        };

        for (stage, verdict) in verdicts {
            self.record_stage(stage, verdict, last_look);
        }
        self.is_rolled_out |= matches!(self.state(Stage::Rollout), State::Proved | State::Unproved);

        let has_fault = self
            .verdicts
            .values()
            .any(|(verdict, _)| counts_as_fault(verdict, self.limits));
        if has_fault {
            if self.is_rolled_out && self.fault_since.is_none() {
                self.fault_since = Some(last_look);
            }
            // A lesser symptom may only be an effect of the fault, so its time starts when that is over.
            for (_, (_, since)) in self.verdicts.range_mut(Stage::Reach..) {
                *since = elapsed;
            }
        }
    }

    /// A symptom that goes on keeps its starting time. A new one counts from the previous look.
    fn record_stage(&mut self, stage: Stage, verdict: Verdict, last_look: Duration) {
        let mut since = last_look;
        if let Some((last, last_since)) = self.verdicts.get(&stage) {
            if !supersedes(&verdict, last) {
                return;
            }
            if last.cause == verdict.cause && last.level == verdict.level {
                since = *last_since;
            }
        }
        self.verdicts.insert(stage, (verdict, since));
    }

    /// Takes note of how long ago the Service's pods last changed, at the first look after the rollout.
    pub(crate) fn note_quiet(&mut self, quiet_for: Option<Duration>) {
        if self.is_rolled_out && self.quiet.is_none() {
            self.quiet = Some((quiet_for.unwrap_or_default(), self.elapsed));
        }
    }

    /// Notes that a configuration has been seen to dial the inferred target. From now on it counts as
    /// declared. Where the rollout has a limit of its own, the time for a fault starts again.
    pub(crate) fn confirm(&mut self) {
        if std::mem::take(&mut self.limits.is_inferred) && self.limits.rollout.is_some() {
            self.fault_since = None;
        }
    }

    /// Ends the wait in the middle of a round. An unfinished round never counts as proof.
    pub(crate) fn cut_short(&mut self) {
        self.elapsed = self.limits.total();
        if !self.has_failed() {
            let verdict = Cause::OutOfTime.seen("the checks did not finish in time");
            self.verdicts.insert(Stage::Reach, (verdict, self.elapsed));
        }

        // An inferred target does not fail even now. Count the rounds that `is_over` asks for, so that it ends.
        if !self.has_failed() {
            self.whole_rounds += 2;
        }
    }

    pub(crate) fn verdict(&self, stage: Stage) -> Option<&Verdict> {
        self.verdicts.get(&stage).map(|(verdict, _)| verdict)
    }

    pub(crate) fn state(&self, stage: Stage) -> State {
        let Some((verdict, since)) = self.verdicts.get(&stage) else {
            return State::Unproved;
        };
        if verdict.is_proved() {
            return State::Proved;
        }

        let limits = self.limits;
        let is_excused = limits.is_inferred && !limits.strict;
        let (deadline, afterwards) = if counts_as_fault(verdict, limits) && !is_excused {
            (self.fault_deadline(stage), State::Failed)
        } else {
            let deadline = self.lenient_deadline(stage, verdict, *since);
            let patience = limits.patience.unwrap_or(Duration::MAX);
            (deadline.min(patience), State::Unproved)
        };

        if self.elapsed < deadline.min(limits.total()) {
            State::Waiting
        } else {
            afterwards
        }
    }

    fn fault_deadline(&self, stage: Stage) -> Duration {
        let limits = self.limits;
        let is_first_rollout = stage == Stage::Rollout && !self.is_rolled_out;
        match (self.fault_since, limits.rollout) {
            (Some(since), _) => since + limits.fault,
            (None, Some(rollout)) if is_first_rollout => rollout,
            (None, _) => limits.total(),
        }
    }

    /// When to stop waiting for a symptom that began at `since`, and that does not fail the gate.
    fn lenient_deadline(&self, stage: Stage, verdict: &Verdict, since: Duration) -> Duration {
        let limits = self.limits;
        match verdict.level {
            Level::Proved | Level::Unproved => Duration::ZERO,
            Level::Fault if stage == Stage::Rollout => self.fault_deadline(stage),
            _ if limits.is_inferred && stage != Stage::Rollout => self.after_quiet(limits.fault),
            _ if verdict.cause.is_about_registering() => self.after_quiet(limits.fault / 2),
            _ if verdict.cause == Cause::ShortOfReplicas && limits.awaits_replicas => Duration::MAX,
            Level::Slow => since + limits.fault / 2,
            Level::Blind | Level::Fault => since + limits.fault,
        }
    }

    /// The time at which the Service's pods will have been unchanged for `wait`.
    ///
    /// An operator registers its webhook soon after it starts. So a deploy that leaves the pods alone
    /// does not wait for that again.
    fn after_quiet(&self, wait: Duration) -> Duration {
        let (quiet_for, seen_at) = self.quiet.unwrap_or((Duration::ZERO, self.elapsed));
        let deadline = seen_at + wait.saturating_sub(quiet_for);
        match self.limits.rollout {
            Some(_) => deadline,
            None => deadline.min(self.limits.fault),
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
        let rounds_needed = if is_blocked && !self.has_failed() {
            2
        } else {
            1
        };

        self.whole_rounds >= rounds_needed && !self.is_waiting()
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
    // `--strict` makes a fault of all that is unproved. The exception is an inferred target's
    // configuration whose name is unknown, since the gate has no way to read it.
    let is_unknowable = limits.is_inferred && verdict.cause == Cause::NoConfiguration;
    verdict.level == Level::Fault
        || (limits.strict && verdict.level != Level::Proved && !is_unknowable)
}

/// Whether `new` replaces `old`. A fault stays until another fault takes its place, or a later attempt
/// gets past the point that failed. So a lost connection does not clear a wrong caBundle.
fn supersedes(new: &Verdict, old: &Verdict) -> bool {
    old.level != Level::Fault || new.level == Level::Fault || new.cause.depth() > old.cause.depth()
}

#[cfg(test)]
mod tests;
