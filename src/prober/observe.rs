//! Makes the requests of one round, and hands what it saw to the judges.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use tokio::time::sleep;

use super::Vantage;
use super::calls::Caller;
use super::direct::{self, Request};
use super::judge::{self, Dialling, Endpoint, Heard, Review, Survey, Visit};
use super::pacing::{only_if, quicker_of_two, until_fault};
use super::survey::Surveyor;
use super::verdict::{Stage, Verdict};
use crate::cluster::api::{self, Api, Reply};
use crate::contract::canary::{ADMISSION_REVIEW, CONVERSION_REVIEW};
use crate::contract::cause::{Cause, Level};
use crate::contract::spec::{Spec, Target};
use crate::syntax::url::url_segment;

const VISITS_AT_ONCE: usize = 128;
/// The ClusterIP leads to an old pod for a moment longer, and a twin would keep that connection.
const ROUTES_SETTLE: Duration = Duration::from_secs(3);
/// kube-proxy ends its refusal of a ClusterIP just before it adds the route. A dial in between hangs until it times out.
const SECOND_CALL_AFTER: Duration = Duration::from_millis(300);

/// What one round has seen.
#[derive(Debug, Default)]
pub(super) struct Round {
    pub verdicts: Vec<(Stage, Verdict)>,
    /// A live configuration dials the target.
    pub is_dialled: bool,
    /// How long ago a pod last joined or left the Service.
    pub quiet_for: Option<Duration>,
}

pub(super) struct Observer<'a> {
    api: &'a Api,
    spec: &'a Spec,
    target: &'a Target,
    vantage: Vantage,
    caller: Caller<'a>,
    surveyor: Surveyor<'a>,
    /// The canary's call was verified without a caBundle.
    system_trusts: Cell<bool>,
    /// How long the Service's pods had been unchanged when this round began.
    quiet_for: Cell<Duration>,
    warnings: RefCell<Vec<String>>,
}

impl<'a> Observer<'a> {
    pub(super) fn new(api: &'a Api, spec: &'a Spec, target: &'a Target, vantage: Vantage) -> Self {
        Self {
            api,
            spec,
            target,
            vantage,
            caller: Caller {
                api,
                target,
                vantage,
            },
            surveyor: Surveyor::new(api, target, vantage),
            system_trusts: Cell::new(false),
            quiet_for: Cell::default(),
            warnings: RefCell::default(),
        }
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        self.warnings.borrow().clone()
    }

    pub(super) async fn round(&self, due: &BTreeSet<Stage>) -> Round {
        if self.spec.proxy_only {
            return self.proxy_only_round().await;
        }

        let mut round = Round::default();
        if due.contains(&Stage::Rollout) {
            round.verdicts.push((Stage::Rollout, self.rollout().await));
            // A guess is surveyed even now, since a configuration that dials it makes its rollout count.
            if due.len() == 1 && !self.target.is_inferred {
                return round;
            }
        }

        let (slices, dialling) = tokio::join!(self.surveyor.slices(), self.surveyor.dialling());
        round.is_dialled = !dialling.entries.is_empty();
        round.quiet_for = slices.as_deref().ok().and_then(judge::last_change).map(age);
        self.quiet_for.set(round.quiet_for.unwrap_or_default());
        let endpoints = slices.map(|slices| judge::ready_endpoints(self.target, &slices));

        let known = endpoints.as_deref().ok();
        let wants_survey = due.contains(&Stage::Trust) || due.contains(&Stage::Replicas);
        let (reach, admission, survey) = tokio::join!(
            only_if(due.contains(&Stage::Reach), self.reach(&dialling, known)),
            only_if(due.contains(&Stage::Admission), self.admission(known)),
            only_if(wants_survey, self.survey(&dialling, &endpoints)),
        );

        let verdicts = &mut round.verdicts;
        verdicts.extend(reach.map(|verdict| (Stage::Reach, verdict)));
        verdicts.extend(admission.map(|verdict| (Stage::Admission, verdict)));
        if let Some(mut survey) = survey {
            survey.system_trusts = self.system_trusts.get();
            self.warnings.replace(judge::expiry_warnings(&survey));
            verdicts.push((Stage::Trust, judge::trust(self.target, &survey)));
            verdicts.push((Stage::Replicas, judge::replicas(self.target, &survey)));
        }
        round
    }

