//! Makes the requests of one round, and hands what it saw to the judges.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::jiff::Timestamp;
use tokio::time::sleep;

use super::cause::Cause;
use super::direct;
use super::judge::{self, Endpoint, Survey};
use super::verdict::{Level, Stage, Verdict};
use crate::cluster::api::{self, Api, Reply};
use crate::contract::spec::Target;
use crate::syntax::url::url_path;
use crate::syntax::url::url_segment;

const REQUESTS_AT_ONCE: usize = 4;
/// kube-proxy ends its refusal of a ClusterIP just before it adds the route. A dial in between hangs until it times out.
const SECOND_CALL_AFTER: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vantage {
    /// The gate's pod. Its RBAC is new, so a refusal may pass.
    Pod,
    /// A user's machine, with rights that will not change.
    Outside,
}

pub(super) struct Observer<'a> {
    api: &'a Api,
    target: &'a Target,
    vantage: Vantage,
    proxy_only: bool,
    is_inferred: bool,
    is_registered: Cell<bool>,
    /// The canary's call was verified without a caBundle.
    system_trusts: Cell<bool>,
    warnings: RefCell<Vec<String>>,
}

impl<'a> Observer<'a> {
    pub(super) fn new(
        api: &'a Api,
        target: &'a Target,
        vantage: Vantage,
        proxy_only: bool,
        is_inferred: bool,
    ) -> Self {
        let (is_registered, system_trusts, warnings) = Default::default();
        Self {
            api,
            target,
            vantage,
            proxy_only,
            is_inferred,
            is_registered,
            system_trusts,
            warnings,
        }
    }

    /// Whether a configuration has been seen to dial an inferred target.
    pub(super) fn has_seen_registration(&self) -> bool {
        self.is_registered.get()
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        self.warnings.borrow().clone()
    }

    pub(super) async fn round(&self, due: &BTreeSet<Stage>) -> Vec<(Stage, Verdict)> {
        if self.proxy_only {
            let mut verdicts =
                Stage::ALL.map(|stage| (stage, Cause::LeftOut.seen("--proxy-only leaves it out")));
            verdicts[Stage::Reach as usize].1 = self.reach(None).await;
            return verdicts.into();
        }
        let mut verdicts = Vec::new();
        if due.contains(&Stage::Rollout) {
            verdicts.push((Stage::Rollout, self.rollout().await));
            if due.len() == 1 {
                return verdicts;
            }
        }
        let endpoints = self.endpoints().await;
        let known = endpoints.as_deref().ok();
        let wants_survey = due.contains(&Stage::Trust) || due.contains(&Stage::Replicas);
        let (reach, admission, survey) = tokio::join!(
            only_if(due.contains(&Stage::Reach), self.reach(known)),
            only_if(due.contains(&Stage::Admission), self.admission(known)),
            only_if(wants_survey, self.survey(&endpoints)),
        );
        verdicts.extend(reach.map(|verdict| (Stage::Reach, verdict)));
        verdicts.extend(admission.map(|verdict| (Stage::Admission, verdict)));
        if let Some(mut survey) = survey {
            survey.system_trusts = self.system_trusts.get();
            self.warnings.replace(judge::expiry_warnings(&survey));
            let unregistered = self
                .is_inferred
                .then(|| judge::keep_registered(self.target, &mut survey))
                .flatten();
            self.is_registered
                .set(self.is_inferred && !survey.configurations.is_empty());
            verdicts.push((
                Stage::Trust,
                unregistered.unwrap_or_else(|| judge::trust(self.target, &survey)),
            ));
            verdicts.push((Stage::Replicas, judge::replicas(self.target, &survey)));
        }
        verdicts
    }

    async fn rollout(&self) -> Verdict {
        if self.target.workloads.is_empty() {
            return Cause::NoWorkload
                .seen("no Deployment, StatefulSet or DaemonSet is known to back it");
        }
        let looks = self.target.workloads.iter().map(|workload| async move {
            let all = api::collection(
                "apis/apps/v1",
                &self.target.namespace,
                workload.kind.plural(),
            );
            judge::rollout(
                workload,
                &self
                    .api
                    .get(&format!("{all}/{}", url_segment(&workload.name)))
                    .await,
                self.vantage,
            )
        });
        Verdict::gravest(join_all(looks).await)
    }

    async fn endpoints(&self) -> Result<Vec<Endpoint>, Reply> {
        let Target {
            namespace, service, ..
        } = self.target;
        let mut slices = self
            .api
            .select(
                &api::all::<EndpointSlice>(namespace),
                "kubernetes.io/service-name",
                service,
            )
            .await?;
        // The apiserver dials a dual-stack Service's first family, and a pod may listen only on that.
        if slices
            .iter()
            .any(|slice| slice["addressType"] != slices[0]["addressType"])
        {
            let live = self
                .api
                .get(&format!(
                    "{}/{}",
                    api::all::<Service>(namespace),
                    url_segment(service)
                ))
                .await;
            let family = live
                .object()
                .map(|it| it["spec"]["ipFamilies"][0].clone())
                .unwrap_or_default();
            slices.sort_by_key(|slice| slice["addressType"] != family);
        }
        Ok(judge::ready_endpoints(self.target, &slices))
    }

