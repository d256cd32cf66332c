//! After Helm has ended: the verdict, the records that it could not finish, and what is left behind.

use serde_json::Value;

use super::revision::{Purpose, Revision};
use super::{Session, signed};
use crate::relay::command::Action;
use crate::relay::record::{self, CANCELLED, Place};
use crate::relay::{definitions, leftovers, terminating};
use crate::syntax::json::View;

impl Session {
    /// Whether the command has really succeeded, where Helm says that it has.
    pub(in crate::relay) async fn verdict(&self, has_succeeded: bool) -> bool {
        self.end_arrival();
        if !has_succeeded || self.action == Action::Uninstall {
            return has_succeeded;
        }

        let Some(revision) = self.revision() else {
            self.context
                .note("Helm has shown no manifest, so no webhook was awaited");
            return true;
        };
        if revision.place.is_none() {
            let outcome = self.confirm_release(&revision).await;
            return outcome
                .inspect_err(|cause| self.context.note(cause))
                .is_ok();
        }

        // Helm exits 0 when it cannot write its last record.
        if !revision.has_concluded.get() {
            revision.fail("Helm could not record the release as deployed");
            let fault = revision.fault.borrow().clone().unwrap_or_default();
            self.context
                .note(&format!("the release has failed: {fault}"));
        }
        revision.has_concluded.get()
    }

    pub(in crate::relay) async fn close(&self) {
        let revisions = self.revisions.take();
        for revision in &revisions {
            self.settle(revision).await;
            revision.prober.close().await;
            revision.foreign.close().await;
        }

        if revisions.is_empty() {
            self.name_created_definitions().await;
        }
        leftovers::tell_of_services(&self.context, &self.removed_services.take()).await;
    }

    /// Leaves no revision pending, and puts our cause where Helm has recorded only its cancellation.
    async fn settle(&self, revision: &Revision) {
        let Some(place) = revision
            .place
            .as_ref()
            .filter(|_| !revision.has_concluded.get())
        else {
            return;
        };

        let fault = revision.fault.borrow().clone();
        let cause = signed(
            fault
                .as_deref()
                .unwrap_or("Helm ended before the release did"),
        );
        let cancellation = self.cause_of_cancellation();

        self.amend(place, |info| {
            if info["status"].text().starts_with("pending-") {
                info["status"] = "failed".into();
                info["description"] = cause.as_str().into();
            } else if let Some(cause) = &cancellation {
                info["description"] = info["description"].text().replace(CANCELLED, cause).into();
            }
        })
        .await;

        // Helm keeps the old revision deployed where a rollback's own wait fails, and so do we.
        if revision.purpose == Purpose::Rollback && !revision.has_failed_in_helm() {
            for place in revision.superseded.take() {
                self.amend(&place, |info| info["status"] = "deployed".into())
                    .await;
            }
        }
    }

    async fn amend(&self, place: &Place, change: impl Fn(&mut Value)) {
        if let Err(error) = record::amend(&self.context.api, place, change).await {
            let name = &place.route.name;
            self.context
                .note(&format!("cannot finish Helm's record {name}: {error:#}"));
        }
    }

    /// Another run may have taken such a CRD into its release by now, so we never advise deleting it.
    async fn name_created_definitions(&self) {
        for name in self.created_definitions.take() {
            let live = self
                .context
                .api
                .get(&definitions::path(&name))
                .await
                .object();
            if live.is_some_and(|live| !terminating::is_terminating(&live)) {
                self.context
                    .note(&format!("the CRD {name} stays, and a rerun takes it over"));
            }
        }
    }
}
