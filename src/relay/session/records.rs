//! Helm's writes of its own records, which show where a revision stands.

use std::rc::Rc;
use std::time::Duration;

use http::Response;
use kube::client::Body;

use super::revision::{Purpose, Revision};
use super::{Session, Trial, Uninstall, refusal, signed};
use crate::relay::call::{Answer, Call, Failure};
use crate::relay::command::Action;
use crate::relay::record::{Record, Status};
use crate::relay::removal::Removal;
use crate::relay::route::Verb;
use crate::relay::versions::NewVersions;

/// How long Helm gets to act on a signal.
const GRACE: Duration = Duration::from_secs(5);

impl Session {
    pub(super) async fn write_record(&self, record: Record, call: Call) -> Answer {
        tracing::debug!(
            "Helm writes {} as {:?}",
            record.place.route.name,
            record.status
        );

        let is_pending = matches!(record.status, Status::Pending | Status::PendingRollback);
        if is_pending && record.place.route.verb == Verb::Create {
            return self.begin(&record, call).await;
        }
        if record.status == Status::Superseded
            && self.action == Action::Deploy
            && self.revision().is_none()
        {
            return Ok(self.postpone(call));
        }
        if record.status == Status::Uninstalling {
            self.note_uninstall(&record).await;
        }

        let Some(revision) = self
            .revision()
            .filter(|revision| !revision.has_concluded.get())
        else {
            return call.send(&self.context.api).await;
        };
        let is_own = revision
            .place
            .as_ref()
            .is_some_and(|own| own.is(&record.place));

        // A failing upgrade writes the old record again as deployed, and a failing rollback marks it
        // as superseded. Neither is a conclusion.
        match (record.status, is_own) {
            (Status::Deployed, true) => return self.conclude(&revision, call).await,
            (Status::Superseded, false) if revision.purpose == Purpose::Deploy => {
                self.prove(&revision).await?;
            }
            (Status::Superseded, false) => revision.superseded.borrow_mut().push(record.place),
            (Status::Failed | Status::Uninstalling, true) => self.note_failure(&revision).await,
            _ => {}
        }
        call.send(&self.context.api).await
    }

    /// `--replace` supersedes the old record before Helm creates the new one, which we may refuse.
    /// No later install could then take the release's name, so Helm is only told that it is done.
    fn postpone(&self, call: Call) -> Response<Body> {
        tracing::debug!("the old record is replaced only when the new one is accepted");

        let response = call.echo();
        self.postponed.replace(Some(call));
        response
    }

    async fn begin(&self, record: &Record, call: Call) -> Answer {
        let is_atomic = self.purpose_of(record) == Purpose::AtomicRollback;
        if is_atomic {
            self.new_versions
                .borrow()
                .iter()
                .for_each(|versions| versions.abandon());
        }

        if self.purpose_of(record) == Purpose::Rollback
            && let Some(last) = Record::before(&self.context.api, &record.place)
                .await
                .first()
        {
            self.stand_in_for_unserved(last).await;
        }

        let examined = self
            .unless_interrupted(async { Ok(self.examine(record).await?) })
            .await;
        if self.trial.get() == Trial::Running {
            self.trial.set(Trial::Over);
            self.output_release.send_replace(true);
        }

        let revision = match examined {
            Ok(revision) => Rc::new(revision),
            Err(failure) if is_atomic => {
                self.context
                    .note(&format!("the rollback is not guarded: {failure}"));
                return call.send(&self.context.api).await;
            }
            Err(failure) => return Err(failure),
        };

        if let Some(postponed) = self.postponed.take() {
            let response = postponed.send(&self.context.api).await?;
            if !response.status().is_success() {
                return Ok(response);
            }
        }

        // A record that the apiserver refuses may be that of another run, which we must never amend.
        let response = call.send(&self.context.api).await?;
        if response.status().is_success() {
            self.has_given_up.set(false);
            revision.prober.prepare();
            self.revisions.borrow_mut().push(revision);
        }
        Ok(response)
    }

    async fn stand_in_for_unserved(&self, departing: &Record) {
        let unserved = NewVersions::unserved_in(&self.context.api, departing).await;
        let unserved = unserved.unwrap_or_default().into_iter().map(Rc::new);
        self.new_versions.borrow_mut().extend(unserved);
    }

    /// Helm writes this status again before each hook, so only the first counts.
    async fn note_uninstall(&self, record: &Record) {
        let uninstall = self.uninstall.borrow().clone();
        if uninstall.is_some_and(|uninstall| uninstall.place.is(&record.place)) {
            return;
        }

        self.stand_in_for_unserved(record).await;

        let uninstall = match Removal::new(&self.context, record, None) {
            Ok(removal) => Some(Rc::new(Uninstall {
                place: record.place.clone(),
                removal,
            })),
            Err(error) => {
                self.context
                    .note(&format!("the uninstall is not guarded: {error:#}"));
                None
            }
        };
        self.uninstall.replace(uninstall);
    }

    async fn note_failure(&self, revision: &Revision) {
        self.has_given_up.set(true);
        self.end_arrival();

        // This is the last moment at which the pods can be seen, since Helm may now undo its work.
        let is_own_failure = revision.is_open();
        revision.note_helms_failure();
        if is_own_failure && revision.began.elapsed() >= self.context.helms_timeout {
            revision.explain_timeout().await;
        }
    }

    async fn conclude(&self, revision: &Revision, call: Call) -> Answer {
        self.prove(revision).await?;

        let response = call.send(&self.context.api).await?;
        revision.has_concluded.set(response.status().is_success());
        Ok(response)
    }

    /// Helm is about to record success. That is allowed only if every webhook of the release works.
    async fn prove(&self, revision: &Revision) -> Result<(), Failure> {
        self.end_arrival();

        let Err(cause) = self.confirm_release(revision).await else {
            return Ok(());
        };

        match revision.purpose {
            Purpose::AtomicRollback => return Ok(()),
            Purpose::Rollback => revision.fail(&cause),
            Purpose::Deploy => self.cancel(revision, &cause).await,
        }
        Err(refusal(cause))
    }

    /// The last steps of a revision: its webhooks work, they answer as they should, and its CRDs are final.
    pub(super) async fn confirm_release(&self, revision: &Revision) -> Result<(), String> {
        let namespace = self.owner.borrow().namespace.clone();

        revision.confirm_all().await?;
        revision.confirm_answers(&namespace).await?;
        self.complete_definitions().await
    }

    /// Helm only remarks on a record that it cannot write. When it is cancelled, it fails the
    /// release, and rolls back if it was asked to.
    async fn cancel(&self, revision: &Revision, cause: &str) {
        if revision.has_failed_in_helm() {
            return;
        }
        revision.fail(cause);
        self.has_given_up.set(true);

        let earlier = self.cause_of_cancellation.replace(Some(signed(cause)));
        if earlier.is_none() {
            self.cancellation.notify_one();
            revision.await_helms_failure(GRACE).await;
        }
    }

    /// Gives each CRD that has gained a version the storage version that the chart wants.
    pub(super) async fn complete_definitions(&self) -> Result<(), String> {
        let all = self.new_versions.borrow().clone();
        for versions in all {
            let outcome = versions.complete(&self.context.api).await;
            outcome.map_err(|error| format!("{error:#}"))?;
        }
        Ok(())
    }
}
