//! The waiting of one revision. Each target is probed once, however many writes wait for it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use tokio::sync::{Mutex, Notify, OnceCell, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use super::{Event, Shared};
use crate::cluster::discover::{Found, Search};
use crate::contract::brief::Brief;
use crate::contract::spec::Target;
use crate::prober::own_canary::OwnCanary;
use crate::prober::summary::Summary;
use crate::prober::{self, Vantage, diagnose};
use crate::relay::holds::Holds;
use crate::relay::route::Route;

#[derive(Clone, PartialEq)]
enum State {
    Open,
    /// A webhook does not work, or a signal has come. The words are what Helm is told.
    Failed(String),
    /// Helm has recorded a failure, and may now undo its work.
    FailedInHelm,
}

pub(super) struct Revision {
    shared: Rc<Shared>,
    holds: Holds,
    is_recorded_change: bool,
    /// Whether each target has passed. A probe holds its lock.
    passed: Vec<Mutex<bool>>,
    /// The writes that wait for each target.
    held: RefCell<Vec<BTreeSet<String>>>,
    /// The targets with their canaries, once the cluster has been asked for those.
    probed: OnceCell<Vec<Target>>,
    keeper: Cell<Option<JoinHandle<()>>>,
    closing: Rc<Notify>,
    state: watch::Sender<State>,
}

impl Revision {
    pub(super) fn new(shared: Rc<Shared>, holds: Holds, is_recorded_change: bool) -> Rc<Self> {
        let passed = holds
            .found
            .targets
            .iter()
            .map(|_| Mutex::new(false))
            .collect();
        let held = RefCell::new(vec![BTreeSet::new(); holds.found.targets.len()]);
        let ((probed, keeper, closing), state) =
            (Default::default(), watch::Sender::new(State::Open));
        Rc::new(Self {
            shared,
            holds,
            is_recorded_change,
            passed,
            held,
            probed,
            keeper,
            closing,
            state,
        })
    }

    /// Whether this is an install or an upgrade whose record Helm keeps in the cluster. Only such a one can be cancelled.
    pub(super) fn is_recorded_change(&self) -> bool {
        self.is_recorded_change
    }

    /// The apiserver takes a moment to load a canary, which passes while Helm is at work.
    pub(super) fn prepare(self: &Rc<Self>) {
        let own = self.clone();
        tokio::task::spawn_local(async move { _ = own.targets().await });
    }

    async fn targets(&self) -> &[Target] {
        let mut targets = self.holds.found.targets.clone();
        if targets.is_empty() || self.shared.settings.probe.proxy_only {
            return &self.holds.found.targets;
        }
        let prepare = async || {
            let (shared, closing, (sender, receiver)) = (
                self.shared.clone(),
                self.closing.clone(),
                tokio::sync::oneshot::channel(),
            );
            let keep = async move {
                let canary = OwnCanary::prepare(&shared.api, &mut targets, Instant::now()).await;
                let _ = sender.send(targets);
                let kept = match &canary {
                    Ok(canary) => {
                        tokio::join!(canary.keep(), async {
                            closing.notified().await;
                            canary.release()
                        })
                        .0
                    }
                    Err(reply) => Err(format!("no canary: {reply}")),
                };
                kept.unwrap_or_else(|problem| (shared.tell)(Event::Note(&problem)));
            };
            self.keeper.set(Some(tokio::task::spawn_local(keep)));
            receiver
                .await
                .unwrap_or_else(|_| self.holds.found.targets.clone())
        };
        self.probed.get_or_init(prepare).await
    }

    /// Returns when every webhook that this write needs works.
    pub(super) async fn hold(&self, route: &Route) -> Result<()> {
        if *self.state.borrow() == State::FailedInHelm {
            return Ok(());
        }
        let (awaited, name) = (self.holds.awaited_by(route), route.to_string());
        awaited
            .iter()
            .for_each(|&target| _ = self.held.borrow_mut()[target].insert(name.clone()));
        let outcome = if awaited.is_empty() {
            Ok(())
        } else {
            self.confirm(&awaited).await
        };
        awaited
            .iter()
            .for_each(|&target| _ = self.held.borrow_mut()[target].remove(&name));
        // A pass does not outlive a change to what it was about.
        for &target in self.holds.disturbed_by(route) {
            self.passed[target]
                .try_lock()
                .into_iter()
                .for_each(|mut passed| *passed = false);
        }
        outcome
    }

