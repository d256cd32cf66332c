//! Every call from the relay into the prober.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::{Notify, OnceCell, oneshot};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::Instant;

use super::context::Context;
use crate::cluster::discover::{Found, Search};
use crate::contract::spec::{Arrival, Target};
use crate::k8s::manifest::Address;
use crate::prober::examples::{self, Judged};
use crate::prober::own_canary::OwnCanary;
use crate::prober::summary::Summary;
use crate::prober::{self, Vantage, diagnose};
use crate::settings::{NamespacedName, ServiceRef, TargetSettings};
use crate::syntax::text::one_line;
use crate::targets::{self, Detection};

/// How long a probe may take.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// The time for new pods, before `fault` starts.
    pub rollout: Duration,
    pub fault: Duration,
}

/// Probes a fixed set of targets, each of which is known by its index.
pub(super) struct Prober {
    context: Rc<Context>,
    found: Found,
    /// The targets with their canaries, once the cluster has been asked for those.
    prepared: OnceCell<Vec<Target>>,
    /// The task that keeps the canaries in the cluster until `closing`.
    keeper: Cell<Option<JoinHandle<()>>>,
    closing: Rc<Notify>,
}

impl Prober {
    fn new(context: Rc<Context>, found: Found) -> Rc<Self> {
        Rc::new(Self {
            context,
            found,
            prepared: OnceCell::new(),
            keeper: Cell::new(None),
            closing: Rc::default(),
        })
    }

    /// For the targets of a release, in the order of `detection`.
    pub(super) fn of_release(context: Rc<Context>, detection: &Detection<'_>) -> Rc<Self> {
        let mut found = Found::default();
        for target in &detection.targets {
            let probe = &context.settings.probe;
            let probed = targets::probe_target(target, probe, |_, _| Arrival::Certain);

            found.targets.push(probed);
        }
        Self::new(context, found)
    }

    /// For one Service as the cluster has it now. Returns `None` where there is nothing to probe.
    pub(super) async fn of_live(context: Rc<Context>, address: &Address) -> Option<Rc<Self>> {
        let service = ServiceRef {
            service: NamespacedName {
                namespace: Some(address.namespace.clone()),
                name: address.service.clone(),
            },
            port: address.port,
        };
        let search = Search {
            targets: &TargetSettings {
                services: vec![service],
                ..TargetSettings::default()
            },
            probe: &context.settings.probe,
            namespace: "",
        };

        let found = search.in_cluster(&context.api, false, Instant::now()).await;
        let found = found.ok().filter(|found| !found.targets.is_empty())?;
        Some(Self::new(context, found))
    }

    /// Names a right that the user lacks, and without which no probe can pass.
    pub(super) async fn missing_right(&self) -> Option<String> {
        const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

        // A guess is no reason to refuse a release.
        for target in self
            .found
            .targets
            .iter()
            .filter(|target| !target.is_inferred)
        {
            let question = json!({"spec": {"resourceAttributes": {
                "verb": "get",
                "resource": "services",
                "subresource": "proxy",
                "namespace": target.namespace,
                "name": target.proxy_name(),
            }}});

            let review = self.context.api.post(REVIEWS, &question).await.object();
            if review.is_some_and(|review| review["status"]["allowed"] == false) {
                let (name, namespace) = (target.proxy_name(), &target.namespace);
                return Some(format!("get on services/proxy for {name} in {namespace}"));
            }
        }
        None
    }

    /// The apiserver takes a moment to load a canary, which passes while Helm is at work.
    pub(super) fn prepare(self: &Rc<Self>) {
        let prober = self.clone();
        spawn_local(async move {
            prober.targets().await;
        });
    }

    async fn targets(&self) -> &[Target] {
        if self.found.targets.is_empty() || self.context.settings.probe.proxy_only {
            return &self.found.targets;
        }

        let start_keeper = async || {
            let (sender, receiver) = oneshot::channel();
            let targets = self.found.targets.clone();
            let keeper = keep_canaries(self.context.clone(), targets, sender, self.closing.clone());

            self.keeper.set(Some(spawn_local(keeper)));
            receiver
                .await
                .unwrap_or_else(|_| self.found.targets.clone())
        };
        self.prepared.get_or_init(start_keeper).await
    }

    pub(super) fn name(&self, index: usize) -> String {
        self.found.targets[index].to_string()
    }

