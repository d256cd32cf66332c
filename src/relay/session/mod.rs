//! Follows one command: Helm's render, and each revision that it then tries to bring about.
//!
//! Each file takes one kind of request: [`render`] the post-renderer's, [`records`] the writes of
//! Helm's own records, and [`objects`] all the rest. [`ending`] runs after Helm.

mod begin;
mod ending;
mod last_read;
mod objects;
mod records;
mod render;
mod retries;
mod revision;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use tokio::sync::{Notify, watch};

use super::arrivals::Arrivals;
use super::call::{Answer, Call, Failure};
use super::command::{Action, CommandLine};
use super::context::Context;
use super::definitions::Owner;
use super::leftovers::ServiceName;
use super::record::{self, Place, Record};
use super::removal::Removal;
use super::route::{Route, Verb};
use super::versions::NewVersions;
use revision::Revision;

/// Where a start of Helm without our post-renderer stands.
#[derive(Clone, Copy, PartialEq)]
enum Trial {
    /// There is none, or Helm's record has been accepted.
    Over,
    Running,
    /// We have refused the record, because its objects are not in the order that they need.
    Refused,
}

/// What Helm's requests have shown before its record.
#[derive(Default)]
struct Overheard {
    /// The names of the CRDs that it has written from `crds/`, a subchart's too.
    definitions: BTreeSet<String>,
    /// The objects that it has read and that are Terminating, each with its description.
    terminating: Vec<(Route, String)>,
}

/// An uninstall, which may be that of a failed atomic install.
struct Uninstall {
    place: Place,
    removal: Removal,
}

pub(super) struct Session {
    context: Rc<Context>,
    action: Action,
    owner: RefCell<Owner>,
    arrivals: Option<Arrivals>,
    overheard: RefCell<Overheard>,

    trial: Cell<Trial>,
    /// Turns true when the output of the trial is to be shown.
    output_release: watch::Sender<bool>,

    /// With `--replace`, Helm's write of the old record. It is sent only with the new record.
    postponed: RefCell<Option<Call>>,
    /// The last is the present one. An atomic upgrade that fails is followed by a rollback.
    revisions: RefCell<Vec<Rc<Revision>>>,
    uninstall: RefCell<Option<Rc<Uninstall>>>,
    new_versions: RefCell<Vec<Rc<NewVersions>>>,
    created_definitions: RefCell<Vec<String>>,
    removed_services: RefCell<BTreeSet<ServiceName>>,

    /// A signal has come, or a write has been tried for its whole time. No write is tried again,
    /// until a new revision begins.
    has_given_up: Cell<bool>,
    interruption: Notify,
    cancellation: Notify,
    cause_of_cancellation: RefCell<Option<String>>,
}

impl Session {
    pub(super) fn new(
        context: Rc<Context>,
        line: &CommandLine,
        namespace: String,
        arrivals: Option<Arrivals>,
    ) -> Self {
        let owner = Owner {
            name: line.release.clone().unwrap_or_default(),
            namespace,
        };

        Self {
            context,
            action: line.action,
            owner: RefCell::new(owner),
            arrivals,
            overheard: RefCell::default(),
            trial: Cell::new(Trial::Over),
            output_release: watch::Sender::new(false),
            postponed: RefCell::default(),
            revisions: RefCell::default(),
            uninstall: RefCell::default(),
            new_versions: RefCell::default(),
            created_definitions: RefCell::default(),
            removed_services: RefCell::default(),
            has_given_up: Cell::new(false),
            interruption: Notify::new(),
            cancellation: Notify::new(),
            cause_of_cancellation: RefCell::default(),
        }
    }

    /// Answers one request that Helm means for the apiserver.
    pub(super) async fn relay(&self, call: Call) -> Answer {
        let Some(route) = Route::read(&call.method, &call.path, &call.body) else {
            return self.discover(call).await;
        };
        if let Some(record) = Record::written_by(&route, &call.body) {
            return Box::pin(self.write_record(record, call)).await;
        }

        // Helm's first question about the release shows its name.
        if self.revision().is_none()
            && let Some(name) = record::release_in_query(&call.query)
        {
            self.owner.borrow_mut().name = name;
        }

        match route.verb {
            Verb::Read => Box::pin(self.read(route, call)).await,
            Verb::Delete => Box::pin(self.delete(route, call)).await,
            Verb::Create | Verb::Replace | Verb::Patch => Box::pin(self.write(route, call)).await,
        }
    }

    fn revision(&self) -> Option<Rc<Revision>> {
        self.revisions.borrow().last().cloned()
    }

    /// The receiver turns true when Helm's output is to be shown.
    pub(super) fn start_trial(&self) -> watch::Receiver<bool> {
        self.trial.set(Trial::Running);
        self.output_release.subscribe()
    }

    /// The trial's Helm has ended. Returns whether Helm has to run again, with our post-renderer.
    pub(super) fn end_trial(&self, lacks_a_kind: bool) -> bool {
        let needs_renderer = match self.trial.replace(Trial::Over) {
            Trial::Over => false,
            Trial::Running => lacks_a_kind,
            Trial::Refused => true,
        };
        needs_renderer && !self.has_given_up.get()
    }

    /// A signal has come, and Helm is about to get it.
    pub(super) fn interrupt(&self) {
        self.has_given_up.set(true);
        self.interruption.notify_waiters();
        if let Some(revision) = self.revision() {
            revision.fail("the command was interrupted");
        }
    }

    /// Runs a wait that belongs to no open revision, until it ends or a signal comes.
    async fn unless_interrupted<T>(
        &self,
        wait: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        tokio::select! {
            outcome = wait => outcome,
            () = self.interruption.notified() => Err(refusal("the command was interrupted")),
        }
    }

    /// Ends when Helm should get the signal that makes it fail the release.
    pub(super) async fn wants_to_cancel(&self) {
        self.cancellation.notified().await;
    }

    pub(super) fn cause_of_cancellation(&self) -> Option<String> {
        self.cause_of_cancellation.borrow().clone()
    }

    /// Other releases need wait no longer for this one's CRDs and configurations.
    fn end_arrival(&self) {
        if let Some(arrivals) = &self.arrivals {
            arrivals.end();
        }
    }
}

/// Our words as Helm prints and records them.
fn signed(cause: &str) -> String {
    format!("webhook-gate: {cause}")
}

fn refusal(cause: impl AsRef<str>) -> Failure {
    Failure::Refused(signed(cause.as_ref()))
}