    pub(super) async fn confirm_all(&self) -> Result<()> {
        self.confirm(&Vec::from_iter(0..self.passed.len())).await
    }

    async fn confirm(&self, targets: &[usize]) -> Result<()> {
        let mut state = self.state.subscribe();
        let one = async |target: usize| {
            let mut passed = self.passed[target].lock().await;
            *passed = *passed || self.probe(target).await?;
            anyhow::Ok(())
        };
        let outcome = tokio::select! {
            biased;
            failed = state.wait_for(|it| *it != State::Open) => Err(match &*failed? {
                State::Failed(words) => anyhow!(words.clone()),
                _ => anyhow!("the release has failed"),
            }),
            probed = try_join_all(targets.iter().copied().map(one)) => probed.map(drop),
        };
        outcome.inspect_err(|error| _ = self.fail(error.to_string()))
    }

    /// Returns `true`, or the fault as an error.
    async fn probe(&self, place: usize) -> Result<bool> {
        let Shared {
            api,
            settings,
            tell,
        } = &*self.shared;
        let target = self.targets().await[place].clone();
        let (subject, canary) = (&target.to_string(), target.canary.clone());
        let is_inferred = self.holds.found.inferred.contains(&place);
        let mut found = Found {
            targets: vec![target],
            inferred: BTreeSet::from_iter(is_inferred.then_some(0)),
            notes: Vec::new(),
        };
        let show = |state: &str| {
            let held = &self.held.borrow()[place];
            let more = if held.len() > 1 {
                format!(" and {} more", held.len() - 1)
            } else {
                String::new()
            };
            let holding = held
                .first()
                .map(|first| format!("holding {first}{more}: "))
                .unwrap_or_default();
            tell(Event::Waiting {
                subject,
                state: &(holding + state),
            });
        };
        let (limit, started) = (
            Duration::from_secs(settings.probe.timeout.seconds),
            Instant::now(),
        );
        if is_inferred {
            show("waiting for a configuration that dials it");
            let search = Search {
                targets: &settings.targets,
                probe: &settings.probe,
                namespace: "",
            };
            search.confirm(api, &mut found, started + limit).await?;
            found.targets[0].canary = canary;
        }
        let mut brief = Brief::from(crate::targets::spec(&settings.probe, found.targets));
        (brief.rollout_seconds, brief.inferred) =
            (Some(settings.probe.rollout_seconds()), found.inferred);
        // A target that nothing has come to dial has had its time.
        if !brief.inferred.is_empty() {
            brief.spec.timeout_seconds = limit.saturating_sub(started.elapsed()).as_secs();
        }
        let mut summary = prober::run(api, &brief, Vantage::Outside, &|_, it| {
            if !it.ready {
                show(&it.status())
            }
        })
        .await;
        diagnose::complete(api, &brief.spec.targets, &mut summary).await;
        tell(Event::Over { subject });
        tell(Event::Probed(&summary));
        if summary.ready || settings.probe.warn_only {
            Ok(true)
        } else {
            Err(anyhow!(fault(&summary)))
        }
    }

    fn fail(&self, words: String) -> bool {
        self.state.send_if_modified(|state| {
            *state == State::Open && {
                *state = State::Failed(words);
                true
            }
        })
    }

    /// Ends every wait, and says whether a write was held.
    pub(super) fn interrupt(&self) -> bool {
        self.fail("webhook-gate was interrupted".to_owned())
            && self.held.borrow().iter().any(|it| !it.is_empty())
    }

    pub(super) fn note_helms_failure(&self) {
        self.state.send_replace(State::FailedInHelm);
    }

    pub(super) async fn await_helms_failure(&self, limit: Duration) {
        let _ = timeout(
            limit,
            self.state
                .subscribe()
                .wait_for(|it| *it == State::FailedInHelm),
        )
        .await;
    }

    pub(super) async fn close(&self) {
        self.closing.notify_one();
        if let Some(keeper) = self.keeper.take() {
            let _ = keeper.await;
        }
    }
}

/// One line for Helm to quote. The whole diagnosis has been shown already.
fn fault(summary: &Summary) -> String {
    let causes = summary
        .targets
        .iter()
        .map(|it| format!("the webhook {} does not work: {}", it.name(), it.status()));
    format!("webhook-gate: {}", causes.collect::<String>())
}
