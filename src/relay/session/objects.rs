//! Helm's reads, writes and deletes of the release's objects.

use std::rc::Rc;

use http::header;
use tokio::time::Instant;

use super::revision::{Purpose, Revision};
use super::{Session, refusal};
use crate::relay::call::{Answer, Call, Failure, Whole};
use crate::relay::command::Action;
use crate::relay::plan::{Item, Turn};
use crate::relay::route::Route;
use crate::relay::versions::NewVersions;
use crate::relay::{definitions, terminating};

impl Session {
    /// Forwards what is about no object. Discovery gains the versions that an upgrade will add.
    pub(super) async fn discover(&self, mut call: Call) -> Answer {
        if call.path != "/apis" || self.new_versions.borrow().is_empty() {
            return call.send(&self.context.api).await;
        }

        call.headers.remove(header::IF_NONE_MATCH);
        let whole = Whole::read(call.send(&self.context.api).await?).await?;
        let Some(mut discovery) = whole.reply().object() else {
            return Ok(whole.into_response());
        };

        for versions in self.new_versions.borrow().iter() {
            versions.add_to_discovery(&mut discovery);
        }
        Ok(whole.with_body(discovery.to_string()))
    }

    fn new_versions_where(&self, test: impl Fn(&NewVersions) -> bool) -> Option<Rc<NewVersions>> {
        let all = self.new_versions.borrow();
        all.iter().find(|versions| test(versions)).cloned()
    }

    pub(super) async fn read(&self, route: Route, mut call: Call) -> Answer {
        if route.name.is_empty() || self.action == Action::Uninstall {
            return call.send(&self.context.api).await;
        }

        let revision = self.revision();
        if let Some(versions) = self.new_versions_where(|versions| versions.covers(&route)) {
            match &revision {
                Some(revision) if versions.are_served.get() && !revision.has_failed_in_helm() => {
                    revision.await_own_webhooks(&route).await.map_err(refusal)?;
                }
                _ => call.path = in_version(&route, &versions.stand_in).path(),
            }
        }

        // Helm 4 also reads an object in the version that a rollback leaves, which may be gone by now.
        if let Some(revision) = revision
            .as_ref()
            .filter(|revision| revision.purpose != Purpose::Deploy)
            && let Some(item) = revision
                .plan
                .contents
                .find(&route)
                .filter(|item| item.is_custom)
        {
            call.path = in_version(&route, &item.version).path();
        }

        let response = self.send_patiently(&route, &call).await?;
        if !response.status().is_success() {
            return Ok(response);
        }
        let whole = Whole::read(response).await?;
        let reply = whole.reply();
        let description = terminating::describe_reply(&route, &reply);

        match (revision, description) {
            (None, Some(description)) => {
                self.overheard
                    .borrow_mut()
                    .terminating
                    .push((route, description));
            }
            (Some(revision), Some(description)) if is_about_to_adopt(&revision, &route) => {
                self.await_gone(&revision, &route, &call, description)
                    .await?;
                return self.send_patiently(&route, &call).await;
            }
            (Some(revision), None) => {
                self.note_present(&revision, &route);
                revision
                    .last_read
                    .note(&revision.plan.contents, &route, &reply);
            }
            _ => {}
        }
        Ok(whole.into_response())
    }

    /// Holds Helm's read of a Terminating object until that is gone, so that Helm creates it anew.
    async fn await_gone(
        &self,
        revision: &Revision,
        route: &Route,
        call: &Call,
        description: String,
    ) -> Result<(), Failure> {
        let (context, started) = (&self.context, Instant::now());
        let progress = context.progress("holding Helm:");
        progress.show(&description);

        let wait = async {
            let limit = context.rollout_patience() + context.patience();
            let is_gone = terminating::await_gone(context, &call.path, limit).await;
            if is_gone { Ok(()) } else { Err(description) }
        };
        let outcome = revision.while_open(wait).await;

        let mut report = context.report.borrow_mut();
        report.add(route, "its deletion", started.elapsed(), outcome.is_ok());
        revision.enforce(outcome).map_err(refusal)
    }

