//! The native prober. `observe` looks, `judge` says what that means, `patience` says whether to
//! look again, and this file is the loop that joins them to a clock.

pub(crate) mod cause;
pub(crate) mod diagnose;
mod direct;
pub(crate) mod in_pod;
pub(crate) mod judge;
mod observe;
pub(crate) mod own_canary;
pub(crate) mod patience;
pub(crate) mod summary;
pub(crate) mod verdict;

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout_at};

pub(crate) use observe::Vantage;

use crate::cluster::api::Api;
use crate::contract::brief::Brief;
use crate::contract::spec::Target;
use observe::Observer;
use patience::{Limits, Progress};
use summary::{Summary, TargetSummary};

const PAUSE: Duration = Duration::from_millis(200);
/// How long a round that began before the deadline may run past it.
const OVERTIME: Duration = Duration::from_secs(12);

/// A listener hears of a target's state after each round.
pub(crate) type Listener<'a> = &'a dyn Fn(usize, &TargetSummary);

/// Probes every target at once, until each has passed or the time is up.
pub(crate) async fn run(
    api: &Api,
    brief: &Brief,
    vantage: Vantage,
    listener: Listener<'_>,
) -> Summary {
    let started = Instant::now();
    let spec = &brief.spec;
    let rollout = brief.rollout_seconds.map(Duration::from_secs);
    let fault = Duration::from_secs(spec.timeout_seconds);
    let watches = spec
        .targets
        .iter()
        .enumerate()
        .map(|(index, target)| async move {
            let limits = Limits {
                fault,
                rollout,
                strict: spec.strict,
                is_inferred: brief.inferred.contains(&index),
            };
            let observer = Observer::new(api, target, vantage, spec.proxy_only, limits.is_inferred);
            watch(&observer, target, limits, started, &|summary| {
                listener(index, summary)
            })
            .await
        });
    let targets = join_all(watches).await;
    Summary {
        ready: targets.iter().all(|target| target.ready),
        seconds: started.elapsed().as_secs_f32(),
        targets,
    }
}

async fn watch(
    observer: &Observer<'_>,
    target: &Target,
    limits: Limits,
    started: Instant,
    listener: &dyn Fn(&TargetSummary),
) -> TargetSummary {
    let mut progress = Progress::new(limits);
    let summary = |progress: &Progress| TargetSummary::of(target, progress, observer.warnings());
    loop {
        let Ok(verdicts) = timeout_at(
            started + limits.total() + OVERTIME,
            observer.round(&progress.due()),
        )
        .await
        else {
            progress.cut_short();
            return summary(&progress);
        };
        if observer.has_seen_registration() {
            progress.confirm();
        }
        progress.record(verdicts, started.elapsed());
        listener(&summary(&progress));
        if progress.is_over() {
            return summary(&progress);
        }
        if progress.is_waiting() {
            // A fault that lasts is asked about less often, to spare the webhook's log.
            sleep(
                PAUSE
                    * if started.elapsed().as_secs() < 60 {
                        1
                    } else {
                        3
                    },
            )
            .await;
        }
    }
}

#[cfg(test)]
mod tests;
