//! Decides, from verdicts and the time passed, what to check next and when to stop.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;

use super::verdict::{Level, Stage, Verdict};

#[derive(Clone, Copy, Debug)]
pub struct Patience {
    pub limit: Duration,
    pub strict: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Proved,
    Unproved,
    Failed,
    /// Never a final state.
    Waiting,
}

/// One target's way through the stages.
#[derive(Debug)]
pub struct Progress {
    patience: Patience,
    verdicts: BTreeMap<Stage, Verdict>,
    elapsed: Duration,
    /// The last round covered every stage. What passed before a wait may no longer hold.
    is_fresh: bool,
}

impl Progress {
    pub fn new(patience: Patience) -> Self {
        Self { patience, verdicts: BTreeMap::new(), elapsed: Duration::ZERO, is_fresh: false }
    }

    /// The stages that hold the gate, or all of them once none does.
    pub fn due(&self) -> BTreeSet<Stage> {
        let waiting: BTreeSet<_> = self.in_state(State::Waiting).collect();
        match waiting.first() {
            None => Stage::ALL.into(),
            // The other stages would be asking the old pods.
            Some(Stage::Rollout) => [Stage::Rollout].into(),
            Some(_) => waiting,
        }
    }

    pub fn record(&mut self, verdicts: Vec<(Stage, Verdict)>, elapsed: Duration) {
        self.is_fresh = verdicts.len() == Stage::ALL.len();
        self.elapsed = elapsed;
        for (stage, verdict) in verdicts {
            // Losing sight of a fault does not mend it.
            let was_fault = self.verdicts.get(&stage).is_some_and(|last| last.level == Level::Fault);
            if !(was_fault && verdict.level == Level::Blind) {
                self.verdicts.insert(stage, verdict);
            }
        }
    }

    /// Ends the wait although a round is under way. Half a round is no pass.
    pub fn cut_short(&mut self) {
        self.elapsed = self.patience.limit;
        if !self.has_failed() {
            let verdict = Level::Fault
                .because("the checks did not finish in time", "Check the apiserver's load, or raise --timeout.");
            self.verdicts.insert(Stage::Reach, verdict);
        }
    }

    pub fn verdict(&self, stage: Stage) -> Option<&Verdict> {
        self.verdicts.get(&stage)
    }

    pub fn state(&self, stage: Stage) -> State {
        let Patience { limit, strict } = self.patience;
        let (patience, afterwards) = match self.verdict(stage).map(|verdict| verdict.level) {
            None => return State::Unproved,
            Some(Level::Proved) => return State::Proved,
            Some(Level::Fault) => (limit, State::Failed),
            Some(_) if strict => (limit, State::Failed),
            Some(Level::Unproved) => return State::Unproved,
            Some(Level::Slow) => (limit / 2, State::Unproved),
            Some(Level::Blind) => (limit, State::Unproved),
        };
        if self.elapsed < patience { State::Waiting } else { afterwards }
    }

    pub fn is_waiting(&self) -> bool {
        self.in_state(State::Waiting).next().is_some()
    }

    pub fn has_passed(&self) -> bool {
        self.is_fresh && !self.is_waiting() && !self.has_failed()
    }

    /// A failure, too, rests on a whole round, so that no stage is reported from an old look.
    pub fn is_over(&self) -> bool {
        self.is_fresh && !self.is_waiting()
    }

    fn has_failed(&self) -> bool {
        self.in_state(State::Failed).next().is_some()
    }

    fn in_state(&self, state: State) -> impl Iterator<Item = Stage> {
        Stage::ALL.into_iter().filter(move |&stage| self.state(stage) == state)
    }
}
