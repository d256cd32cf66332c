//! Sends a request again that failed because a webhook gave no answer, unless it has been stored.

use std::collections::BTreeSet;
use std::time::Duration;

use http::StatusCode;
use tokio::time::{Instant, sleep};

use super::Session;
use super::revision::Revision;
use crate::relay::call::{Answer, Call, Whole};
use crate::relay::leftovers;
use crate::relay::route::{Route, Verb};

const RETRY_PAUSE: Duration = Duration::from_millis(500);

impl Session {
    /// Sends the request again while a webhook cannot be called. That covers those of other releases.
    pub(super) async fn send_patiently(&self, route: &Route, call: &Call) -> Answer {
        let started = Instant::now();
        let mut progress = None;

        loop {
            let response = call.send(&self.context.api).await?;
            if response.status() != StatusCode::INTERNAL_SERVER_ERROR {
                self.report_retries(route, progress.is_some(), started, response.status());
                return Ok(response);
            }

            let whole = Whole::read(response).await?;
            let message = whole.reply().status_message().unwrap_or_default();
            if !Box::pin(self.is_worth_retrying(route, &message, started)).await {
                let status = StatusCode::INTERNAL_SERVER_ERROR;
                self.report_retries(route, progress.is_some(), started, status);
                return Ok(whole.into_response());
            }

            let progress = progress.get_or_insert_with(|| self.context.progress(route));
            progress.show(&format!("refused, trying again: {message}"));
            sleep(RETRY_PAUSE).await;
        }
    }

    fn report_retries(
        &self,
        route: &Route,
        has_retried: bool,
        started: Instant,
        status: StatusCode,
    ) {
        if has_retried {
            let has_passed = !status.is_server_error();
            let mut report = self.context.report.borrow_mut();
            report.add(route, "a webhook's answer", started.elapsed(), has_passed);
        }
    }

    async fn is_worth_retrying(&self, route: &Route, message: &str, started: Instant) -> bool {
        let Some(stored) = stored_despite(route, message) else {
            return false;
        };
        if self.has_given_up.get() {
            return false;
        }
        if started.elapsed() >= self.context.patience() {
            self.has_given_up.set(true);
            return false;
        }

        let Some(revision) = self.revision() else {
            return stored == Stored::Nothing;
        };

        // Helm creates that Service only once this write is through.
        let awaited = revision.still_to_come(|item| {
            item.is_service() && message.contains(&format!("service \"{}\" not found", item.name))
        });
        if let Some(service) = awaited {
            self.has_given_up.set(true);
            let name = (
                service.namespace.clone().unwrap_or_default(),
                service.name.clone(),
            );
            leftovers::tell_of_services(&self.context, &BTreeSet::from([name])).await;
            return false;
        }

        if revision.has_broken_webhook() {
            return false;
        }
        stored == Stored::Nothing || self.is_unchanged(&revision, route, started).await
    }

    /// Whether the object is still as Helm read it. That shows only once its conversion works again.
    async fn is_unchanged(&self, revision: &Revision, route: &Route, started: Instant) -> bool {
        let progress = self.context.progress(route);

        while !self.has_given_up.get() && started.elapsed() < self.context.patience() {
            let reply = self.context.api.get(&route.path()).await;
            if reply.code() == Some(404) {
                return !route.name.is_empty();
            }
            if let Some(live) = reply.object() {
                return revision.last_read.is(&revision.plan.contents, route, &live);
            }
            if !reply.is_transient() {
                return false;
            }

            progress.show(&format!("waiting for its conversion: {reply}"));
            sleep(RETRY_PAUSE).await;
        }
        false
    }
}

/// What a request may have stored before it failed.
#[derive(Debug, PartialEq)]
enum Stored {
    Nothing,
    Unknown,
}

/// Returns `None` unless `message` says that a webhook gave no answer.
fn stored_despite(route: &Route, message: &str) -> Option<Stored> {
    if message.contains("denied the request") {
        return None;
    }
    if message.contains("failed calling webhook") {
        return Some(Stored::Nothing);
    }

    // The error names the version that was to be converted. Any other than the request's own is the
    // stored one, and the apiserver converts from that both before a write and after it.
    let (_, converted) = message.split_once("conversion webhook for ")?;
    let own_version = format!("{}/{}, ", route.group, route.version);

    if route.verb == Verb::Read || converted.starts_with(&own_version) {
        Some(Stored::Nothing)
    } else {
        Some(Stored::Unknown)
    }
}

#[cfg(test)]
mod tests {
    use http::Method;

    use super::*;

    #[test]
    fn only_an_unanswered_webhook_shows_that_nothing_was_stored() {
        let stored = |method, message| {
            let route = Route::read(&method, "/apis/lab.test/v2/widgets/w", b"").unwrap();
            stored_despite(&route, message)
        };
        let unanswered = "failed calling webhook \"a\": refused";
        let denial = "\"a\" denied the request: failed calling webhook";
        let from_own = "conversion webhook for lab.test/v2, Kind=Widget failed: refused";
        let from_stored = "conversion webhook for lab.test/v1, Kind=Widget failed: refused";

        assert_eq!(stored(Method::PATCH, unanswered), Some(Stored::Nothing));
        assert_eq!(stored(Method::PATCH, from_own), Some(Stored::Nothing));
        assert_eq!(stored(Method::GET, from_stored), Some(Stored::Nothing));
        assert_eq!(stored(Method::PATCH, from_stored), Some(Stored::Unknown));
        assert_eq!(stored(Method::PATCH, denial), None);
        assert_eq!(stored(Method::PATCH, "etcdserver: request timed out"), None);
    }
}