    pub(super) async fn write(&self, route: Route, call: Call) -> Answer {
        let Some(revision) = self.revision() else {
            if route.is_definition() {
                self.overheard
                    .borrow_mut()
                    .definitions
                    .insert(route.name.clone());
            }
            return self.send_patiently(&route, &call).await;
        };
        revision.hold(&route).await.map_err(refusal)?;

        let is_deploying = revision.purpose == Purpose::Deploy && revision.is_open();
        let item = revision.plan.contents.find(&route);
        if is_deploying && item.is_some_and(|item| item.turn == Turn::PostHook) {
            // A hook may migrate the stored objects, and needs the CRD as the chart has it.
            revision
                .enforce(self.complete_definitions().await)
                .map_err(refusal)?;
        }

        let gaining = self.new_versions_where(|versions| versions.name == route.name);
        let response = match gaining.filter(|_| is_deploying && route.is_definition()) {
            Some(versions) => self.add_versions(&versions, &route, call).await?,
            None => self.send_patiently(&route, &call).await?,
        };

        if response.status().is_success() {
            self.note_present(&revision, &route);
        }
        Ok(response)
    }

    async fn add_versions(&self, versions: &NewVersions, route: &Route, call: Call) -> Answer {
        let Some(staged) = versions.stage(&call) else {
            return self.send_patiently(route, &call).await;
        };

        let response = self.send_patiently(route, &staged).await?;
        if response.status().is_success() {
            definitions::await_discovery(&self.context.api, &versions.name, &versions.added)
                .await?;
            versions.are_served.set(true);
        }
        Ok(response)
    }

    fn note_present(&self, revision: &Revision, route: &Route) {
        revision.note_present(route);

        let item = revision.plan.contents.find(route);
        if item.is_some_and(Item::concerns_others)
            && revision.still_to_come(Item::concerns_others).is_none()
        {
            self.end_arrival();
        }
    }

    pub(super) async fn delete(&self, route: Route, mut call: Call) -> Answer {
        self.hold_delete(&route, &call).await?;

        // The added version may be gone again, or its conversion may be what has failed.
        if let Some(versions) = self.new_versions_where(|versions| versions.covers(&route)) {
            call.path = in_version(&route, &versions.stand_in).path();
        }
        let response = call.send(&self.context.api).await?;

        if response.status().is_success() && route.group.is_empty() && route.plural == "services" {
            let service = (route.namespace.unwrap_or_default(), route.name);
            self.removed_services.borrow_mut().insert(service);
        }
        Ok(response)
    }

    async fn hold_delete(&self, route: &Route, call: &Call) -> Result<(), Failure> {
        let uninstall = self.uninstall.borrow().clone();
        if let Some(uninstall) = uninstall {
            let hold = uninstall.removal.hold(&self.context, route, call);
            return self
                .unless_interrupted(async { hold.await.map_err(refusal) })
                .await;
        }

        // What the revision itself has is a hook, or is cleaned up after a failure.
        let Some(revision) = self.revision().filter(|revision| {
            !revision.has_failed_in_helm()
                && !revision.has_concluded.get()
                && revision.plan.contents.find(route).is_none()
        }) else {
            return Ok(());
        };

        let Some(removal) = revision.removal().await else {
            return Ok(());
        };

        // Helm 3 passes over a delete that fails, so the revision is failed here.
        let outcome = revision
            .while_open(removal.hold(&self.context, route, call))
            .await;
        outcome
            .inspect_err(|cause| revision.fail(cause))
            .map_err(refusal)
    }
}

fn in_version(route: &Route, version: &str) -> Route {
    Route {
        version: version.to_owned(),
        ..route.clone()
    }
}

/// Helm deletes its hooks and watches them go, so those may well be Terminating.
fn is_about_to_adopt(revision: &Revision, route: &Route) -> bool {
    let item = revision.plan.contents.find(route);
    revision.is_open() && item.is_some_and(|item| !item.is_hook())
}
