//! Follows one run of Helm: its render, and each revision that it then tries to bring about.

mod revision;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, sleep};

use super::definitions::Written;
use super::holds::Holds;
use super::record::{self, Step};
use super::route::Route;
use super::{definitions, order};
use crate::cluster::api::Api;
use crate::gates::{forms, plan};
use crate::k8s::manifest::{Manifest, Reading, has_annotation};
use crate::prober::summary::Summary;
use crate::settings::Settings;
use crate::settings::hosts::{CallerKind, Clues, HostChoice};
use crate::syntax::stream::Source;
use revision::Revision;

/// How long Helm gets to act on a signal or a refusal.
const GRACE: Duration = Duration::from_secs(5);

/// What the user should see.
pub(crate) enum Event<'a> {
    /// Where something stands that is awaited.
    Waiting {
        subject: &'a str,
        state: &'a str,
    },
    Over {
        subject: &'a str,
    },
    Probed(&'a Summary),
    Note(&'a str),
}

/// What a revision's tasks share with the session.
pub(super) struct Shared {
    pub api: Api,
    settings: Settings,
    tell: Box<dyn Fn(Event)>,
}

pub(super) struct Session {
    shared: Rc<Shared>,
    /// The release's name and namespace.
    release: RefCell<[Option<String>; 2]>,
    /// The last is the present one. An atomic upgrade that fails is followed by a rollback.
    revisions: RefCell<Vec<Rc<Revision>>>,
    /// The CRDs that were created early.
    created: RefCell<Vec<String>>,
    /// A signal has come, or a write has been given up on. Nothing more is waited for, but in a new revision.
    has_given_up: Cell<bool>,
    is_rolling_back: Cell<bool>,
    cancel: UnboundedSender<()>,
}

impl std::ops::Deref for Session {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl Session {
    pub(super) fn new(
        api: Api,
        settings: Settings,
        name: Option<String>,
        tell: Box<dyn Fn(Event)>,
        cancel: UnboundedSender<()>,
    ) -> Self {
        let release = RefCell::new([name, settings.targets.namespace.clone()]);
        let (revisions, created, has_given_up, is_rolling_back) = Default::default();
        let shared = Rc::new(Shared {
            api,
            settings,
            tell,
        });
        Self {
            shared,
            release,
            revisions,
            created,
            has_given_up,
            is_rolling_back,
            cancel,
        }
    }

    fn revision(&self) -> Option<Rc<Revision>> {
        self.revisions.borrow().last().cloned()
    }

    /// Learns the release's name and namespace from Helm's first question about it.
    pub(super) fn overhear(&self, route: &Route, query: Option<&str>) {
        if let Some(name) = query
            .filter(|_| self.revision().is_none())
            .and_then(record::release_in_query)
        {
            self.release.replace([Some(name), route.namespace.clone()]);
        }
    }

    /// Takes the post-renderer's input, and returns its output.
    pub(super) async fn render(&self, bytes: Vec<u8>) -> Result<String> {
        let source = Source::new("the render", bytes)?;
        let [name, namespace] = self.release.borrow().clone().map(Option::unwrap_or_default);
        let (reordered, needed) = {
            let manifest = Manifest::load(
                [&source],
                Reading::WithHeaders(&plan::needs()),
                Some(&namespace),
            )?;
            let detection = forms::detect(&manifest, &self.settings)?;
            detection
                .omissions()
                .for_each(|it| (self.tell)(Event::Note(&it)));
            let has_annotation = &|key: &str| has_annotation(&source, &manifest, key);
            let host = HostChoice::default().for_stream(&Clues {
                variable: &|_| None,
                has_annotation,
                caller: &|| CallerKind::Helm,
            });
            // This serves until Helm's record replaces it, and throughout where Helm keeps its records elsewhere.
            let holds = Holds::new(&manifest, &detection, &self.settings.probe);
            self.revisions
                .borrow_mut()
                .push(Revision::new(self.shared.clone(), holds, false));
            (
                order::reordered(&source, &manifest, &detection, host.creates_in_stream_order),
                definitions::needed(&manifest)?,
            )
        };
        let mut provided = Vec::new();
        for mut definition in needed {
            let written = definition.provide(&self.api, [&name, &namespace]).await;
            let Some(written) =
                written.with_context(|| format!("cannot apply the CRD {}", definition.name()))?
            else {
                continue;
            };
            self.created
                .borrow_mut()
                .extend((written == Written::Created).then(|| definition.name().to_owned()));
            (self.tell)(Event::Note(&format!(
                "applied the CRD {} first, since the release uses it",
                definition.name()
            )));
            provided.push(definition);
        }
        for definition in provided {
            definition
                .await_discovery(&self.api)
                .await
                .with_context(|| format!("the CRD {}", definition.name()))?;
        }
        Ok(reordered.unwrap_or(source.text))
    }

    /// Returns when the request may be forwarded. An error is the answer that Helm gets instead.
    pub(super) async fn before(&self, route: &Route, body: &[u8]) -> Result<()> {
        let Some(revision) = self.revision().filter(|_| !route.operations.is_empty()) else {
            return Ok(());
        };
        match Step::of(route, body) {
            None => revision.hold(route).await,
            Some(Step::Concludes) if revision.is_recorded_change() => {
                let Err(fault) = revision.confirm_all().await else {
                    return Ok(());
                };
                // Helm only remarks on a record that it cannot write. When it is cancelled, it fails the
                // release, and rolls back if it was asked to.
                if !self.has_given_up.replace(true) {
                    let _ = self.cancel.send(());
                }
                revision.await_helms_failure(GRACE).await;
                bail!(fault)
            }
            Some(Step::Fails) => {
                self.has_given_up.set(true);
                revision.note_helms_failure();
                Ok(())
            }
            Some(_) => Ok(()),
        }
    }

    /// The apiserver has answered. Helm gets the answer when this returns.
    pub(super) async fn after(&self, route: &Route, body: &[u8], is_accepted: bool) {
        (self.tell)(Event::Over {
            subject: &route.to_string(),
        });
        let Some(Step::Begins {
            record,
            is_rollback,
        }) = Step::of(route, body).filter(|_| is_accepted)
        else {
            return;
        };
        let holds = record::manifests(&self.api, route, &record)
            .await
            .and_then(|source| {
                let manifest = Manifest::load(
                    [&source],
                    Reading::WithHeaders(&plan::needs()),
                    route.namespace.as_deref(),
                )?;
                Ok(Holds::new(
                    &manifest,
                    &crate::targets::detect(&manifest, &self.settings.targets)?,
                    &self.settings.probe,
                ))
            });
        match holds {
            Ok(holds) => {
                self.has_given_up.set(false);
                self.is_rolling_back.set(is_rollback);
                self.revisions.borrow_mut().push(Revision::new(
                    self.shared.clone(),
                    holds,
                    !is_rollback,
                ));
                self.revision().inspect(Revision::prepare);
            }
            Err(error) => (self.tell)(Event::Note(&format!(
                "cannot read Helm's record {record}: {error:#}"
            ))),
        }
    }

    /// Whether a request that the apiserver has refused with `message` stored nothing, and may yet succeed.
    pub(super) fn tries_again(&self, route: &Route, message: &str, started: Instant) -> bool {
        let is_unanswered = message.contains("failed calling webhook")
            || message.contains("conversion webhook for");
        let is_passing =
            is_unanswered && !message.contains("denied the request") && !self.has_given_up.get();
        let is_in_time = started.elapsed().as_secs() < self.settings.probe.timeout.seconds;
        let subject = &route.to_string();
        if is_passing && is_in_time {
            (self.tell)(Event::Waiting {
                subject,
                state: &format!("refused, trying again: {message}"),
            });
        } else {
            self.has_given_up.set(self.has_given_up.get() || is_passing);
            (self.tell)(Event::Over { subject });
        }
        is_passing && is_in_time
    }

    /// A signal has come, and Helm is about to get it.
    pub(super) async fn interrupt(&self) {
        self.has_given_up.set(true);
        // A rollback dies of the signal, and would stay pending. Refused first, it records its failure.
        if let Some(revision) = self
            .revision()
            .filter(|it| it.interrupt() && !it.is_recorded_change())
        {
            revision.await_helms_failure(GRACE).await;
            sleep(Duration::from_millis(200)).await;
        }
    }

    /// Whether every webhook works, now that Helm has ended. After an install or an upgrade that is known already.
    pub(super) async fn confirm_all(&self, has_succeeded: bool) -> bool {
        match self.revision() {
            // An atomic upgrade fails after its rollback, whose webhooks the next command will meet.
            _ if !has_succeeded && !self.is_rolling_back.get() => false,
            Some(revision) => revision.confirm_all().await.is_ok(),
            None => {
                (self.tell)(Event::Note(
                    "Helm has shown no manifest, so no webhook was awaited",
                ));
                true
            }
        }
    }

    /// Removes the canaries, and says what a failed run has left.
    pub(super) async fn close(&self, has_succeeded: bool) {
        for revision in self.revisions.take() {
            revision.close().await;
        }
        for name in self.created.take().into_iter().filter(|_| !has_succeeded) {
            if self
                .api
                .get(&definitions::path(&name))
                .await
                .object()
                .is_some_and(|it| it["metadata"]["deletionTimestamp"].is_null())
            {
                let note = format!(
                    "the CRD {name} stays, and a rerun takes it over. To remove it: kubectl delete crd {name}"
                );
                (self.tell)(Event::Note(&note));
            }
        }
    }
}
