//! The waiting of one revision. Each target is probed once, however many writes wait for it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use tokio::sync::{Mutex, OnceCell, watch};
use tokio::time::{Instant, timeout};

use super::last_read::LastRead;
use crate::k8s::manifest::Manifest;
use crate::relay::context::Context;
use crate::relay::foreign::Foreign;
use crate::relay::new_paths::NewPaths;
use crate::relay::plan::{Item, Plan, Turn};
use crate::relay::probe::{Limits, Prober, judge_examples};
use crate::relay::record::{Place, Record, Status};
use crate::relay::removal::Removal;
use crate::relay::route::Route;
use crate::targets::Detection;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// An install or an upgrade. A write whose webhook does not work is refused.
    Deploy,
    /// A rollback is never stopped halfway. One that the user asked for can fail at its end.
    Rollback,
    /// Helm undoes a failed upgrade. The command has failed already, so we never fail this.
    AtomicRollback,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    /// We have given up, or a signal has come. Helm does not know yet.
    Failed,
    /// Helm has recorded a failure, and may now undo its work.
    FailedInHelm,
}

#[derive(Default)]
struct TargetState {
    /// What its last probe found. A probe holds the lock.
    verdict: Mutex<Option<Result<(), String>>>,
    /// The writes that wait for it.
    held: RefCell<BTreeSet<String>>,
}

pub(super) struct Revision {
    context: Rc<Context>,
    pub purpose: Purpose,
    /// This is `None` where Helm keeps its records outside the cluster.
    pub place: Option<Place>,
    pub began: Instant,
    pub plan: Plan,
    pub prober: Rc<Prober>,
    pub foreign: Foreign,
    pub new_paths: NewPaths,
    pub last_read: LastRead,
    /// The apiserver has accepted the record that calls it deployed.
    pub has_concluded: Cell<bool>,
    /// The records that a rollback has marked as superseded.
    pub superseded: RefCell<Vec<Place>>,
    /// Why we have failed it.
    pub fault: RefCell<Option<String>>,
    /// The positions of the objects that are known to exist.
    present: RefCell<HashSet<usize>>,
    targets: Vec<TargetState>,
    /// What has come of `--admits` and `--refuses`.
    answers: OnceCell<Result<(), String>>,
    /// What the revision before it loses.
    removal: OnceCell<Option<Removal>>,
    state: watch::Sender<State>,
}

impl Revision {
    pub(super) fn new(
        context: Rc<Context>,
        purpose: Purpose,
        place: Option<Place>,
        manifest: &Manifest<'_>,
        detection: &Detection<'_>,
    ) -> Self {
        Self {
            prober: Prober::of_release(context.clone(), detection),
            context,
            purpose,
            place,
            began: Instant::now(),
            plan: Plan::new(manifest, detection),
            foreign: Foreign::default(),
            new_paths: NewPaths::default(),
            last_read: LastRead::default(),
            has_concluded: Cell::new(false),
            superseded: RefCell::default(),
            fault: RefCell::default(),
            present: RefCell::default(),
            targets: detection
                .targets
                .iter()
                .map(|_| TargetState::default())
                .collect(),
            answers: OnceCell::new(),
            removal: OnceCell::new(),
            state: watch::Sender::new(State::Open),
        }
    }

    pub(super) fn is_open(&self) -> bool {
        *self.state.borrow() == State::Open
    }

    pub(super) fn has_failed_in_helm(&self) -> bool {
        *self.state.borrow() == State::FailedInHelm
    }

    /// Ends every wait. Only the first cause is kept.
    pub(super) fn fail(&self, cause: &str) {
        if self.is_open() {
            tracing::debug!("failing the revision");
            self.fault.replace(Some(cause.to_owned()));
            self.state.send_replace(State::Failed);
        }
    }

    pub(super) fn note_helms_failure(&self) {
        self.state.send_replace(State::FailedInHelm);
    }

    pub(super) async fn await_helms_failure(&self, limit: Duration) {
        let mut state = self.state.subscribe();
        let _ = timeout(limit, state.wait_for(|state| *state == State::FailedInHelm)).await;
    }

    /// Runs `wait` until it ends, or the revision fails.
    pub(super) async fn while_open<T>(
        &self,
        wait: impl Future<Output = Result<T, String>>,
    ) -> Result<T, String> {
        let mut state = self.state.subscribe();
        tokio::select! {
            biased;
            _ = state.wait_for(|state| *state != State::Open) => {
                let fault = self.fault.borrow().clone();
                Err(fault.unwrap_or_else(|| "the release has failed".to_owned()))
            }
            outcome = wait => outcome,
        }
    }

    /// Decides what a failed wait means for the request that was held.
    pub(super) fn enforce(&self, outcome: Result<(), String>) -> Result<(), String> {
        match outcome {
            Err(cause) if self.purpose == Purpose::Deploy => {
                self.fail(&cause);
                Err(cause)
            }
            _ => Ok(()),
        }
    }

