//! Shows a probe's progress on stderr: live lines on a terminal, one line for each change elsewhere.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::syntax::text::one_line;

pub(super) struct Status {
    started: Instant,
    screen: MultiProgress,
    /// Each subject's line on a terminal, and the gist of what was last said of it.
    lines: RefCell<HashMap<String, (ProgressBar, String)>>,
    /// This starts each line in a log that other programs write to as well.
    prefix: &'static str,
}

impl Status {
    pub(super) fn new(prefix: &'static str) -> Self {
        Self {
            started: Instant::now(),
            screen: MultiProgress::new(),
            lines: RefCell::default(),
            prefix,
        }
    }

    pub(super) fn show(&self, subject: &str, state: &str) {
        let mut lines = self.lines.borrow_mut();
        let (bar, last) = lines
            .entry(subject.to_owned())
            .or_insert_with(|| (self.bar(subject), String::new()));
        let (subject, state) = (one_line(subject), one_line(state));
        // Counts, addresses and times change from try to try while the cause stays the same.
        let gist: String = state.chars().filter(|c| !c.is_ascii_digit()).collect();
        if !self.screen.is_hidden() {
            bar.set_message(state);
        } else if std::mem::replace(last, gist.clone()) != gist {
            let _ = writeln!(
                std::io::stderr(),
                "{}{:4}s {subject} {state}",
                self.prefix,
                self.started.elapsed().as_secs()
            );
        }
    }

    pub(super) fn clear(&self, subject: &str) {
        self.lines
            .borrow_mut()
            .remove(subject)
            .inspect(|(bar, _)| bar.finish_and_clear());
    }

    /// Lets `print` write above the live lines.
    pub(super) fn aside(&self, print: impl FnOnce()) {
        self.screen.suspend(print);
    }

    fn bar(&self, subject: &str) -> ProgressBar {
        // The console crate leaves the colour out under NO_COLOR.
        let style =
            ProgressStyle::with_template("{spinner:.cyan} {elapsed:>3} {prefix} {wide_msg}");
        let Some(style) = style.ok().filter(|_| !self.screen.is_hidden()) else {
            return ProgressBar::hidden();
        };
        let bar = self.screen.add(
            ProgressBar::new_spinner()
                .with_style(style)
                .with_prefix(one_line(subject)),
        );
        bar.enable_steady_tick(Duration::from_millis(120));
        bar
    }
}

impl Drop for Status {
    fn drop(&mut self) {
        self.lines
            .get_mut()
            .values()
            .for_each(|(bar, _)| bar.finish_and_clear());
    }
}