    /// Probes one target until it passes or its time is up, and tells the user the outcome.
    ///
    /// `held` says what waits for it. The error is one line for Helm to quote.
    pub(super) async fn probe(
        &self,
        index: usize,
        limits: Limits,
        held: &dyn Fn() -> String,
    ) -> Result<(), String> {
        let summary = {
            let progress = self.context.progress(self.name(index));
            let show = |state: &str| progress.show(&(held() + state));
            self.summary(index, limits, &show).await?
        };

        let verdict = if summary.ready {
            "passed"
        } else {
            "does not work"
        };
        let (name, seconds) = (self.name(index), summary.seconds);
        let account = format!(
            "{name} {verdict} after {seconds:.1}s\n{}",
            summary.remarks()
        );
        self.context.account(account.trim_end());

        let mut report = self.context.report.borrow_mut();
        report
            .webhooks
            .extend(summary.targets.iter().map(|target| json!(target)));

        if summary.ready || self.context.settings.probe.warn_only {
            return Ok(());
        }
        let causes: String = summary
            .targets
            .iter()
            .map(|target| target.status())
            .collect();
        Err(format!("the webhook {name} does not work: {causes}"))
    }

    async fn summary(
        &self,
        index: usize,
        limits: Limits,
        show: &dyn Fn(&str),
    ) -> Result<Summary, String> {
        let Context { api, settings, .. } = &*self.context;
        let target = self.targets().await[index].clone();
        let mut spec = targets::spec(&settings.probe, vec![target]);
        spec.timeout_seconds = limits.fault.as_secs();
        spec.rollout_seconds = Some(limits.rollout.as_secs());

        let mut summary = prober::run(api, &spec, Vantage::Outside, &|_, target| {
            if !target.ready {
                show(&target.status());
            }
        })
        .await;
        diagnose::complete(api, &spec.targets, &mut summary).await;
        Ok(summary)
    }

    /// Tells the user what the cluster shows about a target's pods, without probing it.
    pub(super) async fn explain(&self, index: usize) {
        let target = &self.found.targets[index];
        let surroundings = diagnose::look(&self.context.api, &target.namespace, None).await;

        let facts = diagnose::diagnose(target, &surroundings);
        if !facts.is_empty() {
            let lines = facts
                .iter()
                .map(|fact| format!("\n  found:  {}", one_line(fact)));
            let facts: String = lines.collect();
            let account = format!("Helm's wait has run out. About the webhook {target}:{facts}");
            self.context.account(&account);
        }
    }

    /// Removes the canaries.
    pub(super) async fn close(&self) {
        self.closing.notify_one();
        if let Some(keeper) = self.keeper.take() {
            let _ = keeper.await;
        }
    }
}

/// Waits for the right answer to each object of `--admits` and `--refuses`. The error is one line for Helm to quote.
pub(super) async fn judge_examples(context: &Context, namespace: &str) -> Result<(), String> {
    let deadline = Instant::now() + context.patience();
    let judged = {
        let progress = context.progress("waiting:");
        let show = |wrong: &Judged| progress.show(&wrong.to_string());
        examples::judge(&context.api, &context.examples, namespace, deadline, &show).await
    };
    for example in &judged {
        context.note(&example.to_string());
    }

    let wrong = judged.iter().find(|example| !example.ready);
    let outcome = match wrong {
        Some(wrong) if !context.settings.probe.warn_only => Err(one_line(&wrong.to_string())),
        _ => Ok(()),
    };
    context.report.borrow_mut().examples = judged;
    outcome
}

/// Sends back `targets` with a canary each, and keeps those in the cluster until `closing`.
async fn keep_canaries(
    context: Rc<Context>,
    mut targets: Vec<Target>,
    prepared: oneshot::Sender<Vec<Target>>,
    closing: Rc<Notify>,
) {
    let canary = OwnCanary::prepare(&context.api, &mut targets, Instant::now()).await;
    let _ = prepared.send(targets);

    let canary = match canary {
        Ok(canary) => canary,
        Err(reply) => return context.note(&format!("no canary: {reply}")),
    };
    let release = async {
        closing.notified().await;
        canary.release();
    };
    if let (Err(problem), ()) = tokio::join!(canary.keep(), release) {
        context.note(&problem);
    }
}