    /// Returns when every webhook that this write needs works.
    pub(super) async fn hold(&self, route: &Route) -> Result<(), String> {
        if self.has_failed_in_helm() {
            return Ok(());
        }

        let others = async {
            self.foreign.hold(&self.context, &self.plan, route).await;
            self.new_paths.hold(&self.context, route).await;
            Ok(())
        };
        let _ = self.while_open(Box::pin(others)).await;
        self.await_own_webhooks(route).await?;

        // A verdict does not outlive a change to what it was about.
        for target in self.plan.disturbed_by(route) {
            if let Ok(mut verdict) = self.targets[target].verdict.try_lock() {
                *verdict = None;
            }
        }
        Ok(())
    }

    pub(super) async fn await_own_webhooks(&self, route: &Route) -> Result<(), String> {
        let awaited = self.plan.awaited_by(route);
        if awaited.is_empty() {
            return Ok(());
        }

        let (started, name) = (Instant::now(), route.to_string());
        tracing::debug!("holding {name}");
        for &target in &awaited {
            self.targets[target].held.borrow_mut().insert(name.clone());
        }

        let outcome = Box::pin(self.confirm(&awaited)).await;
        for &target in &awaited {
            self.targets[target].held.borrow_mut().remove(&name);
        }

        let names: Vec<_> = awaited
            .iter()
            .map(|&target| self.prober.name(target))
            .collect();
        let mut report = self.context.report.borrow_mut();
        report.add(route, &names.join(", "), started.elapsed(), outcome.is_ok());
        self.enforce(outcome)
    }

    pub(super) async fn confirm_all(&self) -> Result<(), String> {
        self.confirm(&Vec::from_iter(0..self.targets.len())).await
    }

    /// The user's examples are about the release that was asked for, so an atomic rollback has none.
    pub(super) async fn confirm_answers(&self, namespace: &str) -> Result<(), String> {
        if self.context.examples.is_empty() || self.purpose == Purpose::AtomicRollback {
            return Ok(());
        }

        let judge = || Box::pin(self.while_open(judge_examples(&self.context, namespace)));
        self.answers.get_or_init(judge).await.clone()
    }

    async fn confirm(&self, targets: &[usize]) -> Result<(), String> {
        let verdicts = try_join_all(targets.iter().map(|&target| self.verdict(target)));
        self.while_open(verdicts).await.map(drop)
    }

    async fn verdict(&self, target: usize) -> Result<(), String> {
        let state = &self.targets[target];
        let mut verdict = state.verdict.lock().await;
        if let Some(known) = &*verdict {
            return known.clone();
        }

        let limits = Limits {
            rollout: self.context.rollout_patience(),
            fault: self.context.patience(),
        };
        let held = || holding(&state.held.borrow());
        let found = Box::pin(self.prober.probe(target, limits, &held)).await;
        verdict.insert(found).clone()
    }

    /// Whether a probe has waited in vain. A write that such a webhook refuses is not tried again.
    pub(super) fn has_broken_webhook(&self) -> bool {
        let mut verdicts = self.targets.iter().map(|target| target.verdict.try_lock());
        verdicts.any(|verdict| verdict.is_ok_and(|verdict| matches!(*verdict, Some(Err(_)))))
    }

    /// Says what is wrong with the pods of each webhook that has no verdict yet.
    pub(super) async fn explain_timeout(&self) {
        let has_no_verdict = |target: &usize| {
            let verdict = self.targets[*target].verdict.try_lock();
            !verdict.is_ok_and(|verdict| verdict.is_some())
        };

        let unjudged = (0..self.targets.len()).filter(has_no_verdict);
        join_all(unjudged.map(|target| self.prober.explain(target))).await;
    }

    pub(super) fn note_present(&self, route: &Route) {
        self.present
            .borrow_mut()
            .extend(self.plan.contents.position(route));
    }

    /// An object that passes `test`, and that Helm has yet to write before its post hooks.
    pub(super) fn still_to_come(&self, test: impl Fn(&Item) -> bool) -> Option<&Item> {
        let present = self.present.borrow();
        let mut items = self.plan.contents.items.iter().enumerate();

        let found = items.find(|(position, item)| {
            item.turn != Turn::PostHook && !present.contains(position) && test(item)
        });
        found.map(|(_, item)| item)
    }

    /// What the revision before this one loses. It is read when Helm first deletes something of that.
    pub(super) async fn removal(&self) -> Option<&Removal> {
        let read = async || {
            let earlier = Record::before(&self.context.api, self.place.as_ref()?).await;

            // An upgrade starts from the deployed revision, and a rollback from the last.
            let deployed = earlier
                .iter()
                .find(|record| record.status == Status::Deployed);
            let previous = match self.purpose {
                Purpose::Deploy => deployed.or(earlier.first()),
                Purpose::Rollback | Purpose::AtomicRollback => earlier.first(),
            };

            match Removal::new(&self.context, previous?, Some(&self.plan.contents)) {
                Ok(mut removal) => {
                    removal.must_go_on = self.purpose == Purpose::AtomicRollback;
                    Some(removal)
                }
                Err(error) => {
                    self.context
                        .note(&format!("Helm's deletes are not guarded: {error:#}"));
                    None
                }
            }
        };
        self.removal.get_or_init(|| Box::pin(read())).await.as_ref()
    }
}

/// The start of a line of progress.
fn holding(held: &BTreeSet<String>) -> String {
    match (held.first(), held.len()) {
        (None, _) => String::new(),
        (Some(first), 1) => format!("holding {first}: "),
        (Some(first), count) => format!("holding {first} and {} more: ", count - 1),
    }
}