    async fn proxy(&self, path: &str) -> Reply {
        let services = api::all::<Service>(&self.target.namespace);
        self.api
            .get(&format!(
                "{services}/{}/proxy{}",
                url_segment(&self.target.proxy_name()),
                url_path(path)
            ))
            .await
    }

    async fn reach(&self, endpoints: Option<&[Endpoint]>) -> Verdict {
        let paths: Vec<_> = self
            .target
            .paths
            .iter()
            .map(|path| Some(path.as_str()))
            .collect();
        let repeated =
            std::iter::repeat_n(paths.first().copied().flatten(), judge::streak(endpoints));
        let tries = repeated
            .chain(paths.iter().copied().skip(1))
            .map(|path| async move {
                let reply = self.proxy(path.unwrap_or("/")).await;
                // An aggregated apiserver's 401 reads like the real one's, which refuses every path.
                let is_backends =
                    reply.code() == Some(401) && self.api.get("/version").await.code() == Some(200);
                if is_backends {
                    Verdict::PROVED
                } else {
                    judge::reach(self.target, path, &reply)
                }
            });
        until_fault(tries, endpoints.unwrap_or_default()).await
    }

    async fn admission(&self, endpoints: Option<&[Endpoint]>) -> Verdict {
        let Some(canary) = &self.target.canary else {
            return Cause::NoCanary.seen("there is no canary");
        };
        // The quicker of two calls could miss a replica that hangs, so that try comes on top of the streak.
        let tries = (0..=judge::streak(endpoints)).map(|number| async move {
            let reply = quicker_of_two(
                || self.proxy(&canary.path),
                (number == 0).then_some(SECOND_CALL_AFTER),
            )
            .await;
            let verdict = judge::admission(self.target, canary, &reply);
            self.system_trusts
                .set(verdict.cause == Cause::PubliclyTrusted);
            verdict
        });
        until_fault(tries, endpoints.unwrap_or_default()).await
    }

    async fn survey(&self, endpoints: &Result<Vec<Endpoint>, Reply>) -> Survey {
        let visits = stream::iter(endpoints.iter().flatten()).map(|endpoint| async move {
            let visit = match self.vantage {
                Vantage::Pod => direct::dial(endpoint, self.target).await,
                Vantage::Outside => direct::forward(self.api, endpoint, self.target).await,
            };
            (endpoint.clone(), visit)
        });
        let configurations = self
            .target
            .configurations
            .iter()
            .map(|configuration| async move {
                let reply = self
                    .api
                    .get(&format!(
                        "{}/{}",
                        api::configurations(configuration.kind),
                        url_segment(&configuration.name)
                    ))
                    .await;
                (configuration.clone(), reply.object().ok_or(reply))
            });
        let (visits, configurations) =
            tokio::join!(visits.buffered(128).collect(), join_all(configurations));
        Survey {
            visits: endpoints.clone().map(|_| visits),
            configurations,
            vantage: self.vantage,
            system_trusts: false,
            now: Timestamp::now().as_second(),
        }
    }
}

async fn only_if<T>(is_due: bool, work: impl Future<Output = T>) -> Option<T> {
    if is_due { Some(work.await) } else { None }
}

/// The gravest verdict of `tries`, which end early where the apiserver shows a fault or nothing.
/// The first try goes alone, since it usually decides.
async fn until_fault(
    mut tries: impl Iterator<Item = impl Future<Output = Verdict>>,
    endpoints: &[Endpoint],
) -> Verdict {
    let first = stream::iter(tries.next()).buffered(1);
    let mut verdicts =
        std::pin::pin!(first.chain(stream::iter(tries).buffer_unordered(REQUESTS_AT_ONCE)));
    let mut worst = Verdict::PROVED;
    while worst.level < Level::Blind
        && let Some(next) = verdicts.next().await
    {
        worst = Verdict::gravest([worst, next]);
    }
    Verdict {
        text: judge::name_pod(worst.text, endpoints),
        ..worst
    }
}

/// Starts `look` again if it has not ended after `delay`, and takes whichever ends first.
async fn quicker_of_two<F: Future>(look: impl Fn() -> F, delay: Option<Duration>) -> F::Output {
    let second = async {
        sleep(delay?).await;
        Some(look().await)
    };
    tokio::select! {
        biased;
        seen = look() => seen,
        Some(seen) = second => seen,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which look ends first, and how many began, where the first takes `first` and a second takes no time.
    async fn race(first: Duration, delay: Option<Duration>) -> (u32, u32) {
        let begun = Cell::new(0);
        let look = || async {
            let number = begun.replace(begun.get() + 1) + 1;
            if number == 1 {
                sleep(first).await;
            }
            number
        };
        (quicker_of_two(look, delay).await, begun.get())
    }

    #[tokio::test]
    async fn a_look_that_hangs_is_overtaken_only_where_a_second_is_allowed() {
        let (short, long) = (Duration::from_millis(10), Duration::from_secs(3600));
        assert_eq!(race(long, Some(short)).await, (2, 2));
        assert_eq!(race(short, Some(long)).await, (1, 1));
        assert_eq!(race(short, None).await, (1, 1));
    }
}