    async fn proxy_only_round(&self) -> Round {
        let left_out = |stage| (stage, Cause::LeftOut.seen("--proxy-only leaves it out"));
        let mut verdicts = Stage::ALL.map(left_out);
        verdicts[Stage::Reach as usize].1 = self.reach(&Dialling::default(), None).await;
        Round {
            verdicts: verdicts.into(),
            ..Round::default()
        }
    }

    async fn rollout(&self) -> Verdict {
        let looks = self.target.workloads.iter().map(async |workload| {
            let plural = workload.kind.plural();
            let all = api::collection("apis/apps/v1", &self.target.namespace, plural);
            let url = format!("{all}/{}", url_segment(&workload.name));
            judge::rollout(workload, &self.api.get(&url).await, self.vantage)
        });

        let mut verdicts = Vec::new();
        if let Some(url) = &self.spec.release {
            verdicts.push(judge::release(&self.api.get(url).await, self.vantage));
        }
        if self.target.workloads.is_empty() {
            let text = "no Deployment, StatefulSet or DaemonSet is known to back it";
            verdicts.push(Cause::NoWorkload.seen(text));
        }
        verdicts.extend(join_all(looks).await);
        Verdict::gravest(verdicts)
    }

    async fn reach(&self, dialling: &Dialling, endpoints: Option<&[Endpoint]>) -> Verdict {
        let paths = dialling.paths(self.target);
        let streak = judge::streak(endpoints);
        let pods = endpoints.unwrap_or_default();

        // The first path samples the replicas. The others are asked once.
        let first = paths.first().map(String::as_str);
        let mut verdict = self.reach_path(first, streak, dialling, pods).await;
        if verdict.level < Level::Blind {
            let others = paths.iter().skip(1);
            let looks = others.map(|path| self.reach_path(Some(path), 1, dialling, pods));
            verdict = Verdict::gravest([verdict, until_fault(looks).await]);
        }
        with_pod_name(verdict, pods)
    }

    async fn reach_path(
        &self,
        path: Option<&str>,
        tries: usize,
        dialling: &Dialling,
        endpoints: &[Endpoint],
    ) -> Verdict {
        // A doubt must not end the streak, since other replicas may answer.
        let doubt = Cell::new(None);
        let is_answered = Cell::new(false);
        let looks = (0..tries).map(async |_| {
            let verdict = self.get(path).await;
            if judge::is_doubt(&verdict) {
                doubt.set(Some(verdict));
                return Verdict::PROVED;
            }
            is_answered.set(true);
            verdict
        });

        let verdict = until_fault(looks).await;
        let Some(doubt) = doubt.take().filter(|_| verdict.is_proved()) else {
            return verdict;
        };
        let Some(path) = path.filter(|_| !self.spec.proxy_only) else {
            return doubt;
        };
        if is_answered.get() {
            return judge::uneven(&doubt);
        }

        let review = self.review(path, &doubt, dialling, endpoints).await;
        // A healthy handler may fail a review of a kind that is not its own, and no GET has reached it yet.
        if doubt.cause == Cause::Denied && matches!(review, Some((Review::Failed, _))) {
            let visits = self
                .visit_all(endpoints, Request { path, review: None })
                .await;
            if judge::all_answer(path, &visits) {
                return Verdict::PROVED;
            }
        }
        judge::after_review(doubt, path, review)
    }

    async fn get(&self, path: Option<&str>) -> Verdict {
        let reply = self.caller.get(path.unwrap_or("/")).await;
        // An aggregated apiserver's 401 reads like the real one's, which refuses every path.
        if reply.code() == Some(401) && self.api.get("/version").await.code() == Some(200) {
            return Verdict::PROVED;
        }
        judge::reach(self.target, path, &reply)
    }

