//! The native prober. `observe` looks, `judge` says what that means, `patience` says whether to
//! look again, and this file is the loop that joins them to a clock.

mod alarms;
mod calls;
pub(crate) mod diagnose;
mod direct;
pub(crate) mod examples;
pub(crate) mod in_pod;
pub(crate) mod judge;
mod observe;
pub(crate) mod outcome;
pub(crate) mod own_canary;
mod pacing;
pub(crate) mod patience;
pub(crate) mod summary;
mod survey;
mod vantage;
pub(crate) mod verdict;

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout_at};

pub(crate) use vantage::Vantage;

use crate::cluster::api::Api;
use crate::contract::spec::{Spec, Target};
use observe::Observer;
use patience::{Limits, Progress};
use summary::{Summary, TargetSummary};

const PAUSE: Duration = Duration::from_millis(200);
/// A fault that lasts is asked about less often, to spare the webhook's log.
const LONG_PAUSE: Duration = Duration::from_millis(600);
const LONG_PAUSE_AFTER: Duration = Duration::from_secs(60);
/// How long a round that began before the deadline may run past it.
const OVERTIME: Duration = Duration::from_secs(12);

/// A listener hears of a target's state after each round.
pub(crate) type Listener<'a> = &'a dyn Fn(usize, &TargetSummary);

/// Probes every target at once, until each has passed or the time is up.
pub(crate) async fn run(
    api: &Api,
    spec: &Spec,
    vantage: Vantage,
    listener: Listener<'_>,
) -> Summary {
    let started = Instant::now();
    let watches = spec
        .targets
        .iter()
        .enumerate()
        .map(async |(index, target)| {
            let observer = Observer::new(api, spec, target, vantage);
            let limits = Limits::new(spec, target);
            let listener = |summary: &TargetSummary| listener(index, summary);
            watch(&observer, target, limits, started, &listener).await
        });

    let targets = join_all(watches).await;
    Summary {
        ready: targets.iter().all(|target| target.ready),
        seconds: started.elapsed().as_secs_f32(),
        targets,
        examples: Vec::new(),
    }
}

async fn watch(
    observer: &Observer<'_>,
    target: &Target,
    limits: Limits,
    started: Instant,
    listener: &dyn Fn(&TargetSummary),
) -> TargetSummary {
    let end = started + limits.total() + OVERTIME;
    let mut progress = Progress::new(limits);
    let summary = |progress: &Progress| TargetSummary::of(target, progress, observer.warnings());
    loop {
        let Ok(round) = timeout_at(end, observer.round(&progress.due())).await else {
            progress.cut_short();
            return summary(&progress);
        };

        tracing::debug!(%target, round.is_dialled, verdicts = ?round.verdicts, "probed");
        if round.is_dialled {
            progress.confirm();
        }
        progress.record(round.verdicts, started.elapsed());
        progress.note_quiet(round.quiet_for);

        listener(&summary(&progress));
        if progress.is_over() {
            return summary(&progress);
        }
        if progress.is_waiting() {
            let is_early = started.elapsed() < LONG_PAUSE_AFTER;
            sleep(if is_early { PAUSE } else { LONG_PAUSE }).await;
        }
    }
}
