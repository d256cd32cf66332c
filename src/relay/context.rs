//! What every part of one run shares: the cluster, the options, and the way to the user.

use std::cell::RefCell;
use std::time::Duration;

use super::command::CommandLine;
use super::report::Report;
use crate::cluster::api::Api;
use crate::prober::examples::Example;
use crate::settings::Settings;
use crate::syntax::text::one_line;

/// The pause between two looks at something that is awaited.
pub(super) const POLL: Duration = Duration::from_millis(300);

/// What the user should see.
pub(crate) enum Event<'a> {
    /// Where something stands that is awaited.
    Waiting { subject: &'a str, state: &'a str },
    /// It is no longer awaited.
    Over { subject: &'a str },
    /// Text that stays on the screen. It may have several lines.
    Note(&'a str),
}

pub(super) struct Context {
    pub api: Api,
    pub settings: Settings,
    /// The objects of `--admits` and `--refuses`.
    pub examples: Vec<Example>,
    /// Helm's own `--timeout`.
    pub helms_timeout: Duration,
    /// The flags with which a printed kubectl command reaches this cluster.
    pub kubectl_flags: Vec<String>,
    pub report: RefCell<Report>,
    listener: Box<dyn Fn(Event<'_>)>,
}

impl Context {
    pub(super) fn new(
        api: Api,
        settings: Settings,
        examples: Vec<Example>,
        line: &CommandLine,
        listener: Box<dyn Fn(Event<'_>)>,
    ) -> Self {
        Self {
            api,
            settings,
            examples,
            helms_timeout: line.timeout,
            kubectl_flags: line.login.kubectl_flags(),
            report: RefCell::default(),
            listener,
        }
    }

    /// How long a webhook may take to start working: our `--timeout`.
    pub(super) fn patience(&self) -> Duration {
        Duration::from_secs(self.settings.probe.timeout.seconds)
    }

    /// How long new pods may take before that time starts.
    pub(super) fn rollout_patience(&self) -> Duration {
        Duration::from_secs(self.settings.probe.rollout_seconds())
    }

    /// Prints one line, whatever a chart or the cluster has put into `text`.
    pub(super) fn note(&self, text: &str) {
        self.account(&one_line(text));
    }

    /// Prints several lines. The caller has kept each foreign text to one.
    pub(super) fn account(&self, text: &str) {
        (self.listener)(Event::Note(text));
    }

    /// Starts a line of progress, which goes when the returned value is dropped.
    pub(super) fn progress(&self, subject: impl ToString) -> Progress<'_> {
        Progress {
            context: self,
            subject: subject.to_string(),
        }
    }
}

pub(super) struct Progress<'a> {
    context: &'a Context,
    subject: String,
}

impl Progress<'_> {
    pub(super) fn show(&self, state: &str) {
        let subject = &self.subject;
        (self.context.listener)(Event::Waiting { subject, state });
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        let subject = &self.subject;
        (self.context.listener)(Event::Over { subject });
    }
}