    /// Sends the handler a review: by a twin where there is one, and straight to each pod.
    async fn review(
        &self,
        path: &str,
        doubt: &Verdict,
        dialling: &Dialling,
        endpoints: &[Endpoint],
    ) -> Option<(Review, String)> {
        sleep(ROUTES_SETTLE.saturating_sub(self.quiet_for.get())).await;
        let called = self.caller.test_handler(path, dialling).await;
        let by_twin = called.and_then(|(twin, reply)| {
            let review = judge::review_by_twin(&reply, &twin.webhook)?;
            Some((review, judge::call_error(&reply)))
        });
        if matches!(&by_twin, Some((review, _)) if *review != Review::Answered) {
            return by_twin;
        }

        let entry = dialling.entry_for(path);
        let body = if entry.is_none_or(|entry| entry.kind.is_admission()) {
            ADMISSION_REVIEW
        } else {
            CONVERSION_REVIEW
        };
        let request = Request {
            path,
            review: Some(body),
        };
        judge::joint_review(doubt, by_twin, &self.visit_all(endpoints, request).await)
    }

    async fn visit_all(&self, endpoints: &[Endpoint], request: Request<'_>) -> Vec<Visit> {
        let visits = stream::iter(endpoints).map(|endpoint| self.visit(endpoint, request));
        visits.buffered(VISITS_AT_ONCE).collect().await
    }

    async fn admission(&self, endpoints: Option<&[Endpoint]>) -> Verdict {
        let Some(canary) = &self.target.canary else {
            return Cause::NoCanary.seen("there is no canary");
        };

        // The quicker of two calls could miss a replica that hangs, so that try comes on top of the streak.
        let looks = (0..=judge::streak(endpoints)).map(async |number| {
            let delay = (number == 0).then_some(SECOND_CALL_AFTER);
            let reply = quicker_of_two(|| self.caller.trigger(canary), delay).await;
            let verdict = judge::admission(self.target, canary, &reply);
            self.system_trusts
                .set(verdict.cause == Cause::PubliclyTrusted);
            verdict
        });
        with_pod_name(until_fault(looks).await, endpoints.unwrap_or_default())
    }

    async fn survey<'d>(
        &self,
        dialling: &'d Dialling,
        endpoints: &Result<Vec<Endpoint>, Reply>,
    ) -> Survey<'d> {
        let paths = dialling.paths(self.target);
        let request = Request {
            path: paths.first().map_or("/", String::as_str),
            review: None,
        };
        let visits = stream::iter(endpoints.iter().flatten())
            .map(async |endpoint| (endpoint.clone(), self.visit(endpoint, request).await))
            .buffered(VISITS_AT_ONCE)
            .collect();

        let (visits, by_twin, by_lone_twin) =
            tokio::join!(visits, self.ask_twins(dialling), self.ask_lone_twins());
        Survey {
            dialling,
            visits: endpoints.clone().map(|_| visits),
            by_twin,
            by_lone_twin,
            vantage: self.vantage,
            system_trusts: false,
            now: Timestamp::now().as_second(),
        }
    }

    async fn ask_twins<'d>(&self, dialling: &'d Dialling) -> HashMap<&'d str, Heard> {
        let mut asked = BTreeSet::new();
        let mut heard = HashMap::new();
        for entry in &dialling.entries {
            let bundle = entry.ca_bundle.as_str();
            if bundle.is_empty() || entry.skips_verification || !asked.insert(bundle) {
                continue;
            }
            if let Some((twin, reply)) = self.caller.test_trust(entry, dialling).await {
                heard.extend(Heard::from_reply(&twin, &reply).map(|heard| (bundle, heard)));
            }
        }
        heard
    }

    async fn ask_lone_twins(&self) -> Vec<Option<Heard>> {
        let lone = self.target.twins.iter().filter(|twin| twin.stands_alone);
        let calls = lone.map(async |twin| {
            let (twin, reply) = self.caller.call_stored(&twin.call).await?;
            Heard::from_reply(&twin, &reply)
        });
        join_all(calls).await
    }

    async fn visit(&self, endpoint: &Endpoint, request: Request<'_>) -> Visit {
        match self.vantage {
            Vantage::Pod => direct::dial(endpoint, self.target, request).await,
            Vantage::Outside => direct::forward(self.api, endpoint, self.target, request).await,
        }
    }
}

/// A time in the future, which another machine's clock can give, has no age.
fn age(time: Timestamp) -> Duration {
    Duration::try_from(Timestamp::now().duration_since(time)).unwrap_or_default()
}

fn with_pod_name(verdict: Verdict, endpoints: &[Endpoint]) -> Verdict {
    Verdict {
        text: judge::name_pod(verdict.text, endpoints),
        ..verdict
    }
}
